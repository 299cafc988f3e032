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


def label_loss(logits: Tensor, labels: Tensor, smoothing: float = 0.0) -> Tensor:
    return functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing).mean()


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
