"""Images and corrections are answered in batches. A batch is whatever has come meanwhile: nobody waits for company."""

import asyncio
import math
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from dcbm.answers import Prediction
from dcbm.backbones.located import PlacesByNumber
from dcbm.data.scans import NO_CAUTION, Caution
from dcbm.method.core.rows import NO_FOLD
from dcbm.models.predictions import Case
from dcbm.models.predictor import Predictor

_MAX_CORRECTIONS_TOGETHER = 32

_Waiting = list[tuple[Case, asyncio.Future[Prediction]]]


@dataclass(frozen=True)
class Outcome:
    prediction: Prediction
    seconds: dict[str, float]  # by stage
    batch_size: int
    first_of_batch: bool
    features: Tensor  # [1, width]
    distance: float  # from the training images

    @property
    def computing(self) -> float:
        return self.seconds["backbone"] + self.seconds["head"]


_Results = list[Outcome | Exception]


@dataclass(eq=False)
class _Job:
    predictor: Predictor
    pixels: Tensor
    done: asyncio.Future[Outcome]
    places: PlacesByNumber | None  # None unless its regions are wanted
    cautions: Caution
    fold: int
    queued: float = field(default_factory=time.perf_counter)

    def goes_with(self, other: "_Job") -> bool:
        return self.predictor is other.predictor and (self.places, self.fold) == (other.places, other.fold)


def one_core_pool(name: str, workers: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(workers, name, initializer=use_cores, initargs=(1,))


def use_cores(cores: int) -> None:
    """Set how many cores torch uses on this thread."""
    if torch.get_num_threads() != cores:  # asking also settles the thread's default, which would overwrite ours
        torch.set_num_threads(cores)


class Batcher:
    """A lone image gets all cores. Under load each core runs a batch of its own, so that none waits for another.

    Only one thread ever uses several cores. With a second team of threads, OpenMP sleeps between any two operations.
    """

    def __init__(self, max_batch_size: int, cores: int) -> None:
        self.last_failed = False
        self._max_batch_size = max_batch_size
        self._free_cores = cores
        self._narrow, self._wide = one_core_pool("backbone", cores), one_core_pool("wide-backbone", 1)
        self._wide_is_busy = False
        self._waiting: list[_Job] = []
        self._running: dict[asyncio.Future[_Results], float] = {}  # with when each began

    @property
    def busy_seconds(self) -> float:
        """How long the oldest running batch has run."""
        return max((time.perf_counter() - began for began in self._running.values()), default=0.0)

    async def predict(
        self,
        predictor: Predictor,
        pixels: Tensor,
        places: PlacesByNumber | None = None,
        cautions: Caution = NO_CAUTION,
        fold: int = NO_FOLD,
    ) -> Outcome:
        job = _Job(predictor, pixels, asyncio.get_running_loop().create_future(), places, cautions, fold)
        self._waiting.append(job)
        self._start_batches()
        return await job.done

    def _start_batches(self) -> None:
        self._waiting = [job for job in self._waiting if not job.done.cancelled()]
        while shares := min(self._free_cores, len(self._waiting)):
            cores = 1 if self._wide_is_busy else self._free_cores // shares
            size = min(self._max_batch_size, math.ceil(len(self._waiting) / shares))
            batch = [job for job in self._waiting if job.goes_with(self._waiting[0])][:size]
            self._waiting = [job for job in self._waiting if job not in batch]
            self._free_cores -= cores
            self._wide_is_busy |= cores > 1
            pool = self._wide if cores > 1 else self._narrow
            running = asyncio.get_running_loop().run_in_executor(pool, _run_guarded, batch, cores)
            running.add_done_callback(partial(self._finish, batch, cores))
            self._running[running] = time.perf_counter()

    def _finish(self, batch: list[_Job], cores: int, running: asyncio.Future[_Results]) -> None:
        del self._running[running]
        self._free_cores += cores
        self._wide_is_busy &= cores == 1
        self._start_batches()
        results = running.result()
        self.last_failed = all(isinstance(result, Exception) for result in results)
        for job, result in zip(batch, results, strict=True):
            if job.done.cancelled():
                continue
            if isinstance(result, Exception):
                job.done.set_exception(result)
            else:
                job.done.set_result(result)


def _run_guarded(batch: list[_Job], cores: int) -> _Results:
    """If a batch fails, each image is tried alone, so that only the one at fault fails."""
    use_cores(cores)
    try:
        return list(_run(batch))
    except Exception as error:
        if len(batch) == 1:
            return [error]
    return [result for job in batch for result in _run_guarded([job], cores)]


def _run(batch: list[_Job]) -> list[Outcome]:
    predictor, started = batch[0].predictor, time.perf_counter()
    pixels, places = [job.pixels for job in batch], batch[0].places
    features = predictor.extract(pixels, places)
    extracted = time.perf_counter()
    cautions = [job.cautions for job in batch]
    distances = predictor.distances(features, batch[0].fold)
    predictions = predictor.predict_features(features, places is not None, cautions, batch[0].fold, distances)
    shared = {"backbone": extracted - started, "head": time.perf_counter() - extracted}
    return [
        Outcome(prediction, {"queue": started - job.queued, **shared}, len(batch), job is batch[0], own, far)
        for job, prediction, own, far in zip(batch, predictions, features.split(1), distances.tolist(), strict=True)
    ]


class Corrector:
    """Corrections that arrive together are answered together, on the event loop. A lone one waits for nothing."""

    def __init__(self) -> None:
        self._waiting: dict[Predictor, _Waiting] = {}

    async def answer(self, predictor: Predictor, case: Case) -> Prediction:
        loop = asyncio.get_running_loop()
        if predictor not in self._waiting:
            loop.call_soon(self._answer_waiting, predictor)
        self._waiting.setdefault(predictor, []).append((case, done := loop.create_future()))
        return await done

    def _answer_waiting(self, predictor: Predictor) -> None:
        waiting = self._waiting.pop(predictor)
        if later := waiting[_MAX_CORRECTIONS_TOGETHER:]:
            self._waiting[predictor] = later
            asyncio.get_running_loop().call_soon(self._answer_waiting, predictor)
        now = waiting[:_MAX_CORRECTIONS_TOGETHER]
        _answer(predictor, [(case, done) for case, done in now if not done.cancelled()])


def _answer(predictor: Predictor, waiting: _Waiting) -> None:
    """If they fail together, each is tried alone."""
    try:
        predictions = predictor.answer([case for case, _ in waiting]) if waiting else []
    except Exception as error:
        if len(waiting) == 1:
            return waiting[0][1].set_exception(error)
        for one in waiting:
            _answer(predictor, [one])
        return None
    for (_, done), prediction in zip(waiting, predictions, strict=True):
        done.set_result(prediction)
    return None
