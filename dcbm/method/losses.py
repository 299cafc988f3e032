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


def label_loss(logits: Tensor, labels: Tensor, class_weights: Tensor | None = None) -> Tensor:
    return functional.cross_entropy(logits, labels, class_weights, reduction="sum") / len(labels)


def concept_loss(concept_logits: Tensor, concepts: Tensor, positive_weights: Tensor | None = None) -> Tensor:
    """The sum over a row's known concepts, averaged over rows."""
    truth, known = (concepts == 1).to(concept_logits.dtype), (concepts >= 0).to(concept_logits.dtype)
    total = functional.binary_cross_entropy_with_logits(
        concept_logits, truth, known, pos_weight=positive_weights, reduction="sum"
    )
    return total / len(concepts)


def dcbm_loss(
    logits: Tensor,
    explicit_logits: Tensor,
    concept_logits: Tensor,
    labels: Tensor,
    concepts: Tensor,
    *,
    alpha: float,
    beta: float,
    class_weights: Tensor | None = None,
    positive_weights: Tensor | None = None,
) -> Tensor:
    supervised = label_loss(logits, labels, class_weights)
    supervised = supervised + alpha * concept_loss(concept_logits, concepts, positive_weights)
    # The divisor is in the authors' code and not in their paper; their alpha and beta mean nothing without it.
    loss = supervised / (1 + alpha * concepts.shape[1])
    return loss + beta * js_divergence(explicit_logits, logits).mean() if beta else loss
