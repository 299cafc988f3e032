"""Files named by their SHA-256, so that they are stored once and checked on every read."""

import hashlib
from pathlib import PurePosixPath

from dcbm.errors import DamagedError
from dcbm.store.base import Store


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def put_blob(store: Store, folder: str, data: bytes, suffix: str = "") -> str:
    """Store `data` in `folder` and return its key. A damaged copy that is already there is replaced."""
    key = f"{folder}/{sha256(data)}{suffix}"
    if not store.create(key, data) and store.read(key) != data:
        store.delete(key)
        store.create(key, data)
    return key


def read_blob(store: Store, key: str) -> bytes:
    data = store.read(key)
    if sha256(data) != PurePosixPath(key).name.partition(".")[0]:
        raise DamagedError(
            f"{key} in the workspace {store.uri} is damaged: it does not match its checksum. "
            "Restore it from a backup, or run the command that made it again."
        )
    return data
