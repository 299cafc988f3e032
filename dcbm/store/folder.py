"""A workspace in a folder."""

import os
import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dcbm.errors import DCBMError, NotFoundError, StoreError
from dcbm.store.base import Store, StoredFile


class FolderStore(Store):
    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.uri = str(self.root)
        if self.root.is_file():
            raise DCBMError(f"The workspace {self.uri} is a file. Name a folder or an s3:// URI.")

    def create(self, key: str, data: bytes) -> bool:
        return self._write(key, data, os.link)

    def replace(self, key: str, data: bytes) -> None:
        self._write(key, data, os.replace)

    def files(self, folder: str = "") -> Iterator[StoredFile]:
        try:
            with self._reading(folder) as path:
                entries = sorted(os.scandir(path), key=lambda entry: entry.name)
        except NotFoundError:
            return
        for entry in entries:
            key = f"{folder}/{entry.name}".lstrip("/")
            if entry.is_dir():
                yield from self.files(key)
            else:
                with suppress(FileNotFoundError):  # deleted since it was listed
                    yield StoredFile(key, entry.stat().st_size, entry.stat().st_mtime)

    def read(self, key: str) -> bytes:
        with self._reading(key) as path:
            return path.read_bytes()

    def exists(self, key: str) -> bool:
        return self._path(key).is_file()

    def children(self, folder: str) -> list[str]:
        try:
            with self._reading(folder) as path:
                return sorted(child.name for child in path.iterdir() if not child.name.startswith("."))
        except NotFoundError:
            return []

    def size(self, key: str) -> int:
        with self._reading(key) as path:
            return path.stat().st_size

    def delete(self, key: str) -> None:
        try:
            self._path(key).unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(f"Cannot delete {key} in the workspace {self.uri}: {error.strerror}.") from error

    def _write(self, key: str, data: bytes, publish: Callable[[Path, Path], None]) -> bool:
        path = self._path(key)
        draft = path.with_name(f".{secrets.token_hex(8)}.draft")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                with draft.open("xb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
                publish(draft, path)
            except FileExistsError:
                return False
            finally:
                draft.unlink(missing_ok=True)
            _sync_folder(path.parent)
        except OSError as error:
            raise StoreError(
                f"Cannot write {path}: {error.strerror}. Free some space, or choose a workspace that you can write to "
                "on a file system with hard links. Nothing stored was changed."
            ) from error
        return True

    def _path(self, key: str) -> Path:
        if key.startswith("/") or ".." in key.split("/"):
            raise DCBMError(f"{key!r} points outside the workspace.")
        return self.root / key

    @contextmanager
    def _reading(self, key: str) -> Iterator[Path]:
        try:
            yield self._path(key)
        except (FileNotFoundError, NotADirectoryError):
            raise NotFoundError(f"{key} is missing from the workspace {self.uri}.") from None
        except OSError as error:
            raise StoreError(f"Cannot read {key} in the workspace {self.uri}: {error.strerror}.") from error


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
