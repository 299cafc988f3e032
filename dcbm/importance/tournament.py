"""Runs one test for many classes and concepts."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from dcbm.common.progress import progress
from dcbm.importance.cskit import ConditionalTest
from dcbm.importance.evidence import Evidence, Finding, Verdict, judge
from dcbm.importance.kernels import Floats, Indices
from dcbm.importance.settings import ScoreTable, Settings
from dcbm.importance.skit import GlobalTest
from dcbm.importance.xskit import LocalTest

logger = logging.getLogger(__name__)

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_CONCEPTS_PER_JOB = 16
_BANDWIDTH_ROWS = 50
_TESTED_SHARE = 0.4
_CONDITIONAL_ROUNDS = 2_000  # its time grows with the square of the rounds


@dataclass(frozen=True)
class Tournament:
    """The arrays' class columns are called `labels`, and their concept columns `concepts`."""

    labels: list[str]
    concepts: list[str]
    settings: Settings
    map: Map = map

    def run_global(self, rows: ScoreTable, reference: ScoreTable | None = None) -> list[Finding]:
        """Bandwidths come from `reference`. If that is absent or small, a few of the rows join it, untested."""
        wanted = min(_BANDWIDTH_ROWS, max(2, len(rows) // 10))
        rows, reference = self._set_aside(rows, reference, wanted)
        rows = rows.take(np.arange(len(rows))[: 2 * (self.settings.rounds or len(rows)) + 2])
        return self._run(GlobalTest(rows, reference, self.settings), rows)

    def run_conditional(
        self, rows: ScoreTable, reference: ScoreTable | None = None, attributes: list[str] | None = None
    ) -> list[Finding]:
        """The sampler learns from `reference` and from untested rows, at least 60% of all.

        With fewer, the test starts to detect the sampler's estimation error. Concepts with the same entry in
        `attributes` are values of one group.
        """
        total = len(rows) + (len(reference) if reference else 0)
        tested = min(int(total * _TESTED_SHARE), (self.settings.rounds or _CONDITIONAL_ROUNDS) + 1)
        rows, reference = self._set_aside(rows, reference, total - tested)
        standardise = standardiser(reference.scores)
        rows, reference = (ScoreTable(part.outcomes, standardise(part.scores)) for part in (rows, reference))
        names = np.array(attributes or self.concepts)
        return self._run(ConditionalTest(rows, reference, self.settings, names[:, None] == names), rows)

    def run_local(
        self,
        predict: Callable[[Floats], Floats],
        bank: Callable[[Floats], Floats],
        embeddings: Floats,
        image: Floats,
        given: int | list[int] | None = None,
    ) -> list[Finding]:
        """`image` is one embedding. `predict` and `bank` turn embeddings into class scores and concept scores."""
        scores = bank(embeddings)
        standardise = standardiser(scores)
        reference = ScoreTable(predict(embeddings), standardise(scores))
        test = LocalTest(
            predict=predict,
            bank=lambda drawn: standardise(bank(drawn)),
            image=standardise(bank(image[None]))[0],
            embeddings=embeddings,
            reference=reference,
            given=given,
            settings=self.settings,
        )
        return self._run(test, reference)

    def _set_aside(self, rows: ScoreTable, reference: ScoreTable | None, wanted: int) -> tuple[ScoreTable, ScoreTable]:
        """Move random rows to the reference until it has `wanted` of them. The rest come in random order."""
        reference = reference or rows.take(np.arange(0))
        order = self.settings.rng("split").permutation(len(rows))
        moved, kept = (rows.take(part) for part in np.split(order, [max(0, wanted - len(reference))]))
        return kept, ScoreTable(
            np.vstack([reference.outcomes, moved.outcomes]), np.vstack([reference.scores, moved.scores])
        )

    def _run(self, test: GlobalTest | ConditionalTest | LocalTest, rows: ScoreTable) -> list[Finding]:
        untested: Verdict = "constant" if test.rounds else "too_few_rows"
        results: list[list[Evidence | Verdict]] = [[untested] * len(self.concepts) for _ in self.labels]
        jobs = self._jobs(rows) if test.rounds else []
        with progress("Betting", total=sum(len(concepts) for _, concepts in jobs), unit="test") as bar:
            for (label, concepts), found in zip(jobs, self.map(test, jobs) if jobs else [], strict=True):
                for concept, result in zip(concepts, found, strict=True):
                    results[label][concept] = result
                bar.update(len(concepts))
        # With fewer rounds, even a perfect dependence is unlikely to stand out among this many concepts.
        needed = math.ceil(math.log(len(self.concepts) / self.settings.level) / test.FASTEST_GROWTH)
        findings = [
            finding
            for label, own in zip(self.labels, results, strict=True)
            for finding in judge(label, self.concepts, own, test.rounds, needed, self.settings.level)
        ]
        self._warn(findings, test.rounds, needed)
        return findings

    def _jobs(self, rows: ScoreTable) -> list[tuple[int, Indices]]:
        """A class and some concepts each, leaving out those whose score is constant."""
        varying = np.flatnonzero(np.ptp(rows.scores, axis=0) > 0)
        parts = [varying[start : start + _CONCEPTS_PER_JOB] for start in range(0, len(varying), _CONCEPTS_PER_JOB)]
        return list(product(np.flatnonzero(np.ptp(rows.outcomes, axis=0) > 0).tolist(), parts))

    def _warn(self, findings: list[Finding], rounds: int, needed: int) -> None:
        if any(finding.verdict == "too_few_rows" for finding in findings):
            logger.warning(
                "Too few rows: they allow %d rounds, and among %d concepts even a perfect dependence takes about %d. "
                "A concept that is not rejected may well matter. Add held-out rows, or test fewer concepts.",
                *(rounds, len(self.concepts), needed),
            )
        if failed := [finding.self_check_rate or 0.0 for finding in findings if finding.verdict == "sampler_failed"]:
            logger.warning(
                "The sampler failed its self-check in %d of %d tests, so none of those is called important: an outcome "
                "that is null by construction was rejected in %.0f%% of their shuffles, and the limit is %.3g%%. "
                "Try the other sampler, fewer neighbours or fewer concepts.",
                *(len(failed), len(findings), 100 * np.mean(failed), 200 * self.settings.level),
            )


def standardiser(reference: Floats) -> Callable[[Floats], Floats]:
    """Distances between rows must not depend on each concept's units."""
    mean, deviation = reference.mean(axis=0), np.where(np.ptp(reference, axis=0) > 0, reference.std(axis=0), 1.0)
    return lambda scores: (scores - mean) / deviation
