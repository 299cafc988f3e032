"""Whether one model answers the same rows worse than another, beyond noise.

If the two were equally good, each case would be as likely to gain its rows as to lose them. That gives the exact chance
of a loss this large; with one row for each case, it is McNemar's one-sided test.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.signal import convolve
from scipy.stats import binom

Flags = NDArray[np.bool_]
Positions = NDArray[np.intp]

_LEVEL = 0.05
_ROUNDING = 1e-12


@dataclass(frozen=True)
class Change:
    """For each row: whether it was answered rightly, whether it is now, and the number of its case.

    For an ordered label, numbers stand in place of the flags: how many grades it is off, negated.
    """

    before: Flags | Positions
    after: Flags | Positions
    cases: Positions

    def describe(self, rows: Positions) -> str:
        before, after = self.before[rows], self.after[rows]
        if before.dtype != bool:
            return (
                f"a mean error of {-after.mean():z.2f} grades against {-before.mean():z.2f} on {len(rows):,} "
                f"validation rows ({(after < before).sum():,} move away, {(after > before).sum():,} move nearer)"
            )
        return (
            f"{after.mean():.1%} against {before.mean():.1%} on {len(rows):,} validation rows "
            f"({(before & ~after).sum():,} turn wrong, {(~before & after).sum():,} turn right)"
        )


def clear_losses(change: Change, parts: Sequence[Positions], least_fall: float = 0.0) -> list[int]:
    """Which parts lose at least that share of their rows, beyond noise; the clearest first.

    The parts share one chance of a false alarm. Each takes only as much of it as its own cases could use, so that many
    small or unchanged parts do not hide a loss in another.
    """
    tests = [_test(change, rows, least_fall) for rows in parts]
    possible = np.concatenate([np.zeros(0), *(tails for _, tails in tests)])
    # A part's risk of an alarm at a threshold is the largest of its tails below that, which these steps add up to.
    steps = np.concatenate([np.zeros(0), *(-np.diff(tails, append=0) for _, tails in tests)])
    suspects = sorted((chance, part) for part, (chance, _) in enumerate(tests) if chance < _LEVEL)
    return [part for chance, part in suspects if steps[possible <= chance + _ROUNDING].sum() < _LEVEL]


def _test(change: Change, rows: Positions, least_fall: float) -> tuple[float, NDArray[np.float64]]:
    """The chance of this loss or a larger one, and the same for each loss that would count, from the smallest."""
    cases = np.unique(change.cases[rows], return_inverse=True)[1]
    falls = np.bincount(cases, change.before[rows].astype(int) - change.after[rows]).astype(int)
    lost, changed = int(falls[falls > 0].sum()), int(np.abs(falls).sum())
    fewest = math.ceil((changed + max(1, least_fall * len(rows))) / 2 - _ROUNDING)
    tails = _chances_of_losing(np.abs(falls[falls != 0]))[::-1].cumsum()[::-1]
    return (float(tails[lost]) if lost >= fewest else 1.0), tails[fewest:]


def _chances_of_losing(sizes: NDArray[np.int_]) -> NDArray[np.float64]:
    """Of each number of rows, when a coin decides for each case whether it loses that many."""
    chances = np.ones(1)
    for size, count in zip(*np.unique(sizes, return_counts=True), strict=True):
        own = np.zeros(size * count + 1)
        own[::size] = binom.pmf(np.arange(count + 1), count, 0.5)
        chances = convolve(chances, own).clip(min=0)
    return chances
