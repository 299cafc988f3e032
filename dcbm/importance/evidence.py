"""The betting game that all three tests play, and the verdict that the wealth of many games gives on a concept.

It follows Teneggi and Sulam, Testing Semantic Importance via Betting. Games are played side by side, in arrays of
[rounds, games].
"""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dcbm.importance.kernels import Floats, Indices

Verdict = Literal["important", "not_shown", "too_few_rows", "constant", "redundant", "sampler_failed"]

MEANINGS: dict[Verdict, str] = {
    "important": "the class score depends on the concept, with the false discovery rate held at the level",
    "not_shown": "no dependence was shown, which does not make the concept unimportant",
    "too_few_rows": "there are too few rows to show even a perfect dependence, so nothing is known; add held-out rows",
    "constant": "the concept's score, or the class's, is the same in all rows, so it cannot be tested",
    "redundant": "the other concepts determine this one exactly, so it cannot be tested given them",
    "sampler_failed": "the sampler failed its self-check, so a rejection could be its fault; try the other sampler, "
    "fewer neighbours or fewer concepts",
}

_CURVE_POINTS = 40
_MIN_SPREAD = 1e-4
_HIGHEST_STAKE = 0.5
_NEWTON_STEP = 2 / (2 - math.log(3))


@dataclass(frozen=True)
class Finding:
    """What the games showed about one concept and one class. What was not measured is None."""

    label: str
    concept: str
    rejected: bool  # by e-BH among this class's concepts: the verdict is "important"
    verdict: Verdict
    rejection_rate: float | None  # the share of shuffles whose wealth reached 1 / level
    rejection_time: float | None  # the mean share of the rounds that this took; never counts as 1
    e_value: float | None  # the mean wealth, each game stopped at concepts / level
    self_check_rate: float | None  # the rejection rate of an outcome that is null by construction
    rounds: int
    model_labelled: bool
    wealth: list[float]  # the mean stopped wealth at `curve_rounds(rounds)`


def log_wealth(payoffs: Floats) -> Floats:
    """The log of the wealth after each round. If every payoff is symmetric about 0, the wealth is a martingale."""
    returns = np.tanh(payoffs / earlier_spread(payoffs))
    stake, curvature = np.zeros(payoffs.shape[1]), np.ones(payoffs.shape[1])
    growth = np.empty_like(returns)
    for gain, grown in zip(returns, growth, strict=True):
        grown[:] = 1 + stake * gain
        slope = gain / grown
        curvature += slope * slope
        stake += _NEWTON_STEP * slope / curvature
        stake.clip(0, _HIGHEST_STAKE, out=stake)
    return np.log(growth, out=growth).cumsum(axis=0, out=growth)


def earlier_spread(payoffs: Floats) -> Floats:
    """The 0.9 quantile less the 0.1 quantile of the payoffs before each round; 1 until there are two.

    Each game is sorted once into a linked list. Rounds are then unlinked from the last to the first, which moves a
    quantile by at most one link.
    """
    rounds, games = payoffs.shape
    spread = np.ones_like(payoffs)
    if rounds <= 2:
        return spread
    values, nodes = _sorted_nodes(payoffs)
    following = np.arange(1, len(values) + 1, dtype=np.int32)
    preceding = following - 2
    shares = np.array([[0.1], [0.9]])
    ranks = (shares * (rounds - 1)).astype(np.intp)
    lower = np.arange(games) * (rounds + 2) + 1 + ranks  # [2, games]: the node at or below each quantile
    for left in range(rounds - 1, 1, -1):
        node = nodes[left]
        before, after = preceding.take(node), following.take(node)
        following[before], preceding[after] = after, before
        lower = np.where(node <= lower, following.take(lower), lower)
        positions = shares * (left - 1)
        for side in np.flatnonzero(positions < ranks):
            lower[side] = preceding.take(lower[side])
            ranks[side] -= 1
        below = values.take(lower)
        low, high = below + (positions - ranks) * (values.take(following.take(lower)) - below)
        spread[left] = high - low
    return np.maximum(spread, _MIN_SPREAD, out=spread)


def _sorted_nodes(payoffs: Floats) -> tuple[Floats, np.ndarray]:
    """All games' sorted payoffs in one flat array, each between two end markers, and each payoff's place in it."""
    rounds, games = payoffs.shape
    by_game = np.ascontiguousarray(payoffs.T)
    order = by_game.argsort(axis=1)
    values = np.zeros((games, rounds + 2))
    values[:, 1:-1] = np.take_along_axis(by_game, order, axis=1)
    nodes = np.empty((games, rounds), dtype=np.int32)
    np.put_along_axis(nodes, order, np.arange(values.size, dtype=np.int32).reshape(values.shape)[:, 1:-1], axis=1)
    return values.ravel(), np.ascontiguousarray(nodes.T)


def curve_rounds(rounds: int) -> Indices:
    """The rounds, from 0, at which wealth is kept: closer together early on, where strong effects are decided."""
    return np.unique(np.ceil(np.linspace(0, math.sqrt(rounds), _CURVE_POINTS) ** 2 - 1e-6).astype(np.intp))


class Tally:
    """Sums over shuffles, for some concepts out of a `family` of them."""

    def __init__(self, concepts: int, rounds: int, family: int, level: float) -> None:
        self._rounds, self._reject_at, self._stop_at = rounds, -math.log(level), math.log(family / level)
        self._kept = curve_rounds(rounds)[1:] - 1
        self._shuffles = 0
        self._rejections, self._times = np.zeros(concepts), np.zeros(concepts)
        self._wealth = np.zeros((len(self._kept), concepts))

    def add(self, payoffs: Floats) -> None:
        """Play the games of `payoffs` [rounds, shuffles, concepts]."""
        wealth = log_wealth(payoffs.reshape(self._rounds, -1)).reshape(payoffs.shape)
        self._shuffles += payoffs.shape[1]
        self._rejections += (wealth.max(axis=0) >= self._reject_at).sum(axis=0)
        self._times += (_first_or_last(wealth >= self._reject_at) + 1).sum(axis=0)
        stopped = np.minimum(self._kept[:, None, None], _first_or_last(wealth >= self._stop_at))
        self._wealth += np.exp(np.take_along_axis(wealth, stopped, axis=0)).sum(axis=1)

    @property
    def rates(self) -> Floats:
        return self._rejections / self._shuffles

    def evidence(self, self_check_rates: Floats | None = None) -> list["Evidence"]:
        times, curves = self._times / self._shuffles / self._rounds, self._wealth.T / self._shuffles
        checks = [None] * len(times) if self_check_rates is None else self_check_rates.tolist()
        return [
            Evidence(float(rate), float(time), [1.0, *curve.tolist()], check)
            for rate, time, curve, check in zip(self.rates, times, curves, checks, strict=True)
        ]


@dataclass(frozen=True)
class Evidence:
    rate: float
    time: float
    wealth: list[float]
    self_check_rate: float | None


def e_bh(e_values: Floats, level: float) -> NDArray[np.bool_]:
    """Which nulls to reject so that the false discovery rate is at most `level`, however they depend on each other."""
    descending = np.sort(e_values)[::-1]
    passing = descending[descending >= len(e_values) / (level * np.arange(1, len(e_values) + 1))]
    return e_values >= passing.min(initial=np.inf)


def judge(
    label: str, concepts: list[str], results: list[Evidence | Verdict], rounds: int, needed: int, level: float
) -> list[Finding]:
    """One class's findings, the quickest rejection first. A concept that could not be tested comes as its verdict."""
    trusted = _trusted(results, level)
    # An e-value of 0 is always valid, so concepts without a trusted one stay in the family.
    rejected = e_bh(np.array([trusted.get(position, 0.0) for position in range(len(results))], float), level)
    undecided: Verdict = "too_few_rows" if rounds < needed else "not_shown"
    findings = []
    for position, (concept, result) in enumerate(zip(concepts, results, strict=True)):
        if not isinstance(result, Evidence):
            findings.append(Finding(label, concept, False, result, None, None, None, None, rounds, False, []))
            continue
        verdict: Verdict = "important" if rejected[position] else undecided if position in trusted else "sampler_failed"
        measured = (result.rate, result.time, result.wealth[-1], result.self_check_rate)
        findings.append(
            Finding(label, concept, verdict == "important", verdict, *measured, rounds, False, result.wealth)
        )
    return sorted(findings, key=_rank)


def _trusted(results: list[Evidence | Verdict], level: float) -> dict[int, float]:
    """The e-values of concepts that passed the self-check; none if the sampler failed it over all of them."""
    tested = {position: result for position, result in enumerate(results) if isinstance(result, Evidence)}
    checks = {position: result.self_check_rate or 0.0 for position, result in tested.items()}
    if sum(checks.values()) > 2 * level * len(checks):
        return {}
    return {position: tested[position].wealth[-1] for position, rate in checks.items() if rate <= 2 * level}


def _rank(finding: Finding) -> tuple[bool, float, float]:
    return finding.verdict == "sampler_failed", finding.rejection_time or math.inf, -(finding.e_value or 0.0)


def _first_or_last(reached: NDArray[np.bool_]) -> Indices:
    return np.where(reached.any(axis=0), reached.argmax(axis=0), len(reached) - 1)
