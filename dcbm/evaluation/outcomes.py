"""What a model answered for each row, beside the truth. Several folds' outcomes are joined and scored once."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcbm.data.dataset import Dataset
from dcbm.data.holdout import case_numbers, together
from dcbm.method.core.answers import Answer
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.rows import Rows
from dcbm.method.core.thresholds import case_weights


@dataclass(frozen=True)
class Guess:
    """The commonest values among a model's training rows."""

    label: int
    concepts: Tensor  # [1, concepts]


@dataclass(frozen=True)
class Outcomes:
    """Every tensor has one entry for each row."""

    positions: Tensor  # in the dataset
    labels: Tensor
    concepts: Tensor
    weights: Tensor  # by which a requirement is judged: see `case_weights`
    commonness: Tensor  # by which a precision is judged, so that it is of the prevalence that the model assumes
    answer: Answer
    concept_probabilities: Tensor
    unfamiliar: Tensor
    explained: Tensor
    settled: Tensor | None  # whether the true concepts settle the answer's label: 1, 0 or UNKNOWN
    abstains: Tensor
    corrected_labels: Tensor  # once an expert has given every concept
    corrected_abstains: Tensor
    subject_labels: Tensor  # the one answer for all of a subject's rows with this label
    looked_up: Tensor  # each concept's commonest value in the predicted class
    usual_in_class: Tensor  # and in the true class
    guessed_labels: Tensor
    guessed_concepts: Tensor

    @classmethod
    def of(cls, model: FittedModel, rows: Rows, dataset: Dataset, positions: NDArray[np.intp], guess: Guess) -> Self:
        encoding, unfamiliar = model.encode_rows(rows), model.unfamiliar(rows.features, rows.folds)
        answer = model.answer(encoding)
        corrected = model.answer(encoding, rows.concepts) if answer.explanation else answer
        cases = torch.from_numpy(cases_of(dataset, positions))
        pooled = answer.logits.new_zeros(int(cases.max()) + 1, answer.logits.shape[1]).index_add(
            0, cases, answer.logits
        )
        bare = None if answer.bare is None else cases.bincount((~answer.bare).float()) == 0
        return cls(
            positions=torch.from_numpy(positions),
            labels=rows.labels,
            concepts=rows.concepts,
            weights=case_weights(rows.labels, torch.from_numpy(together(dataset)[positions])),
            commonness=torch.ones(len(rows), dtype=torch.float64),
            answer=Answer(*(getattr(answer, part.name) for part in fields(Answer))),
            concept_probabilities=model.concept_probabilities(answer.concept_logits.double()),
            unfamiliar=unfamiliar,
            explained=model.explained(encoding, answer, unfamiliar),
            settled=model.settles(encoding, rows.concepts, answer.labels),
            abstains=model.candidates(answer, unfamiliar, corrected=False).sum(1) > 1,
            corrected_labels=corrected.labels,
            corrected_abstains=model.candidates(corrected, unfamiliar, corrected=True).sum(1) > 1,
            subject_labels=model.decide(pooled / cases.bincount()[:, None], bare)[cases],
            looked_up=model.class_lookup(answer.labels),
            usual_in_class=model.class_lookup(rows.labels),
            guessed_labels=torch.full_like(rows.labels, guess.label),
            guessed_concepts=guess.concepts.expand(len(rows), -1),
        )

    @classmethod
    def join(cls, parts: Sequence[Self]) -> Self:
        return _join(parts)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def right(self) -> Tensor:
        return self.answer.labels == self.labels

    def from_grade(self, grade: int, subjects: NDArray[np.intp]) -> Self:
        """As if there were two classes, and the second were this grade and all above it. The concepts' parts stay."""
        labels, logits = (self.labels >= grade).long(), self.answer.logits
        sides = torch.stack([side.logsumexp(1) for side in logits.tensor_split([grade], 1)], 1)
        return replace(
            self,
            labels=labels,
            weights=case_weights(labels, torch.from_numpy(subjects)),
            answer=replace(self.answer, logits=sides, labels=(self.answer.labels >= grade).long(), explanation=None),
            corrected_labels=(self.corrected_labels >= grade).long(),
        )

    def share_of_cases(self, flags: Tensor, classes: int) -> Tensor:
        """[classes]: each one's share of flagged rows, with a subject counting once; NaN without rows."""
        flagged, cases = (self.labels.bincount(own, classes) for own in (self.weights * flags, self.weights))
        return flagged / cases


def cases_of(dataset: Dataset, positions: NDArray[np.intp]) -> NDArray[np.intp]:
    """Numbers from 0 that the rows of one subject and label share."""
    if not dataset.subjects:
        return np.arange(len(positions))
    subjects = case_numbers(dataset.subjects)[positions]
    return np.unique(subjects * len(dataset.classes) + dataset.labels[positions], return_inverse=True)[1]


def _join(parts: Sequence[Any]) -> Any:
    first = parts[0]
    if is_dataclass(first) and not isinstance(first, type):
        return type(first)(*(_join([getattr(part, each.name) for part in parts]) for each in fields(first)))
    return None if first is None else torch.cat(list(parts))
