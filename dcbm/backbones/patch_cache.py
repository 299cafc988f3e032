"""Patch tokens in the feature cache, and the features of a backbone with regions that follow from them."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from dcbm.backbones.backbone import BackboneRecord, load_backbone, name_key
from dcbm.backbones.features import cache_features, cached_shards, ensure_cached, feature_source, uncached
from dcbm.backbones.located import LocatorRecord
from dcbm.backbones.networks import UnfitBackboneError
from dcbm.data.dataset import Dataset
from dcbm.data.images import read_image
from dcbm.method.core.regions import TOKEN_WIDTH, Locator, Sighting, blocks, pooled
from dcbm.store.base import Store
from dcbm.store.records import read_record, write_record

_IMAGES_FOR_AXES, _BATCH = 32, 8


def patch_backbone(store: Store, backbone: BackboneRecord, dataset: Dataset) -> BackboneRecord | None:
    """The backbone that gives patch tokens too, unless it has none. Later versions of the dataset keep its axes."""
    key = name_key(f"{backbone.id} with the patches of {dataset.name}")
    if not store.exists(key):
        network, patches = load_backbone(store, backbone), []
        rows = np.random.default_rng(0).permutation(dataset.rows_of("train"))[:_IMAGES_FOR_AXES]
        for start in range(0, len(rows), _BATCH):
            files = (read_image(store, dataset.images[row]) for row in rows[start : start + _BATCH])
            pixels = torch.stack([network.prepare(network.decode(file)) for file in files])
            try:
                with torch.no_grad():
                    patches.append(network.network.with_patches(network.normalise(pixels))[1])
            except UnfitBackboneError:
                return None
        locator = Locator.for_patches(torch.cat(patches))
        write_record(store, key, backbone.with_locator(LocatorRecord.of(locator, locator.tokens(patches[0]).shape[1])))
    return read_record(store, key, BackboneRecord)


def tokens_of(store: Store, patches: BackboneRecord, images: Sequence[str]) -> Tensor:
    """[images, side, side, TOKEN_WIDTH], for a few distinct images."""
    ensure_cached(store, patches, images)
    found: dict[str, np.ndarray] = {}
    for names, values in cached_shards(store, patches, set(images)):
        found |= {name: own.copy() for name, own in zip(names, values, strict=True) if name in images}
    return _as_tokens(np.stack([found[image] for image in images]), patches)


def cache_located(store: Store, patches: BackboneRecord, located: BackboneRecord, images: Sequence[str]) -> None:
    """A shard at a time, and without running the backbone."""
    assert located.locator
    if not (wanted := uncached(store, located, images)):
        return
    locator, rows = located.locator.locator(), {image: row for row, image in enumerate(wanted)}
    usual = feature_source(store, located.without_locator(), wanted)
    for names, values in cached_shards(store, patches, rows.keys()):
        there = [position for position, name in enumerate(names) if name in rows]
        tokens = _as_tokens(values[there], patches)
        sighting, own = locator(tokens), usual[np.array([rows.pop(names[position]) for position in there])]
        features = np.concatenate([own, blocks(sighting, pooled(tokens, sighting.maps)).numpy()], 1)
        cache_features(store, located, [names[position] for position in there], features)


def sightings(store: Store, located: BackboneRecord, images: Sequence[str]) -> Iterator[tuple[list[str], Sighting]]:
    """Where the regions are in these images, a shard at a time."""
    assert located.locator
    locator, wanted = located.locator.locator(), set(images)
    unlocated = located.with_all_blocks().without_locator()
    patches = unlocated.with_locator(LocatorRecord.of(locator.without_regions(), located.locator.side))
    ensure_cached(store, patches, images)
    for names, values in cached_shards(store, patches, wanted):
        there = [position for position, name in enumerate(names) if name in wanted]
        wanted.difference_update(names)
        yield [names[position] for position in there], locator(_as_tokens(values[there], patches))


def _as_tokens(values: np.ndarray, patches: BackboneRecord) -> Tensor:
    assert patches.locator
    return torch.from_numpy(values).float().view(-1, patches.locator.side, patches.locator.side, TOKEN_WIDTH)
