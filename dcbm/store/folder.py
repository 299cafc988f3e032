"""A workspace in a folder."""

import os
import secrets
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path

from dcbm.errors import DCBMError, NotFoundError, StoreError
from dcbm.store import layout, permissions
from dcbm.store.base import Store, StoredFile

_LANDMARKS = ("models", "datasets", "backbones", "images")  # folders that nothing removes


class FolderStore(Store):
    """One that held something when it was opened never reads as empty, and never writes into a bare mount point.

    It reads through a symbolic link, but never writes or deletes through one.
    """

    def __init__(self, root: Path) -> None:
        self.root = root.expanduser().resolve()
        self.uri = str(self.root)
        if self.root.is_file():
            raise DCBMError(f"The workspace {self.uri} is a file. Name a folder or an s3:// URI.")
        self._landmark = next((self.root / name for name in _LANDMARKS if _is_folder(self.root / name)), None)

    def _create(self, key: str, data: bytes) -> bool:
        return self._write(key, data, _link)

    def _replace(self, key: str, data: bytes) -> None:
        self._write(key, data, os.replace)

    def files(self, folder: str = "") -> Iterator[StoredFile]:
        try:
            with self._reading(folder) as path:
                entries = dict(_entries(path, folder))
        except NotFoundError:
            return
        linked = bool(self._link_in(folder))
        for name, entry in sorted(entries.items()):
            key = f"{folder}/{name}".lstrip("/")
            if _is_folder(entry):
                yield from self.files(key)
            else:
                with suppress(FileNotFoundError):  # deleted since it was listed
                    yield StoredFile(key, entry.stat().st_size, entry.stat().st_mtime, linked or entry.is_symlink())

    def read(self, key: str) -> bytes:
        with self._reading(key) as path:
            with suppress(FileNotFoundError):
                return path.read_bytes()
            # NFS remembers for up to a minute that a name was missing, unless its folder is opened.
            with suppress(PermissionError):
                os.close(os.open(path.parent, os.O_RDONLY))
            return path.read_bytes()

    def exists(self, key: str) -> bool:
        with suppress(NotFoundError), self._reading(key) as path:
            return stat.S_ISREG(path.stat().st_mode)
        return False

    def children(self, folder: str) -> list[str]:
        return self.starting_with(folder, "")

    def starting_with(self, folder: str, start: str) -> list[str]:
        try:
            with self._reading(folder) as path:
                return sorted(name for name, _ in _entries(path, folder, start) if not name.startswith("."))
        except NotFoundError:
            return []

    def size(self, key: str) -> int:
        with self._reading(key) as path:
            return path.stat().st_size

    def _delete(self, key: str) -> None:
        try:
            self._path_to_change(key).unlink(missing_ok=True)
        except OSError as error:
            raise StoreError(f"Cannot delete {key} in the workspace {self.uri}: {error.strerror}.") from error
        self._check_present()

    def _write(self, key: str, data: bytes, publish: Callable[[Path, Path], None]) -> bool:
        path = self._path_to_change(key)
        draft = path.with_name(f".{secrets.token_hex(8)}.draft")
        self._check_present()
        try:
            self._make_folder(path.parent)
            try:
                with permissions.new_file(draft) as file:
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

    def _make_folder(self, folder: Path) -> None:
        if not self._landmark:
            permissions.close_if_empty(self.root)
        if not folder.is_dir():
            self.root.parent.mkdir(parents=True, exist_ok=True)
            for each in (*reversed(folder.parents), folder):
                if each.is_relative_to(self.root):
                    permissions.make_folder(each)

    def _path_to_change(self, key: str) -> Path:
        if link := self._link_in(key):
            raise StoreError(
                f"{link} in the workspace {self.uri} is a symbolic link, and dcbm changes nothing through one. "
                "Put what it points to in its place, mount it there, or name another --workspace."
            )
        return self._path(key)

    def _link_in(self, key: str) -> str | None:
        steps = accumulate(key.split("/"), lambda folder, name: f"{folder}/{name}")
        return next((step for step in steps if os.path.islink(self.root / step)), None)  # noqa: PTH114 (it never raises)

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


def _link(draft: Path, path: Path) -> None:
    """NFS repeats a request whose reply was lost, and then reports an error for a link that it has made."""
    try:
        os.link(draft, path)
    except OSError:
        if draft.stat().st_nlink < 2:
            raise


def _entries(path: Path, folder: str, start: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Those that have a place in the layout, by name."""
    with os.scandir(path) as entries:
        for entry in (entry for entry in entries if entry.name.startswith(start)):
            fits = layout.is_folder_key if _is_folder(entry) else layout.is_file_key
            if fits(f"{folder}/{entry.name}".lstrip("/")):
                yield entry.name, entry


def _is_folder(path: Path | os.DirEntry[str]) -> bool:
    with suppress(OSError):
        return path.is_dir()
    return False


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
