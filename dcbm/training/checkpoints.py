"""Training states in the workspace, so that a trial or a fine-tuning goes on from where it was interrupted."""

from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Self

from pydantic import BaseModel, Field

from dcbm.errors import DamagedError, NotFoundError
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import Record, digest, numbered_key, read_record, record_numbers, write_record

if TYPE_CHECKING:
    from dcbm.method.core.config import TrainConfig
    from dcbm.training.run import TrainingRun
    from dcbm.training.tasks import Task

Scores = dict[str, float | None]  # the fields of `dcbm.method.core.metrics.Scores`, on validation rows


class Rung(BaseModel):
    """A trial's scores at an epoch where it could be stopped, or at its last."""

    epoch: int
    scores: Scores


class Checkpoint(Record):
    FORMAT = "dcbm.checkpoint"

    states: list[str] = Field(default_factory=list)  # one for each fold
    history: list[Rung] = Field(default_factory=list)
    seconds: float = 0
    resumed_from: list[int] = Field(default_factory=list)


@dataclass(frozen=True)
class Checkpoints:
    """Those of one run, each at `EPOCH.json`. They only save time: a run that has none trains again."""

    store: Store
    folder: str

    @classmethod
    def of_training(cls, task: "Task", config: "TrainConfig") -> Self:
        """Outside a sweep, a run is known by all that decides its result."""
        concepts = [concept.name for concept in task.dataset.concepts]
        identity = digest([task.dataset.reference, concepts, task.backbone.id, asdict(config)])
        return cls(task.store, f"checkpoints/{identity}")

    def save(self, runs: Sequence["TrainingRun"], progress: Checkpoint, *, resumable: bool = True) -> None:
        """Replace the earlier checkpoints with the runs' states, and what `progress` says of them."""
        key = numbered_key(self.folder, runs[0].epoch)
        with suppress(NotFoundError):  # another process trains the same run, and has just replaced these files
            states = [
                put_blob(self.store, self.folder, run.checkpoint(resumable=resumable), ".safetensors") for run in runs
            ]
            write_record(self.store, key, progress.model_copy(update={"states": states}))
            self.delete(keep={key, *states})

    def newest(self) -> tuple[Checkpoint, list[bytes]] | None:
        for epoch in reversed(record_numbers(self.store, self.folder)):
            try:
                checkpoint = read_record(self.store, numbered_key(self.folder, epoch), Checkpoint)
                return checkpoint, [read_blob(self.store, key) for key in checkpoint.states]
            except (DamagedError, NotFoundError):
                self.store.delete(numbered_key(self.folder, epoch))
        return None

    def restore(self, runs: Sequence["TrainingRun"], states: Sequence[bytes]) -> bool:
        """False if the states are from a dcbm with other tensors. They are then deleted, and the runs are spoilt."""
        try:
            for run, state in zip(runs, states, strict=True):
                run.restore(state)
        except (KeyError, RuntimeError):
            self.delete()
            return False
        return True

    def delete(self, keep: Container[str] = ()) -> None:
        for file in list(self.store.files(self.folder)):
            if file.key not in keep and not file.name.startswith("."):  # a draft is another process's
                self.store.delete(file.key)
