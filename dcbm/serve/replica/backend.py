"""One replica's work, without HTTP or Ray: the three answers, admission, and health."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

from starlette.exceptions import HTTPException
from torch import Tensor

from dcbm.answers import Corrections, GivenMarks, Prediction, Rectification
from dcbm.backbones.located import PlacesByNumber
from dcbm.data.inputs import read_inputs
from dcbm.data.pixel_budget import within_budget
from dcbm.data.scans import Caution
from dcbm.messages import InterveneRequest, RectifyRequest
from dcbm.method.core.devices import best_device
from dcbm.method.core.rows import NO_FOLD
from dcbm.models.predictor import Predictor
from dcbm.options.serving import ServiceSettings
from dcbm.serve.monitoring.collector import Collector, Reporter, connect_directly
from dcbm.serve.monitoring.logs import AccessLog
from dcbm.serve.monitoring.recorder import Recorder, Report, version_of
from dcbm.serve.replica.batcher import Batcher, Corrector, Outcome, one_core_pool, use_cores
from dcbm.serve.replica.catalog import Catalog
from dcbm.serve.replica.chores import Chores
from dcbm.serve.replica.samples import fold_of_sample
from dcbm.serve.replica.shadowing import Shadowing
from dcbm.serve.replica.similar import CaseIndexes
from dcbm.serve.replica.upload import Upload
from dcbm.store.workspace import open_workspace

_STUCK_SECONDS = 120
_CPU_BATCH, _GPU_BATCH = 4, 64


class Backend:
    """Loads the models when it is made. `connect` reaches the metrics collector; by default it keeps its own."""

    def __init__(self, settings: ServiceSettings, connect: Callable[[], Any] | None = None) -> None:
        self.settings = settings
        self.store = open_workspace(settings.workspace)
        self.catalog = Catalog(self.store, settings.models)
        self.catalog.load()
        self.catalog.check_complete()
        self.recorder, self.log = Recorder(), AccessLog()
        self.reporter = Reporter(connect or connect_directly(Collector()), self._report)
        threads = settings.threads or 1
        batch_size, lanes = (_GPU_BATCH, 1) if best_device().type == "cuda" else (_CPU_BATCH, threads)
        batch_size = settings.max_batch_size or batch_size
        self._batcher = Batcher(batch_size, lanes)
        self._images_per_turn = 2 * batch_size * lanes
        self._decoders = one_core_pool("decode", threads)
        self._rectifiers = one_core_pool("rectify", 2)
        self._corrector, self._shadowing = Corrector(), Shadowing(self.recorder)
        self._chores = Chores(self.store, self.catalog, self.reporter.leads)
        self.case_indexes, self.searchers = CaseIndexes(self.store), one_core_pool("similar", 4)
        self._admitted = 0

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        use_cores(1)  # the heads are too small to share out, and run on this thread
        loops = self.catalog.follow(), self.reporter.run(), self._chores.run(), self._flush_log()
        tasks = [asyncio.create_task(loop) for loop in loops]
        try:
            yield
        finally:
            for task in tasks:
                task.cancel()
            self.log.flush()
            await self.reporter.leave()

    @contextmanager
    def admit(self, images: int = 1) -> Iterator[None]:
        """A place in the queue for some images, or a 503. Corrections need none."""
        if self._admitted >= self.settings.max_queued_images:
            raise HTTPException(503, "The service is overloaded. Retry shortly, or send fewer images at once.")
        self._admitted += images
        try:
            yield
        finally:
            self._admitted -= images

    async def predict(
        self,
        predictor: Predictor,
        upload: Upload,
        route: str,
        places: PlacesByNumber | None = None,
        fold: int = NO_FOLD,
        is_live: bool = True,
    ) -> Prediction:
        """Call it inside `admit`. With `places`, even none, the answer has its regions.

        An image that was picked for review is not `is_live`, and says nothing of a shift.
        """
        inputs = read_inputs(upload.inputs, predictor.inputs)
        outcome = await self._answer(upload, predictor, places, fold)
        first = outcome.prediction
        if inputs:
            answer = await self._corrector.answer(predictor, predictor.case(first.state, {}, inputs=inputs))
            outcome = replace(outcome, prediction=answer.model_copy(update={"regions": first.regions}))
        if places:  # the same image again, with an expert's help
            return outcome.prediction
        self.recorder.stages(predictor, route, outcome.seconds)
        self.recorder.prediction(predictor, outcome.prediction)
        if fold == NO_FOLD and is_live:
            self.recorder.live_image(predictor, first, outcome.distance)
        if outcome.first_of_batch:
            self.recorder.batch(predictor, outcome.batch_size)
        if fold == NO_FOLD and (candidate := self.catalog.candidates.get(predictor.name)):  # a sample is no fair test
            self._shadowing.offer(candidate, predictor, outcome, partial(self._answer, upload))
        return outcome.prediction

    async def features(self, predictor: Predictor, upload: Upload) -> Tensor:
        """Call it inside `admit`. It counts as no prediction."""
        return (await self._answer(upload, predictor)).features

    async def fold_of(self, predictor: Predictor, sample: str) -> int:
        return await asyncio.to_thread(fold_of_sample, self.store, predictor.bundle.manifest, sample)

    async def predict_many(
        self, predictor: Predictor, uploads: list[Upload], route: str, regions: bool = False
    ) -> list[Any]:
        """A prediction or an exception for each. They enter the queue a few at a time, so others' images get a turn."""
        turns = asyncio.Semaphore(self._images_per_turn)

        async def one(upload: Upload) -> Prediction:
            async with turns:
                return await self.predict(predictor, upload, route, {} if regions else None)

        return await asyncio.gather(*map(one, uploads), return_exceptions=True)

    async def intervene(self, predictor: Predictor, asked: InterveneRequest) -> Prediction:
        started, concepts = time.perf_counter(), cast(Corrections, asked.concepts)
        case = predictor.case(asked.state, concepts, asked.confidence, asked.inputs)
        prediction = await self._corrector.answer(predictor, case)
        self.recorder.stages(predictor, "intervene", {"head": time.perf_counter() - started})
        self.recorder.corrections(predictor, asked.state, concepts)
        return prediction

    async def rectify(self, predictor: Predictor, asked: RectifyRequest) -> Rectification:
        started, loop = time.perf_counter(), asyncio.get_running_loop()
        concepts = cast(Corrections, asked.concepts or {})
        rectify = partial(predictor.rectify_state, asked.state, asked.label, concepts, asked.confidence)
        answer = await loop.run_in_executor(self._rectifiers, rectify)
        self.recorder.stages(predictor, "rectify", {"head": time.perf_counter() - started})
        self.recorder.corrections(predictor, asked.state, concepts)
        return answer

    async def check(self) -> None:
        """Raise unless a prediction would work. Each model has made one; after a failure, each makes another."""
        self.catalog.check_complete()
        if self._batcher.busy_seconds > _STUCK_SECONDS:
            raise RuntimeError(f"One batch has run for over {_STUCK_SECONDS} seconds.")
        if self._batcher.last_failed:
            for predictor in self.catalog.served.values():
                await self._batcher.predict(predictor, predictor.prepare(predictor.blank()))

    async def places(self, predictor: Predictor, marks: GivenMarks) -> PlacesByNumber:
        """Call it inside `admit`. Masks are images, and are decoded as those are."""
        return await asyncio.get_running_loop().run_in_executor(self._decoders, within_budget, predictor.places, marks)

    async def _answer(
        self, upload: Upload, predictor: Predictor, places: PlacesByNumber | None = None, fold: int = NO_FOLD
    ) -> Outcome:
        arrived, loop = time.perf_counter(), asyncio.get_running_loop()
        pixels, cautions, decoding = await loop.run_in_executor(
            self._decoders, within_budget, _prepare, predictor, upload, places
        )
        waited = time.perf_counter() - arrived - decoding
        outcome = await self._batcher.predict(predictor, pixels, places, cautions, fold)
        outcome.seconds.update(decode=decoding, queue=waited + outcome.seconds["queue"])
        return outcome

    def _report(self) -> Report:
        catalog = self.catalog
        report = self.recorder.take(catalog.served.values())
        report.not_loaded, report.queued_images = list(catalog.problems), self._admitted
        report.shadows = {version_of(each.predictor): each.share for each in catalog.candidates.values()}
        report.checks = self._chores.checks
        report.review_scores, report.workspace_unreachable = self._chores.review_scores, bool(catalog.watch.problem)
        return report

    async def _flush_log(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            self.log.flush()


def _prepare(
    predictor: Predictor, upload: Upload, places: PlacesByNumber | None = None
) -> tuple[Tensor, Caution, float]:
    started = time.perf_counter()
    return *predictor.read(upload.read(), places=places), time.perf_counter() - started
