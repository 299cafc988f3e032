"""A dataset's rows as a stored model sees them. Classes and concepts are matched by name."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from dcbm.backbones.features import features_of
from dcbm.data.dataset import Dataset
from dcbm.method.rows import Rows
from dcbm.models.bundles import ModelManifest
from dcbm.store.base import Store

UNKNOWN_CLASS = -1


def rows_for(store: Store, manifest: ModelManifest, dataset: Dataset, positions: NDArray[np.intp]) -> Rows:
    """Those rows with features from the model's backbone. A class that the model lacks becomes UNKNOWN_CLASS."""
    features = features_of(store, manifest.backbone, [dataset.images[position] for position in positions])
    labels = class_positions(dataset.classes, manifest.classes)[dataset.labels[positions]]
    concepts = dataset.with_concepts(manifest.concepts).concept_values[positions]
    return Rows(torch.from_numpy(features), torch.from_numpy(labels), torch.from_numpy(concepts))


def class_positions(names: Sequence[str], classes: Sequence[str]) -> NDArray[np.int64]:
    known = {name: position for position, name in enumerate(classes)}
    return np.array([known.get(name, UNKNOWN_CLASS) for name in names], dtype=np.int64)
