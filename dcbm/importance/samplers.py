"""Draws from the law of some concept scores given others. The conditional tests are only as valid as these."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dcbm.errors import DCBMError, unknown_name
from dcbm.importance.kernels import Floats, Indices, LeastSquares, squared_distances

_ROWS_AT_ONCE = 128
_BISECTIONS = 12


class Sampler(Protocol):
    """Scores are standardised, and a `reference_` argument holds the rows that the sampler may learn from."""

    def redraw(
        self, reference_given: Floats, reference_scores: Floats, given: Floats, draws: int, rng: np.random.Generator
    ) -> Floats:
        """[draws, rows] new scores of one concept, for rows whose other scores are `given` [rows, others]."""

    def pick(self, reference_scores: Floats, image: Floats, draws: int, rng: np.random.Generator) -> Indices:
        """[2, draws] reference rows to stand in for an image: given all its scores, and given all but the last."""

    def most_picks(self, reference_rows: int) -> int:
        """A longer game would detect the chance patterns of the rows that are picked from."""


@dataclass(frozen=True)
class GaussianSampler:
    """A score is linear in the others, and its scatter is the same everywhere."""

    NAME = "gaussian"

    def redraw(
        self, reference_given: Floats, reference_scores: Floats, given: Floats, draws: int, rng: np.random.Generator
    ) -> Floats:
        line = LeastSquares(reference_given, reference_scores)
        return line(given) + line.residuals().std() * rng.standard_normal((draws, len(given)))

    def pick(self, reference_scores: Floats, image: Floats, draws: int, rng: np.random.Generator) -> Indices:
        return rng.integers(len(reference_scores), size=(2, draws))

    def most_picks(self, reference_rows: int) -> int:
        return reference_rows // 4


@dataclass(frozen=True)
class DensitySampler:
    """Around the linear trend, a score scatters as it does in the nearest reference rows.

    Rows are weighted by a Gaussian kernel on the given scores, as wide as makes `neighbours` the effective sample size.
    """

    NAME = "density"

    neighbours: int

    def __post_init__(self) -> None:
        if self.neighbours < 2:
            raise DCBMError(f"neighbours must be at least 2, not {self.neighbours}.")

    def redraw(
        self, reference_given: Floats, reference_scores: Floats, given: Floats, draws: int, rng: np.random.Generator
    ) -> Floats:
        line = LeastSquares(reference_given, reference_scores)
        residuals = line.residuals()
        blocks = np.split(given, range(_ROWS_AT_ONCE, len(given), _ROWS_AT_ONCE))
        scatter = [self._scatter(self.weights(reference_given, block)[0], residuals, draws, rng) for block in blocks]
        return line(given) + np.hstack(scatter)

    def pick(self, reference_scores: Floats, image: Floats, draws: int, rng: np.random.Generator) -> Indices:
        # One bandwidth for both, so that they are two conditionals of the same density.
        weights, sharpness = self.weights(reference_scores, image[None])
        wider = np.exp(-sharpness * _excess_distances(image[None, :-1], reference_scores[:, :-1]))
        return np.stack([rng.choice(own.size, size=draws, p=own[0] / own.sum()) for own in (weights, wider)])

    def most_picks(self, reference_rows: int) -> int:
        return min(reference_rows // 4, self.neighbours // 2)

    def weights(self, reference_given: Floats, given: Floats) -> tuple[Floats, Floats]:
        """[rows, reference rows] that sum to 1 in each row, and [rows, 1] the kernel's factor on squared distance."""
        distances = _excess_distances(given, reference_given).astype(np.float32)
        sharpness = np.exp(np.float32(5)) / np.maximum(distances.mean(axis=1, keepdims=True), 1e-12)
        for step in range(_BISECTIONS):
            weights = np.exp(np.maximum(distances * -sharpness, -40))  # underflow is slow
            size = weights.sum(axis=1) ** 2 / np.vecdot(weights, weights)
            sharpness[:, 0] *= np.exp(np.where(size > self.neighbours, 6, -6) / 2**step)
        return weights / weights.sum(axis=1, keepdims=True, dtype=np.float64), sharpness

    def _scatter(self, weights: Floats, residuals: Floats, draws: int, rng: np.random.Generator) -> Floats:
        """[draws, rows] from a kernel density of the weighted residuals that keeps their mean and variance."""
        chosen = (weights.cumsum(axis=1)[:, :-1] < rng.random((draws, len(weights), 1))).sum(axis=2)
        mean = weights @ residuals
        deviation = np.sqrt(np.maximum(weights @ residuals**2 - mean**2, 0))
        smoothing = min(self.neighbours, len(residuals)) ** -0.2  # Scott's rule
        noise = smoothing * deviation * rng.standard_normal(chosen.shape)
        return mean + (residuals[chosen] - mean + noise) / np.hypot(1, smoothing)


def _excess_distances(rows: Floats, reference: Floats) -> Floats:
    """Squared distances less each row's least, so that a row far from all others still has weights."""
    distances = squared_distances(rows, reference)
    return distances - distances.min(axis=1, keepdims=True)


def choose_sampler(sampler: str | Sampler | None, neighbours: int, test: str) -> Sampler:
    """By default, neighbours where few concepts are given, and the linear model where all are."""
    if sampler is None:
        sampler = "density" if test == "local" else "gaussian"
    if not isinstance(sampler, str):
        return sampler
    if sampler not in ("gaussian", "density"):
        raise DCBMError(unknown_name("sampler", sampler, ("gaussian", "density")))
    return GaussianSampler() if sampler == "gaussian" else DensitySampler(neighbours)
