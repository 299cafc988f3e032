"""Cohen's kappa: 1 is full agreement, and 0 is what two sides that never looked at the cases would reach."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


def kappa_influences(
    one: NDArray[np.number], other: NDArray[np.number], weights: Floats | None = None, ordered: bool = True
) -> tuple[float, Floats] | None:
    """Kappa between two answers in each row, and each row's influence on it. None if every answer is the same.

    Between `ordered` answers a miss costs the square of its distance. Others are whole numbers, and each miss costs 1.
    """
    shares = np.full(len(one), 1 / max(1, len(one))) if weights is None else weights / weights.sum()
    costs = np.square(one - other) if ordered else one != other
    ones, others = (_chance_costs(own, against, shares, ordered) for own, against in ((one, other), (other, one)))
    if (by_chance := ones @ shares) < 1e-12:
        return None
    ratio = costs @ shares / by_chance
    return float(1 - ratio), shares * (ratio * (ones + others - by_chance) - costs) / by_chance


def _chance_costs(own: NDArray[np.number], against: NDArray[np.number], shares: Floats, ordered: bool) -> Floats:
    """What each answer would cost beside the other side's answer in a random row."""
    if ordered:
        mean = against @ shares
        return np.square(own - mean) + np.square(against - mean) @ shares
    alike = np.bincount(against.astype(np.intp), shares, int(own.max(initial=0)) + 1)
    return 1.0 - alike[own.astype(np.intp)].astype(np.float64)
