"""Whether an image is like those that the model learned from."""

import math

import torch
from torch import Tensor

_MAX_REMEMBERED = 2048
_FAMILIAR_SHARE = 0.995


def representatives(labels: Tensor) -> Tensor:
    """Positions of training rows. If there are too many, each class gives its turn, so rare ones stay familiar."""
    order = torch.randperm(len(labels), device=labels.device)
    order = order[labels[order].argsort(stable=True)]
    turn = torch.arange(len(order), device=labels.device) - torch.searchsorted(labels[order], labels[order])
    return order[turn.argsort(stable=True)[:_MAX_REMEMBERED]]


def neighbour_distance(standardised: Tensor, remembered: Tensor, lengths: Tensor) -> Tensor:
    """The squared distance to the nearest remembered row: [rows]. `lengths` are those rows' squared norms."""
    if not len(remembered):  # they have all been erased
        return torch.full_like(standardised[:, 0], torch.inf)
    nearest = [(lengths - 2 * part @ remembered.T).amin(1) for part in standardised.split(4096)]
    return torch.cat(nearest) + standardised.square().sum(1)


def familiar_limit(validation_distances: Tensor) -> Tensor:
    """The conformal bound that a new image like the validation images passes 99.5% of the time, given 200 of them."""
    count = len(validation_distances)
    return validation_distances.kthvalue(min(count, math.ceil((count + 1) * _FAMILIAR_SHARE))).values
