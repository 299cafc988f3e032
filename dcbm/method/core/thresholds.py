"""Thresholds that new cases pass as often as promised: ranks among the scores of held-out cases."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.distributions import Binomial

_MARGIN = 0.999  # keeps a row above the threshold that it set, when it is computed in another batch
_LOWEST = 1e-30
_RULED_OUT = 1 / 19  # against the likeliest class, which of two would leave it 5%
_MAX_ROUNDS = 20  # recalls that cannot all be met would outbid each other for ever


def decide(probabilities: Tensor, thresholds: Tensor, ordered: bool = False) -> Tensor:
    """The class furthest past its threshold, if any is; otherwise the likeliest.

    Of `ordered` classes, it is the highest grade for which the probability of that or more reaches its threshold.
    """
    if ordered:
        grades = torch.arange(probabilities.shape[1], device=probabilities.device)
        return torch.where(or_more(probabilities) >= thresholds, grades, 0).amax(1)
    excess, favoured = (probabilities / thresholds).max(1)
    return torch.where(excess >= 1, favoured, probabilities.argmax(1))


def or_more(probabilities: Tensor) -> Tensor:
    """[rows, grades]: the probability of each grade or a higher one."""
    return probabilities.flip(1).cumsum(1).flip(1)


def finds(decided: Tensor | NDArray[Any] | int, label: Tensor | int, ordered: bool) -> Any:
    """Whether these labels count as that class. A higher grade does."""
    return decided >= label if ordered else decided == label


def or_more_name(grade: str) -> str:
    return f"{grade} or more"


def recall_names(classes: Sequence[str], ordered: bool) -> dict[str, int]:
    """What a recall can be required of, each with its class or its lowest grade."""
    if not ordered:
        return {name: label for label, name in enumerate(classes)}
    return {or_more_name(name): label for label, name in enumerate(classes) if label} | {classes[-1]: len(classes) - 1}


def grade_thresholds(probabilities: Tensor, labels: Tensor) -> Tensor:
    """[grades]: those at which each grade is given about as often as it is true. The lowest needs none.

    At one half, the label would be the median, which crowds the middle and starves the rest. Each threshold moves from
    there only until its errors upwards and downwards balance within chance.
    """
    thresholds = torch.full_like(probabilities[0], torch.inf)
    for grade in range(len(thresholds) - 1, 0, -1):
        thresholds[grade], is_true = 0.5, labels >= grade
        slack = 1 + math.isqrt(int(((decide(probabilities, thresholds, True) >= grade) != is_true).sum()))
        thresholds[grade] = torch.inf
        ranked = _winning_thresholds(probabilities, grade, thresholds, True).sort(descending=True).values
        fewest, most = int(is_true.sum()) - slack, int(is_true.sum()) + slack
        highest = _MARGIN * ranked[fewest - 1] if fewest > 0 else 1
        lowest = ranked[most].clamp(max=_MARGIN**2) / _MARGIN if most < len(ranked) else 0
        thresholds[grade] = max(min(max(0.5, float(lowest)), float(highest)), _LOWEST)
    return thresholds


def limits_by_row(usual: Tensor, of_bare: Tensor | None, bare: Tensor | None) -> Tensor:
    """[limits, classes], or [limits, rows, classes] where the `bare` rows have others."""
    if of_bare is None or bare is None:
        return usual
    return torch.where(bare[:, None], of_bare[:, None], usual[:, None])


def after_corrections(
    first_labels: Tensor, corrected: Tensor, thresholds: Tensor, release_thresholds: Tensor, ordered: bool = False
) -> Tensor:
    """[rows, classes]: a corrected row keeps its first label down to that class's release threshold.

    A lower threshold for all rows would let an answer that speaks against a class bring that class in.
    """
    is_first = finds(first_labels[:, None], torch.arange(thresholds.shape[-1], device=thresholds.device), ordered)
    return torch.where(is_first & corrected[:, None], release_thresholds, thresholds)


def not_ruled_out(probabilities: Tensor) -> Tensor:
    """[rows, classes]"""
    return probabilities >= _RULED_OUT * probabilities.amax(1, keepdim=True)


def safe_rank(cases: int, recall: float, confidence: float = 0.0) -> int:
    """The highest k for which a share `recall` of new cases scores above the kth lowest of these; 0 if none does.

    That holds on average over the draw of the held-out cases or, given a `confidence`, in that share of the draws.
    """
    if not confidence or recall == 1:
        return math.floor((1 - recall) * (cases + 1) + 1e-9)
    return int((binomial_cdf(cases, 1 - recall)[:cases] <= 1 - confidence).sum())


def cases_needed(recall: float, confidence: float = 0.0) -> int:
    """The fewest for which `safe_rank` is above 0, for a recall below 1."""
    needed = math.log(1 - confidence) / math.log(recall) if confidence else recall / (1 - recall)
    return math.ceil(needed - 1e-9)


def binomial_cdf(trials: int, chance: float) -> Tensor:
    """[trials + 1]: the probability of at most that many successes."""
    successes = torch.arange(trials + 1, dtype=torch.float64)
    return Binomial(trials, torch.tensor(chance, dtype=torch.float64)).log_prob(successes).exp().cumsum(0)


def case_weights(labels: Tensor, subjects: Tensor | None) -> Tensor:
    """[rows]: a subject's rows of one class are one case, and share a weight of 1."""
    if subjects is None:
        return torch.ones_like(labels, dtype=torch.float64)
    _, cases, sizes = (subjects * (labels.max() + 1) + labels).unique(return_inverse=True, return_counts=True)
    return 1 / sizes[cases].double()


@dataclass(frozen=True)
class Recalls:
    by_class: Mapping[int, float]
    confidence: float = 0.0
    ordered: bool = False  # then a higher grade counts as found

    def threshold(self, label: int, scores: Tensor, weights: Tensor) -> Tensor:
        """The highest that enough of a class's cases reach. With too few cases, it finds every one of them."""
        rank = max(1, safe_rank(_cases(weights), self.by_class[label], self.confidence))
        return _at_rank(scores, weights, rank).clamp(min=_LOWEST)


def recall_thresholds(
    probabilities: Tensor, labels: Tensor, weights: Tensor, recalls: Recalls, usual: Tensor
) -> Tensor:
    """[classes]: the probability from which a class is chosen although another is likelier.

    They are the `usual` ones, which may be infinite, lowered as far as the recalls require.
    """
    thresholds = usual.clone()
    # Favouring one class can cost another its recall, so go round until none is short.
    for _ in range(_MAX_ROUNDS):
        before = thresholds.clone()
        for label in recalls.by_class:
            own, thresholds[label] = labels == label, usual[label]
            needed = _winning_thresholds(probabilities[own], label, thresholds, recalls.ordered)
            thresholds[label] = recalls.threshold(label, needed, weights[own]).clamp(max=usual[label])
        if thresholds.equal(before):
            break
    return thresholds


def release_thresholds(
    first_labels: Tensor, later: Iterable[Tensor], labels: Tensor, weights: Tensor, recalls: Recalls, thresholds: Tensor
) -> Tensor:
    """[classes]: how far a first label must hold on, for its recall to last. See `after_corrections`.

    `later` has the rows' probabilities at each point of some interviews.
    """
    released = thresholds.clone()
    is_held = torch.isin(first_labels, first_labels.new_tensor(list(recalls.by_class)))
    for probabilities in later:
        for label in recalls.by_class:
            own = labels == label
            needed = _winning_thresholds(probabilities[own], label, thresholds, recalls.ordered)
            # A row that began with another label is found only if it passes the usual threshold, and is let go.
            is_lost = ~finds(first_labels[own], label, recalls.ordered) & (needed.isfinite() | is_held[own])
            lowest = recalls.threshold(label, needed.masked_fill(is_lost, 0), weights[own])
            released[label] = torch.minimum(released[label], lowest)
    return released


def _winning_thresholds(probabilities: Tensor, label: int, thresholds: Tensor, ordered: bool) -> Tensor:
    """[rows]: the highest threshold for that class at which it is chosen; infinite where it already is."""
    is_found = finds(decide(probabilities, thresholds, ordered), label, ordered)
    if ordered:
        return or_more(probabilities)[:, label].masked_fill(is_found, torch.inf)
    rivals = (probabilities / thresholds).index_fill(1, probabilities.new_tensor([label], dtype=torch.long), 1)
    return (probabilities[:, label] / rivals.amax(1)).masked_fill(is_found, torch.inf)


def exclusion_scores(probabilities: Tensor, decided: Tensor, labels: Tensor) -> Tensor:
    """[rows]: the highest cutoff at which the true label is still a candidate. The model's own label always is."""
    return probabilities.gather(1, labels[:, None])[:, 0].masked_fill(decided == labels, torch.inf)


def exclusion_cutoffs(scores: Tensor, labels: Tensor, weights: Tensor, classes: int, error_level: float) -> Tensor:
    """[classes]: the probability below which a class is excluded. One with too few cases never is."""
    cutoffs = scores.new_zeros(classes)
    for label in range(classes):
        own = labels == label
        if rank := safe_rank(_cases(weights[own]), 1 - error_level):
            cutoffs[label] = _at_rank(scores[own], weights[own], rank)
    return cutoffs


def _cases(weights: Tensor) -> int:
    return round(weights.sum().item())


def _at_rank(scores: Tensor, weights: Tensor, rank: int) -> Tensor:
    """The highest score below which lie rows that weigh no more than `rank` - 1 cases."""
    ordered, order = scores.sort()
    return _MARGIN * ordered[(weights[order].cumsum(0) <= rank - 1 + 1e-6).sum()]
