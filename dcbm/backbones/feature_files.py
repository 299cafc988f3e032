"""Cached features that stay on disk: an index into the shards, read a few rows at a time."""

import atexit
import fcntl
import os
import shutil
import tempfile
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dcbm.errors import NotFoundError, StoreError
from dcbm.store.base import Store
from dcbm.store.blobs import read_blob
from dcbm.store.folder import FolderStore


class Cut(NamedTuple):
    """The columns that are wanted of wider rows."""

    width: int
    columns: NDArray[np.intp]


@dataclass(frozen=True, eq=False)
class FeatureFiles:
    """Can be pickled. A workspace that is no folder has its shards copied to each node's temporary folder."""

    store: Store
    width: int
    shards: list[str]  # the keys of safetensors files of one tensor
    places: NDArray[np.int32]  # [rows, 2]: each row's shard, and its position there
    wider: dict[str, Cut] = field(default_factory=dict)  # the shards that hold other features too

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.places), self.width

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Any) -> NDArray[np.float32]:
        places = self.places[rows]
        features = np.empty((len(places), self.width), np.float32)
        order = np.lexsort(places.T[::-1])
        for own in np.split(order, np.flatnonzero(np.diff(places[order, 0])) + 1) if len(order) else ():
            key = self.shards[places[own[0], 0]]
            if cut := self.wider.get(key):
                self._read(
                    key, places[own, 1], np.arange(len(own)), whole := np.empty((len(own), cut.width), np.float32)
                )
                features[own] = whole[:, cut.columns]
            else:
                self._read(key, places[own, 1], own, features)
        return features

    def _read(self, key: str, positions: NDArray[np.int32], rows: NDArray[np.intp], into: NDArray[np.float32]) -> None:
        """By plain reads, since a mapped file would count as this process's memory."""
        size = into.strides[0]
        try:
            with self._local(key).open("rb", buffering=0) as file:
                start, descriptor = 8 + int.from_bytes(file.read(8), "little"), file.fileno()
                for position, row in zip(positions.tolist(), rows.tolist(), strict=True):
                    if os.preadv(descriptor, [into[row].data], start + position * size) < size:
                        raise FileNotFoundError
        except FileNotFoundError:
            raise NotFoundError(f"The cached features in {key} have changed. Run the same command again.") from None
        except OSError as error:
            raise StoreError(
                f"Cannot read the features in {key}: {error.strerror}. A bucket's are copied to TMPDIR, which needs "
                "room for them."
            ) from error

    def _local(self, key: str) -> Path:
        if isinstance(self.store, FolderStore):
            return self.store.root / key
        if not (copies := _copies()).exists(key):
            copies.create(key, read_blob(self.store, key))
        return copies.root / key


@cache
def _copies() -> FolderStore:
    """Shared by this user's processes. Whoever finds nobody else holding it empties it, on coming and on going."""
    folder = Path(tempfile.gettempdir(), f"dcbm-features-{os.getuid()}")
    folder.mkdir(0o700, exist_ok=True)
    if folder.is_symlink() or folder.stat().st_uid != os.getuid():
        raise StoreError(f"{folder} is someone else's. Remove it, or set TMPDIR to another folder.")
    lock = os.open(folder, os.O_RDONLY)

    def empty_if_alone() -> None:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder / "shards", ignore_errors=True)

    empty_if_alone()
    fcntl.flock(lock, fcntl.LOCK_SH)
    atexit.register(empty_if_alone)
    return FolderStore(folder / "shards")
