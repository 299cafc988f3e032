"""A logistic regression on so few rows that it must first show that it has learnt anything."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core.choosing import first_near_best
from dcbm.method.core.logistic import minimise

FOLDS = 5

_PENALTIES = (100.0, 3.0, 0.3, 0.03)  # precisions of a Gaussian prior. The first lets next to nothing be learnt
_BIAS_PENALTY = 0.1


class Fit(NamedTuple):
    weight: Tensor  # [inputs, outputs]
    bias: Tensor  # [outputs]
    held_out: Tensor  # [rows, outputs]: each row's logits, without the offsets, from the other folds


@torch.enable_grad()
def fit_cautiously(inputs: Tensor, targets: Tensor, offsets: Tensor, folds: Tensor, *, with_bias: bool) -> Fit:
    """With the penalty that does best on held-out folds, if that is clearly better than learning nothing.

    `offsets`, [rows, outputs], are added to the logits. `folds` are numbers below FOLDS.
    """
    rows = torch.arange(len(targets), device=targets.device)
    learns = folds != torch.arange(FOLDS + 1, device=folds.device)[:, None]  # the last fit takes every row

    def fit(penalty: float) -> Fit:
        weight = inputs.new_zeros(FOLDS + 1, inputs.shape[1], offsets.shape[1], requires_grad=True)
        bias = inputs.new_zeros(FOLDS + 1, 1, offsets.shape[1], requires_grad=True)

        def loss() -> Tensor:
            likelihoods = (inputs @ weight + with_bias * bias + offsets).log_softmax(2)[:, rows, targets]
            size = penalty * weight.square().sum() + _BIAS_PENALTY * bias.square().sum()
            return size / 2 - (likelihoods * learns).sum()

        minimise([weight, bias], loss)
        return Fit(weight[-1].detach(), bias[-1, 0].detach(), (inputs @ weight + bias)[folds, rows].detach())

    fits = [fit(penalty) for penalty in _PENALTIES]
    losses = [functional.cross_entropy(each.held_out + offsets, targets, reduction="none") for each in fits]
    best = int(torch.stack(losses).mean(1).argmin())
    return fits[best * first_near_best(torch.stack([losses[0], losses[best]]))]
