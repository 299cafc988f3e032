"""Patch tokens in the feature cache, and the features of a backbone with regions that follow from them."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcbm.backbones.backbone import load_backbone
from dcbm.backbones.features import (
    Map,
    Shard,
    cache_features,
    cached_shards,
    ensure_cached,
    extract_shards,
    feature_source,
    uncached,
)
from dcbm.backbones.fetching import name_key
from dcbm.backbones.located import LocatorRecord
from dcbm.backbones.networks import UnfitBackboneError
from dcbm.backbones.record import BackboneRecord
from dcbm.data.dataset import Dataset
from dcbm.data.images import read_image
from dcbm.method.core.regions import TOKEN_WIDTH, Locator, Sighting, blocks, pooled
from dcbm.store.base import Store
from dcbm.store.records import read_record, write_record

_IMAGES_FOR_AXES, _BATCH = 32, 8


def patch_backbone(store: Store, backbone: BackboneRecord, dataset: Dataset) -> BackboneRecord | None:
    """The backbone that gives patch tokens too, unless it has none. Later versions of the dataset keep its axes."""
    plain = backbone.without_reading()
    key = name_key(f"{plain.id} with the patches of {dataset.name}")
    if not store.exists(key):
        network, patches = load_backbone(store, plain), []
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
        write_record(store, key, plain.with_locator(LocatorRecord.of(locator, locator.tokens(patches[0]).shape[1])))
    axes = read_record(store, key, BackboneRecord).locator
    assert axes
    return backbone.with_locator(axes)


def tokens_of(store: Store, patches: BackboneRecord, images: Sequence[str], map: Map = map) -> Tensor:
    """[images, side, side, TOKEN_WIDTH], for a few distinct images."""
    ensure_cached(store, patches, images, map=map)
    found = {
        name: own for names, tokens in _tokens(store, patches, images) for name, own in zip(names, tokens, strict=True)
    }
    return torch.from_numpy(np.stack([found[image] for image in images])).float()


def cache_located(store: Store, located: BackboneRecord, images: Sequence[str], map: Map = map) -> None:
    """The whole image's pass serves all marks, so the backbone runs again only for a second look."""
    if not (located.locator and (wanted := uncached(store, located, images))):
        return
    patches, rows = _giving_patches(located), {image: row for row, image in enumerate(wanted)}
    ensure_cached(store, patches, wanted, map=map)  # in one pass with the usual features
    usual = feature_source(store, located.without_locator(), wanted, map=map)
    shards = (
        Shard(names, usual[np.array([rows[name] for name in names])], tokens)
        for names, tokens in _tokens(store, patches, wanted)
    )
    if located.locator.second_look:
        extract_shards(store, located, shards, len(wanted), map)
        return
    locator = located.locator.locator()
    for shard in shards:
        sighting = locator(tokens := torch.tensor(shard.tokens).float())
        rest = blocks(sighting, pooled(tokens, sighting.maps))
        cache_features(store, located, shard.images, torch.cat([torch.tensor(shard.features), rest], 1).numpy())


def sightings(store: Store, located: BackboneRecord, images: Sequence[str]) -> Iterator[tuple[list[str], Sighting]]:
    """Where the regions are in these images, a shard at a time."""
    assert located.locator
    locator, patches = located.locator.locator(), _giving_patches(located)
    ensure_cached(store, patches, images)
    return ((names, locator(torch.from_numpy(tokens).float())) for names, tokens in _tokens(store, patches, images))


def _giving_patches(located: BackboneRecord) -> BackboneRecord:
    assert located.locator
    return located.with_locator(LocatorRecord.of(located.locator.locator().without_regions(), located.locator.side))


def _tokens(
    store: Store, patches: BackboneRecord, images: Sequence[str]
) -> Iterator[tuple[list[str], NDArray[np.float16]]]:
    """Each of those images once, a shard at a time, with [images, side, side, TOKEN_WIDTH]."""
    assert patches.locator
    side, wanted = patches.locator.side, set(images)
    for names, values in cached_shards(store, patches, wanted):
        there = [position for position, name in enumerate(names) if name in wanted]
        wanted.difference_update(names)
        yield [names[position] for position in there], values[there].reshape(-1, side, side, TOKEN_WIDTH)
