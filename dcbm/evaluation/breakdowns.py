"""A model's scores taken apart: by class, concept, attribute, subject and metadata value."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dcbm.data.concepts import Concept, attributes
from dcbm.method import metrics
from dcbm.method.answer import Answer
from dcbm.method.fitted import FittedModel

_MAX_SLICES = 100

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ClassScore:
    name: str
    rows: int
    recall: float | None
    auroc: float | None
    explicit_accuracy: float | None
    js: float | None


@dataclass(frozen=True)
class ConceptScore:
    name: str
    model_labelled: bool
    rows: int  # on which it is known
    accuracy: float | None
    commonest_accuracy: float | None
    f1: float | None
    auroc: float | None


@dataclass(frozen=True)
class AttributeScore:
    name: str
    accuracy: float | None
    commonest_accuracy: float | None


@dataclass(frozen=True)
class LabelScore:
    count: int
    label_accuracy: float
    balanced_accuracy: float
    commonest_accuracy: float


@dataclass(frozen=True)
class SliceScore(LabelScore):
    column: str
    value: str | None


def by_class(classes: list[str], labels: Tensor, answer: Answer) -> list[ClassScore]:
    members, alone = functional.one_hot(labels, len(classes)), answer.explanation
    counts, absent = members.sum(0), torch.full((len(labels),), torch.nan)
    per_row = [answer.labels == labels, alone.labels == labels if alone else absent, alone.js if alone else absent]
    recall, explicit, js = torch.stack(per_row).double() @ members.double() / counts
    columns = _optional(recall, metrics.aurocs(answer.logits.log_softmax(1), members), explicit, js)
    return [ClassScore(*cells) for cells in zip(classes, counts.tolist(), *columns, strict=True)]


def by_concept(
    model: FittedModel, concepts: list[Concept], truth: Tensor, answer: Answer, commonest: Tensor
) -> list[ConceptScore]:
    verdicts = answer.verdicts
    columns = _optional(
        metrics.concept_accuracies(verdicts, truth),
        metrics.concept_accuracies(commonest, truth),
        metrics.f1_scores(verdicts, truth),
        metrics.aurocs(model.concept_probabilities(answer.concept_logits.double()), truth),
    )
    return [
        ConceptScore(concept.name, concept.model_labelled, *cells)
        for concept, *cells in zip(concepts, (truth >= 0).sum(0).tolist(), *columns, strict=True)
    ]


def by_attribute(
    model: FittedModel, concepts: list[Concept], truth: Tensor, verdicts: Tensor, commonest: Tensor
) -> list[AttributeScore]:
    columns = _optional(
        *(metrics.attribute_accuracies(said, truth, model.attributes) for said in (verdicts, commonest))
    )
    return [AttributeScore(*cells) for cells in zip(attributes(concepts), *columns, strict=True)]


def by_subject(
    model: FittedModel, subjects: Sequence[str], labels: Tensor, logits: Tensor, commonest: int
) -> LabelScore:
    """One answer for each subject, from the mean of its images' logits. A subject counts once per label."""
    pairs = np.stack([np.unique(subjects, return_inverse=True)[1], labels.numpy()], 1)
    cases, case_of_row = (torch.from_numpy(part) for part in np.unique(pairs, axis=0, return_inverse=True))
    pooled = logits.new_zeros(len(cases), logits.shape[1]).index_add(0, case_of_row.flatten(), logits)
    return label_score(model.decide(pooled / case_of_row.flatten().bincount()[:, None]), cases[:, 1], commonest)


def by_slice(
    metadata: Mapping[str, Sequence[str | None]], labels: Tensor, decided: Tensor, commonest: int
) -> list[SliceScore]:
    slices = []
    for column, cells in metadata.items():
        values = sorted(set(cells), key=lambda value: (value is None, value))
        if len(values) > _MAX_SLICES:
            logger.warning("%r is not sliced: it has over %d values. Group them into ranges.", column, _MAX_SLICES)
            continue
        for value in values:
            inside = torch.tensor([cell == value for cell in cells])
            scores = label_score(decided[inside], labels[inside], commonest)
            slices.append(SliceScore(**vars(scores), column=column, value=value))
    return slices


def label_score(decided: Tensor, labels: Tensor, commonest: int) -> LabelScore:
    confusion = metrics.confusion_matrix(decided, labels, int(max(decided.max(), labels.max())) + 1)
    return LabelScore(
        count=len(labels),
        label_accuracy=metrics.accuracy(decided, labels),
        balanced_accuracy=metrics.recalls(confusion).nanmean().item(),
        commonest_accuracy=metrics.accuracy(torch.tensor(commonest), labels),
    )


def _optional(*columns: Tensor) -> list[list[float | None]]:
    return [[None if math.isnan(value) else value for value in column.tolist()] for column in columns]
