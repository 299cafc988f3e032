"""A dataset seen through a backbone: all that training needs."""

import logging
from collections.abc import Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from dcbm.backbones.features import Features, Map, feature_source, features_at
from dcbm.backbones.fetching import backbone_for
from dcbm.backbones.record import BackboneRecord
from dcbm.common.words import joined
from dcbm.data.concepts import Concept, attributes
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.holdout import fold_splits, judging_rows, pooled_rows, together
from dcbm.data.inputs import categories_of
from dcbm.data.readings import attribute_agreements, error_rates
from dcbm.data.subsets import keep_concepts as select_concepts
from dcbm.errors import DCBMError, unknown_name
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.rows import Readings, Rows, TrainingData
from dcbm.method.core.signs import sign_matrix
from dcbm.method.families import family_of
from dcbm.store.base import Store
from dcbm.store.claims import adding
from dcbm.store.versions import VersionIndex, parse_reference
from dcbm.training.encoders import encoder_for, feature_weights
from dcbm.training.regions import layout_of, out_of_fold_features
from dcbm.training.requirements import check_recalls, shortfalls

KeptConcepts = str | Sequence[str] | float | None

_FOLDS = 5
_MAX_CROSS_FITTED_ROWS = 10_000
_MAX_CROSS_FITTED_PAIRS = 250_000  # of classes and concepts

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Task:
    """Can be pickled. Nothing writes to `features`, so workers may share them."""

    store: Store
    dataset: Dataset
    backbone: BackboneRecord
    features: Features  # [the dataset's rows, width]

    def rows(self, split: str) -> Rows:
        return self._rows_at(self.dataset.rows_of(split))

    def problem(self, folds: int = 0) -> TrainingData:
        """With `folds`, the train and val rows are pooled, to be cross-fitted."""
        dataset, concepts = self.dataset, self.dataset.concepts
        if folds:
            # One cut for every seed and trial, so that they are compared on the same footing.
            held_out = np.stack(fold_splits(dataset, folds, seed=0))[:, pooled_rows(dataset)] == "val"
            features = out_of_fold_features(self.store, dataset, self.backbone, dataset.images, self.features)
            pooled = replace(self, features=features)._rows_at(pooled_rows(dataset))
            train = val = replace(pooled, folds=torch.from_numpy(held_out.argmax(0)))
            if dataset.is_local:
                val = train[torch.from_numpy(np.flatnonzero(dataset.splits[pooled_rows(dataset)] == "val"))]
        else:
            train, val = self.rows("train"), self.rows("val")
        names, columns = [concept.name for concept in concepts], [concept.attribute for concept in concepts]
        groups, scales = groups_of(concepts), scales_of(concepts)
        subjects = torch.from_numpy(together(dataset)[judging_rows(dataset, bool(folds))])
        regions, weights = layout_of(self.backbone, concepts), feature_weights(self.backbone, folds or 1)
        overview = self.backbone.overview if self.backbone else None
        data = TrainingData(
            train, val, dataset.classes, names, groups, columns, scales, subjects, regions, weights, overview
        )
        return replace(
            data,
            ordered=dataset.ordered,
            is_local=dataset.is_local,
            error_rates=_readers_error_rates(dataset),
            inputs=categories_of(dataset.inputs),
        )

    def with_splits(self, splits: NDArray[np.str_]) -> "Task":
        """The same rows, split another way, as for cross-validation."""
        return replace(self, dataset=replace(self.dataset, splits=splits))

    def problem_of_fold(self, fold: int, folds: int) -> TrainingData:
        """For a task `with_splits` of that fold. It reads the blocks that the fold's member chose, if one did."""
        weights = feature_weights(self.backbone, folds)
        return replace(self.problem(), feature_weights=None if weights is None else weights[fold, None])

    def with_own_encoder(self, config: TrainConfig) -> "Task":
        """After `with_splits`: blocks and regions that none of its test rows has helped to choose."""
        if not (self.backbone.locator or self.backbone.reading):
            return self
        backbone = encoder_for(self.store, self.dataset, self.backbone, config, cross_fit_folds(self.dataset, config))
        return replace(self, backbone=backbone, features=feature_source(self.store, backbone, self.dataset.images))

    def with_concepts(self, keep: KeptConcepts) -> "Task":
        return replace(self, dataset=select_concepts(self.dataset, keep))

    def _rows_at(self, positions: NDArray[np.intp]) -> Rows:
        labels, concepts = (
            torch.from_numpy(part[positions]) for part in (self.dataset.labels, self.dataset.concept_values)
        )
        readings, inputs = _readings_at(self.dataset, positions), inputs_at(self.dataset, positions)
        return Rows(features_at(self.features, positions), labels, concepts, None, readings, inputs)


def inputs_at(dataset: Dataset, positions: NDArray[np.intp]) -> torch.Tensor | None:
    return None if (numbers := dataset.input_numbers(positions)) is None else torch.from_numpy(numbers)


def _readings_at(dataset: Dataset, positions: NDArray[np.intp]) -> Readings | None:
    if not (readings := dataset.readings) or not len(readings.rows):
        return None
    starts, ends = (np.searchsorted(readings.rows, rows) for rows in (positions, positions + 1))
    spans = np.stack([starts, ends - starts], 1)
    return Readings(*map(torch.from_numpy, (spans, readings.labels, readings.concept_values)))


def _readers_error_rates(dataset: Dataset) -> dict[str, float]:
    if not dataset.readings:
        return {}
    readings = dataset.readings.of_rows(pooled_rows(dataset))
    return error_rates(attribute_agreements(readings.rows, readings.concept_values, dataset.concepts))


def cross_fit_folds(dataset: Dataset, config: TrainConfig) -> int:
    """How many folds the model is cross-fitted in, or 0. Past these sizes, one split is enough and five are slow."""
    if isinstance(config.cross_fit, int):
        return config.cross_fit
    rows = pooled_rows(dataset)
    too_large = (
        len(rows) > _MAX_CROSS_FITTED_ROWS or len(dataset.classes) * len(dataset.concepts) > _MAX_CROSS_FITTED_PAIRS
    )
    if config.finetune or config.refit or too_large or not family_of(config).cross_fits:
        return 0
    too_few = min(len(np.unique(together(dataset)[rows])), np.bincount(dataset.labels[rows]).max()) < 2 * _FOLDS
    return 0 if too_few else _FOLDS


def training_on(store: Store, dataset: str, work: str) -> AbstractContextManager[None]:
    """The claim of whatever makes a model. Read the dataset inside it."""
    name, version = parse_reference(dataset)
    VersionIndex(store, "dataset").find(name, version)
    return adding(store, "models", name, f"{work} on {name}")


def prepare_task(
    store: Store,
    dataset: str,
    backbone: str | None = None,
    keep_concepts: KeptConcepts = None,
    *,
    config: TrainConfig | None = None,
    map: Map = map,
) -> Task:
    """Load a dataset and its features. Names in `config` are checked first, before anything slow or stored."""
    loaded = select_concepts(load_dataset(store, dataset), keep_concepts)
    check_trainable(loaded, config := config or TrainConfig())
    _give_notice(loaded, config)
    base = backbone_for(store, backbone, loaded.rendering)
    record = encoder_for(store, loaded, base, config, cross_fit_folds(loaded, config), map)
    return Task(store, loaded, record, feature_source(store, record, loaded.images, map=map))


def check_trainable(dataset: Dataset, config: TrainConfig) -> None:
    for split in ("train", "val"):
        if not len(dataset.rows_of(split)) and dataset.waiting and split in dataset.waiting.splits:
            raise DCBMError(
                f"None of the {split} rows of {dataset.reference} has a label yet. Make a worklist with `dcbm queue "
                f"{dataset.name} --top 200 --worklist NAME`, label it on the page, and run `dcbm feedback merge "
                f"{dataset.name}`."
            )
        if not len(dataset.rows_of(split)):
            raise DCBMError(f"{dataset.reference} has no {split} rows. Import it again with some.")
    if not dataset.concepts and family_of(config).uses_concepts:
        raise DCBMError(f"{dataset.reference} has no concepts. Import it with some, or use the method standard.")
    if config.finetune and dataset.rendering.vector_width:
        raise DCBMError(f"{dataset.reference} holds features and no images, so there is no backbone to fine-tune.")
    if config.balance_classes and dataset.ordered:
        raise DCBMError(
            f"The classes of {dataset.reference} are grades, and each is given about as often as it is true. "
            f"In place of balance_classes, require a recall, such as --min-recall '{dataset.classes[-1]} or more=0.9'."
        )
    check_recalls(config, dataset, _judging(dataset, config))
    if config.cross_fit != "auto":
        fold_splits(dataset, int(config.cross_fit), seed=0)
    if config.error_rates and not config.error_rates.keys() & (columns := attributes(dataset.concepts)):
        unknown = unknown_name("attribute", next(iter(config.error_rates)), columns)
        raise DCBMError(f"No error rate is for one of the attributes. {unknown}")
    names = [concept.name for concept in dataset.concepts]
    sign_matrix(config.signs, dataset.classes, names, groups_of(dataset.concepts))


def too_few_cases(dataset: Dataset, config: TrainConfig) -> list[str]:
    """A sentence for each requirement that the dataset's held-out cases cannot back."""
    return list(shortfalls(config, dataset, _judging(dataset, config)))


def _judging(dataset: Dataset, config: TrainConfig) -> NDArray[np.intp]:
    return judging_rows(dataset, bool(cross_fit_folds(dataset, config)))


def _give_notice(dataset: Dataset, config: TrainConfig) -> None:
    read = _readers_error_rates(dataset) if family_of(config).head == "values" else {}
    if rates := [f"{name} {rate:.0%}" for name, rate in read.items() if name not in config.error_rates]:
        logger.info("Experts are taken to err as often as two of its readers differ: %s.", joined(rates, most=12))
    lacking = [name for name in attributes(dataset.concepts) if name not in {*read, *config.error_rates}]
    if (read or config.error_rates) and lacking:
        logger.info("These have no error rate of their own, and get %g: %s", config.error_rate, ", ".join(lacking))
    if dataset.waiting and len(
        absent := np.setdiff1d(range(len(dataset.classes)), dataset.labels[pooled_rows(dataset)])
    ):
        names = joined([dataset.classes[label] for label in absent], "or")
        logger.warning("No training row is labelled %s yet, so this model cannot learn to give that label.", names)
    if dataset.inputs and not family_of(config).takes_inputs:
        logger.warning("Only the default model takes inputs. This one gets the image alone.")
    for shortfall in too_few_cases(dataset, config):
        logger.warning("%s", shortfall)


def groups_of(concepts: Sequence[Concept]) -> list[list[int]]:
    return [members for members in attributes(concepts).values() if concepts[members[0]].group is not None]


def scales_of(concepts: Sequence[Concept]) -> list[list[int]]:
    return [group for group in groups_of(concepts) if concepts[group[0]].ordered]
