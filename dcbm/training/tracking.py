"""Copying scores to MLflow or TensorBoard. The workspace has the truth, so a tracker that fails costs nothing."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal

from dcbm.common.extras import require_extra
from dcbm.errors import DCBMError
from dcbm.training.checkpoints import Rung

logger = logging.getLogger(__name__)

PATIENCE_SECONDS = 20.0

_MLFLOW_STATES = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}


@dataclass(frozen=True)
class TrackedRun:
    """All that is known of a run so far. Sending it again changes nothing."""

    key: str  # the same on every attempt at it
    name: str
    params: Mapping[str, object]
    history: Sequence[Rung] = ()
    state: Literal["running", "complete", "pruned", "failed"] = "running"
    parent: str | None = None  # the key of a run that was sent before
    model: str | None = None

    def scores_after(self, epoch: int) -> list[tuple[str, float, int]]:
        rungs = (rung for rung in self.history if rung.epoch > epoch)
        return [(name, value, rung.epoch) for rung in rungs for name, value in rung.scores.items() if value is not None]


Track = Callable[[TrackedRun], None]


@dataclass(frozen=True)
class Trackers:
    mlflow: str | None = None
    tensorboard: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        if self.mlflow is not None:
            require_extra("mlflow")
            if not self.mlflow.startswith(("http://", "https://")):
                raise DCBMError(
                    f"--mlflow takes a tracking server's address, such as http://HOST:5000, not {self.mlflow!r}."
                )
        if self.tensorboard is not None:
            require_extra("tensorboard")

    @contextmanager
    def open(self, experiment: str) -> Iterator[Track | None]:
        """None unless a tracker was asked for."""
        couriers = []
        if self.mlflow is not None:
            couriers.append(_Courier("MLflow", _MLflow(self.mlflow, experiment)))
        if self.tensorboard is not None:
            couriers.append(_Courier("TensorBoard", _TensorBoard(Path(self.tensorboard).expanduser() / experiment)))

        def track(run: TrackedRun) -> None:
            for courier in couriers:
                courier.queue.put(run)

        try:
            yield track if couriers else None
        finally:
            for courier in couriers:
                courier.finish()


class _Courier:
    """Sends on a thread of its own, so that training never waits for a tracker."""

    def __init__(self, title: str, send: Track) -> None:
        self.queue: SimpleQueue[TrackedRun | None] = SimpleQueue()
        self._title, self._send, self._sent = title, send, 0
        self._failure: str | None = None
        self._thread = threading.Thread(target=self._work, daemon=True)
        self._thread.start()

    def finish(self) -> None:
        self.queue.put(None)
        sent = -1
        while self._thread.is_alive() and sent < (sent := self._sent):
            self._thread.join(PATIENCE_SECONDS)
        if cause := "it does not answer" if self._thread.is_alive() else self._failure:
            logger.warning(
                "Some scores did not reach %s: %s. Nothing in the workspace is lost, and a sweep that is run again "
                "sends what is missing.",
                *(self._title, cause),
            )

    def _work(self) -> None:
        while run := self.queue.get():
            try:
                self._send(run)
                self._sent += 1
            except Exception as error:  # other people's clients
                self._failure = str(error).partition("\n")[0][:300]


class _MLflow:
    def __init__(self, address: str, experiment: str) -> None:
        os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
        os.environ["MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT"] = "true"  # which is for --json
        import mlflow

        self._mlflow, self._client = mlflow, mlflow.MlflowClient(address, address)
        self._name, self._experiment = experiment, ""
        self._runs: dict[str, tuple[str, int]] = {}  # by key: the id, and the last epoch sent

    def __call__(self, run: TrackedRun) -> None:
        entities = self._mlflow.entities
        run_id, epoch = self._runs.get(run.key) or self._find_or_create(run)
        last, moment = max([epoch, *(rung.epoch for rung in run.history)]), int(1000 * time.time())
        tags = {"dcbm.epoch": last, "dcbm.state": run.state} | ({"dcbm.model": run.model} if run.model else {})
        self._client.log_batch(
            run_id,
            metrics=[entities.Metric(name, value, moment, step) for name, value, step in run.scores_after(epoch)],
            params=[entities.Param(name, str(value)) for name, value in run.params.items()],
            tags=[entities.RunTag(name, str(value)) for name, value in tags.items()],
        )
        self._runs[run.key] = run_id, last
        if run.state != "running":
            self._client.set_terminated(run_id, _MLFLOW_STATES[run.state])

    def _find_or_create(self, run: TrackedRun) -> tuple[str, int]:
        if not self._experiment:
            found = self._client.get_experiment_by_name(self._name)
            self._experiment = found.experiment_id if found else self._client.create_experiment(self._name)
        for known in self._client.search_runs([self._experiment], f"tags.`dcbm.run` = '{run.key}'", max_results=1):
            return known.info.run_id, int(known.data.tags.get("dcbm.epoch", 0))
        tags = {"dcbm.run": run.key}
        if run.parent in self._runs:
            tags["mlflow.parentRunId"] = self._runs[run.parent][0]
        return self._client.create_run(self._experiment, tags=tags, run_name=run.name).info.run_id, 0


class _TensorBoard:
    """A run's folder is its key."""

    def __init__(self, folder: Path) -> None:
        from torch.utils import tensorboard

        self._folder, self._tensorboard = folder, tensorboard
        self._open: dict[str, tuple[Any, int]] = {}  # by key: the writer, and the last epoch written

    def __call__(self, run: TrackedRun) -> None:
        if not run.history:
            return
        if run.key not in self._open:  # what an earlier attempt wrote is replaced
            for file in (self._folder / run.key).glob("events.out.tfevents.*"):
                file.unlink()
            self._open[run.key] = self._tensorboard.SummaryWriter(str(self._folder / run.key)), 0
        writer, epoch = self._open[run.key]
        for name, value, step in run.scores_after(epoch):
            writer.add_scalar(name, value, step)
        self._open[run.key] = writer, run.history[-1].epoch
        if run.state != "running":
            params = {
                name: value if isinstance(value, int | float) else str(value) for name, value in run.params.items()
            }
            scores = {name: value for name, value in run.history[-1].scores.items() if value is not None}
            for summary in self._tensorboard.summary.hparams(params, scores):
                writer.file_writer.add_summary(summary)
            self._open.pop(run.key)[0].close()
        else:
            writer.flush()
