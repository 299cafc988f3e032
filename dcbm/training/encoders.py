"""How a dataset is seen: through which blocks of its backbone, regions and second looks. The data chooses."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcbm.backbones.features import Map, ensure_cached, features_of
from dcbm.backbones.fetching import offering_blocks
from dcbm.backbones.record import BackboneRecord
from dcbm.common.progress import progress
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import fold_splits, pooled_rows, together
from dcbm.method.core.choosing import choose_blocks, kernel_of
from dcbm.method.core.config import TrainConfig
from dcbm.store.base import Store
from dcbm.training.regions import MAX_SECOND_LOOKS, cache_regions, out_of_fold_features, with_regions

logger = logging.getLogger(__name__)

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
    sample = choosing_rows(dataset, folds)
    are_many = len(dataset.images) > _MAX_WHOLLY_CACHED
    first = [dataset.images[row] for row in sample] if are_many else dataset.images
    backbone = with_regions(store, dataset, backbone, config, first, map)
    chooser = _Chooser(store, dataset, sample, config, _MAX_WIDTH_FOR_MANY if are_many else math.inf, map)
    if backbone.locator and _takes_second_look(backbone, config, chooser):
        backbone = backbone.with_second_look()
    if backbone.reading and config.reading != "all":
        if not are_many:
            _cache(store, dataset, backbone, dataset.images, map)
        backbone = chooser.with_chosen_blocks(backbone, folds)
    cache_regions(store, dataset, backbone, dataset.images, map)
    return backbone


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
    return _Chooser(store, dataset, rows, config, math.inf, map).errors(backbone)


@dataclass(frozen=True)
class _Chooser:
    """Judges encoders on a sample of the rows, by the closed-form errors of `choose_blocks`."""

    store: Store
    dataset: Dataset
    sample: NDArray[np.intp]
    config: TrainConfig
    max_width: float
    map: Map

    def with_chosen_blocks(self, backbone: BackboneRecord, folds: int) -> BackboneRecord:
        assert backbone.reading
        kernels, widths = _kernels(backbone, self._features(backbone))
        members, cuts = [], fold_splits(self.dataset, folds, seed=0) or [self.dataset.splits]
        for splits in progress("Choosing how to read the backbone", cuts):
            own = torch.from_numpy(np.flatnonzero(splits[self.sample] == "train"))
            labels, concepts, subjects = (part[own] for part in self._truth)
            choice = choose_blocks(kernels[:, own[:, None], own], labels, concepts, subjects, widths, self.max_width)
            members.append(tuple(choice.blocks))
        return backbone.with_reading(replace(backbone.reading, members=tuple(members)))

    def errors(self, backbone: BackboneRecord) -> Tensor:
        """Each subject's, when left out."""
        features = self._features(backbone)
        kernels, widths = _kernels(backbone, features)
        if self.config.reading == "all":
            kernels, widths = kernels.mean(0, keepdim=True), [0]
        if backbone.locator:  # its regions' blocks weigh as much as all else
            kernels = (kernels + kernel_of(features[:, backbone.looks * backbone.without_locator().width :])) / 2
        return choose_blocks(kernels, *self._truth, widths, self.max_width).errors

    @cached_property
    def _truth(self) -> tuple[Tensor, Tensor, Tensor]:
        parts = self.dataset.labels, self.dataset.concept_values, together(self.dataset)
        labels, concepts, subjects = (torch.from_numpy(part[self.sample]) for part in parts)
        return labels, concepts, subjects

    def _features(self, backbone: BackboneRecord) -> Tensor:
        images = [self.dataset.images[row] for row in self.sample]
        _cache(self.store, self.dataset, backbone, images, self.map)
        features = features_of(self.store, backbone, images)
        return torch.from_numpy(out_of_fold_features(self.store, self.dataset, backbone, images, features)[:])


def _takes_second_look(located: BackboneRecord, config: TrainConfig, chooser: _Chooser) -> bool:
    assert located.locator
    if config.second_look != "auto":
        return config.second_look
    if len(located.locator.regions) > MAX_SECOND_LOOKS:
        logger.info("With more than %d regions, it takes no second look at them.", MAX_SECOND_LOOKS)
        return False
    logger.info("Trying a second look at each region.")
    once, twice = (chooser.errors(each).mean() for each in (located, located.with_second_look()))
    wins, change = bool(twice < once), float(twice / once.clamp(min=1e-12) - 1)
    verdict = "so it is used" if wins else "so it is left out"
    logger.info("A second look changes the error on held-out rows by %+.1f%%, %s.", 100 * change, verdict)
    return wins


def _cache(store: Store, dataset: Dataset, backbone: BackboneRecord, images: Sequence[str], map: Map) -> None:
    cache_regions(store, dataset, backbone, images, map)
    ensure_cached(store, backbone, images, map=map)


def _kernels(backbone: BackboneRecord, features: Tensor) -> tuple[Tensor, list[int]]:
    """Each offered block's, over all looks, and its width."""
    width = backbone.without_locator().width
    widths = [block.width for block in backbone.reading.offered] if backbone.reading else [width]
    looks = features[:, : backbone.looks * width].unflatten(1, (backbone.looks, width))
    ends = pairwise(accumulate(widths, initial=0))
    return torch.stack([kernel_of(looks[:, :, start:end].flatten(1)) for start, end in ends]), widths
