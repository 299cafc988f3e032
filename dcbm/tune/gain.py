"""What a sweep gained. The best of many scores is partly luck, so the choice is made again on resampled subjects.

Each resample chooses a trial by the sweep's rule, and the subjects that it left out then score that trial
(bootstrap bias-corrected cross-validation; Tsamardinos, Greasidou and Borboudakis, 2018). No model is trained.
"""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import rankdata

from dcbm.common.kappa import kappa_influences
from dcbm.common.uncertainty import share_interval
from dcbm.method.core.family import Judged
from dcbm.method.core.rows import UNKNOWN
from dcbm.store.records import Record
from dcbm.tune.definition import Selection
from dcbm.tune.records import Estimate, Gain

Floats = NDArray[np.float64]

_MAX_GROUPS = 2000  # more subjects than this are resampled several at a time, which bounds the work
_MIN_GROUPS = 10
_RESAMPLES = 2000


class TrialAnswers(Record):
    """How a trial did on held-out rows, summed by subject. A list's sum over that of `rows` is one of its scores."""

    FORMAT = "dcbm.trial-answers"

    rows: list[int]
    label: list[float]  # by the sweep's metric
    concepts: list[float]  # as `selection.explanation` scores them
    effective_rows: float  # how many rows give a plain accuracy the same noise; fewer if a class is rare

    @classmethod
    def of(cls, folds: Sequence[Judged], metric: str) -> Self:
        subjects = torch.cat([judged.subjects for judged in folds if judged.subjects is not None]).cpu().numpy()
        groups = np.unique(subjects % _MAX_GROUPS, return_inverse=True)[1]
        label = np.concatenate([_label_values(judged, metric) for judged in folds])
        concepts = np.concatenate([_concept_values(judged) for judged in folds])
        cases = torch.cat([judged.rows.labels for judged in folds]).unique(return_counts=True)[1].cpu().numpy()
        return cls(
            rows=np.bincount(groups).tolist(),
            label=np.bincount(groups, label).round(6).tolist(),
            concepts=np.bincount(groups, concepts).round(6).tolist(),
            effective_rows=len(groups)
            if metric in ("label_accuracy", "kappa")
            else len(cases) ** 2 / (1 / cases).sum(),
        )


def estimate_gain(answers: Mapping[int, TrialAnswers], selection: Selection, may_keep_first: bool) -> Gain | None:
    """`answers` are by trial. None if trial 1 has none, or the trials were judged on other rows or too few subjects.

    Trials that were stopped early belong among them: leaving those out was part of the choice.
    """
    first = answers.get(1)
    if not first or len(first.rows) < _MIN_GROUPS or any(each.rows != first.rows for each in answers.values()):
        return None
    trials, rows = [answers[id] for id in sorted(answers)], np.array(first.rows)
    sums = np.array([[each.label for each in trials], [each.concepts for each in trials]]).transpose(0, 2, 1)
    drawn = np.random.default_rng(0).multinomial(len(rows), np.full(len(rows), 1 / len(rows)), _RESAMPLES)
    drawn = drawn[(drawn == 0).any(1)]
    # Each is [label or concepts, resamples, trials].
    inside, outside = (weights @ sums / (weights @ rows)[:, None] for weights in (1.0 * drawn, 1.0 * (drawn == 0)))
    close = inside[0] >= inside[0].max(1, keepdims=True) - selection.tolerance - 1e-9
    choices = np.where(close, inside[1] + 1e-6 * inside[0], -np.inf).argmax(1)
    chosen, of_first = outside[:, np.arange(len(drawn)), choices], outside[:, :, 0]

    label, concepts = (_estimate(gains) for gains in chosen - of_first)
    is_clear = label.low > 0 or concepts.low > 0
    kept_first = may_keep_first and not is_clear
    # Resampling leaves a single trial's score where it was, but for its own noise.
    scores = of_first[0] - of_first[0].mean() + sums[0, :, 0].sum() / rows.sum() if kept_first else chosen[0]
    return Gain(
        score=(_kappa_estimate if selection.metric == "kappa" else _share_estimate)(scores, first.effective_rows),
        label=label,
        concepts=concepts if sums[1].any() else None,
        is_clear=is_clear,
        kept_first=kept_first,
    )


def _estimate(draws: Floats) -> Estimate:
    low, high = np.quantile(draws, [0.025, 0.975]).round(6)
    return Estimate(value=draws.mean().round(6), low=low, high=high)


def _share_estimate(draws: Floats, effective_rows: float) -> Estimate:
    """Resamples of rows without an error all agree, so it is never narrower than a binomial interval."""
    found, count = _estimate(draws.clip(0, 1)), max(1, round(effective_rows))
    low, high = share_interval(np.full(count, found.value), np.arange(count)) or (0, 1)
    return Estimate(value=found.value, low=round(min(found.low, low), 6), high=round(max(found.high, high), 6))


def _kappa_estimate(draws: Floats, rows: float) -> Estimate:
    """As for a share that runs from -1 to 1, in which a row is worth a few trials."""
    share = _share_estimate((1 + draws) / 2, 8 * rows)
    return Estimate(**{part: round(2 * value - 1, 6) for part, value in dict(share).items()})


def _label_values(judged: Judged, metric: str) -> Floats:
    """[rows]: the score plus each row's influence on it. Their mean is the score, and in a resample nearly so."""
    labels = judged.rows.labels.cpu().numpy()
    right = 1.0 * (judged.answer.labels.cpu().numpy() == labels)
    present, own = np.unique(labels, return_inverse=True)
    if metric == "label_accuracy":
        return right
    if metric == "kappa":
        found = kappa_influences(judged.answer.labels.cpu().numpy(), labels)
        return found[0] + len(labels) * found[1] if found else np.zeros(len(labels))
    if metric == "balanced_accuracy":
        counts = np.bincount(own)
        recalls = np.bincount(own, right) / counts
        return recalls.mean() + (right - recalls[own]) * len(labels) / (len(counts) * counts[own])
    if len(present) < 2:
        return np.zeros(len(labels))
    scores = judged.answer.logits.log_softmax(1).cpu().numpy()
    total = sum((_area_values(scores[:, label], labels == label) for label in present), np.zeros(len(labels)))
    return total / len(present)


def _area_values(scores: Floats, own: NDArray[np.bool_]) -> Floats:
    """For one class against the rest. A row's influence is DeLong's."""
    ranks, placed = rankdata(scores), np.empty(len(own))
    placed[own] = (ranks[own] - rankdata(scores[own])) / (~own).sum()
    placed[~own] = 1 - (ranks[~own] - rankdata(scores[~own])) / own.sum()
    area = placed[own].mean()
    return area + (placed - area) / np.where(own, own.mean(), 1 - own.mean())


def _concept_values(judged: Judged) -> Floats:
    """The same for the mean of concept accuracy and of label accuracy once corrected, where the trial has those."""
    truth, parts = judged.rows.concepts, []
    if (known := truth != UNKNOWN).any():
        counts, hits = known.sum(0), (judged.answer.verdicts == truth).float()
        accuracies, weights = hits.sum(0) / counts.clamp(min=1), (counts > 0) / (counts > 0).sum()
        parts.append(accuracies @ weights + (hits - known * accuracies) @ (weights * len(truth) / counts.clamp(min=1)))
    if judged.corrected_labels is not None:
        parts.append((judged.corrected_labels == judged.rows.labels).float())
    return torch.stack(parts).mean(0).double().cpu().numpy() if parts else np.zeros(len(truth))
