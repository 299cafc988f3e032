"""The regressions behind the samplers and their self-checks. Inputs are standardised scores."""

from collections.abc import Callable

import numpy as np

from dcbm.importance.betting.kernels import Floats, squared_distances

_RIDGE = 1e-9  # only so that duplicate and constant columns can be solved for
_CURVED_RIDGE = 1e-3
_LANDMARKS = 32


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
