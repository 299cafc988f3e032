"""The checks that a model must pass, on rows that it did not train on, before it is promoted."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.stats import binomtest

from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.holdout import together
from dcbm.data.slices import slice_name, slices
from dcbm.errors import DamagedError, DCBMError, NotFoundError, unknown_name
from dcbm.models.bundles import Bundle, read_bundle
from dcbm.models.samples import class_positions, out_of_fold, rows_for, unseen_by
from dcbm.store.base import Store
from dcbm.store.blobs import read_blob
from dcbm.uncertainty import balanced_interval
from dcbm.words import percent_range

Flags = NDArray[np.bool_]

_LEVEL = 0.05
_GUESSING_CONFIDENCE = 0.99  # a sweep's winner has had many tries at these rows

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Outcomes:
    """For each row of a dataset."""

    fair: Flags  # its answer comes from a model that did not train on it; the others mean nothing elsewhere
    right: Flags
    likeliest: Flags  # right without any threshold
    corrected: Flags  # right once every concept is corrected


def verified_bundle(store: Store, name: str, version: int) -> Bundle:
    """Load a version, and check its backbone too. No flag lets a damaged model into production."""
    bundle = read_bundle(store, name, version)
    read_blob(store, bundle.manifest.backbone.weights)
    return bundle


def objections(store: Store, candidate: Bundle, production: int | None, min_recall: Mapping[str, float]) -> list[str]:
    """Why the candidate should not replace that version; nothing if it may."""
    config = candidate.manifest.train_config
    for name, recall in min_recall.items():
        if name not in candidate.manifest.classes:
            raise DCBMError(unknown_name("class", name, candidate.manifest.classes))
        if not 0 < recall <= 1:
            raise DCBMError(f"The recall of {name!r} must be above 0 and at most 1, not {recall}.")
    if candidate.manifest.imported:
        return ["it came in an archive, so its validation rows are not here to check it on"]
    if config.refit:
        return ["it was refitted on the validation rows, so no rows are left to check it on"]
    dataset = load_dataset(store, candidate.manifest.dataset)
    judging = np.isin(dataset.splits, ["train", "val"] if candidate.manifest.held_out else ["val"])
    required, own = {**config.min_recall, **min_recall}, _outcomes(store, candidate, dataset, judging)
    shared, reasons = own.fair, []
    if rival := _production(store, candidate.name, production):
        required = {**rival.manifest.train_config.min_recall, **required}
        theirs = _outcomes(store, rival, dataset, own.fair)
        shared = theirs.fair
        # A threshold that was moved on purpose gives up accuracy on purpose, so then the models are compared without.
        rules = [(each.min_recall, each.recall_confidence) for each in (config, rival.manifest.train_config)]
        before, after = (theirs.right, own.right) if rules[0] == rules[1] else (theirs.likeliest, own.likeliest)
        reasons += [
            f"it is clearly worse than {rival.reference}{loss}" for loss in _losses(dataset, shared, before, after)
        ]
    if not shared.any():
        return ["every validation row was used to train it or the production model, so it cannot be checked"]
    return [*_failed_checks(own, dataset, required), *reasons]


def _production(store: Store, name: str, version: int | None) -> Bundle | None:
    try:
        return None if version is None else verified_bundle(store, name, version)
    except (DamagedError, NotFoundError) as error:
        logger.warning("The candidate is not compared with production, which cannot be loaded: %s", error)
        return None


def _losses(dataset: Dataset, judged: Flags, before: Flags, after: Flags) -> Iterator[str]:
    """Over all rows or, failing that, in each slice. The slices share one chance of a false alarm."""
    rows = np.flatnonzero(judged)
    if loss := _clear_loss(before[rows], after[rows]):
        yield f": {loss}"
        return
    parts = list(slices(dataset, rows))
    for column, value, places in parts:
        if loss := _clear_loss(before[rows[places]], after[rows[places]], _LEVEL / len(parts)):
            yield f" where {slice_name(column, value)}: {loss}"


def _against_guessing(own: _Outcomes, dataset: Dataset) -> Iterator[str]:
    """By balanced accuracy, which is the same for every way of guessing, and which a threshold does not lower much."""
    right, labels = own.right[own.fair], dataset.labels[own.fair]
    low, high = balanced_interval(right, labels, together(dataset)[own.fair], _GUESSING_CONFIDENCE)
    recalls = [right[labels == label].mean() for label in np.unique(labels)]
    chance = 1 / max(2, len(recalls))
    if low <= chance:
        yield (
            f"it is not shown to be better than guessing: on {len(right):,} validation rows its balanced accuracy is "
            f"{np.mean(recalls):.1%} ({percent_range((low, high))}), and guessing gives {chance:.1%}"
        )


def _failed_checks(own: _Outcomes, dataset: Dataset, required: Mapping[str, float]) -> Iterator[str]:
    yield from _against_guessing(own, dataset)
    if loss := _clear_loss(own.right[own.fair], own.corrected[own.fair]):
        yield f"true corrections lower its accuracy: {loss}"
    labels = np.array(dataset.classes)[dataset.labels]
    for name, recall in required.items():
        found = own.right[own.fair & (labels == name)]
        if not len(found):
            yield f"its recall of {name!r} must be {recall:.1%}, and no validation row has that class"
        elif found.mean() < recall - 1e-9:
            yield f"it finds {found.sum()} of {len(found)} rows of {name!r}, and its recall must be {recall:.1%}"


def _outcomes(store: Store, bundle: Bundle, dataset: Dataset, wanted: Flags) -> _Outcomes:
    """From the stored out-of-fold answers, and afresh for rows that the model has not seen."""
    manifest, model = bundle.manifest, bundle.model
    fair = wanted & unseen_by(store, manifest, dataset)
    alone, likeliest, corrected = np.zeros((3, len(wanted)), dtype=np.int64)
    if fair.any():
        rows = rows_for(store, manifest, dataset, np.flatnonzero(fair))
        answer = model.predict(rows.features)
        alone[fair], likeliest[fair] = answer.labels, answer.logits.argmax(1)
        corrected[fair] = model.predict(rows.features, rows.concepts).labels
    if stored := out_of_fold(store, manifest, dataset):
        answers, places = stored
        kept = wanted & (places >= 0)
        alone[kept], corrected[kept] = answers.labels[places[kept]], answers.corrected_labels[places[kept]]
        likeliest[kept] = answers.probabilities[places[kept]].argmax(1)
        fair |= kept
    truth = class_positions(dataset.classes, manifest.classes)[dataset.labels]
    return _Outcomes(fair, alone == truth, likeliest == truth, corrected == truth)


def _clear_loss(before: Flags, after: Flags, level: float = _LEVEL) -> str | None:
    """Describe the change if it is a loss beyond noise, by McNemar's exact one-sided test."""
    lost, gained = int((before & ~after).sum()), int((~before & after).sum())
    if lost <= gained or binomtest(lost, lost + gained, alternative="greater").pvalue >= level:
        return None
    return (
        f"{after.mean():.1%} against {before.mean():.1%} on {len(before)} validation rows "
        f"({lost} turn wrong, {gained} turn right)"
    )
