"""Image files in the workspace, by the SHA-256 of their bytes."""

from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob, sha256


def put_image(store: Store, data: bytes) -> str:
    """Copy an image file in, once, and return its checksum."""
    checksum = sha256(data)
    put_blob(store, _folder(checksum), data)
    return checksum


def read_image(store: Store, checksum: str) -> bytes:
    return read_blob(store, f"{_folder(checksum)}/{checksum}")


def _folder(checksum: str) -> str:
    return f"images/{checksum[:2]}"
