"""Learning a dataset's regions from the marks on its training images."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from dcbm.backbones.backbone import BackboneRecord
from dcbm.backbones.features import Map, ensure_cached
from dcbm.backbones.located import LocatorRecord
from dcbm.backbones.patch_cache import cache_located, patch_backbone, tokens_of
from dcbm.common.words import joined
from dcbm.data.concepts import Concept
from dcbm.data.dataset import Dataset
from dcbm.data.marks import MAX_REGIONS, Mark, matching, region_members
from dcbm.errors import DCBMError
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.regions import RegionLayout, fit_region, point_map
from dcbm.store.base import Store

logger = logging.getLogger(__name__)

_MAX_IMAGES = 300  # for one region; more would not move its score
_MAX_SECOND_LOOKS = 4


def with_regions(
    store: Store, dataset: Dataset, backbone: BackboneRecord, config: TrainConfig, map: Map = map
) -> BackboneRecord:
    """The backbone with the regions that the training rows teach; as it is, if there are none."""
    backbone, taught = backbone.without_locator(), _taught(dataset) if config.regions else {}
    _check(list(taught), config)
    if not taught:
        return backbone
    if config.finetune:
        logger.warning("A backbone that is fine-tuned gets no regions, so the marks are not used.")
        return backbone
    if not (patches := patch_backbone(store, backbone, dataset)):
        logger.warning("%s has no layer with a grid of patches, so the marks are not used.", backbone.name)
        return backbone
    assert patches.locator
    ensure_cached(store, patches, dataset.images, map=map)  # in one pass with the usual features
    scores = []
    for marked in taught.values():
        tokens = tokens_of(store, patches, list(marked))
        scores.append(fit_region(tokens, torch.stack([_target(own, patches.locator.side) for own in marked.values()])))
    locator = patches.locator.locator().with_regions(scores)
    located = backbone.with_locator(LocatorRecord.of(locator, patches.locator.side, tuple(taught), config.second_look))
    if not config.second_look:
        cache_located(store, patches, located, dataset.images)
    return located


def layout_of(backbone: BackboneRecord | None, concepts: Sequence[Concept]) -> RegionLayout:
    if backbone is None or not (locator := backbone.locator):
        return RegionLayout()
    return RegionLayout(region_members(locator.regions, concepts), locator.block)


def _taught(dataset: Dataset) -> dict[str, dict[str, list[Mark]]]:
    """By region and image. A region needs a concept, and a mark that says where it is."""
    regions: dict[str, dict[str, list[Mark]]] = {}
    for row in np.random.default_rng(0).permutation(dataset.rows_of("train")) if dataset.marks else ():
        assert dataset.marks
        for mark in dataset.marks[row]:
            if len(marked := regions.setdefault(mark.region, {})) < _MAX_IMAGES:
                marked.setdefault(dataset.images[row], []).append(mark)
    return {
        region: marked
        for region, marked in sorted(regions.items())
        if matching(region, dataset.concepts) and any(mark.present for own in marked.values() for mark in own)
    }


def _check(regions: list[str], config: TrainConfig) -> None:
    if config.second_look and not regions:
        raise DCBMError("second_look needs marks on training images. Import some with --marks, or leave it out.")
    if len(regions) > (most := _MAX_SECOND_LOOKS if config.second_look else MAX_REGIONS):
        raise DCBMError(
            f"The marks teach {len(regions)} regions ({joined(regions)}), and the limit is {most}"
            f"{' with second_look' * config.second_look}. Join some with a pattern, or set regions=false."
        )


def _target(marks: list[Mark], side: int) -> Tensor:
    target = torch.zeros(side, side)
    for mark in marks:
        if mark.mask:
            cover = functional.adaptive_avg_pool2d(torch.from_numpy(mark.hits())[None].float(), side)[0]
            target += cover / cover.sum()
        elif mark.x is not None and mark.y is not None:
            target += point_map(mark.x, mark.y, side)
    return target
