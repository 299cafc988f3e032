"""What the concepts miss: classes that their true values cannot separate, and how the implicit head does it."""

import torch
from torch import Tensor

from dcbm.method.core.fitted import Split
from dcbm.method.core.thresholds import not_ruled_out

_MAX_GAPS = 6
_MIN_ROWS = 8
_ROWS_AT_AN_END = 6


def find_splits(labels: Tensor, support: Tensor, logits: Tensor, enough: Tensor) -> list[Split]:
    """The sets of classes with the most rows first, each cut along the direction in which `logits` vary most.

    `support` is what each row's true values give each class, and `logits` are both heads' with those values. Among
    rows that are alike in their values, only the implicit head varies. `enough` is the support that settles each class.
    """
    possible, own = not_ruled_out(support), (torch.arange(len(labels)), labels)
    unsettled = (possible[own] & (support <= enough).all(1)).nonzero()[:, 0]
    if not len(unsettled):
        return []
    sets, set_of_row, counts = possible[unsettled].unique(dim=0, return_inverse=True, return_counts=True)
    splits = [
        _split(sets[number].nonzero()[:, 0], unsettled[set_of_row == number], labels, logits, support, enough)
        for number in counts.argsort(descending=True, stable=True)[:_MAX_GAPS]
        if counts[number] >= _MIN_ROWS
    ]
    return [split for split in splits if all(split.sides)]


def _split(classes: Tensor, rows: Tensor, labels: Tensor, logits: Tensor, support: Tensor, enough: Tensor) -> Split:
    among = logits[rows][:, classes]
    among = among - among.mean(1, keepdim=True)
    direction = torch.linalg.svd(among - among.mean(0), full_matrices=False).Vh[0]
    direction = direction if direction[0] > 0 else -direction
    first_side, own = direction > 0, torch.searchsorted(classes, labels[rows])
    same_side = first_side == first_side[own, None]
    chances = support[rows][:, classes]
    settled = chances[torch.arange(len(rows)), own] > enough[labels[rows]] * (chances * same_side).sum(1)
    order, shown = rows[(among @ direction).argsort(descending=True)], min(_ROWS_AT_AN_END, len(rows) // 2)
    return Split(
        sides=(classes[first_side].tolist(), classes[~first_side].tolist()),
        ends=(order[:shown].tolist(), order.flip(0)[:shown].tolist()),
        rows=len(rows),
        accuracy=(first_side[among.argmax(1)] == first_side[own]).double().mean().item(),
        would_explain=int(settled.sum()) / len(labels),
    )
