"""A workspace in a folder."""

import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dcbm.errors import DCBMError, NotFoundError, StoreError
from dcbm.store.base import Store, StoredFile

_LANDMARKS = ("models", "datasets", "backbones", "images")  # folders that nothing removes


class FolderStore(Store):
    """One that held something when it was opened never reads as empty, and never writes into a bare mount point."""

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.uri = str(self.root)
        if self.root.is_file():
            raise DCBMError(f"The workspace {self.uri} is a file. Name a folder or an s3:// URI.")
        self._landmark = next((self.root / name for name in _LANDMARKS if _is_folder(self.root / name)), None)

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
        with suppress(NotFoundError), self._reading(key) as path:
            return stat.S_ISREG(path.stat().st_mode)
        return False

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
        self._check_present()

    def _write(self, key: str, data: bytes, publish: Callable[[Path, Path], None]) -> bool:
        path = self._path(key)
        draft = path.with_name(f".{secrets.token_hex(8)}.draft")
        self._check_present()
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
        self._check_present()  # or it went meanwhile, and the file may be beneath it
        return True

    def _check_present(self) -> None:
        if self._landmark and not _is_folder(self._landmark):
            raise StoreError(
                f"The workspace {self.uri} is missing: its folder {self._landmark.name} has gone. "
                "Mount it again, or put it back."
            )

    def _path(self, key: str) -> Path:
        if key.startswith("/") or ".." in key.split("/"):
            raise DCBMError(f"{key!r} points outside the workspace.")
        return self.root / key

    @contextmanager
    def _reading(self, key: str) -> Iterator[Path]:
        try:
            yield self._path(key)
        except (FileNotFoundError, NotADirectoryError):
            self._check_present()
            raise NotFoundError(f"{key} is missing from the workspace {self.uri}.") from None
        except OSError as error:
            raise StoreError(f"Cannot read {key} in the workspace {self.uri}: {error.strerror}.") from error


def _is_folder(path: Path) -> bool:
    with suppress(OSError):
        return path.is_dir()
    return False


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
