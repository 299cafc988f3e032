"""`dcbm shift`, `dcbm check` and `dcbm adapt`: a model away from the site that it learnt from."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dcbm.api import models
from dcbm.api.load import load
from dcbm.api.train import TrainResult
from dcbm.backbones.features import feature_source
from dcbm.data.dataset import Dataset, load_dataset, save_dataset
from dcbm.data.joining import with_site
from dcbm.errors import DCBMError, PromotionRefusedError
from dcbm.evaluation.runs import evaluate_bundle
from dcbm.evaluation.scores import Evaluation
from dcbm.models.bundles import Bundle, load_bundle, save_bundle
from dcbm.models.gate import compare_on_judging_rows, objections
from dcbm.models.image_files import features_of_files, find_images
from dcbm.models.samples import unseen_by
from dcbm.options.base import PathLike, WorkspaceOptions, as_list, takes_options
from dcbm.options.training import AdaptOptions
from dcbm.reviews.accuracy import ReviewScorer
from dcbm.reviews.promises import PromiseCheck
from dcbm.sequential.shift import FEWEST_IMAGES, first_alarms
from dcbm.store.base import Store
from dcbm.store.versions import VersionIndex, check_name
from dcbm.store.workspace import open_workspace
from dcbm.training.encoders import encoder_for
from dcbm.training.fit import fit
from dcbm.training.tasks import Task, check_trainable, cross_fit_folds, too_few_cases, training_on

logger = logging.getLogger(__name__)

_LEAST_MOVE, _STANDARD_ERRORS = 0.1, 3
_FOLDS = 5


@dataclass(frozen=True)
class Move:
    name: str
    before: float  # its share of the model's held-out images
    now: float


@dataclass(frozen=True)
class ShiftCheck:
    model: str
    images: int
    shifted: bool
    after_images: int | None  # how many it took to know, in a random order
    look_changed: bool  # the images lie further from the training images than its held-out ones do
    mix_changed: bool  # its labels have other shares, which a changed look can cause too
    unfamiliar_share: float
    labels: list[Move]  # the largest move first
    concepts: list[Move]  # only those that moved clearly


@dataclass(frozen=True)
class Adaptation:
    trained: TrainResult
    before: Evaluation  # the model that it started from, on the site's rows
    after: Evaluation  # the new version on the same rows, out of fold
    gain: str  # in words, without either's thresholds
    objections: list[str]  # of the promotion checks


@takes_options
def check_shift(model: str, images: PathLike | Sequence[PathLike], *, options: WorkspaceOptions) -> ShiftCheck:
    """Test whether image files, and those in or below folders, come from where the model's own did."""
    predictor = load(model, workspace=options.workspace)
    files, summary = find_images(as_list(images), predictor.rendering), predictor.bundle.manifest.summary
    if len(files) < FEWEST_IMAGES:
        raise DCBMError(f"The test needs at least {FEWEST_IMAGES} images, and there are {len(files)}. Give it more.")
    seen = []
    for _, features, _ in features_of_files(predictor, files, "Testing"):
        if not isinstance(features, str):
            distances = predictor.distances(features)
            (answer,) = predictor.predict_features(features, distances=distances)
            verdicts = [concept.present for concept in answer.concepts]
            seen.append((predictor.classes.index(answer.label), distances.item(), verdicts))
    labels, how_far, concepts = map(np.array, zip(*seen, strict=True))
    alarms, cases = first_alarms(labels, how_far, summary.label_rates, summary.home)
    label_rates = np.bincount(labels, minlength=len(predictor.classes)) / len(labels)
    moved = _moves([concept.name for concept in predictor.concepts], summary.concept_rates, concepts.mean(0))
    return ShiftCheck(
        model=predictor.bundle.reference,
        images=len(labels),
        shifted=bool(alarms),
        after_images=min(alarms.values(), default=None),
        look_changed="look" in alarms,
        mix_changed="mix" in alarms,
        unfamiliar_share=float((how_far > 1).mean()),
        labels=_moves(predictor.classes, summary.label_rates, label_rates),
        concepts=[move for move in moved if _is_clear(move, summary.home.cases, cases)],
    )


@takes_options
def check_promises(model: str, *, options: WorkspaceOptions) -> PromiseCheck:
    """Test the required recalls and the error level, and estimate the prevalence, on blind reviews of random samples.

    It may be asked after every review. Only worklists that were made with `sample` count.
    """
    predictor = load(model, workspace=options.workspace)
    scorer = ReviewScorer(open_workspace(options.workspace), predictor.name, shows_progress=True)
    if (found := scorer.checks([predictor]).get(predictor.version)) is None:
        making = f"dcbm queue {predictor.name} FOLDER --sample 300 --worklist NAME"
        raise DCBMError(f"{predictor.name} has no worklist that is a random sample. Make one with: {making}")
    return found


@takes_options
def adapt(model: str, dataset: str, *, options: AdaptOptions) -> Adaptation:
    """Train the model's settings on its own rows and a new site's. Only the site's set its calibration and thresholds.

    The rows are stored as the dataset MODEL-DATASET, and the model under that name too, unless it is given another.
    """
    store = open_workspace(options.workspace)
    source, site = load_bundle(store, model), load_dataset(store, dataset)
    manifest, joined_name = source.manifest, check_name(f"{source.name}-{site.name}")
    name, config = check_name(options.name or joined_name), source.manifest.train_config
    if manifest.imported:
        raise DCBMError(f"{source.reference} came in an archive, without its rows. Adapt it where it was trained.")
    if config.finetune or not manifest.family.cross_fits:
        raise DCBMError(f"{source.reference} cannot be cross-fitted. Adapt a default model on a frozen backbone.")
    if site.rendering.vector_width != manifest.backbone.rendering.vector_width:
        raise DCBMError(f"{site.reference} does not hold the kind of input that {source.reference} takes.")
    if VersionIndex(store, "dataset").versions(joined_name) and not load_dataset(store, joined_name).is_local:
        raise DCBMError(f"There is a dataset {joined_name} already. Import the site's rows under another name.")
    config = replace(config, refit=False, cross_fit=manifest.choices.folds or _FOLDS)
    with training_on(store, manifest.dataset, "an adaptation"), training_on(store, site.reference, "an adaptation"):
        home = load_dataset(store, manifest.dataset).with_concepts(manifest.concepts)
        joined = with_site(joined_name, home, load_dataset(store, site.reference), options.other_subjects)
        _check_new_subjects(store, source, site, joined)
        check_trainable(joined, config)
        for shortfall in too_few_cases(joined, config):
            logger.warning("%s", shortfall)
        joined = save_dataset(store, joined)
        backbone = encoder_for(store, joined, manifest.base_backbone, config, cross_fit_folds(joined, config))
        task = Task(store, joined, backbone, feature_source(store, backbone, joined.images))
        adapted = save_bundle(name, task, config, fit(task, config))
    before = evaluate_bundle(store, source, "val", joined.reference)
    gain, losses = compare_on_judging_rows(store, adapted, source)
    reasons = [*objections(store, adapted, None, {}), *losses]
    if options.promote and reasons:
        raise PromotionRefusedError.of(adapted.reference, reasons)
    if options.promote:
        models.promote(adapted.reference, workspace=options.workspace)
    trained = TrainResult.of(adapted, options.promote)
    return Adaptation(trained, before, evaluate_bundle(store, adapted, "val"), gain, reasons)


def _check_new_subjects(store: Store, source: Bundle, site: Dataset, joined: Dataset) -> None:
    """The model that it starts from is scored only on subjects that it did not learn from."""
    is_new = unseen_by(store, source.manifest, joined)[joined.rows_of("val")]
    shared = (
        f"{(~is_new).sum():,} of the {len(is_new):,} rows that {site.reference} adds share a subject's id with the "
        f"rows that {source.reference} learnt from"
    )
    advice = "If the same ids name other subjects there, add --other-subjects."
    if not is_new.any():
        raise DCBMError(f"{shared}, so none is left to compare on. Nothing was stored. {advice}")
    if not is_new.all():
        logger.warning("%s. They count as the same subjects, and it is scored without them. %s", shared, advice)


def _moves(names: Sequence[str], before: Sequence[float], now: NDArray[np.float64]) -> list[Move]:
    moves = map(Move, names, before, now.tolist())
    return sorted(moves, key=lambda move: -abs(move.now - move.before))


def _is_clear(move: Move, cases_before: float, cases_now: float) -> bool:
    pooled = (move.before * cases_before + move.now * cases_now) / (cases_before + cases_now)
    error = (pooled * (1 - pooled) * (1 / cases_before + 1 / cases_now)) ** 0.5
    return bool(abs(move.now - move.before) > max(_LEAST_MOVE, _STANDARD_ERRORS * error))
