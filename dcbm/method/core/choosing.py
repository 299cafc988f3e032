"""Which blocks of features to read, by how well a ridge regression on them predicts the label and the concepts.

Its error on each subject, were that subject left out, has a closed form. So no model is trained.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core.rows import UNKNOWN
from dcbm.method.core.scaling import moments

_COUNTS = (1, 2, 4, 8, 12)  # of the best blocks that are tried together, besides all of them
_PENALTIES = (1.0, 0.2, 5.0)  # against kernels whose diagonal is about 1; blocks are ranked with the first
_INTERCEPT = 10.0  # added to a kernel, it lets the mean go nearly unpenalised


class Choice(NamedTuple):
    blocks: list[int]
    errors: Tensor  # [subjects]: 1 on average for a guess of the mean


def kernel_of(block: Tensor) -> Tensor:
    """[rows, rows], from [rows, the block's features]."""
    mean, scale = moments(block)
    standardised = (block - mean) / scale
    return standardised @ standardised.T / block.shape[1]


def choose_blocks(
    kernels: Tensor, labels: Tensor, concepts: Tensor, subjects: Tensor, widths: Sequence[int], max_width: float
) -> Choice:
    """`kernels` are [blocks, rows, rows], and the last block is the backbone's usual output.

    A choice on few rows is noisy, so it takes the most blocks that are not clearly worse than the best.
    """
    errors = _LeftOut(labels, concepts, subjects)
    ranked = torch.stack([errors(kernel, _PENALTIES[0]).sum() for kernel in kernels]).argsort().tolist()
    counts = [len(ranked), *(count for count in reversed(_COUNTS) if count < len(ranked))]
    sets = [ranked[:count] for count in counts if sum(widths[block] for block in ranked[:count]) <= max_width]
    choices = []
    for blocks in [*sets, [len(kernels) - 1]]:
        kernel = kernels[blocks].mean(0)
        choices.append(Choice(sorted(blocks), min((errors(kernel, penalty) for penalty in _PENALTIES), key=torch.sum)))
    return choices[first_near_best(torch.stack([choice.errors for choice in choices]))]


def first_near_best(losses: Tensor) -> int:
    """Of [candidates, rows], the first whose mean is within a standard error of the lowest."""
    excess = losses - losses[losses.mean(1).argmin()]
    close = excess.mean(1) <= excess.std(1, correction=0) / losses.shape[1] ** 0.5
    return int(close.int().argmax())


class _LeftOut:
    """Each subject's mean squared error when left out. The label counts as much as all the concepts together."""

    def __init__(self, labels: Tensor, concepts: Tensor, subjects: Tensor) -> None:
        parts = [functional.one_hot(labels), concepts]
        self._known = torch.cat(parts, 1) != UNKNOWN
        self._targets = torch.cat([_centred(part) for part in parts], 1) / (1 + bool(concepts.shape[1])) ** 0.5
        _, subjects, sizes = subjects.unique(return_inverse=True, return_counts=True)
        order = subjects.argsort(stable=True)
        # [subjects, their rows] for each size, so that those of one size are solved together.
        self._rows = [order[sizes[subjects[order]] == size].view(-1, size) for size in sizes.unique().tolist()]

    def __call__(self, kernel: Tensor, penalty: float) -> Tensor:
        system = kernel + _INTERCEPT
        system.diagonal().add_(penalty)
        inverse = torch.cholesky_inverse(torch.linalg.cholesky(system))
        weights, errors = inverse @ self._targets, []
        for rows in self._rows:
            residuals = torch.linalg.solve(inverse[rows[:, :, None], rows[:, None]], weights[rows])
            errors.append((residuals * self._known[rows]).square().sum(2).mean(1))
        return torch.cat(errors)


def _centred(values: Tensor) -> Tensor:
    """With a variance of 1 over all columns together. An unknown value counts as an average one."""
    known = values != UNKNOWN
    centred = (values - (values * known).sum(0) / known.sum(0).clamp(min=1)) * known
    return centred / centred.square().sum(1).mean().sqrt().clamp(min=1e-6)
