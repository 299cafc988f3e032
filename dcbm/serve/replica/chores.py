"""Slow work that no request waits for, on one core: checking half precision, and scoring versions against reviews."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any
from weakref import WeakSet

from dcbm.models.precision import try_half_precision
from dcbm.models.predictor import Predictor
from dcbm.reviews.accuracy import ReviewScorer, Score
from dcbm.reviews.promises import PromiseCheck
from dcbm.serve.monitoring.recorder import Checked, Version
from dcbm.serve.replica.batcher import one_core_pool
from dcbm.serve.replica.catalog import Catalog
from dcbm.store.base import Store

logger = logging.getLogger(__name__)

SCORING_SECONDS = 5.0  # or longer, where listing is dear


class Chores:
    """Of several replicas, only the one that `leads` scores reviews."""

    def __init__(self, store: Store, catalog: Catalog, leads: Callable[[], Awaitable[bool]]) -> None:
        self.review_scores: dict[Version, Score] = {}
        self.checks: dict[Version, Checked] = {}
        self._store, self._catalog, self._leads = store, catalog, leads
        self._pool = one_core_pool("chores", 1)
        self._checked: WeakSet[Predictor] = WeakSet()
        self._scorers: dict[str, ReviewScorer] = {}

    async def run(self) -> None:
        score_at = 0.0
        while True:
            for predictor in self._catalog.loaded():
                if predictor not in self._checked:
                    self._checked.add(predictor)
                    await self._attempt("half precision not checked", self._check_precision, predictor)
            await asyncio.sleep(1)
            if time.monotonic() >= score_at and not self._catalog.watch.problem:
                self.review_scores, self.checks = await self._score() if await self._leads() else ({}, {})
                score_at = time.monotonic() + max(SCORING_SECONDS, self._catalog.watch.listing_seconds)

    def _check_precision(self, predictor: Predictor) -> None:
        if agreement := try_half_precision(self._store, predictor):
            fields = {"model": predictor.name, "version": predictor.version, "precision": predictor.precision}
            logger.info("precision chosen", extra={"fields": fields | agreement.model_dump()})

    async def _score(self) -> tuple[dict[Version, Score], dict[Version, Checked]]:
        scores: dict[Version, Score] = {}
        checks: dict[Version, Checked] = {}
        for name in self._catalog.served:
            scorer = self._scorers.setdefault(name, ReviewScorer(self._store, name))
            versions = [predictor for predictor in self._catalog.loaded() if predictor.name == name]
            found = await self._attempt("reviews not scored", scorer.scores, versions) or {}
            scores |= {(name, str(version)): score for version, score in found.items()}
            found = await self._attempt("reviews not scored", scorer.checks, versions) or {}
            checks |= {(name, str(version)): _checked(check) for version, check in found.items()}
        return scores, checks

    async def _attempt(self, failure: str, work: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._pool, work, argument)
        except Exception as error:
            logger.warning(failure, extra={"fields": {"cause": repr(error)[:300]}})
            return None


def _checked(check: PromiseCheck) -> Checked:
    is_broken = {(str(promise.kind), promise.name): promise.verdict == "broken" for promise in check.promises}
    return Checked(check.cases, is_broken, {one.name: one.share for one in check.prevalence if one.share is not None})
