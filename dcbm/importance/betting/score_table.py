"""Checked arrays of class scores and concept scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from dcbm.errors import DCBMError, unknown_name
from dcbm.importance.betting.kernels import Floats, Indices


@dataclass(frozen=True)
class ScoreTable:
    outcomes: Floats  # [rows, classes]
    scores: Floats  # [rows, concepts]

    def __len__(self) -> int:
        return len(self.outcomes)

    def take(self, rows: Indices) -> "ScoreTable":
        return ScoreTable(self.outcomes[rows], self.scores[rows])


def as_table(values: ArrayLike, what: str) -> Floats:
    """[rows, columns] of finite numbers. A vector is one column."""
    try:
        table = np.asarray(values, dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise DCBMError(f"The {what} are not an array of numbers: {error}") from error
    if table.ndim not in (1, 2) or table.size == 0:
        raise DCBMError(f"The {what} have the shape {table.shape}. Give a [rows, columns] array that is not empty.")
    table = table.reshape(len(table), -1)
    if not np.isfinite(table).all():
        row, column = np.argwhere(~np.isfinite(table))[0]
        raise DCBMError(
            f"The {what} hold {table[row, column]} in row {row}, column {column} (counted from 0). "
            "Leave out such rows, or fill them in."
        )
    return table


def standardiser(reference: Floats) -> Callable[[Floats], Floats]:
    """Distances between rows must not depend on each concept's units."""
    mean, deviation = reference.mean(axis=0), np.where(np.ptp(reference, axis=0) > 0, reference.std(axis=0), 1.0)
    return lambda scores: (scores - mean) / deviation


def column_names(names: Sequence[str] | None, count: int, kind: str) -> list[str]:
    """The given names, checked, or else the columns' numbers."""
    listed = [str(name) for name in (range(count) if names is None else names)]
    if len(listed) != count or len(set(listed)) != count:
        raise DCBMError(f"There are {count} {kind} columns and {len(set(listed))} distinct names. Name each once.")
    return listed


def positions(wanted: Sequence[str | int] | None, names: list[str], kind: str) -> list[int]:
    """Where the `wanted` names are, each once; by default all."""
    found = {name: position for position, name in enumerate(names)}
    chosen = names if wanted is None else list(dict.fromkeys(map(str, wanted)))
    if not chosen:
        raise DCBMError(f"The list of {kind} names is empty. Name at least one, or leave the option out.")
    for name in chosen:
        if name not in found:
            raise DCBMError(unknown_name(kind, name, names))
    return [found[name] for name in chosen]
