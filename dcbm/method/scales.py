"""What a model makes of a scale: a group whose values are in order, from lowest to highest."""

from collections.abc import Sequence

import torch
from torch import Tensor


def threshold_loss(shares: Tensor, allowed: Tensor) -> Tensor:
    """[scales, rows]: the cross-entropy of "at most this value", summed over the values.

    A far miss is wrong at more thresholds than a near one. `shares` and `allowed`, the values that the truth leaves
    open, are [scales, values, rows]; a threshold counts only if all of those lie on one side of it.
    """
    below, above = shares.cumsum(1)[:, :-1], shares.flip(1).cumsum(1).flip(1)[:, 1:]
    open_below, open_in_all = allowed.cumsum(1)[:, :-1], allowed.sum(1, keepdim=True)
    right_side = torch.where(open_below == open_in_all, below, torch.where(open_below == 0, above, 1))
    return -(right_side.clamp(min=1e-30).log() * (open_in_all > 0)).sum(1)


def as_steps(weight: Tensor, scales: Sequence[Sequence[int]]) -> Tensor:
    """[classes, concepts], with each scale's weights as their mean, and the steps from one value to the next.

    A prior that keeps these small lets a rare value lean on its neighbours, not on the average value.
    """
    steps = weight.clone() if scales else weight
    for scale in scales:
        own = weight[:, list(scale)]
        steps[:, list(scale)] = torch.cat([own.mean(1, keepdim=True), own.diff(dim=1)], 1)
    return steps
