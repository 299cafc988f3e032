"""Thresholds that new cases pass as often as promised: ranks among the scores of held-out cases."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.distributions import Binomial

_MARGIN = 0.999  # keeps a row above the threshold that it set, when it is computed in another batch
_LOWEST = 1e-30
_RULED_OUT = 1 / 19  # against the likeliest class, which of two would leave it 5%
_MAX_ROUNDS = 20  # recalls that cannot all be met would outbid each other for ever


def decide(probabilities: Tensor, thresholds: Tensor) -> Tensor:
    """The class furthest past its threshold, if any is; otherwise the likeliest."""
    excess, favoured = (probabilities / thresholds).max(1)
    return torch.where(excess >= 1, favoured, probabilities.argmax(1))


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


def recall_thresholds(
    probabilities: Tensor, labels: Tensor, cases: Sequence[int], recalls: Mapping[int, float], confidence: float = 0.0
) -> Tensor:
    """[classes]: the probability from which a class is chosen although another is likelier; infinite for most.

    `cases` counts each class's independent cases. With too few, the threshold finds every one of them.
    """
    thresholds = torch.full_like(probabilities[0], torch.inf)
    # Favouring one class can cost another its recall, so go round until none is short.
    for _ in range(_MAX_ROUNDS):
        before = thresholds.clone()
        for label, recall in recalls.items():
            own, others = probabilities[labels == label], thresholds.clone()
            others[label] = torch.inf
            winning = own[:, label] / (own / others).amax(1).clamp(min=1)
            scores = winning.masked_fill(decide(own, others) == label, torch.inf)
            rank = max(1, safe_rank(cases[label], recall, confidence))
            thresholds[label] = _at_rank(scores, rank, cases[label]).clamp(min=_LOWEST)
        if thresholds.equal(before):
            break
    return thresholds


def exclusion_scores(probabilities: Tensor, decided: Tensor, labels: Tensor) -> Tensor:
    """[rows]: the highest cutoff at which the true label is still a candidate. The model's own label always is."""
    return probabilities.gather(1, labels[:, None])[:, 0].masked_fill(decided == labels, torch.inf)


def exclusion_cutoffs(scores: Tensor, labels: Tensor, cases: Sequence[int], error_level: float) -> Tensor:
    """[classes]: the probability below which a class is excluded. One with too few cases never is."""
    cutoffs = scores.new_zeros(len(cases))
    for label, count in enumerate(cases):
        if rank := safe_rank(count, 1 - error_level):
            cutoffs[label] = _at_rank(scores[labels == label], rank, count)
    return cutoffs


def _at_rank(scores: Tensor, rank: int, cases: int) -> Tensor:
    """Where a case has several rows, this takes them to be alike, which is the worst that they can be."""
    return _MARGIN * scores.kthvalue((rank - 1) * len(scores) // cases + 1).values
