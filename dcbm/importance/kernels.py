"""Gaussian kernels, features that stand in for a kernel matrix, and the regressions behind the samplers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

_PAIRS = 10_000
_BANDWIDTH_QUANTILE = 0.9
_REACH = 12.0
_TOLERANCE = 1e-13
_MAX_FEATURES = 96  # values within _REACH bandwidths of 0 need about 75
_RIDGE = 1e-9  # only so that duplicate and constant columns can be solved for
_CURVED_RIDGE = 1e-3
_LANDMARKS = 32


def pair_differences(values: Floats) -> Floats:
    """[pairs, ...] differences between rows, for a fixed sample of pairs."""
    first, second = np.random.default_rng(0).integers(len(values), size=(2, _PAIRS))
    return values[first] - values[second]


def bandwidths(distances: Floats) -> Floats:
    """The 0.9 quantile along the first axis. Where most pairs tie, the largest distance; where all do, 1."""
    usual, largest = np.quantile(distances, _BANDWIDTH_QUANTILE, axis=0), distances.max(axis=0)
    return np.where(usual > 0, usual, np.where(largest > 0, largest, 1.0))


@dataclass(frozen=True)
class Scale:
    """Puts each column in units of its bandwidth, as measured on reference rows."""

    centre: Floats
    width: Floats

    @classmethod
    def of(cls, reference: Floats) -> "Scale":
        return cls(np.median(reference, axis=0), bandwidths(np.abs(pair_differences(reference))))

    def __call__(self, values: Floats) -> Floats:
        # Far outliers are drawn in, which bounds the number of kernel features.
        return np.clip((values - self.centre) / self.width, -_REACH, _REACH)


def kernel_features(values: Floats) -> Floats:
    """[series, rank, points] features of scaled [series, points] values, by pivoted Cholesky.

    The inner product of two points' features is `exp(-distance**2 / 2)` to within 1e-13. In one dimension about 15
    features do that however many points there are, so no points-by-points matrix is ever needed.
    """
    series = np.arange(len(values))
    features = np.empty((len(values), _MAX_FEATURES, values.shape[1]))
    missing = np.ones_like(values)
    for rank in range(_MAX_FEATURES):
        pivots = missing.argmax(axis=1)
        largest = missing[series, pivots]
        if largest.max() <= _TOLERANCE:
            return features[:, :rank].copy()
        feature = np.exp(-0.5 * (values - values[series, pivots, None]) ** 2)
        feature -= (features[series, None, :rank, pivots] @ features[:, :rank])[:, 0]
        feature *= ((largest > _TOLERANCE) / np.sqrt(np.maximum(largest, _TOLERANCE)))[:, None]
        features[:, rank] = feature
        missing -= feature * feature
    return features


def kernel_differences(real: Floats, null: Floats) -> Floats:
    """[series, rank, points]: the features of each scaled real value less those of the null value beside it."""
    real_features, null_features = np.split(kernel_features(np.hstack([real, null])), 2, axis=2)
    return real_features - null_features


def squared_distances(rows: Floats, others: Floats) -> Floats:
    """[rows, others] Euclidean distances, squared."""
    distances = (rows**2).sum(axis=1)[:, None] - 2 * rows @ others.T + (others**2).sum(axis=1)
    return np.maximum(distances, 0, out=distances)


class LeastSquares:
    """An affine fit of `targets` [rows] on `inputs` [rows, columns]; there may be no columns."""

    def __init__(self, inputs: Floats, targets: Floats, ridge: float = _RIDGE) -> None:
        self._centre, self._mean = inputs.mean(axis=0), targets.mean()
        self._inputs, self._targets = inputs - self._centre, targets - self._mean
        self._gram = self._inputs.T @ self._inputs + ridge * len(inputs) * np.eye(inputs.shape[1])
        self._slopes = np.linalg.solve(self._gram, self._inputs.T @ self._targets)

    def __call__(self, inputs: Floats) -> Floats:
        return self._mean + (inputs - self._centre) @ self._slopes

    def residuals(self) -> Floats:
        """Each row's error had it been left out of the fit: errors on the fitted rows themselves are too small."""
        leverage = (self._inputs @ np.linalg.inv(self._gram) * self._inputs).sum(axis=1) + 1 / len(self._inputs)
        return (self._targets - self._inputs @ self._slopes) / np.maximum(1 - leverage, 0.1)


def curved_regression(inputs: Floats, targets: Floats) -> Callable[[Floats], Floats]:
    """An affine fit plus Gaussian bumps around some rows, so that it follows what a linear sampler cannot."""
    landmarks = inputs[:: max(1, len(inputs) // _LANDMARKS)]
    width = max(float(squared_distances(landmarks, landmarks).mean()), 1e-12)

    def expand(rows: Floats) -> Floats:
        return np.hstack([rows, np.exp(-squared_distances(rows, landmarks) / width)])

    fit = LeastSquares(expand(inputs), targets, _CURVED_RIDGE)
    return lambda rows: fit(expand(rows))


def slopes(covariance: Floats, cross_covariance: Floats) -> Floats:
    """[inputs, outputs] least-squares slopes from covariances."""
    return np.linalg.solve(covariance + _RIDGE * np.eye(len(covariance)), cross_covariance).astype(np.float64)
