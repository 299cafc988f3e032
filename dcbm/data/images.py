"""Image files: on the user's disk, and in the workspace by the SHA-256 of their bytes."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

from dcbm.data.decoding import SUFFIXES, check_byte_count, is_dicom, storable, stored_with_metadata
from dcbm.data.scans import UnreadableImageError
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob, sha256


def put_image(store: Store, data: bytes) -> str:
    """Copy an image file in, once, and return its checksum. A user's file goes through `storable` first."""
    checksum = sha256(data)
    if not holds_image(store, checksum):
        put_blob(store, _folder(checksum), data)
    return checksum


def checksums_of(file: bytes, name: str = "The image") -> tuple[str, str]:
    """Those by which a workspace may know a user's file: without its metadata, and with it."""
    return sha256(storable(file, name)), sha256(stored_with_metadata(file, name))


def holds_image(store: Store, checksum: str) -> bool:
    """Whether an intact copy is stored. Asking is far cheaper than writing."""
    key = image_key(checksum)
    return store.exists(key) and sha256(store.read(key)) == checksum


def image_key(checksum: str) -> str:
    return f"{_folder(checksum)}/{checksum}"


def read_image(store: Store, checksum: str) -> bytes:
    return read_blob(store, image_key(checksum))


def read_image_file(path: Path, name: str) -> bytes:
    """A user's file, unless it is past the limit. `name` is what errors call it."""
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UnreadableImageError(f"{name} is not a file.")
        check_byte_count(status.st_size, name)
        return path.read_bytes()
    except OSError as error:
        raise UnreadableImageError(f"{name} cannot be read: {error.strerror}.") from error


def image_files(folder: Path) -> Iterator[Path]:
    """The images among `visible_files`."""
    return filter(is_image_file, visible_files(folder))


def is_image_file(path: Path) -> bool:
    """By its extension. Scanners give DICOM files none, or a number, so those are told by their first bytes."""
    if path.suffix[1:].isalpha() or not path.is_file():
        return path.name.lower().endswith(SUFFIXES)
    try:
        with path.open("rb") as file:
            return is_dicom(file.read(132))
    except OSError:
        return False


def visible_files(folder: Path) -> Iterator[Path]:
    """The files in and below a folder, in order, apart from hidden files and folders."""
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        real = os.path.realpath(parent)
        if real in visited:  # a link back to a folder already seen
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        for name in sorted(files):
            if not name.startswith("."):
                yield Path(parent, name)


def _folder(checksum: str) -> str:
    return f"images/{checksum[:2]}"
