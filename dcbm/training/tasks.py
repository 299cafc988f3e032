"""A dataset seen through a backbone: all that training needs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from dcbm.backbones.backbone import BackboneRecord, fetch_backbone
from dcbm.backbones.features import Map, features_of
from dcbm.data.concepts import Concept, attributes
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.subsets import keep_concepts as select_concepts
from dcbm.errors import DCBMError
from dcbm.method.calibration import required_recalls
from dcbm.method.config import TrainConfig
from dcbm.method.rows import Rows, TrainingData
from dcbm.method.signs import sign_matrix
from dcbm.store.base import Store

KeptConcepts = str | Sequence[str] | float | None


@dataclass(frozen=True, eq=False)
class Task:
    """Can be pickled. Nothing writes to `features`, so workers may share them."""

    store: Store
    dataset: Dataset
    backbone: BackboneRecord
    features: NDArray[np.float32]  # [the dataset's rows, width]

    def rows(self, split: str) -> Rows:
        parts = self.features, self.dataset.labels, self.dataset.concept_values
        return Rows(*(torch.from_numpy(part[self.dataset.rows_of(split)]) for part in parts))

    def problem(self) -> TrainingData:
        concepts = self.dataset.concepts
        names = [concept.name for concept in concepts]
        return TrainingData(self.rows("train"), self.rows("val"), self.dataset.classes, names, groups_of(concepts))

    def with_splits(self, splits: NDArray[np.str_]) -> "Task":
        """The same rows, split another way, as for cross-validation."""
        return replace(self, dataset=replace(self.dataset, splits=splits))

    def with_concepts(self, keep: KeptConcepts) -> "Task":
        return replace(self, dataset=select_concepts(self.dataset, keep))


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
    check_trainable(loaded, config or TrainConfig())
    record = fetch_backbone(store, backbone)
    return Task(store, loaded, record, features_of(store, record, loaded.images, map=map))


def check_trainable(dataset: Dataset, config: TrainConfig) -> None:
    for split in ("train", "val"):
        if not len(dataset.rows_of(split)):
            raise DCBMError(f"{dataset.reference} has no {split} rows. Import it again with some.")
    if not dataset.concepts and config.family.uses_concepts:
        raise DCBMError(f"{dataset.reference} has no concepts. Import it with some, or use the method standard.")
    required_recalls(config.min_recall, dataset.classes, torch.from_numpy(dataset.labels[dataset.rows_of("val")]))
    names = [concept.name for concept in dataset.concepts]
    sign_matrix(config.signs, dataset.classes, names, groups_of(dataset.concepts))


def groups_of(concepts: Sequence[Concept]) -> list[list[int]]:
    return [members for members in attributes(concepts).values() if concepts[members[0]].group is not None]
