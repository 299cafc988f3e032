"""How a dataset is seen: through which blocks of its backbone, and with which regions. The data chooses."""

import math
from dataclasses import replace
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcbm.backbones.backbone import BackboneRecord, offering_blocks
from dcbm.backbones.features import Map, ensure_cached, features_of
from dcbm.common.progress import progress
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import fold_splits, pooled_rows, together
from dcbm.method.core.choosing import choose_blocks, kernel_of
from dcbm.method.core.config import TrainConfig
from dcbm.store.base import Store
from dcbm.training.regions import with_regions

_MAX_CHOOSING_ROWS = 1000
# With more images than this, only what was chosen is cached, and it is no wider than usual outputs are.
_MAX_WHOLLY_CACHED, _MAX_WIDTH_FOR_MANY = 15_000, 2048


def encoder_for(
    store: Store, dataset: Dataset, backbone: BackboneRecord, config: TrainConfig, folds: int, map: Map = map
) -> BackboneRecord:
    """The backbone as a model of that dataset reads it. Each of its `folds` members chooses on its own rows."""
    backbone = backbone.without_locator()
    if config.reading != "output" and not config.finetune:
        backbone = offering_blocks(store, backbone)
    if not backbone.reading or config.reading == "all":
        return with_regions(store, dataset, backbone, config, map)
    if len(dataset.images) > _MAX_WHOLLY_CACHED:
        chosen = _with_chosen_blocks(store, dataset, backbone, folds, _MAX_WIDTH_FOR_MANY, map)
        return with_regions(store, dataset, chosen, config, map)
    located = with_regions(store, dataset, backbone, config, map)
    ensure_cached(store, located, dataset.images, map=map)
    return _with_chosen_blocks(store, dataset, located, folds, math.inf, map)


def feature_weights(backbone: BackboneRecord | None, members: int) -> Tensor | None:
    """[members, features]: zero for a block that a member does not read. Its blocks count alike, however wide."""
    if backbone is None or not (reading := backbone.reading):
        return None
    widths = torch.tensor([block.width for block in reading.blocks])
    chosen = reading.members if len(reading.members) == members else [reading.chosen] * members
    is_read = torch.tensor([[position in own for position in reading.positions] for own in chosen])
    mean_widths = (is_read * widths).sum(1, keepdim=True) / is_read.sum(1, keepdim=True)
    of_blocks = (is_read * mean_widths / widths).sqrt().repeat_interleave(widths, 1).repeat(1, backbone.looks)
    return torch.cat([of_blocks, torch.ones(members, backbone.width - of_blocks.shape[1])], 1)


def choosing_rows(dataset: Dataset, folds: int) -> NDArray[np.intp]:
    """In order of checksum, so that a dataset that grows keeps most of its sample, and so its choice and its cache."""
    rows = pooled_rows(dataset) if folds else dataset.rows_of("train")
    return np.array(sorted(rows.tolist(), key=dataset.images.__getitem__)[:_MAX_CHOOSING_ROWS])


def left_out_errors(
    store: Store, dataset: Dataset, backbone: BackboneRecord, config: TrainConfig, rows: NDArray[np.intp], map: Map
) -> Tensor:
    """[the subjects of those rows]: how well the backbone serves each, when it is read as `config` says."""
    if config.reading != "output" and not config.finetune:
        backbone = offering_blocks(store, backbone)
    kernels, widths = _kernels(store, dataset, backbone, rows, map)
    if config.reading == "all":
        kernels, widths = kernels.mean(0, keepdim=True), [sum(widths)]
    return choose_blocks(kernels, *_truth(dataset, rows), widths, math.inf).errors


def _with_chosen_blocks(
    store: Store, dataset: Dataset, backbone: BackboneRecord, folds: int, max_width: float, map: Map
) -> BackboneRecord:
    assert backbone.reading
    sample = choosing_rows(dataset, folds)
    (kernels, widths), truth = _kernels(store, dataset, backbone, sample, map), _truth(dataset, sample)
    members = []
    for splits in progress(
        "Choosing how to read the backbone", fold_splits(dataset, folds, seed=0) or [dataset.splits]
    ):
        own = torch.from_numpy(np.flatnonzero(splits[sample] == "train"))
        labels, concepts, subjects = (part[own] for part in truth)
        choice = choose_blocks(kernels[:, own[:, None], own], labels, concepts, subjects, widths, max_width)
        members.append(tuple(choice.blocks))
    return backbone.with_reading(replace(backbone.reading, members=tuple(members)))


def _kernels(
    store: Store, dataset: Dataset, backbone: BackboneRecord, rows: NDArray[np.intp], map: Map
) -> tuple[Tensor, list[int]]:
    """[blocks, rows, rows], and each block's width. A backbone without a reading is one block."""
    features = torch.from_numpy(features_of(store, backbone, [dataset.images[row] for row in rows], map=map))
    widths = [block.width for block in backbone.reading.offered] if backbone.reading else [backbone.width]
    looks = features[:, : backbone.looks * sum(widths)].unflatten(1, (backbone.looks, -1))
    spans = pairwise(accumulate(widths, initial=0))
    return torch.stack([kernel_of(looks[:, :, start:end].flatten(1)) for start, end in spans]), widths


def _truth(dataset: Dataset, rows: NDArray[np.intp]) -> tuple[Tensor, Tensor, Tensor]:
    """Their labels, concepts and subjects."""
    labels, concepts, subjects = dataset.labels[rows], dataset.concept_values[rows], together(dataset)[rows]
    return torch.from_numpy(labels), torch.from_numpy(concepts), torch.from_numpy(subjects)
