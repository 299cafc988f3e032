"""An interval for a score that was measured on some rows, with a few seeds."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

# A score without one error has no spread, and is still no proof. This gives it about the rule of three.
_UNSEEN_ERRORS = 2


def mean_interval(values: NDArray[np.floating], subjects: Sequence[str] | None = None) -> tuple[float, float]:
    """95%, for the mean of [seeds, rows], had other rows been drawn and other seeds used.

    Rows and seeds are crossed random effects, and the rows of one subject count as one draw.
    """
    seeds, rows = values.shape
    subject_of_row = np.unique(subjects, return_inverse=True)[1] if subjects else np.arange(rows)
    totals = np.stack([np.bincount(subject_of_row, deviations) for deviations in values - values.mean()])
    draws = totals.shape[1]
    if draws < 2:
        return -math.inf, math.inf
    from_rows = max(draws * totals.mean(0).var(ddof=1), _UNSEEN_ERRORS) / rows**2
    from_seeds = 0.0
    if seeds > 1:
        # Part of the seeds' spread is each row's own luck, which `from_rows` has counted.
        luck = (totals - totals.mean(0) - totals.mean(1, keepdims=True)) / rows
        counted = np.square(luck).sum() * draws / ((draws - 1) * (seeds - 1))
        from_seeds = max(0.0, values.mean(1).var(ddof=1) - counted) / seeds
    variance = from_rows + from_seeds
    freedom = variance**2 / (from_rows**2 / (draws - 1) + from_seeds**2 / max(1, seeds - 1))  # Satterthwaite's
    margin = stdtrit(freedom, 0.975) * math.sqrt(variance)
    return float(values.mean() - margin), float(values.mean() + margin)
