"""95% intervals: for each score of an evaluation, and for a mean over rows and a few seeds."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats

from dcbm.common.kappa import kappa_influences
from dcbm.common.uncertainty import (
    Interval,
    auroc_interval,
    balanced_interval,
    distance_interval,
    kappa_interval,
    ratios_interval,
    share_interval,
)
from dcbm.data.holdout import case_numbers
from dcbm.evaluation.outcomes import Outcomes
from dcbm.method.core.attributes import Attributes
from dcbm.method.core.metrics import checkable, f1_counts, f1_weights

# A score without one error has no spread, and is still no proof. This gives it about the rule of three.
_UNSEEN_ERRORS = 2


def score_intervals(
    outcomes: Outcomes, classes: list[str], attributes: Attributes, subjects: NDArray[np.intp]
) -> dict[str, Interval]:
    """By the score's name; a class's as in "recall:NAME". `subjects` numbers the rows that were drawn together."""
    answer, alone = outcomes.answer, outcomes.answer.explanation
    labels, right = outcomes.labels.numpy(), outcomes.right.numpy()
    shares = {"label_accuracy": outcomes.right, "unfamiliar_share": outcomes.unfamiliar}
    shares["abstaining_share"] = outcomes.abstains
    if alone:
        shares["explicit_accuracy"] = alone.labels == outcomes.labels
        shares["corrected_accuracy"] = outcomes.corrected_labels == outcomes.labels
        shares["explained_share"] = outcomes.explained
    intervals = {name: share_interval(hits.numpy(), subjects) for name, hits in shares.items()}
    if outcomes.settled is not None:
        counted = checkable(outcomes.explained, outcomes.settled).numpy()
        intervals["confirmed_share"] = share_interval(outcomes.settled.numpy()[counted], subjects[counted])
    intervals["balanced_accuracy"] = balanced_interval(right, labels, subjects)
    intervals["auroc"] = auroc_interval(answer.logits.log_softmax(1).numpy(), labels, subjects)
    if alone and (scaled := share_interval(alone.js.double().numpy() / math.log(2), subjects)):
        intervals["js"] = scaled[0] * math.log(2), scaled[1] * math.log(2)
    intervals |= _of_concepts(outcomes, attributes, subjects)
    for label, name in enumerate(classes):
        intervals |= class_intervals(outcomes, label, name, subjects)
    return {name: interval for name, interval in intervals.items() if interval}


def class_intervals(outcomes: Outcomes, label: int, name: str, subjects: NDArray[np.intp]) -> dict[str, Interval]:
    own, said, corrected = (
        labels.numpy() == label for labels in (outcomes.labels, outcomes.answer.labels, outcomes.corrected_labels)
    )
    intervals = {"recall": share_interval(said[own], subjects[own])}
    wrong, weights = ~said & ~outcomes.abstains.numpy(), outcomes.weights.numpy()
    for score, hits in {"case_recall": said, "corrected_case_recall": corrected, "wrong_answers": wrong}.items():
        intervals[score] = share_interval(hits[own], subjects[own], weights[own])
    wrong = ~corrected & ~outcomes.corrected_abstains.numpy()
    intervals["corrected_wrong_answers"] = share_interval(wrong[own], subjects[own], weights[own])
    intervals["precision"] = share_interval(own[said], subjects[said], outcomes.commonness.numpy()[said])
    intervals["specificity"] = share_interval(~said[~own], subjects[~own])
    return {f"{score}:{name}": interval for score, interval in intervals.items() if interval}


def grade_intervals(outcomes: Outcomes, subjects: NDArray[np.intp]) -> dict[str, Interval]:
    truth, decided = outcomes.labels.numpy(), outcomes.answer.labels.numpy()
    furthest = outcomes.answer.logits.shape[1] - 1
    intervals = {"mean_error": distance_interval(np.abs(decided - truth), furthest, subjects)}
    for name, labels in (("kappa", decided), ("corrected_kappa", outcomes.corrected_labels.numpy())):
        if found := kappa_influences(labels, truth):
            intervals[name] = kappa_interval(*found, subjects)
    return intervals


def _of_concepts(outcomes: Outcomes, attributes: Attributes, subjects: NDArray[np.intp]) -> dict[str, Interval | None]:
    verdicts, truth = outcomes.answer.verdicts, outcomes.concepts
    known, wrong = truth >= 0, (truth >= 0) & (verdicts != truth)
    known_attributes = attributes.total(known) > 0
    hits, trials = f1_counts(verdicts, truth)
    ratios = {
        "concept_accuracy": (known & ~wrong, known, torch.ones(truth.shape[1])),
        "attribute_accuracy": (
            known_attributes & (attributes.total(wrong) == 0),
            known_attributes,
            torch.ones(attributes.count),
        ),
        "concept_macro_f1": (hits, trials, f1_weights(trials, attributes)),
    }
    return {
        name: ratios_interval(above.float().numpy(), below.float().numpy(), weights.float().numpy(), subjects)
        for name, (above, below, weights) in ratios.items()
    }


def mean_interval(values: NDArray[np.floating], subjects: Sequence[str] | None = None) -> tuple[float, float]:
    """95%, for the mean of [seeds, rows], had other rows been drawn and other seeds used.

    Rows and seeds are crossed random effects, and the rows of one subject count as one draw.
    """
    seeds, rows = values.shape
    subject_of_row = case_numbers(subjects) if subjects else np.arange(rows)
    totals = np.stack([np.bincount(subject_of_row, deviations) for deviations in values - values.mean()])
    draws = totals.shape[1]
    if draws < 2:
        return -math.inf, math.inf
    from_rows = max(draws * totals.mean(0).var(ddof=1), _UNSEEN_ERRORS) / rows**2
    from_seeds = 0.0
    if seeds > 1:
        # Part of the seeds' spread is each row's own luck, which `from_rows` has counted.
        luck = (totals - totals.mean(0) - totals.mean(1, keepdims=True)) / rows
        counted = np.square(luck).sum() * draws / ((draws - 1) * (seeds - 1))
        from_seeds = max(0.0, values.mean(1).var(ddof=1) - counted) / seeds
    variance = from_rows + from_seeds
    freedom = variance**2 / (from_rows**2 / (draws - 1) + from_seeds**2 / max(1, seeds - 1))  # Satterthwaite's
    low, high = stats.t.interval(0.95, freedom, values.mean(), math.sqrt(variance))
    return float(low), float(high)
