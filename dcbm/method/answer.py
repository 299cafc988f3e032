"""What a fitted model sees and answers, for a batch of rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Encoding:
    """What the model saw in some images. Corrections start from here, and never change it."""

    concept_logits: Tensor  # [rows, concepts], from the image alone
    implicit: Tensor  # all else that the label needs: the implicit concepts, or the class logits of a model on values
    folds: Tensor | None = None  # as for `Rows`
    hidden: Tensor | None = None  # [rows, regions]: those that are not in the picture

    def __len__(self) -> int:
        return len(self.concept_logits)

    def __getitem__(self, index: Tensor | slice) -> "Encoding":
        folds, hidden = (None if part is None else part[index] for part in (self.folds, self.hidden))
        return Encoding(self.concept_logits[index], self.implicit[index], folds, hidden)

    @classmethod
    def joined(cls, parts: Sequence["Encoding"]) -> "Encoding":
        hidden = [part.hidden for part in parts if part.hidden is not None]
        concept_logits, implicit = torch.cat([p.concept_logits for p in parts]), torch.cat([p.implicit for p in parts])
        return cls(concept_logits, implicit, hidden=torch.cat(hidden) if hidden else None)

    @classmethod
    def of_case(cls, views: Sequence["Encoding"]) -> "Encoding":
        """The mean, and not the sum: views of one case are far from independent evidence."""
        every = cls.joined(views)
        hidden = None if every.hidden is None else every.hidden.all(0, keepdim=True)
        return cls(every.concept_logits.mean(0, keepdim=True), every.implicit.mean(0, keepdim=True), hidden=hidden)


@dataclass(frozen=True)
class Explanation:
    """What the concepts alone say."""

    logits: Tensor  # [rows, classes]
    labels: Tensor  # [rows], by the same rule as the answer's
    js: Tensor  # [rows], between these logits and the answer's
    explained: Tensor  # [rows]
    support: Tensor | None = None  # [rows], what the values alone give the label; None if the head reads logits


@dataclass(frozen=True)
class Answer:
    logits: Tensor  # [rows, classes], calibrated
    labels: Tensor  # [rows]: the likeliest class, unless another has reached its threshold
    concept_logits: Tensor  # [rows, concepts], after any corrections
    verdicts: Tensor  # [rows, concepts]: which count as present
    explanation: Explanation | None  # None if the label does not pass through the concepts
