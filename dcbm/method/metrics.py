"""Scores of labels and concepts. Unknown concept values count nowhere."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.answer import Answer
from dcbm.method.attributes import Attributes
from dcbm.method.rows import Rows


@dataclass(frozen=True)
class Scores:
    """Fractions; None where the model has no such part."""

    label_accuracy: float
    balanced_accuracy: float
    auroc: float | None
    label_loss: float
    explicit_accuracy: float | None
    concept_accuracy: float | None
    attribute_accuracy: float | None
    js: float | None
    disagreement: float | None  # the share of rows on which the explicit head gives another label


def score(rows: Rows, answer: Answer, attributes: Attributes) -> Scores:
    logits, decided, verdicts, alone = answer.logits, answer.labels, answer.verdicts, answer.explanation
    return Scores(
        label_accuracy=accuracy(decided, rows.labels),
        balanced_accuracy=recalls(confusion_matrix(decided, rows.labels, logits.shape[1])).nanmean().item(),
        auroc=mean(aurocs(logits.log_softmax(1), functional.one_hot(rows.labels, logits.shape[1]))),
        label_loss=functional.cross_entropy(logits, rows.labels).item(),
        explicit_accuracy=accuracy(alone.labels, rows.labels) if alone else None,
        concept_accuracy=mean(concept_accuracies(verdicts, rows.concepts)),
        attribute_accuracy=mean(attribute_accuracies(verdicts, rows.concepts, attributes)),
        js=alone.js.mean().item() if alone else None,
        disagreement=1 - accuracy(alone.labels, decided) if alone else None,
    )


def mean(values: Tensor) -> float | None:
    """The mean of the values that exist, or None."""
    average = values.double().nanmean()
    return None if average.isnan() else average.item()


def accuracy(decided: Tensor, labels: Tensor) -> float:
    return (decided == labels).double().mean().item()


def confusion_matrix(decided: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Counts, [true class, decided class]."""
    return torch.bincount(labels * classes + decided, minlength=classes**2).view(classes, classes)


def recalls(confusion: Tensor) -> Tensor:
    """[classes]; NaN for a class with no rows."""
    return confusion.diagonal().double() / confusion.sum(1)


def aurocs(scores: Tensor, truth: Tensor) -> Tensor:
    """The area under each column's ROC curve, with ties shared; NaN without both kinds of row."""
    scores, positive, negative = scores.T.contiguous(), truth.T == 1, truth.T == 0
    negatives = scores.masked_fill(~negative, torch.inf).sort(1).values
    beaten = torch.searchsorted(negatives, scores) + torch.searchsorted(negatives, scores, right=True)
    return (beaten * positive).sum(1).double() / (2 * positive.sum(1) * negative.sum(1))


def concept_accuracies(verdicts: Tensor, concepts: Tensor) -> Tensor:
    """[concepts]."""
    return (verdicts == concepts).sum(0).double() / (concepts >= 0).sum(0)


def attribute_accuracies(verdicts: Tensor, concepts: Tensor, attributes: Attributes) -> Tensor:
    """[attributes]. A group is right when its chosen value is."""
    known = attributes.total(concepts >= 0) > 0
    wrong = attributes.total((concepts >= 0) & (verdicts != concepts)) > 0
    return (known & ~wrong).sum(0).double() / known.sum(0)


def f1_scores(verdicts: Tensor, concepts: Tensor, value: int = 1) -> Tensor:
    """Each concept's F1 at finding `value`; NaN where it neither occurs nor is predicted."""
    said, true = (verdicts == value) & (concepts >= 0), concepts == value
    return 2 * (said & true).sum(0).double() / (said.sum(0) + true.sum(0))


def macro_f1(verdicts: Tensor, concepts: Tensor, attributes: Attributes) -> float | None:
    """F1 averaged over each attribute's values (yes and no, or those of its group), then over attributes."""
    both = torch.stack(
        [f1_scores(verdicts, concepts), f1_scores(verdicts, concepts, 0).masked_fill(attributes.grouped, torch.nan)]
    )
    return mean(attributes.total(both.nan_to_num()).sum(0) / attributes.total(~both.isnan()).sum(0))
