"""Training states in the workspace, so that a trial can go on wherever it lands."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from dcbm.errors import DamagedError, NotFoundError
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import Record, numbered_key, read_record, record_numbers, write_record

Scores = dict[str, float | None]  # the fields of `dcbm.method.metrics.Scores`, on validation rows


class Rung(BaseModel):
    """A trial's scores at an epoch where it could be stopped, or at its last."""

    epoch: int
    scores: Scores


class Checkpoint(Record):
    FORMAT = "dcbm.checkpoint"

    states: list[str]  # one for each fold
    history: list[Rung]
    seconds: float
    resumed_from: list[int]


@dataclass(frozen=True)
class Checkpoints:
    """Those of one run, each at `EPOCH.json`. They only save time: a run that has none trains again."""

    store: Store
    folder: str

    def save(self, epoch: int, states: list[bytes], **progress: Any) -> None:
        with suppress(NotFoundError):  # another driver trains the same run, and has just replaced these files
            keys = [put_blob(self.store, self.folder, state, ".safetensors") for state in states]
            write_record(self.store, numbered_key(self.folder, epoch), Checkpoint(states=keys, **progress))
            self.delete(keep={numbered_key(self.folder, epoch), *keys})

    def newest(self) -> tuple[Checkpoint, list[bytes]] | None:
        for epoch in reversed(record_numbers(self.store, self.folder)):
            try:
                checkpoint = read_record(self.store, numbered_key(self.folder, epoch), Checkpoint)
                return checkpoint, [read_blob(self.store, key) for key in checkpoint.states]
            except (DamagedError, NotFoundError):
                self.store.delete(numbered_key(self.folder, epoch))
        return None

    def keys(self) -> list[str]:
        return [f"{self.folder}/{name}" for name in self.store.children(self.folder)]

    def delete(self, keep: set[str] | None = None) -> None:
        for key in set(self.keys()) - (keep or set()):
            self.store.delete(key)
