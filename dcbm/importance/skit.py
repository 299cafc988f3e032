"""SKIT, the global test: is the class score independent of a concept's score?"""

from dataclasses import dataclass

import numpy as np

from dcbm.importance.evidence import Evidence, Tally, Verdict
from dcbm.importance.kernels import Floats, Indices, Scale, kernel_features
from dcbm.importance.settings import ScoreTable, Settings

_BLOCK = 16


@dataclass(frozen=True)
class GlobalTest:
    rows: ScoreTable
    reference: ScoreTable
    settings: Settings

    FASTEST_GROWTH = 0.12  # of log wealth per round, when the class score is the concept score itself

    @property
    def rounds(self) -> int:
        return max(0, len(self.rows) // 2 - 1)

    def __call__(self, job: tuple[int, Indices]) -> list[Evidence | Verdict]:
        label, concepts = job
        outcome = Scale.of(self.reference.outcomes[:, label])(self.rows.outcomes[:, label])
        scores = Scale.of(self.reference.scores[:, concepts])(self.rows.scores[:, concepts])
        tally = Tally(len(concepts), self.rounds, self.rows.scores.shape[1], self.settings.level)
        witness = Witness(outcome, scores)
        for batch in self.settings.batches(self.rounds * len(concepts)):
            orders = (self.settings.rng("order", shuffle).permutation(len(self.rows)) for shuffle in batch)
            tally.add(np.stack([witness.payoffs(order) for order in orders], axis=1))
        return [*tally.evidence()]


class Witness:
    """Holds kernel features of a scaled outcome [rows] and scaled scores [rows, concepts].

    A round compares two rows with the same two after swapping their scores. Its payoff is the covariance, over earlier
    rows, between the two rows' difference in outcome kernel and their difference in score kernel.
    """

    def __init__(self, outcome: Floats, scores: Floats) -> None:
        self._outcome = np.ascontiguousarray(kernel_features(outcome[None])[0].T)  # [rows, rank]
        self._scores = np.ascontiguousarray(kernel_features(scores.T).transpose(2, 0, 1))  # [rows, concepts, rank]

    def payoffs(self, order: Indices) -> Floats:
        """[rounds, concepts] for rows taken two by two in this order. The first two only seed the witness."""
        pairs = len(order) // 2
        queries, keys = self._queries_and_keys(self._outcome[order[: 2 * pairs]])
        earlier = np.repeat(np.tri(_BLOCK, k=-1), 2, axis=1)
        history = np.zeros((keys.shape[1], self._scores[0].size))  # sums over the rows of earlier blocks
        payoffs = np.empty((pairs, self._scores.shape[1]))
        for start in range(0, pairs, _BLOCK):
            size = min(_BLOCK, pairs - start)
            rounds, rows = slice(start, start + size), slice(2 * start, 2 * (start + size))
            scores = self._scores.take(order[rows], axis=0)
            flat = scores.reshape(2 * size, -1)
            weighted = queries[rounds] @ history
            weighted += (queries[rounds] @ keys[rows].T * earlier[:size, : 2 * size]) @ flat
            payoffs[rounds] = np.einsum(
                "tcr,tcr->tc", weighted.reshape(size, *scores.shape[1:]), scores[::2] - scores[1::2]
            )
            history += keys[rows].T @ flat
        return payoffs[1:]

    @staticmethod
    def _queries_and_keys(outcome: Floats) -> tuple[Floats, Floats]:
        """`queries[t] @ keys[i]` is the centred outcome term of row i in round t, over the number of earlier rows."""
        difference, total = outcome[::2] - outcome[1::2], outcome[::2] + outcome[1::2]
        seen = np.maximum(2 * np.arange(len(total)), 1)[:, None]
        centre = (difference * (total.cumsum(axis=0) - total) / seen).sum(axis=1, keepdims=True)
        return np.hstack([difference, -centre]) / seen, np.hstack([outcome, np.ones((len(outcome), 1))])
