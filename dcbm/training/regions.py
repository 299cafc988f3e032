"""Learning a dataset's regions from the marks on its training images."""

import logging
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from dcbm.backbones.features import Features, Map, ensure_cached, with_rows_from
from dcbm.backbones.located import LocatorRecord, map_of
from dcbm.backbones.patch_cache import cache_located, patch_backbone, tokens_of
from dcbm.backbones.record import BackboneRecord
from dcbm.common.words import joined
from dcbm.data.concepts import Concept
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import together
from dcbm.data.marks import MAX_REGIONS, Mark, matching, region_members
from dcbm.errors import DCBMError
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.regions import GROUPS, RegionLayout, fit_region
from dcbm.store.base import Store

logger = logging.getLogger(__name__)

MAX_SECOND_LOOKS = 4

_MAX_IMAGES = 300  # for one region; more would not move its score

Taught = dict[str, dict[str, list[Mark]]]  # by region and image


def with_regions(
    store: Store,
    dataset: Dataset,
    backbone: BackboneRecord,
    config: TrainConfig,
    wanted: Sequence[str],
    map: Map = map,
) -> BackboneRecord:
    """The backbone with the regions that the training rows teach; as it is, if there are none.

    It takes no second look yet. The `wanted` images go through the backbone together with the marked ones.
    """
    backbone, taught = backbone.without_locator(), _taught(dataset) if config.regions else {}
    _check(list(taught), config)
    if not taught:
        return backbone
    if config.finetune:
        logger.warning("A backbone that is fine-tuned gets no regions, so the marks are not used.")
        return backbone
    detailed = backbone.with_detail() if len(taught) <= MAX_SECOND_LOOKS else backbone
    if not (patches := patch_backbone(store, detailed, dataset)):
        logger.warning("%s has no layer with a grid of patches, so the marks are not used.", backbone.name)
        return backbone
    assert patches.locator
    groups, side, scores = _groups(dataset, taught), patches.locator.side, []
    ensure_cached(store, patches, [*wanted, *groups], map=map)  # in one pass with the usual features
    for marked in taught.values():
        tokens = tokens_of(store, patches, list(marked))
        targets = torch.stack([map_of(own, side) for own in marked.values()])
        scores.append(fit_region(tokens, targets, torch.tensor([groups[image] for image in marked])))
    axes = patches.locator.locator()
    locator, *held_out = (axes.with_regions(own) for own in zip(*scores, strict=True))
    return patches.with_locator(LocatorRecord.of(locator, side, tuple(taught), held_out))


def cache_regions(store: Store, dataset: Dataset, backbone: BackboneRecord, images: Sequence[str], map: Map) -> None:
    """All that `out_of_fold_features` will need, from the pass that has been made."""
    cache_located(store, backbone, images, map)
    for other, rows in _held_out_rows(dataset, backbone, images):
        cache_located(store, other, [images[row] for row in rows], map)


def out_of_fold_features(
    store: Store, trained_on: Dataset, backbone: BackboneRecord, images: Sequence[str], features: Features
) -> Features:
    """Those images' features, with each marked subject located by scores that were learnt without its marks."""
    others = _held_out_rows(trained_on, backbone, images)
    return with_rows_from(store, features, images, others) if others else features


def layout_of(backbone: BackboneRecord | None, concepts: Sequence[Concept]) -> RegionLayout:
    if backbone is None or not (locator := backbone.locator):
        return RegionLayout()
    look = backbone.without_locator().width if locator.second_look and not backbone.cuts_boxes else 0
    return RegionLayout(region_members(locator.regions, concepts), locator.block, look)


def _held_out_rows(
    dataset: Dataset, backbone: BackboneRecord, images: Sequence[str]
) -> list[tuple[BackboneRecord, NDArray[np.intp]]]:
    if not (others := backbone.held_out):
        return []
    groups = _groups(dataset, _taught(dataset))
    own = np.array([groups.get(image, -1) for image in images])
    return [(other, np.flatnonzero(own == group)) for group, other in enumerate(others) if group in own]


def _groups(dataset: Dataset, taught: Taught) -> dict[str, int]:
    """For each image of a subject whose marks teach. It follows from checksums, so an erasure moves nobody else."""
    teaching, subjects = set().union(*taught.values()), together(dataset).tolist()
    images: dict[int, list[str]] = {
        subject: [] for subject, image in zip(subjects, dataset.images, strict=True) if image in teaching
    }
    for subject, image in zip(subjects, dataset.images, strict=True):
        if subject in images:
            images[subject].append(image)
    groups = {subject: int(min(own), 16) % GROUPS for subject, own in images.items()}
    return {image: groups[subject] for subject, own in images.items() for image in own}


def _taught(dataset: Dataset) -> Taught:
    """A region needs a concept, and a mark that says where it is."""
    regions: Taught = {}
    for row in sorted(dataset.rows_of("train").tolist(), key=dataset.images.__getitem__) if dataset.marks else ():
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
    must_look = config.second_look is True
    if must_look and not regions:
        raise DCBMError("second_look needs marks on training images. Import some with --marks, or leave it out.")
    if len(regions) > (most := MAX_SECOND_LOOKS if must_look else MAX_REGIONS):
        raise DCBMError(
            f"The marks teach {len(regions)} regions ({joined(regions)}), and the limit is {most}"
            f"{' with second_look' * must_look}. Join some with a pattern, or set regions=false."
        )
