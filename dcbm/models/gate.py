"""The checks that a model must pass, on rows that it did not train on, before it is promoted."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from dcbm.common.kappa import kappa_influences
from dcbm.common.uncertainty import balanced_interval, kappa_interval
from dcbm.common.words import counted, joined, percent_range
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.holdout import judging_rows, together
from dcbm.data.slices import slice_name, slices
from dcbm.errors import DamagedError, DCBMError, NotFoundError, StoreError
from dcbm.method.core.thresholds import finds, recall_names
from dcbm.models.bundles import Bundle, ModelManifest, read_bundle, read_manifest
from dcbm.models.inheritance import in_words, lost_requirements
from dcbm.models.losses import Change, Flags, Positions, clear_losses
from dcbm.models.samples import UNKNOWN_CLASS, class_positions, out_of_fold, rows_for, unseen_by
from dcbm.store.base import Store
from dcbm.store.blobs import read_blob
from dcbm.training.requirements import recalled_class

LEAST_FALL = 0.05  # of a recall: another seed moves the borders between classes, which many rows would show
_GUESSING_CONFIDENCE = 0.99  # a sweep's winner has had many tries at these rows
_MAX_LOSSES_TOLD = 5
_UNLOADABLE = "The candidate is not compared with production, which cannot be loaded: %s"

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Outcomes:
    """For each row of a dataset."""

    fair: Flags  # its answer comes from a model that did not train on it; the others mean nothing elsewhere
    # Classes, as the dataset numbers them. One that it lacks is UNKNOWN_CLASS.
    labels: Positions
    likeliest: Positions  # without any threshold, or a stated prevalence
    corrected: Positions  # once every concept is corrected


def verified_bundle(store: Store, name: str, version: int) -> Bundle:
    """Load a version, and check its backbone too. No flag lets a damaged model into production."""
    bundle = read_bundle(store, name, version)
    read_blob(store, bundle.manifest.backbone.weights)
    return bundle


def objections(store: Store, candidate: Bundle, production: int | None, min_recall: Mapping[str, float]) -> list[str]:
    """Why the candidate should not replace that version; nothing if it may."""
    config = candidate.manifest.train_config
    for name, recall in min_recall.items():
        recalled_class(name, candidate.manifest.classes, candidate.manifest.ordered)
        if not 0 < recall <= 1:
            raise DCBMError(f"The recall of {name!r} must be above 0 and at most 1, not {recall}.")
    current = _production_manifest(store, candidate.name, production)
    reasons = list(_given_up(candidate, current, f"{candidate.name}@{production}")) if current else []
    if candidate.manifest.imported:
        return [*reasons, "it came in an archive, so its validation rows are not here to check it on"]
    if config.refit:
        return [*reasons, "it was refitted on the validation rows, so no rows are left to check it on"]
    dataset = load_dataset(store, candidate.manifest.dataset)
    own = _outcomes(store, candidate, dataset, _judging(candidate, dataset))
    if not own.fair.any():
        return [*reasons, "every validation row was used to train it, so it cannot be checked"]
    required = {**(current.train_config.min_recall if current else {}), **config.min_recall, **min_recall}
    reasons += _failed_checks(own, dataset, required)
    if current and production:
        reasons += _against_production(store, candidate, production, dataset, own)
    return reasons


def compare_on_judging_rows(store: Store, candidate: Bundle, rival: Bundle) -> tuple[str, list[str]]:
    """Without their thresholds: the change in words, and where the candidate is clearly worse."""
    dataset = load_dataset(store, candidate.manifest.dataset)
    own = _outcomes(store, candidate, dataset, _judging(candidate, dataset))
    theirs = _outcomes(store, rival, dataset, own.fair)
    change = _change(dataset, theirs.likeliest, own.likeliest, dataset.ordered)
    rows = np.flatnonzero(theirs.fair)
    is_clear = clear_losses(Change(change.after, change.before, change.cases), [rows])
    words = f"{change.describe(rows)}, which is {'a' if is_clear else 'no'} clear gain"
    losses = _losses(dataset, theirs.fair, theirs.likeliest, own.likeliest, by_class=False)
    return words, [f"it is clearly worse than {rival.reference}{loss}" for loss in losses]


def _judging(bundle: Bundle, dataset: Dataset) -> Flags:
    return np.isin(np.arange(len(dataset.images)), judging_rows(dataset, bool(bundle.manifest.held_out)))


def _production_manifest(store: Store, name: str, version: int | None) -> ModelManifest | None:
    try:
        return None if version is None else read_manifest(store, name, version)
    except (DamagedError, NotFoundError) as error:
        logger.warning(_UNLOADABLE, error)
        return None


def _given_up(candidate: Bundle, current: ModelManifest, reference: str) -> Iterator[str]:
    """What those who rely on production would lose, however well the candidate scores."""
    own = candidate.manifest
    if missing := [repr(name) for name in current.classes if name not in own.classes]:
        yield f"it can never answer {joined(missing, 'or')}, which {reference} can"
    if lost := lost_requirements(current.train_config, own.train_config):
        remedy = "" if own.imported or own.train_config.refit else " (dcbm threshold adds a requirement)"
        yield f"it does not keep what {reference} requires: {in_words(lost)}{remedy}"
    if _input_of(own) != _input_of(current):
        yield f"it takes {_input_of(own)} where {reference} takes {_input_of(current)}, so the two cannot be compared"


def _input_of(manifest: ModelManifest) -> str:
    width = manifest.backbone.rendering.vector_width
    return f"{width:,} features" if width else "images"


def _against_production(store: Store, candidate: Bundle, version: int, dataset: Dataset, own: _Outcomes) -> list[str]:
    try:
        rival = verified_bundle(store, candidate.name, version)
    except (DamagedError, NotFoundError) as error:
        logger.warning(_UNLOADABLE, error)
        return []
    if _input_of(rival.manifest) != _input_of(candidate.manifest):
        return []
    try:
        theirs = _outcomes(store, rival, dataset, own.fair)
    except StoreError:
        raise
    except DCBMError as error:  # as when the new scans lack a channel that production reads
        return [f"{rival.reference} cannot answer its validation rows, to be compared ({str(error).rstrip('.')})"]
    if not theirs.fair.any():
        return ["every validation row was used to train the production model, so it cannot be checked"]
    # A threshold that was moved on purpose gives up accuracy on purpose, so then the models are compared without.
    configs = candidate.manifest.train_config, rival.manifest.train_config
    rules = [(each.min_recall, each.recall_confidence, each.balance_classes, each.prevalence) for each in configs]
    before, after = (theirs.labels, own.labels) if rules[0] == rules[1] else (theirs.likeliest, own.likeliest)
    losses = _losses(dataset, theirs.fair, before, after)
    return [f"it is clearly worse than {rival.reference}{loss}" for loss in losses]


def _change(dataset: Dataset, before: Positions, after: Positions, in_grades: bool) -> Change:
    truth = dataset.labels
    merits = (-np.abs(labels - truth) if in_grades else labels == truth for labels in (before, after))
    return Change(next(merits), next(merits), together(dataset))


def _losses(
    dataset: Dataset, judged: Flags, before: Positions, after: Positions, by_class: bool = True
) -> Iterator[str]:
    """Over all rows or, failing that, in each slice; and in the recall of each class. Grades go by distance."""
    rows = np.flatnonzero(judged)
    change = _change(dataset, before, after, dataset.ordered and UNKNOWN_CLASS not in before[rows])
    if clear_losses(change, [rows]):
        yield f": {change.describe(rows)}"
    else:
        parts = [(slice_name(column, value), rows[places]) for column, value, places in slices(dataset, rows)]
        for part in clear_losses(change, [own for _, own in parts])[:_MAX_LOSSES_TOLD]:
            yield f" where {parts[part][0]}: {change.describe(parts[part][1])}"
    if dataset.ordered or not by_class:  # every move of a threshold between grades would lower one grade's recall
        return
    classes = [rows[dataset.labels[rows] == label] for label in range(len(dataset.classes))]
    for label in clear_losses(change, classes, LEAST_FALL)[:_MAX_LOSSES_TOLD]:
        yield f" in its recall of {dataset.classes[label]!r}: {change.describe(classes[label])}"


def _against_guessing(own: _Outcomes, dataset: Dataset) -> Iterator[str]:
    """By balanced accuracy, which is the same for every way of guessing, and which a threshold does not lower much."""
    right, labels = (own.labels == dataset.labels)[own.fair], dataset.labels[own.fair]
    low, high = balanced_interval(right, labels, together(dataset)[own.fair], _GUESSING_CONFIDENCE)
    recalls = [right[labels == label].mean() for label in np.unique(labels)]
    chance = 1 / max(2, len(recalls))
    if low <= chance:
        yield (
            f"it is not shown to be better than guessing: on {len(right):,} validation rows its balanced accuracy is "
            f"{np.mean(recalls):.1%} ({percent_range((low, high))}), and guessing gives {chance:.1%}"
        )


def _against_guessing_grades(own: _Outcomes, dataset: Dataset) -> Iterator[str]:
    """By kappa, which is 0 for every way of guessing."""
    kappa, influences = kappa_influences(own.labels[own.fair], dataset.labels[own.fair]) or (
        0,
        np.zeros(own.fair.sum()),
    )
    low, high = kappa_interval(kappa, influences, together(dataset)[own.fair], _GUESSING_CONFIDENCE)
    if low <= 0:
        yield (
            f"it is not shown to be better than guessing: on {own.fair.sum():,} validation rows its kappa is "
            f"{kappa:z.2f} ({low:z.2f} to {high:z.2f}), and guessing gives 0"
        )


def _failed_checks(own: _Outcomes, dataset: Dataset, required: Mapping[str, float]) -> Iterator[str]:
    yield from (_against_guessing_grades if dataset.ordered else _against_guessing)(own, dataset)
    correcting, rows = _change(dataset, own.labels, own.corrected, dataset.ordered), np.flatnonzero(own.fair)
    if clear_losses(correcting, [rows]):
        yield f"true corrections lower its accuracy: {correcting.describe(rows)}"
    known = recall_names(dataset.classes, dataset.ordered)
    for name, recall in required.items():
        if name not in known or not (of_class := own.fair & finds(dataset.labels, known[name], dataset.ordered)).any():
            yield f"its recall of {name!r} must be {recall:.1%}, and no validation row has that class"
            continue
        _, cases, sizes = np.unique(together(dataset)[of_class], return_inverse=True, return_counts=True)
        for labels, when in ((own.labels, ""), (own.corrected, "with every concept corrected, ")):
            hits = finds(labels[of_class], known[name], dataset.ordered)
            if (found := np.average(hits, weights=1 / sizes[cases])) < recall - 1e-9:
                yield (
                    f"{when}it finds {found:.1%} of {counted(len(sizes), 'case')} of {name!r}, "
                    f"and its recall must be {recall:.1%}"
                )
                break


def _outcomes(store: Store, bundle: Bundle, dataset: Dataset, wanted: Flags) -> _Outcomes:
    """From the stored out-of-fold answers, and afresh for rows that the model has not seen."""
    manifest, model = bundle.manifest, bundle.model
    fair = wanted & unseen_by(store, manifest, dataset)
    offsets = model.population_offsets() * bool(manifest.train_config.prevalence)
    alone, likeliest, corrected = np.zeros((3, len(wanted)), dtype=np.int64)
    if fair.any():
        rows = rows_for(store, manifest, dataset, np.flatnonzero(fair))
        answer = model.answer(encoding := model.encode_rows(rows))
        alone[fair], likeliest[fair] = answer.labels, (answer.logits - offsets).argmax(1)
        corrected[fair] = model.answer(encoding, rows.concepts).labels
    if stored := out_of_fold(store, manifest, dataset):
        answers, places = stored
        kept = wanted & (places >= 0)
        alone[kept], corrected[kept] = answers.labels[places[kept]], answers.corrected_labels[places[kept]]
        likeliest[kept] = (answers.probabilities[places[kept]].log() - offsets).argmax(1)
        fair |= kept
    places = class_positions(manifest.classes, dataset.classes)
    return _Outcomes(fair, places[alone], places[likeliest], places[corrected])
