"""A dataset's rows as a stored model sees them. Classes and concepts are matched by name."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcbm.backbones.features import feature_source, features_at
from dcbm.backbones.record import BackboneRecord
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.holdout import unseen
from dcbm.data.joining import keeps_ids_apart
from dcbm.errors import DCBMError
from dcbm.method.core.rows import NO_FOLD, Rows
from dcbm.models.bundles import ModelManifest
from dcbm.models.held_out import HeldOut
from dcbm.store.base import Store
from dcbm.store.blobs import read_blob
from dcbm.store.versions import parse_reference
from dcbm.training.regions import out_of_fold_features
from dcbm.training.tasks import Task, inputs_at

UNKNOWN_CLASS = -1


def rows_for(store: Store, manifest: ModelManifest, dataset: Dataset, positions: NDArray[np.intp]) -> Rows:
    """Those rows with features from the model's backbone. A class that the model lacks becomes UNKNOWN_CLASS."""
    images = [dataset.images[position] for position in positions]
    features = feature_source(store, manifest.backbone, images)
    labels = class_positions(dataset.classes, manifest.classes)[dataset.labels[positions]]
    concepts = dataset.with_concepts(manifest.concepts).concept_values[positions]
    folds = folds_of(store, manifest, dataset, positions)
    if folds is not None and (folds != NO_FOLD).any() and manifest.backbone.held_out:
        trained_on = load_dataset(store, manifest.dataset).with_concepts(manifest.concepts)
        features = out_of_fold_features(store, trained_on, manifest.backbone, images, features)
    return Rows(
        features_at(features, np.arange(len(positions))),
        torch.from_numpy(labels),
        torch.from_numpy(concepts),
        folds,
        inputs=inputs_at(dataset.with_inputs(manifest.inputs), positions),
    )


def folds_of(store: Store, manifest: ModelManifest, dataset: Dataset, positions: NDArray[np.intp]) -> Tensor | None:
    """For a cross-fitted model, the member that did not train on each of those rows."""
    if not (stored := out_of_fold(store, manifest, dataset)):
        return None
    places = torch.from_numpy(stored[1][positions])
    return torch.where(places >= 0, stored[0].folds[places], NO_FOLD)


def task_of(store: Store, manifest: ModelManifest, backbone: BackboneRecord) -> Task:
    """What the model was trained on, seen through its own backbone or the one that it was fine-tuned from."""
    dataset = load_dataset(store, manifest.dataset).with_concepts(manifest.concepts).with_inputs(manifest.inputs)
    return Task(store, dataset, backbone, feature_source(store, backbone, dataset.images))


def unseen_by(
    store: Store, manifest: ModelManifest, dataset: Dataset, other_subjects: bool = False
) -> NDArray[np.bool_]:
    """The rows that the model did not learn from. An imported one is taken to have seen none of this workspace's."""
    if other_subjects and not manifest.imported and dataset.name == parse_reference(manifest.dataset)[0]:
        raise DCBMError(
            f"--other-subjects is for a --dataset of another name. The model learnt from {manifest.dataset}."
        )
    if manifest.imported:
        return np.ones(len(dataset.images), dtype=bool)
    trained_on = dataset if dataset.reference == manifest.dataset else load_dataset(store, manifest.dataset)
    return unseen(dataset, trained_on, manifest.learnt_splits, other_subjects or keeps_ids_apart(dataset, trained_on))


def class_positions(names: Sequence[str], classes: Sequence[str]) -> NDArray[np.int64]:
    known = {name: position for position, name in enumerate(classes)}
    return np.array([known.get(name, UNKNOWN_CLASS) for name in names], dtype=np.int64)


def out_of_fold(store: Store, manifest: ModelManifest, dataset: Dataset) -> tuple[HeldOut, NDArray[np.intp]] | None:
    """A cross-fitted model's stored answers, and where among them each row of `dataset` is, or -1."""
    if manifest.held_out is None:
        return None
    answers = HeldOut.from_bytes(read_blob(store, manifest.held_out))
    places = {image: place for place, image in enumerate(answers.checksums)}
    return answers, np.array([places.get(image, -1) for image in dataset.images])
