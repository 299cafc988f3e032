"""What happens on a worker: one job after another, each from its newest checkpoint."""

import math
import time
from dataclasses import replace

import torch

from dcbm.errors import DamagedError, DCBMError, NotFoundError
from dcbm.method.config import TrainConfig
from dcbm.method.fit.trainer import DivergedError
from dcbm.method.rows import TrainingData
from dcbm.training.checkpoints import Checkpoint, Checkpoints
from dcbm.training.run import TrainingRun
from dcbm.training.tasks import cross_fit_folds
from dcbm.tune.jobs import Job, Report, SweepData
from dcbm.tune.records import Rung, Scores, mean_scores

_TRAINING_PER_SAVE = 20  # large checkpoints are taken less often, to cost at most a twentieth of the time


class DeviceData:
    """SweepData made ready on this worker's device, where it stays from one job to the next."""

    def __init__(self, sweep_data: SweepData, device: torch.device) -> None:
        self.sweep_data = sweep_data
        self._device = device
        self._problems: dict[tuple[int | None, int], TrainingData] = {}

    def runs(self, job: Job) -> list[TrainingRun]:
        if job.conclude or not self.sweep_data.folds:
            return [self._run(job.config, None)]
        return [self._run(job.config, fold) for fold in range(len(self.sweep_data.folds))]

    def _run(self, config: TrainConfig, fold: int | None) -> TrainingRun:
        task = self.sweep_data.task if fold is None else self.sweep_data.task.with_splits(self.sweep_data.folds[fold])
        key = fold, cross_fit_folds(task.dataset, config)
        if key not in self._problems:
            self._problems[key] = task.problem(key[1]).to(self._device)
        return TrainingRun(task, config, self._problems[key])


class JobRunner:
    """One job. `step` reports the job's own failure, and raises `DCBMError` for one that would hit every job."""

    def __init__(self, data: DeviceData, job: Job) -> None:
        self._data = data
        self._job = job
        self._checkpoints = Checkpoints(data.sweep_data.task.store, job.checkpoints)
        self._runs: list[TrainingRun] = []
        self._history: list[Rung] = []
        self._resumed_from: list[int] = []
        self._started = time.monotonic()
        self._next_save = self._started + job.checkpoint_seconds

    def step(self) -> Report:
        """Train up to the next rung, checkpoint or the end."""
        saved = None if self._runs else self._checkpoints.newest()
        try:
            if not self._runs:
                self._start(saved)
            trained = self._train()
            over = self._epoch == self._job.config.epochs
        except (DamagedError, NotFoundError):
            raise
        except Exception as error:  # whatever a trial's settings can cause, from NaN to a lack of memory
            return replace(self._report(), failure=_describe(error))
        if trained and (over or time.monotonic() >= self._next_save):
            self._save(resumable=not over)
        conclusion = self._job.conclude(self._runs[0]) if over and self._job.conclude else None
        return replace(self._report(), complete=over, conclusion=conclusion)

    @property
    def _epoch(self) -> int:
        return self._runs[0].epoch if self._runs else 0

    def _start(self, saved: tuple[Checkpoint, list[bytes]] | None) -> None:
        self._runs = self._data.runs(self._job)
        if not saved:
            return
        checkpoint, states = saved
        if not self._checkpoints.restore(self._runs, states):
            self._runs = self._data.runs(self._job)
            return
        self._history = list(checkpoint.history)
        self._resumed_from = [*checkpoint.resumed_from, self._epoch]
        self._started -= checkpoint.seconds

    def _train(self) -> bool:
        first, last = self._epoch, self._job.config.epochs
        for epoch in range(first + 1, last + 1):
            for run in self._runs:
                run.advance(epoch)
            if epoch == last or epoch in self._job.rungs:
                self._history.append(Rung(epoch=epoch, scores=self._scores()))
                break
            if time.monotonic() >= self._next_save:
                break
        return first < last

    def _scores(self) -> Scores:
        scores = mean_scores([run.scores() for run in self._runs])
        if not all(score is None or math.isfinite(score) for score in scores.values()):
            raise DivergedError(f"Training diverged: after epoch {self._epoch} its scores are not numbers.")
        return scores

    def _save(self, resumable: bool) -> None:
        began = time.monotonic()
        progress = Checkpoint(history=self._history, seconds=began - self._started, resumed_from=self._resumed_from)
        self._checkpoints.save(self._runs, progress, resumable=resumable)
        if interval := self._job.checkpoint_seconds:
            self._next_save = time.monotonic() + max(interval, _TRAINING_PER_SAVE * (time.monotonic() - began))

    def _report(self) -> Report:
        return Report(self._epoch, self._history, time.monotonic() - self._started, self._resumed_from)


def _describe(error: Exception) -> str:
    message = str(error).strip().partition("\n")[0][:500]
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in message:
        return f"Out of memory: lower batch_size, or raise `resources` so that fewer trials share a node. {message}"
    return message if isinstance(error, DCBMError) else f"{type(error).__name__}: {message}"
