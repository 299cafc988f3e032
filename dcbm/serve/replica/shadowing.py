"""A shadow version's turn at an image that production has answered. Nobody waits for it, or hears its answer."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable

from dcbm.answers import Prediction
from dcbm.data.inputs import that_fit
from dcbm.models.predictor import Predictor
from dcbm.serve.monitoring.recorder import Recorder
from dcbm.serve.replica.batcher import Outcome, one_core_pool
from dcbm.serve.replica.catalog import Candidate

logger = logging.getLogger(__name__)

# Past these, a shadow that cannot keep up skips images, and never holds up production.
_MAX_HEADS, _MAX_BACKBONES = 64, 2

AnswerAfresh = Callable[[Predictor], Awaitable[Outcome]]


class Shadowing:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._running: set[asyncio.Task[None]] = set()
        self._heads = one_core_pool("shadow", 1)

    def offer(self, candidate: Candidate, production: Predictor, outcome: Outcome, afresh: AnswerAfresh) -> None:
        """`afresh` takes the same image through another backbone."""
        if random.random() >= candidate.share:
            return
        shadow = candidate.predictor
        shares_features = shadow.backbone is production.backbone and shadow.dtype == production.dtype
        if len(self._running) >= (_MAX_HEADS if shares_features else _MAX_BACKBONES):
            self._recorder.shadow_missed(shadow, "skipped")
            return
        task = asyncio.create_task(self._compare(shadow, outcome, None if shares_features else afresh))
        self._running.add(task)
        task.add_done_callback(self._running.discard)

    async def _compare(self, shadow: Predictor, outcome: Outcome, afresh: AnswerAfresh | None) -> None:
        try:
            if afresh:
                own = await afresh(shadow)
                prediction, seconds = own.prediction, own.computing
            else:
                prediction, head = await asyncio.get_running_loop().run_in_executor(self._heads, _head, shadow, outcome)
                seconds = outcome.seconds["backbone"] + head
            given = {each.name: each.value for each in outcome.prediction.inputs}
            prediction = shadow.with_inputs(prediction, that_fit(given, shadow.inputs))
        except Exception as error:
            self._recorder.shadow_missed(shadow, "failed")
            logger.warning("shadow failed", extra={"fields": {"model": shadow.name, "cause": repr(error)[:300]}})
            return
        self._recorder.shadow(shadow, prediction, seconds, outcome.prediction, outcome.computing)


def _head(shadow: Predictor, outcome: Outcome) -> tuple[Prediction, float]:
    started = time.perf_counter()
    return shadow.predict_features(outcome.features)[0], time.perf_counter() - started
