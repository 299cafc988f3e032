"""Keeping account of what a command removes. A dry run is the same command, whose changes go to a scratch folder."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from dcbm.errors import NotFoundError
from dcbm.store import claims
from dcbm.store.base import Store, StoredFile
from dcbm.store.folder import FolderStore


class Removal(Store):
    """A workspace that notes what is deleted from it. With `scratch`, it only appears to change."""

    def __init__(self, workspace: Store, scratch: Store | None) -> None:
        self.uri, self.dry_run = workspace.uri, scratch is not None
        self._workspace, self._written_to = workspace, scratch or workspace
        self._is_marked = self.dry_run
        self._removed: dict[str, int] = {}  # the sizes of files that were there before
        self._added: dict[str, int] = {}
        self._changed: set[str] = set()

    @property
    def removed(self) -> list[str]:
        return sorted(self._removed)

    @property
    def freed(self) -> int:
        """In bytes, less what was written in place of the removed files."""
        return max(0, sum(self._removed.values()) - sum(self._added.values()))

    def remove_history(self, dry_run: bool = False) -> int:
        return self._workspace.remove_history(dry_run or self.dry_run)

    def files(self, folder: str = "") -> Iterator[StoredFile]:
        if self.dry_run:
            yield from (file for file in self._workspace.files(folder) if file.key not in self._changed)
        yield from self._written_to.files(folder)

    def children(self, folder: str) -> list[str]:
        if not self.dry_run:
            return self._workspace.children(folder)
        kept = (name for name in self._workspace.children(folder) if f"{folder}/{name}" not in self._changed)
        return sorted({*kept, *self._written_to.children(folder)})

    def read(self, key: str) -> bytes:
        return self._holder(key).read(key)

    def exists(self, key: str) -> bool:
        return self._holder(key).exists(key)

    def size(self, key: str) -> int:
        return self._holder(key).size(key)

    def _create(self, key: str, data: bytes) -> bool:
        if (self.dry_run and self.exists(key)) or not self._written_to._create(key, data):
            return False
        self._changed.add(key)
        if self._removed.pop(key, None) is None and not key.startswith("."):
            self._added[key] = len(data)
        return True

    def _replace(self, key: str, data: bytes) -> None:
        self._written_to._replace(key, data)
        self._changed.add(key)

    def _delete(self, key: str) -> None:
        with suppress(NotFoundError):
            size = self.size(key)
            self._written_to._delete(key)
            self._changed.add(key)
            if self._added.pop(key, None) is None and not key.startswith(claims.FOLDER):
                self._removed[key] = size

    def _holder(self, key: str) -> Store:
        return self._written_to if key in self._changed else self._workspace


@contextmanager
def removal(workspace: Store, work: str, dry_run: bool) -> Iterator[tuple[Removal, list[claims.Claim]]]:
    """Gives the store to work on, and the claims to respect. A dry run writes nothing, so nothing waits for it."""
    with tempfile.TemporaryDirectory(prefix="dcbm-dry-run-") as folder:
        store = Removal(workspace, FolderStore(Path(folder)) if dry_run else None)
        with claims.removing(store, work) as running:
            yield store, running
