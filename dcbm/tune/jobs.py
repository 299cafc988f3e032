"""What passes between a sweep and its workers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dcbm.method.core.config import TrainConfig
from dcbm.training.tasks import Task
from dcbm.tune.gain import TrialAnswers
from dcbm.tune.records import Rung


@dataclass(frozen=True, eq=False)
class SweepData:
    """What a sweep trains on. It reaches each node once, through Ray's object store."""

    task: Task
    folds: list[NDArray[np.str_]]  # each row's split, for each fold; none without cross-validation

    @property
    def key(self) -> str:
        """The same for sweeps of one task with the same folds, which then share one copy."""
        return f"{id(self.task)}-{hash(tuple(fold.tobytes() for fold in self.folds))}"


@dataclass(frozen=True, repr=False)
class Job:
    config: TrainConfig
    checkpoints: str  # the folder
    checkpoint_seconds: float
    rungs: tuple[int, ...] = ()
    metric: str | None = None  # with one, its reports say how it did on each subject
    on_folds: bool = True  # whether it has a run for each of the sweep's folds, if there are any
    conclude: Callable[..., Any] | None = None  # applied to the finished runs


@dataclass(frozen=True)
class Report:
    epoch: int = 0
    history: list[Rung] = field(default_factory=list)
    seconds: float = 0
    resumed_from: list[int] = field(default_factory=list)
    complete: bool = False
    failure: str | None = None
    conclusion: Any = None
    device: str | None = None
    answers: TrialAnswers | None = None  # at the end of `history`


@dataclass(frozen=True)
class Order:
    job: Job
    on_report: Callable[[Report], bool]  # says whether the job goes on


# Yields None while it waits for its running jobs, and ends only after they have.
Stream = Iterator[Order | None]
