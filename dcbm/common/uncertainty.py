"""Intervals for scores that are shares, had other subjects been drawn.

Each row's influence on a score is summed by subject, and the spread of those sums is the variance that resampling the
subjects would give. The interval is then Clopper and Pearson's for as many independent trials as have that variance
(Korn and Graubard, 1998). Unlike a bootstrap's percentiles, it stays wide when few subjects show no error. Where
each subject is wholly right or wholly wrong, and all have as many rows, it is exactly theirs for the count of subjects.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaincinv, ndtri, stdtrit
from scipy.stats import rankdata

Interval = tuple[float, float]
Integers = NDArray[np.integer]
Flags = NDArray[np.bool_]


def share_interval(
    hits: NDArray[np.floating] | Flags, subjects: Integers, weights: NDArray[np.floating] | None = None
) -> Interval | None:
    """Of the mean of one value for each row, from 0 to 1."""
    if not len(hits):
        return None
    shares = np.full(len(hits), 1 / len(hits)) if weights is None else weights / weights.sum()
    mean = float(hits @ shares)
    return _interval(mean, _variance((hits - mean) * shares, subjects), _count(subjects), len(hits))


def clearly_above(share: float, interval: Interval, limit: float, among: int) -> bool:
    """Whether a share exceeds the limit by more than chance would make any of `among` do, once in twenty times.

    Its 95% interval is widened for their number, on the scale on which its spread does not depend on the share.
    """
    middle, low, bound = np.arcsin(np.sqrt(np.clip([share, interval[0], limit], 0, 1)))
    return bool(middle - (middle - low) * ndtri(1 - 0.05 / max(among, 2)) / ndtri(0.975) > bound)


def balanced_interval(right: Flags, labels: Integers, subjects: Integers, level: float = 0.95) -> Interval:
    """Of the mean of the classes' recalls."""
    labels = np.unique(labels, return_inverse=True)[1]
    counts = np.bincount(labels)
    recalls, classes = np.bincount(labels, right) / counts, len(counts)
    variance = _variance((right - recalls[labels]) / (classes * counts[labels]), subjects)
    # A rare class without an error shows no spread. Price and Bonett's pseudo-counts give it some.
    cases = np.bincount(np.unique(np.stack([labels, subjects]), axis=1)[0])
    softened = (recalls * cases + 2 / classes) / (cases + 4 / classes)
    hidden = softened * (1 - softened) / (cases + 4 / classes) - recalls * (1 - recalls) / cases
    variance += hidden.clip(min=0).sum() / classes**2 * (0 < recalls.mean() < 1)
    return _interval(recalls.mean(), variance, _count(subjects), len(right), level)


def ratios_interval(
    above: NDArray[np.floating], below: NDArray[np.floating], weights: NDArray[np.floating], subjects: Integers
) -> Interval | None:
    """Of a weighted mean of ratios, each a column's sum in `above` over its sum in `below`, [rows, ratios]."""
    totals = below.sum(0)
    weights = weights * (totals > 0)
    if not weights.any():
        return None
    scales = weights / weights.sum() / np.where(totals > 0, totals, 1)
    ratios = above.sum(0) / np.where(totals > 0, totals, 1)
    influences = above @ scales - below @ (ratios * scales)
    return _interval(ratios @ weights / weights.sum(), _variance(influences, subjects), _count(subjects), totals.sum())


def auroc_interval(scores: NDArray[np.floating], labels: Integers, subjects: Integers) -> Interval | None:
    """Of the mean over classes, each against the rest."""
    if len(np.unique(labels)) < 2:
        return None
    area, influences = auroc_parts(scores, labels)
    # An area has a spread of at most that of a share among the rows outside the largest class, and near 1 it comes
    # from rare rows that a small sample lacks. So it is trusted no further than a few times those rows.
    fewest = _count(subjects[labels != np.bincount(labels).argmax()])
    return _interval(area, _variance(influences, subjects), fewest, 4 * fewest)


def auroc_gain(
    scores: NDArray[np.floating], others: NDArray[np.floating], labels: Integers, subjects: Integers
) -> Interval:
    """Of how far that mean is above that of other scores for the same rows."""
    (area, influences), (other_area, other_influences) = auroc_parts(scores, labels), auroc_parts(others, labels)
    fewest = _count(subjects[labels != np.bincount(labels).argmax()])
    # Few subjects may show no spread at all. One more, on which the two differed, would have this influence.
    reach = ndtri(0.975) * np.sqrt(_variance(influences - other_influences, subjects) + (0.5 / fewest) ** 2)
    return max(-1.0, float(area - other_area - reach)), min(1.0, float(area - other_area + reach))


def auroc_parts(scores: NDArray[np.floating], labels: Integers) -> tuple[float, NDArray[np.floating]]:
    """The mean area, and each row's influence on it, which is DeLong's."""
    present = np.unique(labels)
    influences, areas = np.zeros(len(labels)), []
    for label in present:
        own, ranks = labels == label, rankdata(scores[:, label])
        beaten = (ranks[own] - rankdata(scores[own, label])) / (~own).sum()
        beaten_by = 1 - (ranks[~own] - rankdata(scores[~own, label])) / own.sum()
        areas.append(beaten.mean())
        influences[own] += (beaten - areas[-1]) / own.sum()
        influences[~own] += (beaten_by - areas[-1]) / (~own).sum()
    return float(np.mean(areas)), influences / len(present)


def kappa_interval(kappa: float, influences: NDArray[np.floating], subjects: Integers, level: float = 0.95) -> Interval:
    """As for a share that runs from -1 to 1. Near misses make a row worth a few trials."""
    own = np.unique(subjects, return_inverse=True)[1]
    rest = 1 - np.bincount(own)[own] / (len(own) + 1)  # a subject of many rows pulls kappa to itself, and hides spread
    variance = _variance(influences / 2 / rest, subjects)
    low, high = _interval((1 + kappa) / 2, variance, _count(subjects), 8 * len(subjects), level)
    return 2 * low - 1, 2 * high - 1


def distance_interval(distances: Integers, furthest: int, subjects: Integers) -> Interval:
    """Of their mean, as if each step up to the furthest possible were a trial."""
    shares = distances / furthest
    variance = _variance((shares - shares.mean()) / len(shares), subjects)
    low, high = _interval(shares.mean(), variance, _count(subjects), furthest * len(shares))
    return furthest * low, furthest * high


def difference_interval(difference: float, influences: NDArray[np.floating], subjects: Integers) -> Interval | None:
    """Of two scores on the same rows, by Student's t. None where the subjects show no spread to go by."""
    count, variance = _count(subjects), _variance(influences, subjects)
    if count < 2 or variance < 1e-20:
        return None
    margin = float(stdtrit(count - 1, 0.975) * (variance * count / (count - 1)) ** 0.5)
    return difference - margin, difference + margin


def _variance(influences: NDArray[np.floating], subjects: Integers) -> float:
    sums = np.bincount(np.unique(subjects, return_inverse=True)[1], influences)
    return float(np.square(sums).sum())


def _interval(share: float, variance: float, subjects: int, max_trials: float, level: float = 0.95) -> Interval:
    share = min(max(float(share), 0.0), 1.0)
    trials = float(subjects)
    if subjects > 1 and variance > 1e-20 and 1e-12 < share < 1 - 1e-12:
        found = share * (1 - share) / variance
        # More than one trial for each subject rests on their spread, which for a few subjects is itself a guess.
        widening = (stdtrit(subjects - 1, 0.975) / ndtri(0.975)) ** 2 * subjects / (subjects - 1)
        trials = min(max(found / widening, min(found, subjects)), max_trials)
    hits, misses, tail = share * trials, (1 - share) * trials, (1 - level) / 2
    low = betaincinv(hits, misses + 1, tail) if hits > 1e-9 else 0.0
    high = betaincinv(hits + 1, misses, 1 - tail) if misses > 1e-9 else 1.0
    return float(low), float(high)


def _count(subjects: Integers) -> int:
    return len(np.unique(subjects))
