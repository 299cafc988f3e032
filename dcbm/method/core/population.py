"""Held-out rows standing in for a population in which the classes are more or less common."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core.logistic import minimise

_SPREAD = 1.0  # of a Gaussian prior on an offset, around what the change of shares alone would give


def population_shares(prevalence: Mapping[str, float], classes: Sequence[str], labels: Tensor) -> Tensor:
    """[classes]: those that are given. The others share the rest as they do among these rows."""
    counts = labels.bincount(minlength=len(classes)) + 0.5
    given = counts.new_tensor([prevalence.get(name, 0.0) for name in classes])
    others = counts * (given == 0)
    shares = given + (1 - given.sum()).clamp(min=0) * others / others.sum().clamp(min=1e-9)
    return shares / shares.sum()


def row_weights(labels: Tensor, shares: Tensor) -> Tensor:
    """[rows], with a mean of 1, under which the classes that have rows have those shares."""
    weights = (shares / labels.bincount(minlength=len(shares)).clamp(min=1))[labels]
    return weights / weights.mean()


def thinned(labels: Tensor, weights: Tensor) -> Tensor:
    """Positions of as many rows as can stand for the weighted ones, evenly spaced within each class."""
    order = labels.argsort(stable=True)
    passed = ((weights / weights.max()).double()[order].cumsum(0) + 0.5).floor()
    return order[passed.diff(prepend=passed.new_zeros(1)) > 0].sort().values


@torch.enable_grad()
def fit_offsets(logits: Tensor, labels: Tensor, shares: Tensor, expected: Tensor) -> Tensor:
    """[classes]: what to add to the logits, for their mean probabilities in that population to be its shares."""
    weights, own = row_weights(labels, shares), torch.zeros_like(expected, requires_grad=True)

    def loss() -> Tensor:
        errors = functional.cross_entropy(logits + expected + own, labels, reduction="none")
        return errors @ weights + (own / _SPREAD).square().sum() / 2

    minimise([own], loss)
    return expected + own.detach()
