"""What a fitted model sees and answers, for a batch of rows."""

from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Encoding:
    """What the model saw in some images. Corrections start from here, and never change it."""

    concept_logits: Tensor  # [rows, concepts]
    implicit_concepts: Tensor  # [rows, implicit_dim]

    def __len__(self) -> int:
        return len(self.concept_logits)

    def __getitem__(self, index: Tensor | slice) -> "Encoding":
        return Encoding(self.concept_logits[index], self.implicit_concepts[index])


@dataclass(frozen=True)
class Explanation:
    """What the concepts alone say."""

    logits: Tensor  # [rows, classes]
    labels: Tensor  # [rows], by the same rule as the answer's
    js: Tensor  # [rows], between these logits and the answer's
    explained: Tensor  # [rows]


@dataclass(frozen=True)
class Answer:
    logits: Tensor  # [rows, classes], calibrated
    labels: Tensor  # [rows]: the likeliest class, unless another has reached its threshold
    concept_logits: Tensor  # [rows, concepts], after any corrections
    verdicts: Tensor  # [rows, concepts]: which count as present
    explanation: Explanation | None  # None if the label does not pass through the concepts
