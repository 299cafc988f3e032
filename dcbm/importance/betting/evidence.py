"""From the wealth of many games to one verdict for each concept."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from dcbm.importance.betting.game import log_wealth
from dcbm.importance.betting.kernels import Floats, Indices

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
