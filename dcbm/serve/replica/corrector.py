"""Corrections that arrive together are answered together, on the event loop. A lone one waits for nothing."""

import asyncio

from dcbm.answers import Prediction
from dcbm.models.predictions import Case
from dcbm.models.predictor import Predictor

_MAX_TOGETHER = 32

_Waiting = list[tuple[Case, asyncio.Future[Prediction]]]


class Corrector:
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
        if later := waiting[_MAX_TOGETHER:]:
            self._waiting[predictor] = later
            asyncio.get_running_loop().call_soon(self._answer_waiting, predictor)
        _answer(predictor, [(case, done) for case, done in waiting[:_MAX_TOGETHER] if not done.cancelled()])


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
