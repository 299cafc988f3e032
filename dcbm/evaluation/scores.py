"""Scoring a stored model on one split."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.holdout import unseen
from dcbm.errors import DCBMError
from dcbm.evaluation import breakdowns, corrections
from dcbm.method import metrics
from dcbm.method.calibration import Bin, reliability
from dcbm.method.fitted import FittedModel
from dcbm.method.leakage import Leakage
from dcbm.method.rows import NO_FOLD, Rows
from dcbm.models.bundles import Bundle
from dcbm.models.samples import class_positions, rows_for
from dcbm.store.base import Store

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Guessing:
    """The scores of always answering with the commonest value among the training rows."""

    label: str
    label_accuracy: float
    balanced_accuracy: float
    concept_accuracy: float | None
    attribute_accuracy: float | None


@dataclass(frozen=True)
class Calibration:
    error: float | None  # the mean gap between confidence and accuracy, over ten bins
    bins: list[Bin]


@dataclass(frozen=True)
class Evaluation(metrics.Scores):
    model: str
    dataset: str
    split: str
    rows: int
    concept_macro_f1: float | None
    explained_share: float | None
    unfamiliar_share: float
    commonest: Guessing
    class_lookup_concept_accuracy: float | None  # if each concept took its commonest value in the predicted class
    leakage: Leakage | None  # from validation rows, as stored with the model
    label_calibration: Calibration
    concept_calibration: Calibration
    classes: list[breakdowns.ClassScore]
    confusion_matrix: list[list[int]]  # [true class][predicted class]
    concepts: list[breakdowns.ConceptScore]
    attributes: list[breakdowns.AttributeScore]
    subjects: breakdowns.LabelScore | None
    slices: list[breakdowns.SliceScore]
    intervention: corrections.InterventionScores | None
    rectification: corrections.RectificationScores | None


def evaluate_bundle(store: Store, bundle: Bundle, split: str = "test", dataset: str | None = None) -> Evaluation:
    """On the dataset version that the model was trained on, unless another is named."""
    manifest, model = bundle.manifest, bundle.model
    trained_on = load_dataset(store, manifest.dataset)
    source = load_dataset(store, dataset) if dataset else trained_on
    positions = source.rows_of(split)
    _check_classes(bundle, source, split)
    rows = rows_for(store, manifest, source, positions)
    if split == "train":
        rows = replace(rows, folds=None)
    else:
        _warn_of_seen(rows, unseen(source, trained_on, manifest.learnt_splits)[positions])
    answer = model.answer(model.encode_rows(rows))
    logits, decided, verdicts, alone = answer.logits, answer.labels, answer.verdicts, answer.explanation
    usual_label, usual_concepts = _commonest(bundle, trained_on)
    confidences, likeliest = logits.softmax(1).max(1)
    known = rows.concepts >= 0
    subjects = source.subjects and [source.subjects[position] for position in positions]
    metadata = {column: [cells[position] for position in positions] for column, cells in source.metadata.items()}
    return Evaluation(
        **vars(metrics.score(rows, answer, model.attributes)),
        model=bundle.reference,
        dataset=source.reference,
        split=split,
        rows=len(rows),
        concept_macro_f1=metrics.macro_f1(verdicts, rows.concepts, model.attributes),
        explained_share=corrections.share(alone.explained) if alone else None,
        unfamiliar_share=model.unfamiliar(rows.features, rows.folds).double().mean().item(),
        commonest=_guessing(model, rows, manifest.classes, usual_label, usual_concepts),
        class_lookup_concept_accuracy=metrics.mean(
            metrics.concept_accuracies(corrections.class_lookup(model, decided), rows.concepts)
        ),
        leakage=manifest.summary.leakage,
        label_calibration=_calibration(confidences, likeliest == rows.labels),
        concept_calibration=_calibration(
            model.concept_probabilities(answer.concept_logits)[known], rows.concepts[known]
        ),
        classes=breakdowns.by_class(manifest.classes, rows.labels, answer),
        confusion_matrix=metrics.confusion_matrix(decided, rows.labels, len(manifest.classes)).tolist(),
        concepts=breakdowns.by_concept(model, manifest.concepts, rows.concepts, answer, usual_concepts),
        attributes=breakdowns.by_attribute(model, manifest.concepts, rows.concepts, verdicts, usual_concepts),
        subjects=breakdowns.by_subject(model, subjects, rows.labels, logits, usual_label) if subjects else None,
        slices=breakdowns.by_slice(metadata, rows.labels, decided, usual_label),
        intervention=corrections.score_intervention(model, rows) if alone else None,
        rectification=corrections.score_rectification(model, rows) if manifest.concepts else None,
    )


def _check_classes(bundle: Bundle, source: Dataset, split: str) -> None:
    positions = source.rows_of(split)
    if not len(positions):
        raise DCBMError(f"{source.reference} has no {split} rows. Choose another --split.")
    present = {source.classes[label] for label in np.unique(source.labels[positions])}
    if strangers := sorted(present - set(bundle.manifest.classes)):
        raise DCBMError(
            f"{source.reference} has classes that {bundle.reference} does not know: {', '.join(strangers[:10])}. "
            "Import it with a --label-map that merges or drops them."
        )


def _warn_of_seen(rows: Rows, fresh: NDArray[np.bool_]) -> None:
    out_of_fold = False if rows.folds is None else rows.folds.numpy() != NO_FOLD
    if seen := int((~(fresh | out_of_fold)).sum()):
        logger.warning(
            "%d of these rows share an image or a subject with its training rows, which flatters the model.", seen
        )


def _commonest(bundle: Bundle, trained_on: Dataset) -> tuple[int, Tensor]:
    """The commonest class, and the commonest value of each concept as [1, concepts]."""
    train = trained_on.rows_of("train")
    labels = class_positions(trained_on.classes, bundle.manifest.classes)[trained_on.labels[train]]
    concepts = torch.from_numpy(trained_on.with_concepts(bundle.manifest.concepts).concept_values[train])
    majority = (concepts == 1).sum(0, keepdim=True) - (concepts == 0).sum(0, keepdim=True)
    return int(np.bincount(labels).argmax()), bundle.model.attributes.verdicts(majority)


def _guessing(model: FittedModel, rows: Rows, classes: list[str], label: int, concepts: Tensor) -> Guessing:
    scores = breakdowns.label_score(torch.full_like(rows.labels, label), rows.labels, label)
    return Guessing(
        label=classes[label],
        label_accuracy=scores.label_accuracy,
        balanced_accuracy=scores.balanced_accuracy,
        concept_accuracy=metrics.mean(metrics.concept_accuracies(concepts, rows.concepts)),
        attribute_accuracy=metrics.mean(metrics.attribute_accuracies(concepts, rows.concepts, model.attributes)),
    )


def _calibration(confidences: Tensor, outcomes: Tensor) -> Calibration:
    bins = reliability(confidences, outcomes)
    gaps = sum(abs(part.confidence - part.frequency) * part.count for part in bins)
    return Calibration(gaps / len(outcomes) if bins else None, bins)
