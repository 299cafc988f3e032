"""c-SKIT, the conditional test: is the class score independent of a concept's score, given the other concepts?

The other values of its own group are not given. Their chances determine its own, and would leave nothing to test.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dcbm.importance.evidence import Evidence, Tally, Verdict
from dcbm.importance.kernels import (
    Floats,
    Indices,
    Scale,
    bandwidths,
    curved_regression,
    kernel_differences,
    pair_differences,
    squared_distances,
)
from dcbm.importance.settings import ScoreTable, Settings

# Shuffles that share a redraw share their kernel matrix. Each is still a valid test, as no order depends on the draw.
_MIN_PER_DRAW, _MAX_PER_DRAW = 5, 25
_PAIRS_AT_ONCE = 32_768
_MIN_SCATTER = 1e-4  # in standard deviations of the score


@dataclass(frozen=True)
class ConditionalTest:
    rows: ScoreTable
    reference: ScoreTable
    settings: Settings
    same_attribute: NDArray[np.bool_]  # [concepts, concepts]

    FASTEST_GROWTH = 0.04

    @property
    def rounds(self) -> int:
        """0 where the reference rows cannot support a sampler."""
        enough = len(self.reference) >= 2 * self.rows.scores.shape[1] + 10
        return max(0, len(self.rows) - 1) if enough else 0

    def __call__(self, job: tuple[int, Indices]) -> list[Evidence | Verdict]:
        label, concepts = job
        per_draw = min(max(_MIN_PER_DRAW, self.settings.shuffles // 4), _MAX_PER_DRAW)
        starts = range(0, self.settings.shuffles, per_draw)
        redrawn = np.stack([self._redraw(concept, len(starts)) for concept in concepts], axis=2)
        outcomes = np.stack([self._outcome_and_decoy(label, concept) for concept in concepts], axis=2)
        witness = ConditionalWitness(self.rows.scores, self.reference.scores, concepts, self.same_attribute[concepts])
        family = self.rows.scores.shape[1]
        tally, check = (Tally(len(concepts), self.rounds, family, self.settings.level) for _ in range(2))
        for start, null in zip(starts, redrawn, strict=True):
            shuffles = range(start, min(start + per_draw, self.settings.shuffles))
            orders = np.stack([self.settings.rng("order", shuffle).permutation(len(self.rows)) for shuffle in shuffles])
            payoffs, decoy_payoffs = witness.payoffs(outcomes, null, orders)
            tally.add(payoffs)
            check.add(decoy_payoffs)
        scatter = (redrawn[0] - self.rows.scores[:, concepts]).std(axis=0)
        return [
            evidence if amount > _MIN_SCATTER else "redundant"
            for evidence, amount in zip(tally.evidence(check.rates), scatter, strict=True)
        ]

    def _others(self, concept: int) -> tuple[Floats, Floats]:
        given = ~self.same_attribute[concept]
        return self.reference.scores[:, given], self.rows.scores[:, given]

    def _redraw(self, concept: int, draws: int) -> Floats:
        known, given = self._others(concept)
        rng = self.settings.rng("redraw", concept)
        return self.settings.sampler.redraw(known, self.reference.scores[:, concept], given, draws, rng)

    def _outcome_and_decoy(self, label: int, concept: int) -> Floats:
        """[2, rows], scaled. The decoy is a function of the other concepts alone, so its null is true."""
        known, given = self._others(concept)
        outcome = self.reference.outcomes[:, label]
        decoy = curved_regression(known, outcome)
        return np.stack([Scale.of(outcome)(self.rows.outcomes[:, label]), Scale.of(decoy(known))(decoy(given))])


class ConditionalWitness:
    """A round compares a row with itself after redrawing one score.

    Its payoff is a mean over earlier rows of a term that depends on the two rows and not on their order. So the terms
    are computed a few rows at a time, and each order picks its own earlier rows from them by one matrix product.
    """

    def __init__(
        self, scores: Floats, reference: Floats, concepts: Indices, not_given: NDArray[np.bool_] | None = None
    ) -> None:
        """`not_given` is [tested concepts, all]. By default it marks only the tested one."""
        not_given = np.eye(scores.shape[1], dtype=bool)[concepts] if not_given is None else not_given
        self._not_given = [np.ascontiguousarray(scores[:, columns].T) for columns in not_given]
        self._all, self._tested = scores, np.ascontiguousarray(scores[:, concepts].T)
        self._scale = Scale.of(reference[:, concepts])
        squares = pair_differences(reference) ** 2
        others = np.sqrt(squares @ ~not_given.T)
        self._sharpness = 0.5 / bandwidths(others) ** 2

    def payoffs(self, outcomes: Floats, null: Floats, orders: Indices) -> Floats:
        """[kinds, rounds, orders, concepts], from scaled `outcomes` [kinds, rows, concepts], redrawn scores `null`
        [rows, concepts] and `orders` [orders, rows]. The first row of an order only seeds the witness.
        """
        kinds, rows, concepts = outcomes.shape
        differences = kernel_differences(self._scale(self._tested.T).T, self._scale(null).T)
        series = np.ascontiguousarray(outcomes.transpose(0, 2, 1))
        places = orders.argsort(axis=1).astype(np.int32)
        sums = np.empty((rows, len(orders), kinds * concepts))
        size = max(1, _PAIRS_AT_ONCE // rows)
        terms = np.empty((kinds, concepts, size, rows))
        for start in range(0, rows, size):
            block = slice(start, min(start + size, rows))
            filled = terms[:, :, : block.stop - start]
            self._fill(filled, block, series, differences)
            earlier = (places < places.T[block, :, None]).astype(np.float64)  # [block, orders, rows]
            sums[block] = earlier @ filled.reshape(kinds * concepts, -1, rows).transpose(1, 2, 0)
        means = sums[orders.T[1:], np.arange(len(orders))] / np.arange(1, rows)[:, None, None]
        return np.moveaxis(means.reshape(rows - 1, len(orders), kinds, concepts), 2, 0)

    def _fill(self, terms: Floats, block: slice, outcomes: Floats, differences: Floats) -> None:
        """The product of the kernels on the outcome, on the other concepts, and on real less redrawn scores."""
        distances = squared_distances(self._all[block], self._all)
        for concept, (scores, difference) in enumerate(zip(self._not_given, differences, strict=True)):
            others = -distances
            for score in scores:
                others += np.square(score[block, None] - score)
            others *= self._sharpness[concept]
            own = difference[:, block].T @ difference
            for term, outcome in zip(terms[:, concept], outcomes[:, concept] * np.sqrt(0.5), strict=True):
                np.square(np.subtract(outcome[block, None], outcome, out=term), out=term)
                np.exp(np.subtract(others, term, out=term), out=term)
                term *= own
