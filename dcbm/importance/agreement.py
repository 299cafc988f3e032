"""How far two predictors agree on which concepts matter."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dcbm.errors import DCBMError
from dcbm.importance.evidence import Finding


@dataclass(frozen=True)
class Agreement:
    label: str
    concepts: int  # how many have a verdict, "important" or "not_shown", from both
    rank_agreement: float | None  # weighted Kendall tau, -1 to 1; None if either ranking is all ties
    verdict_agreement: float | None  # the share of those concepts with the same verdict
    only_first: list[str]  # important to the first predictor and not shown to be to the second
    only_second: list[str]


def agreements(first: Sequence[Finding], second: Sequence[Finding]) -> list[Agreement]:
    """Compare two predictors' findings, class by class. Classes and concepts are matched by name."""
    others = {(finding.label, finding.concept): finding for finding in second}
    pairs: dict[str, list[tuple[Finding, Finding]]] = {}
    for finding in first:
        if other := others.get((finding.label, finding.concept)):
            decided = {finding.verdict, other.verdict} <= {"important", "not_shown"}
            pairs.setdefault(finding.label, []).extend([(finding, other)] if decided else [])
    if not pairs:
        raise DCBMError(
            "The two results have no class and concept in common. Test the same classes, and give both models "
            "one bank: probes on one dataset, or one list of phrases."
        )
    return [_agreement(label, own) for label, own in pairs.items()]


def _agreement(label: str, pairs: list[tuple[Finding, Finding]]) -> Agreement:
    from scipy.stats import weightedtau  # slow to import, and the tests themselves do without it

    times = np.array([[finding.rejection_time for finding in pair] for pair in pairs], dtype=np.float64)
    # Averages the weights of both rankings, so it is symmetric; the quickest rejections weigh most.
    tau = float(weightedtau(*-times.T).statistic) if len(pairs) > 1 else math.nan
    return Agreement(
        label=label,
        concepts=len(pairs),
        rank_agreement=None if math.isnan(tau) else tau,
        verdict_agreement=sum(one.rejected == other.rejected for one, other in pairs) / len(pairs) if pairs else None,
        only_first=[one.concept for one, other in pairs if one.rejected > other.rejected],
        only_second=[one.concept for one, other in pairs if one.rejected < other.rejected],
    )
