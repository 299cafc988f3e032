"""What happens on a worker: its jobs train together, each from its newest checkpoint."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import torch

from dcbm.errors import DamagedError, DCBMError, NotFoundError, StoreError
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import device_name
from dcbm.method.core.rows import TrainingData
from dcbm.method.core.trainer import DivergedError
from dcbm.training.checkpoints import Checkpoint, Checkpoints
from dcbm.training.run import TrainingRun, advance_together
from dcbm.training.tasks import cross_fit_folds
from dcbm.tune.gain import TrialAnswers
from dcbm.tune.jobs import Job, Report, SweepData
from dcbm.tune.records import Rung, mean_scores

_NO_TRIALS_FAULT = (DamagedError, NotFoundError, StoreError)
_TRAINING_PER_SAVE = 20  # large checkpoints are taken less often, to cost at most a twentieth of the time


class DeviceData:
    """SweepData made ready on this worker's device, where it stays from one job to the next."""

    def __init__(self, sweep_data: SweepData, device: torch.device) -> None:
        self.sweep_data = sweep_data
        self.device_name = device_name(device)
        self._device = device
        self._problems: dict[tuple[int | None, int], TrainingData] = {}

    def runs(self, job: Job) -> list[TrainingRun]:
        if not (job.on_folds and self.sweep_data.folds):
            return [self._run(job.config, None)]
        return [self._run(job.config.of_member(fold), fold) for fold in range(len(self.sweep_data.folds))]

    def _run(self, config: TrainConfig, fold: int | None) -> TrainingRun:
        task, splits = self.sweep_data.task, self.sweep_data.folds
        task = task if fold is None else task.with_splits(splits[fold])
        key = fold, cross_fit_folds(task.dataset, config)
        if key not in self._problems:
            problem = task.problem(key[1]) if fold is None else task.problem_of_fold(fold, len(splits))
            self._problems[key] = problem.to(self._device)
        return TrainingRun(task, config, self._problems[key])


class JobRunner:
    """One job. Its reports have its own failure; a `DCBMError` is raised for one that would hit every job."""

    def __init__(self, data: DeviceData, job: Job) -> None:
        self.runs: list[TrainingRun] = []
        self.failure: str | None = None
        self.seconds = 0.0  # its share of the time that it took with others
        self.epoch_seconds = math.inf
        self._data = data
        self._job = job
        self._checkpoints = Checkpoints(data.sweep_data.task.store, job.checkpoints)
        self._history: list[Rung] = []
        self._answers: TrialAnswers | None = None
        self._resumed_from: list[int] = []
        self._next_save = time.monotonic() + job.checkpoint_seconds

    def step(self) -> Report:
        """Train up to the next rung, checkpoint or the end."""
        return step_together([self])[self]

    @property
    def epoch(self) -> int:
        return self.runs[0].epoch if self.runs else 0

    def next_stop(self) -> int:
        """The epoch of its next rung or its end, or the one at which a checkpoint will be due."""
        until_save = max(1, int((self._next_save - time.monotonic()) / self.epoch_seconds))
        return min(self.epoch + until_save, self._job.config.epochs, *(n for n in self._job.rungs if n > self.epoch))

    def start(self) -> None:
        saved = self._checkpoints.newest()
        with self.own_failures():
            self.runs = self._data.runs(self._job)
            if saved and self._checkpoints.restore(self.runs, saved[1]):
                self._history = list(saved[0].history)
                self._resumed_from = [*saved[0].resumed_from, self.epoch]
                self.seconds += saved[0].seconds
            elif saved:
                self.runs = self._data.runs(self._job)

    def report(self, trained: bool) -> Report | None:
        """Score, save and conclude as far as that is due. None if nothing is."""
        over, began = self.epoch == self._job.config.epochs, time.monotonic()
        is_judged, saves = trained and (over or self.epoch in self._job.rungs), over or began >= self._next_save
        if (is_judged or (over and self._job.metric)) and not self.failure:
            with self.own_failures():
                self._judge(is_new=is_judged)
        if self.failure:
            return replace(self._report(), failure=self.failure)
        if trained and saves:
            self._save(resumable=not over)
        conclusion = self._job.conclude(*self.runs) if over and self._job.conclude else None
        self.seconds += time.monotonic() - began
        is_due = over or is_judged or (trained and saves)
        return replace(self._report(), complete=over, conclusion=conclusion) if is_due else None

    @contextmanager
    def own_failures(self) -> Iterator[None]:
        try:
            yield
        except _NO_TRIALS_FAULT:
            raise
        except Exception as error:  # whatever a trial's settings can cause, from NaN to a lack of memory
            self.failure = _describe(error)

    def _judge(self, is_new: bool) -> None:
        """A job that was restored at its end has its scores already, and lacks only its answers."""
        judged = [run.judge() for run in self.runs]
        scores = mean_scores([each.scores() for each in judged])
        if not all(score is None or math.isfinite(score) for score in scores.values()):
            raise DivergedError(f"Training diverged: after epoch {self.epoch} its scores are not numbers.")
        if is_new:
            self._history.append(Rung(epoch=self.epoch, scores=scores))
        if self._job.metric:
            self._answers = TrialAnswers.of(judged, self._job.metric)

    def _save(self, resumable: bool) -> None:
        began = time.monotonic()
        progress = Checkpoint(history=self._history, seconds=self.seconds, resumed_from=self._resumed_from)
        self._checkpoints.save(self.runs, progress, resumable=resumable)
        if interval := self._job.checkpoint_seconds:
            self._next_save = time.monotonic() + max(interval, _TRAINING_PER_SAVE * (time.monotonic() - began))

    def _report(self) -> Report:
        device = self._data.device_name
        return Report(self.epoch, self._history, self.seconds, self._resumed_from, device=device, answers=self._answers)


def step_together(runners: Sequence[JobRunner]) -> dict[JobRunner, Report]:
    """Train the jobs as one model, until at least one has something to report."""
    began, new = time.monotonic(), [runner for runner in runners if not runner.runs]
    for runner in new:
        runner.start()
    for runner in new:
        runner.seconds += (time.monotonic() - began) / len(new)
    reports = {runner: runner.report(trained=False) for runner in new}
    while not any(reports.values()):
        stop = min(runner.next_stop() for runner in runners)
        behind = [runner for runner in runners if runner.epoch < stop]
        _advance(behind, stop)
        reports = {runner: runner.report(trained=True) for runner in behind}
    return {runner: report for runner, report in reports.items() if report}


def _advance(runners: Sequence[JobRunner], epoch: int) -> None:
    began, epochs = time.monotonic(), epoch - min(runner.epoch for runner in runners)
    try:
        if sum(len(runner.runs) for runner in runners) > 1:
            advance_together([run for runner in runners for run in runner.runs], epoch)
    except _NO_TRIALS_FAULT:
        raise
    except Exception:  # which leaves them as they were, for each to find out alone whether it is at fault
        pass
    for runner in runners:
        with runner.own_failures():
            for run in runner.runs:
                run.advance(epoch)
    for runner in runners:
        runner.seconds += (time.monotonic() - began) / len(runners)
        runner.epoch_seconds = (time.monotonic() - began) / epochs


def _describe(error: Exception) -> str:
    message = str(error).strip().partition("\n")[0][:500]
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in message:
        return f"Out of memory: lower batch_size, or raise `resources` so that fewer trials share a node. {message}"
    return message if isinstance(error, DCBMError) else f"{type(error).__name__}: {message}"
