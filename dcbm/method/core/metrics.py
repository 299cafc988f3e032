"""Scores of labels and concepts. Unknown concept values count nowhere."""

from dataclasses import dataclass, field
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.common.kappa import kappa_influences
from dcbm.method.core.answers import Answer
from dcbm.method.core.attributes import Attributes
from dcbm.method.core.rows import UNKNOWN

_SCORES_AT_ONCE = 2**20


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
    kappa: float | None = field(default=None, kw_only=True)  # of an ordered label, with quadratic weights
    mean_error: float | None = field(default=None, kw_only=True)  # of an ordered label, in grades


class Truth(Protocol):
    @property
    def labels(self) -> Tensor: ...

    @property
    def concepts(self) -> Tensor: ...


def score(rows: Truth, answer: Answer, attributes: Attributes, ordered: bool = False) -> Scores:
    logits, decided, verdicts, alone = answer.logits, answer.labels, answer.verdicts, answer.explanation
    return Scores(
        label_accuracy=accuracy(decided, rows.labels),
        balanced_accuracy=balanced_accuracy(decided, rows.labels),
        auroc=mean(aurocs(logits.log_softmax(1), functional.one_hot(rows.labels, logits.shape[1]))),
        label_loss=functional.cross_entropy(logits, rows.labels).item(),
        explicit_accuracy=accuracy(alone.labels, rows.labels) if alone else None,
        concept_accuracy=mean(concept_accuracies(verdicts, rows.concepts)),
        attribute_accuracy=mean(attribute_accuracies(verdicts, rows.concepts, attributes)),
        js=alone.js.mean().item() if alone else None,
        disagreement=1 - accuracy(alone.labels, decided) if alone else None,
        kappa=kappa(decided, rows.labels) if ordered else None,
        mean_error=mean_error(decided, rows.labels) if ordered else None,
    )


def mean(values: Tensor) -> float | None:
    """The mean of the values that exist, or None."""
    average = values.double().nanmean()
    return None if average.isnan() else average.item()


def accuracy(decided: Tensor, labels: Tensor) -> float:
    return (decided == labels).double().mean().item()


def kappa(decided: Tensor, labels: Tensor) -> float | None:
    found = kappa_influences(decided.cpu().numpy(), labels.cpu().numpy())
    return found[0] if found else None


def mean_error(decided: Tensor, labels: Tensor) -> float:
    return (decided - labels).abs().double().mean().item()


def confusion_matrix(decided: Tensor, labels: Tensor, classes: int) -> Tensor:
    """Counts, [true class, decided class]."""
    return torch.bincount(labels * classes + decided, minlength=classes**2).view(classes, classes)


def balanced_accuracy(decided: Tensor, labels: Tensor) -> float:
    """The mean recall of the classes that have rows."""
    counts = labels.bincount()
    return (labels[decided == labels].bincount(minlength=len(counts)).double() / counts).nanmean().item()


def aurocs(scores: Tensor, truth: Tensor) -> Tensor:
    """The area under each column's ROC curve, with ties shared; NaN without both kinds of row."""
    if scores.shape[1] > (width := max(1, _SCORES_AT_ONCE // max(1, len(scores)))):
        return torch.cat([*map(aurocs, scores.split(width, 1), truth.split(width, 1))])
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


def f1_counts(verdicts: Tensor, concepts: Tensor) -> tuple[Tensor, Tensor]:
    """Two of [rows, 2 * concepts], whose columns' sums give F1 as a ratio: at finding each yes, and then each no."""
    said = torch.cat([verdicts, ~verdicts], 1) & (concepts >= 0).repeat(1, 2)
    true = torch.cat([concepts == 1, concepts == 0], 1)
    return 2 * (said & true).to(torch.int8), said.to(torch.int8) + true


def f1_scores(verdicts: Tensor, concepts: Tensor) -> Tensor:
    """[concepts]; NaN where one neither occurs nor is predicted."""
    hits, trials = f1_counts(verdicts, concepts)
    return (hits.sum(0).double() / trials.sum(0))[: concepts.shape[1]]


def f1_weights(trials: Tensor, attributes: Attributes) -> Tensor:
    """Each attribute counts once, shared among its values that occur: yes and no, or those of its group."""
    counted = (trials.sum(0) > 0).view(2, len(attributes.grouped))
    counted[1] &= ~attributes.grouped
    return (counted / attributes.spread(attributes.total(counted).sum(0, keepdim=True)).clamp(min=1).double()).flatten()


def macro_f1(verdicts: Tensor, concepts: Tensor, attributes: Attributes) -> float | None:
    hits, trials = f1_counts(verdicts, concepts)
    weights = f1_weights(trials, attributes)
    return mean((hits.sum(0).double() / trials.sum(0).clamp(min=1)) @ weights / weights.sum())


def checkable(explained: Tensor, settled: Tensor) -> Tensor:
    """[rows]: the explained answers that can be checked, since their rows give every concept that matters."""
    return explained & (settled != UNKNOWN)


def confirmed_share(explained: Tensor, settled: Tensor | None) -> float | None:
    """Of the explained answers that can be checked, the share whose true concepts settle their label."""
    return None if settled is None else mean(settled[checkable(explained, settled)])
