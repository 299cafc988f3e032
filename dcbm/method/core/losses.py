"""The terms of the loss."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def js_divergence(logits: Tensor, other_logits: Tensor) -> Tensor:
    """The Jensen-Shannon divergence of two softmaxes, exactly: [rows], from 0 to ln 2."""
    one, other = logits.log_softmax(-1), other_logits.log_softmax(-1)
    middle = torch.logaddexp(one, other) - math.log(2)
    return ((one.exp() * (one - middle) + other.exp() * (other - middle)).sum(-1) / 2).clamp(min=0)


def label_loss(logits: Tensor, labels: Tensor, smoothing: float = 0.0, ordered: bool = False) -> Tensor:
    if ordered:
        return _grade_losses(logits.softmax(1), labels, smoothing).mean()
    return functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing).mean()


def _grade_losses(shares: Tensor, labels: Tensor, smoothing: float) -> Tensor:
    """[rows]: the cross-entropy of "above this grade", summed over the grades, so that a far miss is wrong at more.

    Smoothing goes to the two neighbours of the true grade.
    """
    below, above = shares.cumsum(1)[:, :-1], shares.flip(1).cumsum(1).flip(1)[:, 1:]
    past = labels[:, None] - torch.arange(below.shape[1], device=shares.device) - 0.5
    truth = torch.where(past.abs() < 1, 0.5 + (1 - smoothing) * past, past.sign().clamp(min=0))
    return -(truth * above.clamp(min=1e-30).log() + (1 - truth) * below.clamp(min=1e-30).log()).sum(1)


def concept_loss(
    concept_logits: Tensor, concepts: Tensor, positive_weights: Tensor | None = None, smoothing: float = 0.0
) -> Tensor:
    """The sum over a row's known concepts, averaged over rows."""
    weights = (concepts >= 0).to(concept_logits.dtype)
    if positive_weights is not None:
        weights = torch.where(concepts == 1, positive_weights, weights)
    truth = (concepts == 1).to(concept_logits.dtype) * (1 - smoothing) + smoothing / 2
    return functional.binary_cross_entropy_with_logits(concept_logits, truth, weights, reduction="sum") / len(concepts)


def combine(label: Tensor, concept: Tensor, js: Tensor, *, alpha: float, beta: float, concepts: int) -> Tensor:
    # The divisor is in the authors' code and not in their paper; their alpha and beta mean nothing without it.
    return (label + alpha * concept) / (1 + alpha * concepts) + beta * js
