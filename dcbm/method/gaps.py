"""What the concepts miss: classes that their true values cannot separate, and how the implicit head does it."""

from dataclasses import dataclass

import torch
from torch import Tensor

from dcbm.method.rows import Rows
from dcbm.method.support import EXPLAINED_SUPPORT, not_ruled_out
from dcbm.method.value_model import ValueModel

_MAX_GAPS = 6
_MIN_ROWS = 8
_ROWS_AT_AN_END = 6


@dataclass(frozen=True)
class Split:
    """One set of classes, cut in two by the direction along which the implicit head varies most among them."""

    sides: tuple[list[int], list[int]]  # classes
    ends: tuple[list[int], list[int]]  # rows, the furthest first
    rows: int
    accuracy: float  # how often the model puts one of those rows on its side
    would_explain: float  # the share of all rows that the true values would also settle, given the side


def find_splits(model: ValueModel, rows: Rows) -> list[Split]:
    """On held-out rows, the sets with the most rows first."""
    support = model.support_logits(model.encode_rows(rows), rows.concepts).softmax(1)
    possible, own = not_ruled_out(support), (torch.arange(len(rows)), rows.labels)
    unsettled = (possible[own] & (support.amax(1) <= EXPLAINED_SUPPORT)).nonzero()[:, 0]
    if not len(unsettled):
        return []
    sets, set_of_row, counts = possible[unsettled].unique(dim=0, return_inverse=True, return_counts=True)
    logits = model.known_logits(rows)
    splits = [
        _split(sets[number].nonzero()[:, 0], unsettled[set_of_row == number], rows.labels, logits, support)
        for number in counts.argsort(descending=True, stable=True)[:_MAX_GAPS]
        if counts[number] >= _MIN_ROWS
    ]
    return [split for split in splits if all(split.sides)]


def _split(classes: Tensor, rows: Tensor, labels: Tensor, logits: Tensor, support: Tensor) -> Split:
    among = logits[rows][:, classes]
    among = among - among.mean(1, keepdim=True)
    direction = torch.linalg.svd(among - among.mean(0), full_matrices=False).Vh[0]
    direction = direction if direction[0] > 0 else -direction
    first_side, own = direction > 0, torch.searchsorted(classes, labels[rows])
    same_side = first_side == first_side[own, None]
    chances = support[rows][:, classes]
    settled = chances[torch.arange(len(rows)), own] > EXPLAINED_SUPPORT * (chances * same_side).sum(1)
    order, shown = rows[(among @ direction).argsort(descending=True)], min(_ROWS_AT_AN_END, len(rows) // 2)
    return Split(
        sides=(classes[first_side].tolist(), classes[~first_side].tolist()),
        ends=(order[:shown].tolist(), order.flip(0)[:shown].tolist()),
        rows=len(rows),
        accuracy=(first_side[among.argmax(1)] == first_side[own]).double().mean().item(),
        would_explain=int(settled.sum()) / len(labels),
    )
