"""A model's scores taken apart: by class, concept, attribute, subject and metadata value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dcbm.answers import Unseen
from dcbm.common.uncertainty import Interval, share_interval
from dcbm.data.concepts import Concept, attributes
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import case_numbers
from dcbm.data.slices import slices
from dcbm.evaluation.outcomes import Outcomes, cases_of
from dcbm.method.core import metrics
from dcbm.method.core.attributes import Attributes

_MIN_GUESSING_ERRORS = 10
_ERRORS_LEFT = 0.25


@dataclass(frozen=True)
class ClassScore:
    name: str
    rows: int
    recall: float | None
    auroc: float | None
    explicit_accuracy: float | None
    js: float | None
    precision: float | None = None
    specificity: float | None = None
    # A required recall is judged by these, in which a subject's rows of the class are one case.
    case_recall: float | None = None
    corrected_case_recall: float | None = None  # once an expert has given every concept
    cases: int = 0
    prevalence: float = 0.0  # its share of the cases, which the precision assumes


@dataclass(frozen=True)
class ConceptScore:
    name: str
    model_labelled: bool
    rows: int  # on which it is known
    accuracy: float | None
    commonest_accuracy: float | None
    f1: float | None
    auroc: float | None
    present: int = 0  # the rows that have it...
    found: int = 0  # ...and those of them in which the model finds it
    unseen: Unseen | None = None


@dataclass(frozen=True)
class AttributeScore:
    name: str
    accuracy: float | None
    commonest_accuracy: float | None
    unseen: Unseen | None = None
    kappa: float | None = None  # of a scale, as of an ordered label
    mean_error: float | None = None  # of a scale, in steps


@dataclass(frozen=True)
class LabelScore:
    count: int
    label_accuracy: float
    balanced_accuracy: float
    commonest_accuracy: float
    interval: Interval | None = field(default=None, kw_only=True)  # 95%, of the label accuracy


@dataclass(frozen=True)
class SubjectScore(LabelScore):
    cases: int  # more than the `count` of subjects, if some have images of several classes


@dataclass(frozen=True)
class SliceScore(LabelScore):
    column: str
    value: str | None


def by_class(classes: list[str], outcomes: Outcomes) -> list[ClassScore]:
    labels, answer, alone = outcomes.labels, outcomes.answer, outcomes.answer.explanation
    members = functional.one_hot(labels, len(classes))
    counts, absent = members.sum(0), torch.full((len(labels),), torch.nan)
    per_row = [outcomes.right, alone.labels == labels if alone else absent, alone.js if alone else absent]
    recall, explicit, js = torch.stack(per_row).double() @ members.double() / counts
    said, rightly = (some.bincount(minlength=len(classes)).double() for some in (answer.labels, labels[outcomes.right]))
    specificity = 1 - (said - rightly) / (len(labels) - counts)
    auroc = metrics.aurocs(answer.logits.log_softmax(1), members)
    as_said, as_right = (answer.labels.bincount(outcomes.commonness * own, len(classes)) for own in (1, outcomes.right))
    by_case = (
        outcomes.share_of_cases(own == labels, len(classes)) for own in (answer.labels, outcomes.corrected_labels)
    )
    cases = labels.bincount(outcomes.weights, len(classes)).round().long().tolist()
    shares = labels.bincount(outcomes.commonness, len(classes)) / outcomes.commonness.sum()
    columns = _optional(recall, auroc, explicit, js, as_right / as_said, specificity, *by_case)
    return [
        ClassScore(*cells) for cells in zip(classes, counts.tolist(), *columns, cases, shares.tolist(), strict=True)
    ]


def by_concept(concepts: list[Concept], outcomes: Outcomes, unseen: Mapping[str, Unseen]) -> list[ConceptScore]:
    verdicts, truth = outcomes.answer.verdicts, outcomes.concepts
    accuracy, commonest, f1, auroc = _optional(
        metrics.concept_accuracies(verdicts, truth),
        metrics.concept_accuracies(outcomes.guessed_concepts, truth),
        metrics.f1_scores(verdicts, truth),
        metrics.aurocs(outcomes.concept_probabilities, truth),
    )
    known, present, found = (rows.sum(0).tolist() for rows in (truth >= 0, truth == 1, (truth == 1) & verdicts))
    return [
        ConceptScore(
            name=concept.name,
            model_labelled=concept.model_labelled,
            rows=known[at],
            accuracy=accuracy[at],
            commonest_accuracy=commonest[at],
            f1=f1[at],
            auroc=auroc[at],
            present=present[at],
            found=found[at],
            unseen=unseen.get(concept.attribute),
        )
        for at, concept in enumerate(concepts)
    ]


def by_attribute(
    concepts: list[Concept], grouping: Attributes, outcomes: Outcomes, unseen: Mapping[str, Unseen]
) -> list[AttributeScore]:
    said = outcomes.answer.verdicts, outcomes.guessed_concepts
    own, guessed = _optional(*(metrics.attribute_accuracies(each, outcomes.concepts, grouping) for each in said))
    return [
        AttributeScore(name, own[at], guessed[at], unseen.get(name), *_by_distance(concepts, members, outcomes))
        for at, (name, members) in enumerate(attributes(concepts).items())
    ]


def _by_distance(concepts: list[Concept], members: list[int], outcomes: Outcomes) -> tuple[float | None, float | None]:
    known = (outcomes.concepts[:, members] == 1).any(1)
    if not concepts[members[0]].ordered or not known.any():
        return None, None
    said, truth = (part[known][:, members].int().argmax(1) for part in (outcomes.answer.verdicts, outcomes.concepts))
    return metrics.kappa(said, truth), metrics.mean_error(said, truth)


def following_class(concepts: list[Concept], grouping: Attributes, outcomes: Outcomes) -> list[str]:
    """The attributes on which knowing the true class, and nothing of the image, removes most errors of guessing."""
    truth = outcomes.concepts
    told, guessed = (
        (grouping.total((truth >= 0) & (said != truth)) > 0).sum(0)
        for said in (outcomes.usual_in_class, outcomes.guessed_concepts)
    )
    follows = (guessed >= _MIN_GUESSING_ERRORS) & (told <= _ERRORS_LEFT * guessed)
    return list(compress(attributes(concepts), follows.tolist()))


def by_subject(dataset: Dataset, outcomes: Outcomes, subjects: NDArray[np.intp]) -> SubjectScore:
    """One answer for a subject's images of one class, from the mean of their logits."""
    assert dataset.subjects
    positions = outcomes.positions.numpy()
    firsts = np.unique(cases_of(dataset, positions), return_index=True)[1]
    score = _label_score(outcomes.subject_labels, outcomes, subjects, firsts)
    count = len(np.unique(case_numbers(dataset.subjects)[positions]))
    return SubjectScore(**vars(replace(score, count=count)), cases=score.count)


def by_slice(dataset: Dataset, outcomes: Outcomes, subjects: NDArray[np.intp]) -> list[SliceScore]:
    return [
        SliceScore(**vars(_label_score(outcomes.answer.labels, outcomes, subjects, inside)), column=column, value=value)
        for column, value, inside in slices(dataset, outcomes.positions.numpy(), warn=True)
    ]


def _label_score(decided: Tensor, outcomes: Outcomes, subjects: NDArray[np.intp], rows: NDArray[np.intp]) -> LabelScore:
    decided, labels = decided[rows], outcomes.labels[rows]
    return LabelScore(
        count=len(labels),
        label_accuracy=metrics.accuracy(decided, labels),
        balanced_accuracy=metrics.balanced_accuracy(decided, labels),
        commonest_accuracy=metrics.accuracy(outcomes.guessed_labels[rows], labels),
        interval=share_interval((decided == labels).numpy(), subjects[rows]),
    )


def _optional(*columns: Tensor) -> list[list[float | None]]:
    return [[None if math.isnan(value) else value for value in column.tolist()] for column in columns]
