"""Gaussian kernels: their bandwidths, and features that stand in for a kernel matrix."""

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
