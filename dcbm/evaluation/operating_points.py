"""What finding more of one class costs, and what handing more cases over gains."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.metrics import roc_curve
from torch import Tensor

from dcbm.evaluation.corrections import share
from dcbm.evaluation.outcomes import Outcomes

_SENSITIVITY_STEPS = 100
_COVERAGE_STEPS = 20
_ACTING_THRESHOLDS = (0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
LISTED_SENSITIVITIES = (0.5, 0.7, 0.8, 0.9, 0.95, 0.99)


@dataclass(frozen=True)
class OperatingPoint:
    threshold: float  # the class is chosen from this probability, and not below it
    sensitivity: float  # with each subject counting once
    specificity: float
    precision: float


@dataclass(frozen=True)
class NetBenefit:
    """Found cases less false alarms, per case. An alarm weighs the threshold's odds (Vickers and Elkin, 2006)."""

    threshold: float  # the probability from which one would act
    model: float
    treating_all: float  # treating none gives 0


@dataclass(frozen=True)
class OperatingCurve:
    """The ROC and precision-recall curves of one class against the rest, by rising sensitivity."""

    name: str
    rows: int  # of that class
    required_recall: float | None
    points: list[OperatingPoint]
    prevalence: float  # which the precisions and the net benefits assume
    net_benefit: list[NetBenefit]

    def listed(self) -> list[OperatingPoint]:
        """The first point that reaches each of a few round sensitivities."""
        reaching = ([one for one in self.points if one.sensitivity >= least - 1e-9] for least in LISTED_SENSITIVITIES)
        return list(dict.fromkeys(points[0] for points in reaching))


@dataclass(frozen=True)
class CoveragePoint:
    coverage: float  # the share of rows that are answered
    risk: float  # the share of those answers that are wrong


@dataclass(frozen=True)
class Handover:
    abstaining_share: float
    risk: float | None  # the share of its answers that are wrong
    errors_by_class: dict[str, float]  # the share of each class's cases that get a wrong answer, which the level bounds


@dataclass(frozen=True)
class AbstentionScores:
    error_level: float | None  # without one, it abstains only on unfamiliar images
    first: Handover
    corrected: Handover | None  # with every concept corrected
    curve: list[CoveragePoint]  # were it to answer only where its label is likeliest


def operating_curve(name: str, label: int, required_recall: float | None, outcomes: Outcomes) -> OperatingCurve | None:
    logits, own = outcomes.answer.logits.double(), outcomes.labels == label
    if own.all() or not own.any():
        return None
    scores = logits.log_softmax(1)[:, label]
    shares = outcomes.commonness / outcomes.commonness.sum()
    alarms, hits, cuts = roc_curve(own, scores, sample_weight=shares, drop_intermediate=False)
    found = roc_curve(own, scores, sample_weight=outcomes.weights, drop_intermediate=False)[1]
    # The first point to reach each step of sensitivity, so that a million rows give no more points than a hundred.
    kept = np.unique(np.searchsorted(found, np.arange(1, _SENSITIVITY_STEPS + 1) / _SENSITIVITY_STEPS - 1e-9))
    alarms, hits, found, cuts, rows = alarms[kept], hits[kept], found[kept], cuts[kept], int(own.sum())
    prevalence = shares[own].sum().item()
    precision = hits * prevalence / (hits * prevalence + alarms * (1 - prevalence))
    points = [OperatingPoint(*cells) for cells in np.stack([np.exp(cuts), found, 1 - alarms, precision], 1).tolist()]
    benefits = []
    for threshold in _ACTING_THRESHOLDS:
        worth = shares * torch.where(own, 1, -threshold / (1 - threshold))
        benefits.append(NetBenefit(threshold, worth[scores.exp() >= threshold].sum().item(), worth.sum().item()))
    return OperatingCurve(name, rows, required_recall, points, prevalence, benefits)


def score_abstention(outcomes: Outcomes, classes: list[str], error_level: float) -> AbstentionScores:
    answer, labels = outcomes.answer, outcomes.labels

    def handover(decided: Tensor, abstains: Tensor) -> Handover:
        wrong = decided != labels
        errors = outcomes.share_of_cases(wrong & ~abstains, len(classes)).tolist()
        by_class = {name: own for name, own in zip(classes, errors, strict=True) if not np.isnan(own)}
        return Handover(abstains.double().mean().item(), share(wrong[~abstains]), by_class)

    sureness = answer.logits.double().log_softmax(1).gather(1, answer.labels[:, None])[:, 0]
    errors = (~outcomes.right)[sureness.argsort(descending=True, stable=True)].cumsum(0)
    counts = sorted({max(1, round(len(labels) * step / _COVERAGE_STEPS)) for step in range(1, _COVERAGE_STEPS + 1)})
    return AbstentionScores(
        error_level=error_level or None,
        first=handover(answer.labels, outcomes.abstains),
        corrected=handover(outcomes.corrected_labels, outcomes.corrected_abstains) if answer.explanation else None,
        curve=[CoveragePoint(count / len(labels), int(errors[count - 1]) / count) for count in counts],
    )
