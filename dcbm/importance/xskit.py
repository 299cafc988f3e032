"""x-SKIT, the local test: for one image, does knowing a concept's score, beside some others, change the prediction?"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from dcbm.importance.evidence import Evidence, Tally, Verdict
from dcbm.importance.kernels import Floats, Indices, Scale, curved_regression, kernel_differences, slopes
from dcbm.importance.settings import ScoreTable, Settings

_ROUNDS = 250
_GIVEN_SIZES = (1, 2, 4)


@dataclass(frozen=True)
class LocalTest:
    """A round compares the prediction for two embeddings: one drawn with the image's scores on a set of concepts, and
    one with its score on the tested concept too.

    A draw is a real embedding that the sampler picks, moved along the least-squares line onto those scores.
    """

    predict: Callable[[Floats], Floats]  # embeddings -> [rows, classes]
    bank: Callable[[Floats], Floats]  # embeddings -> [rows, concepts], standardised
    image: Floats  # [concepts], the image's standardised scores
    embeddings: Floats  # of the reference rows
    reference: ScoreTable
    given: int | list[int] | None  # the size of a random set, or a fixed set, or random sets of 1, 2 or 4
    settings: Settings

    FASTEST_GROWTH = 0.15

    @property
    def rounds(self) -> int:
        return min(self.settings.rounds or _ROUNDS, self.settings.sampler.most_picks(len(self.reference)))

    def __call__(self, job: tuple[int, Indices]) -> list[Evidence | Verdict]:
        label, concepts = job
        outcome = self.reference.outcomes[:, label]
        scale = Scale.of(np.column_stack([outcome, outcome, self.reference.scores[:, concepts[0]]]))
        tallies = [Tally(len(concepts), self.rounds, len(self.image), self.settings.level) for _ in range(3)]
        for batch in self.settings.batches(3 * self.rounds * len(concepts)):
            payoffs = np.stack([self._payoffs(label, concepts, shuffle, scale) for shuffle in batch], axis=2)
            for tally, own in zip(tallies, payoffs, strict=True):
                tally.add(own)
        return [*tallies[0].evidence(np.maximum(tallies[1].rates, tallies[2].rates))]

    def _payoffs(self, label: int, concepts: Indices, shuffle: int, scale: Scale) -> Floats:
        """[3, rounds, concepts], for the three outcomes of `_draw`."""
        decoy = cache(lambda given: self._decoy(label, given, shuffle))
        draws = np.empty((2, len(concepts), self.rounds + 1, 3))
        for position, concept in enumerate(concepts):
            given = self._given(concept, shuffle)
            held, rng = [*given, concept], self.settings.rng("pick", shuffle, concept)
            real, null = self.settings.sampler.pick(
                self.reference.scores[:, held], self.image[held], self.rounds + 1, rng
            )
            draws[0, position] = self._draw(label, real, held, list(given), decoy(given))
            draws[1, position] = self._draw(label, null, list(given), list(given), decoy(given))
        series = scale(draws).transpose(0, 3, 1, 2).reshape(2, 3 * len(concepts), -1)
        return two_sample_payoffs(*series).reshape(self.rounds, 3, -1).swapaxes(0, 1)

    def _given(self, concept: int, shuffle: int) -> tuple[int, ...]:
        if isinstance(self.given, list):
            return tuple(other for other in self.given if other != concept)
        rng = self.settings.rng("given", shuffle)
        size = rng.choice(_GIVEN_SIZES) if self.given is None else self.given
        order = rng.permutation(len(self.image))
        return tuple(order[order != concept][:size].tolist())

    def _decoy(self, label: int, given: tuple[int, ...], shuffle: int) -> Floats:
        """For each reference row, a regression of the class score on the given concepts, plus another row's error."""
        known, outcome = self.reference.scores[:, given], self.reference.outcomes[:, label]
        fitted = curved_regression(known, outcome)(known)
        return fitted + self.settings.rng("order", shuffle).permutation(outcome - fitted)

    def _draw(self, label: int, rows: Indices, held: list[int], given: list[int], decoy: Floats) -> Floats:
        """[rows, 3] once the `held` concepts have the image's scores: the class score, and two null outcomes.

        The decoy exposes a sampler that misjudges how concepts go together. The drawn embedding's own scores on the
        given concepts expose a move that missed them.
        """
        known = self.reference.scores[:, held]
        covariance, to_embedding = self._covariances
        move = slopes(covariance[np.ix_(held, held)], (self.image[held] - known[rows]).T).T
        embeddings = self.embeddings[rows] + move @ to_embedding[held]
        moved_decoy = decoy[rows] + move @ (decoy @ known / len(known))
        missed = (self.bank(embeddings)[:, given] - self.image[given]).sum(axis=1) / max(1, len(given))
        return np.column_stack([self.predict(embeddings)[:, label], moved_decoy, missed])

    @cached_property
    def _covariances(self) -> tuple[Floats, Floats]:
        scores = self.reference.scores  # standardised, so their mean is 0
        return scores.T @ scores / len(scores), scores.T @ self.embeddings / len(scores)


def two_sample_payoffs(real: Floats, null: Floats) -> Floats:
    """[rounds, series] from scaled [series, draws] outcomes. The first draw only seeds the witness."""
    differences = kernel_differences(real, null)
    earlier = differences[:, :, :-1].cumsum(axis=2)
    return np.einsum("srt,srt->ts", differences[:, :, 1:], earlier) / np.arange(1, real.shape[1])[:, None]
