"""Running jobs on Ray Tune. Tune places, reuses and restarts the workers; what to run next is up to the sweeps."""

import logging
import math
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from dcbm.cluster.capacity import Resources, Watch, has_autoscaler
from dcbm.cluster.environment import environment
from dcbm.cluster.ray_private import actor_of, release_tune_workers
from dcbm.errors import DCBMError
from dcbm.tune.executor.actor import TrialActor
from dcbm.tune.jobs import Order, Report, Stream, SweepData

logger = logging.getLogger(__name__)

_RETRIES = 3
_QUIET_TUNE = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # Tune's own state is never restored
    "TUNE_MAX_PENDING_TRIALS_PG": "10000",  # the dispatcher sets the limit
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "RAY_AIR_NEW_OUTPUT": "0",
}


def execute(
    work: Sequence[tuple[SweepData, Stream]], need: Resources, concurrent: int | None, together: Callable[[int], int]
) -> None:
    """Run every stream to its end on one set of workers. A later stream fills the gaps that earlier ones leave.

    `together` says how many jobs a worker trains at once, given the number of workers.
    """
    distinct = {sweep_data.key: sweep_data for sweep_data, _ in work}
    dispatcher = _Dispatcher([(sweep_data.key, stream) for sweep_data, stream in work], need, concurrent, together)
    if not dispatcher.has_work():
        return
    shared_data = {key: ray.put(sweep_data) for key, sweep_data in distinct.items()}
    trainable = tune.with_parameters(TrialActor, shared_data=shared_data, need=need)
    scheduler = _Scheduler(dispatcher)
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, environment(_QUIET_TUNE), _silenced():
        tuner = tune.Tuner(
            tune.with_resources(trainable, {"cpu": need.cpus, "gpu": need.gpus}),
            tune_config=tune.TuneConfig(
                search_alg=_Searcher(dispatcher),
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                storage_path=folder,
                verbose=0,
                callbacks=[_Deaths(dispatcher)],
                failure_config=tune.FailureConfig(max_failures=_RETRIES),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        try:
            tuner.fit()
        except _Halt as halt:
            if halt.__cause__:
                raise halt.__cause__ from None
        finally:
            scheduler.release_workers()


class _Halt(BaseException):
    """Leaves Tune at once. It would wrap an `Exception`, wait for busy workers, and write results that nobody reads."""


@contextmanager
def _halting() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise _Halt from error


class _Dispatcher:
    def __init__(
        self, streams: list[tuple[str, Stream]], need: Resources, concurrent: int | None, together: Callable[[int], int]
    ) -> None:
        self._streams = streams
        self._watch = Watch(need)
        self._together = together
        self._devices: set[str] = set()
        self._concurrent = concurrent
        # Waiting trials are what makes an autoscaler add nodes.
        self._orders_per_slot = 2 if has_autoscaler() else 1
        self._ready: deque[tuple[str, Order]] = deque()
        self._running: dict[str, dict[int, Order]] = {}  # by Tune's trial, and by place among its jobs

    def __reduce__(self) -> tuple[Any, ...]:
        return object, ()  # Tune pickles its searcher, for a restore that we never ask for

    def has_work(self) -> bool:
        for sweep_data, stream in list(self._streams):
            if self._ready:
                break
            try:
                if order := next(stream):
                    self._ready.append((sweep_data, order))
            except StopIteration:
                self._streams.remove((sweep_data, stream))
        return bool(self._ready)

    def next_config(self, trial: str) -> dict[str, Any] | None:
        slots, orders, sweep_data = self._watch.slots(), list[Order](), None
        if len(self._running) < self._orders_per_slot * slots:
            room = (self._concurrent or math.inf) - sum(map(len, self._running.values()))
            while len(orders) < min(room, self._together(slots)) and self.has_work():
                if sweep_data not in (None, self._ready[0][0]):
                    break
                sweep_data, order = self._ready.popleft()
                orders.append(order)
        if orders:
            self._running[trial] = dict(enumerate(orders))
            return {"sweep_data": sweep_data, "jobs": [order.job for order in orders]}
        if not self._streams:
            raise _Halt
        return None

    def report(self, trial: str, outcome: list[tuple[int, Report]] | DCBMError) -> list[int]:
        """Gives the places of the jobs that go on. A restarted worker also reports on those that have ended."""
        if isinstance(outcome, DCBMError):
            raise outcome
        self._watch.progressed()
        orders = self._running[trial]
        for place, report in outcome:
            if report.device and report.device not in self._devices:
                self._devices.add(report.device)
                logger.info("Trials run on %s.", report.device)
            if place in orders and not orders[place].on_report(report):
                del orders[place]
        if not orders:
            del self._running[trial]
        return list(orders)

    def died(self, trial: str, outcome: Report | DCBMError) -> None:
        self.report(trial, outcome if isinstance(outcome, DCBMError) else [(n, outcome) for n in self._running[trial]])


class _Searcher(Searcher):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        with _halting():
            return self._dispatcher.next_config(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass


class _Scheduler(FIFOScheduler):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        super().__init__()
        self._dispatcher = dispatcher
        self._controller: Any = None

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        self._controller = tune_controller

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        with _halting():
            going_on = self._dispatcher.report(trial.trial_id, result["outcome"])
            if 0 < len(going_on) < len(trial.config["jobs"]):
                actor_of(trial).keep_only.remote(going_on)
            return self.CONTINUE if going_on else self.STOP

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """The newest. An older one would take each freed worker, and kill the one that is still starting for it."""
        return next((trial for trial in reversed(tune_controller.get_trials()) if trial.status == Trial.PENDING), None)

    def release_workers(self) -> None:
        if self._controller and ray.is_initialized():
            release_tune_workers(self._controller)


class _Deaths(tune.Callback):
    def __init__(self, dispatcher: _Dispatcher) -> None:
        self._dispatcher = dispatcher

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        with _halting():
            # Tune gives callbacks no exception, but appends each failure to this file under a heading.
            last_failure = Path(trial.error_file).read_text().rpartition("Failure # ")[2].partition("\n")[2]
            self._dispatcher.died(trial.trial_id, _death(last_failure))


def _death(message: str) -> Report | DCBMError:
    lines = message.strip().splitlines() or [""]
    if "error raised in its creation task" in message:
        return DCBMError(f"A worker cannot start. Install dcbm's dependencies on every node. Ray said: {lines[-1]}")
    if "low on memory" in message:
        return Report(failure="Out of memory: Ray killed its worker. Raise `resources` so that fewer share a node.")
    if ".train()" in lines[0]:  # a traceback
        return Report(failure=lines[-1])
    return Report(failure=f"Its worker died {_RETRIES + 1} times, perhaps for lack of memory. Ray said: {lines[0]}")


@contextmanager
def _silenced() -> Iterator[None]:
    """Tune's warnings are about features that we do not use. Failures reach the user through the trial records."""
    tunes = logging.getLogger("ray.tune")
    level = tunes.level
    tunes.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        tunes.setLevel(level)
