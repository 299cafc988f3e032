"""What a fitted model sees and answers, for a batch of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")

# What keeps an answer from being explained: the model is unsure of a concept, the concepts do not separate these
# classes, or they point to another.
UNSURE, NOT_SEPARATED, ELSEWHERE = range(3)


def map_tensors(function: Callable[..., Any], first: T, *others: T) -> T:
    """Apply `function` to tensors, or to each tensor in dataclasses of one kind. None stays None."""
    if first is None:
        return first
    if isinstance(first, Tensor):
        return function(first, *others)
    parts = zip(*(vars(each).values() for each in (first, *others)), strict=True)
    return type(first)(*(map_tensors(function, *part) for part in parts))


@dataclass(frozen=True)
class Encoding:
    """What a model saw in some images. Corrections start from here, and never change it.

    Each family has its own fields, which are tensors with a row for each image. Callers only pass it back.
    """

    def __len__(self) -> int:
        return len(self._tensors[0])

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return map_tensors(lambda part: part[rows], self)

    @staticmethod
    def joined(parts: Sequence[T]) -> T:
        return map_tensors(lambda *each: torch.cat(each), *parts)

    def of_case(self) -> Self:
        """One row, for rows that are views of one case. It is their mean, since they are far from independent."""
        return map_tensors(
            lambda part: part.mean(0, keepdim=True) if part.is_floating_point() else part.all(0, keepdim=True), self
        )

    def with_folds(self, folds: Tensor | None) -> Self:
        """The same rows, left to those members of a cross-fitted model."""
        return self

    def numbers(self) -> Tensor:
        """[rows, numbers]: all of an encoding without folds, side by side."""
        return torch.cat(self._tensors, 1)

    def with_numbers(self, numbers: Tensor) -> Self:
        """The inverse of `numbers`, for an encoding of this one's widths."""
        parts = iter(numbers.split([part.shape[1] for part in self._tensors], 1))
        return map_tensors(lambda like: next(parts).to(like.dtype), self)

    @property
    def _tensors(self) -> list[Tensor]:
        return [part for part in vars(self).values() if part is not None]


@dataclass(frozen=True)
class Explanation:
    """What the concepts alone say."""

    logits: Tensor  # [rows, classes]
    labels: Tensor  # [rows], by the same rule as the answer's
    js: Tensor  # [rows], between these logits and the answer's


@dataclass(frozen=True)
class Confirmation:
    """Whether the concepts explain an answer. Each is [rows]; a head that reads logits gives only the first."""

    explained: Tensor
    chance: Tensor | None = None  # that the true values settle the label
    hangs_on: Tensor | None = None  # the attribute on which that most depends, or -1
    obstacle: Tensor | None = None  # UNSURE, NOT_SEPARATED or ELSEWHERE
    base_rate: Tensor | None = None  # the label's probability with nothing known
    shown_settle: Tensor | None = None  # whether the values that are shown settle the label


@dataclass(frozen=True)
class Answer:
    logits: Tensor  # [rows, classes], calibrated
    labels: Tensor  # [rows]: the likeliest class, unless another has reached its threshold
    thresholds: Tensor  # [rows]: the one that applied to that label
    concept_logits: Tensor  # [rows, concepts], after any corrections
    verdicts: Tensor  # [rows, concepts]: which count as present
    explanation: Explanation | None  # None if the label does not pass through the concepts
    evidence: Tensor | None = None  # [rows, concepts]: the image's and an expert's together, once they have spoken
    bare: Tensor | None = None  # [rows]: those that have none of the model's inputs; None if it takes none
