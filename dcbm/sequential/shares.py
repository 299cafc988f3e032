"""Intervals for a share that hold however often they are looked at, as the cases come in.

A value is ruled out once a gambler who bets against it, with Jeffreys' prior on the true share, has multiplied the
stake by one over the level. Against the true value that ever happens with at most that probability (Robbins, 1970).
"""

import math

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import betaln, xlog1py, xlogy

from dcbm.common.uncertainty import Interval

LEVEL = 0.05
MOST_CASES = 10_000  # that a forecast looks ahead

_GRID = np.linspace(0, 1, 2001)


def running_interval(hits: int, cases: int, level: float = LEVEL) -> Interval:
    """Rounded outwards."""
    left = np.flatnonzero(~rules_out(_GRID, hits, cases, level))
    if not len(left):  # it is narrower than the grid
        left = np.array([round(hits / cases * (len(_GRID) - 1))])
    return float(_GRID[max(left[0] - 1, 0)]), float(_GRID[min(left[-1] + 1, len(_GRID) - 1)])


def rules_out(share: ArrayLike, hits: ArrayLike, cases: ArrayLike, level: float = LEVEL) -> NDArray[np.bool_]:
    misses = np.subtract(cases, hits)
    gambler = betaln(np.add(hits, 0.5), misses + 0.5) - betaln(0.5, 0.5)
    return gambler - xlogy(hits, share) - xlog1py(misses, np.negative(share)) >= -math.log(level)


def cases_to_rule_out(share: float, hits: int, cases: int, level: float = LEVEL) -> int | None:
    """How many more it would take, were they like those so far; None if over `MOST_CASES`, or if there are none yet."""
    if not cases:
        return None
    totals = cases + np.arange(MOST_CASES + 1)
    enough = rules_out(share, totals * hits / cases, totals, level)
    return int(enough.argmax()) if enough.any() else None
