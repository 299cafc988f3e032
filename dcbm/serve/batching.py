"""Images wait here for the backbone. A batch is whatever has come while the last one ran: nobody waits for company."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import torch
from torch import Tensor

from dcbm.answers import Prediction
from dcbm.models.predictor import Predictor


@dataclass(frozen=True)
class Outcome:
    prediction: Prediction
    seconds: dict[str, float]  # by stage
    batch_size: int
    first_of_batch: bool


@dataclass(eq=False)
class _Job:
    predictor: Predictor
    pixels: Tensor
    done: asyncio.Future[Outcome]
    queued: float = field(default_factory=time.perf_counter)


def torch_thread(name: str, threads: int = 1, workers: int = 1) -> ThreadPoolExecutor:
    """Workers in which torch uses this many cores. The setting is each thread's own."""
    return ThreadPoolExecutor(workers, name, initializer=use_threads, initargs=(threads,))


def use_threads(threads: int) -> None:
    torch.get_num_threads()  # a thread's first call resets it to what any thread set last
    torch.set_num_threads(threads)


class Batcher:
    def __init__(self, max_batch_size: int, threads: int) -> None:
        self.last_failed = False
        self._max_batch_size = max_batch_size
        self._pool = torch_thread("backbone", threads)
        self._waiting: list[_Job] = []
        self._busy_since: float | None = None

    @property
    def busy_seconds(self) -> float:
        """How long the current batch has run."""
        return 0.0 if self._busy_since is None else time.perf_counter() - self._busy_since

    async def predict(self, predictor: Predictor, pixels: Tensor) -> Outcome:
        job = _Job(predictor, pixels, asyncio.get_running_loop().create_future())
        self._waiting.append(job)
        self._start_next()
        return await job.done

    def _start_next(self) -> None:
        if self._busy_since is not None:
            return
        waiting = [job for job in self._waiting if not job.done.cancelled()]
        batch = [job for job in waiting if job.predictor is waiting[0].predictor][: self._max_batch_size]
        self._waiting = [job for job in waiting if job not in batch]
        if batch:
            self._busy_since = time.perf_counter()
            running = asyncio.get_running_loop().run_in_executor(self._pool, _run_guarded, batch)
            running.add_done_callback(lambda running: self._finish(batch, running.result()))

    def _finish(self, batch: list[_Job], results: list[Outcome | Exception]) -> None:
        self._busy_since = None
        self._start_next()
        self.last_failed = all(isinstance(result, Exception) for result in results)
        for job, result in zip(batch, results, strict=True):
            if job.done.cancelled():
                continue
            if isinstance(result, Exception):
                job.done.set_exception(result)
            else:
                job.done.set_result(result)


def _run_guarded(batch: list[_Job]) -> list[Outcome | Exception]:
    """If a batch fails, each image is tried alone, so that only the one at fault fails."""
    try:
        return list(_run(batch))
    except Exception as error:
        if len(batch) == 1:
            return [error]
    return [result for job in batch for result in _run_guarded([job])]


def _run(batch: list[_Job]) -> list[Outcome]:
    predictor, started = batch[0].predictor, time.perf_counter()
    features = predictor.extract([job.pixels for job in batch])
    extracted = time.perf_counter()
    predictions = predictor.predict_features(features)
    shared = {"backbone": extracted - started, "head": time.perf_counter() - extracted}
    return [
        Outcome(prediction, {"queue": started - job.queued, **shared}, len(batch), job is batch[0])
        for job, prediction in zip(batch, predictions, strict=True)
    ]
