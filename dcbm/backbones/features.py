"""Backbone features, cached by image content, backbone and preprocessing."""

import builtins
import os
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcbm.backbones.backbone import Backbone, load_backbone
from dcbm.backbones.feature_files import Cut, FeatureFiles
from dcbm.backbones.record import BackboneRecord
from dcbm.common.progress import progress
from dcbm.data.images import read_image
from dcbm.errors import DamagedError, DCBMError, NotFoundError
from dcbm.method.core.devices import best_device, device_name, has_bfloat16
from dcbm.method.core.streamed import StreamedFeatures
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import Record, digest, read_record, write_record

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

Features = NDArray[np.float32] | FeatureFiles

_MEMORY_VARIABLE, _MEGABYTES_IN_MEMORY = "DCBM_FEATURES_IN_MEMORY_MB", 256
_MIN_BATCH, _MIN_BATCHES = 16, 4
_DECODER_VERSION = 2  # raise it when some file decodes to other pixels than before
_SMALLEST_SHARD, _LARGEST_SHARD = 64, 2048
_MIN_IMAGES_FOR_BFLOAT16 = 256  # below this, checking that it agrees costs more than it saves
_MAX_ROUNDING_ERROR = 0.02  # as a share of the variance between images


class FeatureShard(Record):
    FORMAT = "dcbm.features"

    images: list[str]
    features: str


class Shard(NamedTuple):
    """Images to extract. For a second look, they may come with what the first one gave."""

    images: list[str]
    features: NDArray[np.float32] | None = None
    tokens: NDArray[np.float16] | None = None


def features_of(
    store: Store, backbone: BackboneRecord, images: Sequence[str], *, map: Map = map
) -> NDArray[np.float32]:
    """The features of stored images, [images, width]. Those not yet cached are extracted through `map`, and kept."""
    found = _Found(images, backbone.width)
    _find_all(store, backbone, found, map)
    return found.features if len(found.features) == len(images) else found.features[found.rows]


def feature_source(store: Store, backbone: BackboneRecord, images: Sequence[str], *, map: Map = map) -> Features:
    """As `features_of`, but past a size they stay on disk."""
    if 4 * len(images) * backbone.width <= _max_bytes_in_memory():
        return features_of(store, backbone, images, map=map)
    found = _Found(images, 0)
    _find_all(store, backbone, found, map)
    return FeatureFiles(store, backbone.width, found.shards, found.places[found.rows], found.wider)


def with_rows_from(
    store: Store, source: Features, images: Sequence[str], others: Iterable[tuple[BackboneRecord, NDArray[np.intp]]]
) -> Features:
    """A copy of those images' features, in which some rows have theirs from other backbones of the same width."""
    if isinstance(source, np.ndarray):
        features = source.copy()
        for backbone, rows in others:
            features[rows] = features_of(store, backbone, [images[row] for row in rows])
        return features
    for backbone, rows in others:
        _find_all(store, backbone, found := _Found([images[row] for row in rows], 0), map)
        places = source.places.copy()
        places[rows] = found.places[found.rows] + (len(source.shards), 0)
        source = replace(source, shards=source.shards + found.shards, places=places, wider=source.wider | found.wider)
    return source


def ensure_cached(store: Store, backbone: BackboneRecord, images: Sequence[str], *, map: Map = map) -> None:
    _find_all(store, backbone, _Found(images, 0), map)


def uncached(store: Store, backbone: BackboneRecord, images: Sequence[str]) -> list[str]:
    (found := _Found(images, 0)).read_cached(store, backbone)
    return list(found.wanted)


def cached_shards(store: Store, backbone: BackboneRecord, wanted: Set[str]) -> Iterator[tuple[list[str], NDArray[Any]]]:
    """Each shard that holds a wanted image, as its images and their features. `wanted` may shrink meanwhile."""
    return ((shard.images, values) for shard, values in _shards(store, backbone, wanted))


def cache_features(store: Store, backbone: BackboneRecord, images: list[str], features: NDArray[Any]) -> None:
    """A backbone that gives patch tokens has the usual features put in their own cache, and the tokens in float16."""
    if _gives_tokens(backbone):
        usual = backbone.without_locator()
        _write_shard(store, _folder(usual), images, np.ascontiguousarray(features[:, : usual.width]))
        features = features[:, usual.width :].astype(np.float16)
    _write_shard(store, _folder(backbone), images, features)


def features_at(source: Features, rows: NDArray[np.intp]) -> Tensor:
    if isinstance(source, np.ndarray):
        return torch.from_numpy(source[rows])
    return StreamedFeatures(source, torch.from_numpy(rows))[:]


def _max_bytes_in_memory() -> float:
    try:
        return 1e6 * float(os.environ.get(_MEMORY_VARIABLE) or _MEGABYTES_IN_MEMORY)
    except ValueError:
        raise DCBMError(f"{_MEMORY_VARIABLE} must be a number of megabytes, such as 4000.") from None


class _Found:
    """Where each distinct image's features are, and the first `width` of them."""

    def __init__(self, images: Sequence[str], width: int) -> None:
        self.wanted: dict[str, int] = {}  # those still missing
        self.rows = np.fromiter((self.wanted.setdefault(image, len(self.wanted)) for image in images), np.intp)
        self.features = np.empty((len(self.wanted), width), np.float32)
        self.places = np.empty((len(self.wanted), 2), np.int32)
        self.shards: list[str] = []
        self.wider: dict[str, Cut] = {}

    def read_cached(self, store: Store, backbone: BackboneRecord) -> None:
        """Some blocks of a backbone are also found in the cache of all its blocks."""
        self._read(store, backbone, None)
        if (whole := backbone.with_all_blocks()).width > backbone.width and not _gives_tokens(backbone):
            self._read(store, whole, Cut(whole.width, backbone.columns))

    def _read(self, store: Store, backbone: BackboneRecord, cut: Cut | None) -> None:
        width = self.features.shape[1]
        for shard, values in _shards(store, backbone, self.wanted.keys()):
            there = [position for position, image in enumerate(shard.images) if image in self.wanted]
            rows = [self.wanted.pop(shard.images[position]) for position in there]
            self.features[rows] = (
                values[np.ix_(np.asarray(there), cut.columns[:width])] if cut else values[there, :width]
            )
            self.places[rows, 0], self.places[rows, 1] = len(self.shards), there
            self.shards.append(shard.features)
            if cut:
                self.wider[shard.features] = cut


def _find_all(store: Store, backbone: BackboneRecord, found: _Found, map: Map) -> None:
    found.read_cached(store, backbone)
    if missing := list(found.wanted):
        size = min(max(_SMALLEST_SHARD, len(missing) // 256), _LARGEST_SHARD)
        shards = [missing[start : start + size] for start in range(0, len(missing), size)]
        extract_shards(store, backbone, (Shard(images) for images in shards), len(missing), map)
        found.read_cached(store, backbone)
    if found.wanted:
        raise DCBMError(
            f"The features of {len(found.wanted)} images did not reach {store.uri}. Can every worker write there?"
        )


def extract_shards(store: Store, backbone: BackboneRecord, shards: Iterable[Shard], images: int, map: Map) -> None:
    """Into the cache. They hold that many `images` in all."""
    extract = partial(_extract_shard, store, backbone, images >= _MIN_IMAGES_FOR_BFLOAT16)
    # NFS remembers that the folder was not there, unless it is this machine that makes it.
    for folder in {_folder(backbone), _folder(backbone.without_locator())}:
        store.create(f"{folder}/.new", b"")
        store.delete(f"{folder}/.new")
    with progress("Extracting features", total=images, unit="image") as bar:
        for done, device in (builtins.map if backbone.rendering.vector_width else map)(extract, shards):
            bar.set_postfix_str(f"on {device}", refresh=False)
            bar.update(done)
    _extractors.clear()


class Extractor:
    """Runs a backbone over stored images; in bfloat16 if that is allowed, native, and agrees on the first batch."""

    def __init__(self, backbone: Backbone, allow_bfloat16: bool) -> None:
        self.backbone = backbone
        self.batch_size = 128 if backbone.device.type == "cuda" else _MIN_BATCH
        self.bfloat16: bool | None = None if allow_bfloat16 and has_bfloat16(backbone.device) else False

    def __call__(self, store: Store, images: Sequence[str], *given: Tensor) -> Tensor:
        """`given` go to the backbone with the pixels, and have a row for each image."""

        def prepare(image: str) -> Tensor:
            return self.backbone.prepare(self.backbone.decode(read_image(store, image)))

        # Several batches even of a small shard, or loading and computing would never overlap.
        size = min(self.batch_size, max(_MIN_BATCH, len(images) // _MIN_BATCHES))
        batches = [images[start : start + size] for start in range(0, len(images), size)]
        inputs = zip(load_ahead(prepare, batches), *(part.split(size) for part in given), strict=True)
        return torch.cat([self.forward(*batch).cpu() for batch in inputs])

    @torch.no_grad()
    def forward(self, *inputs: Tensor) -> Tensor:
        with torch.autocast(self.backbone.device.type, torch.bfloat16, enabled=self.bfloat16 is not False):
            features = self.backbone(*inputs)
        if self.bfloat16 is None:
            exact = self.backbone(*inputs)
            self.bfloat16 = bool(
                (features - exact).square().mean() < _MAX_ROUNDING_ERROR * exact.var(0, correction=0).mean()
            )
            return features if self.bfloat16 else exact
        return features


def load_ahead(load: Callable[[Any], Tensor], batches: Iterable[Sequence[Any]]) -> Iterator[Tensor]:
    """Stack each batch of loaded items, while threads already load the next."""
    with ThreadPoolExecutor(max(2, torch.get_num_threads())) as pool:
        started = (pool.map(load, batch) for batch in batches)
        pending = list(islice(started, 1))
        while pending:
            pending.extend(islice(started, 1))
            yield torch.stack(list(pending.pop(0)))


# A worker keeps its backbone from one shard to the next.
_extractors: dict[tuple[str, bool], Extractor] = {}


def _extract_shard(store: Store, backbone: BackboneRecord, allow_bfloat16: bool, shard: Shard) -> tuple[int, str]:
    key = backbone.id, allow_bfloat16
    if key not in _extractors:
        _extractors.clear()
        _extractors[key] = Extractor(load_backbone(store, backbone, best_device()), allow_bfloat16)
    if shard.features is None:
        features = _extractors[key](store, shard.images).numpy()
    else:
        features = np.hstack([shard.features, _extractors[key](store, shard.images, torch.tensor(shard.tokens))])
    cache_features(store, backbone, shard.images, features)
    return len(shard.images), device_name(best_device())


def prune_features(store: Store, keep: Callable[[str], bool]) -> set[str]:
    """Take the other images out of every shard, and delete what another decoder made. Gives the blobs still in use."""
    used = set()
    for key in [file.key for file in store.files("features") if not file.linked]:
        if not key.rpartition("/")[0].endswith(f"/{_DECODER_VERSION}"):
            store.delete(key)
        elif key.endswith(".json") and (blob := _pruned(store, key, keep)):
            used.add(blob)
    return used


def _pruned(store: Store, key: str, keep: Callable[[str], bool]) -> str | None:
    """The blob that holds what is left of the shard, if anything is."""
    blob = None
    with suppress(DamagedError, NotFoundError):  # only a cache
        shard = read_record(store, key, FeatureShard)
        rows = [row for row, image in enumerate(shard.images) if keep(image)]
        if len(rows) == len(shard.images):
            return shard.features
        if rows:
            values = safetensors.numpy.load(read_blob(store, shard.features))["features"][rows]
            blob = _write_shard(store, key.rpartition("/")[0], [shard.images[row] for row in rows], values)
        store.delete(shard.features)
    store.delete(key)
    return blob


def _write_shard(store: Store, folder: str, images: list[str], features: NDArray[np.float32]) -> str:
    """Gives the key of the blob that counts."""
    blob = put_blob(store, folder, safetensors.numpy.save({"features": features}), ".safetensors")
    key = f"{folder}/{digest(images)}.json"
    if write_record(store, key, FeatureShard(images=images, features=blob)):
        return blob
    with suppress(DamagedError, NotFoundError):
        return read_record(store, key, FeatureShard).features
    return blob


def _shards(store: Store, backbone: BackboneRecord, wanted: Set[str]) -> Iterator[tuple[FeatureShard, NDArray[Any]]]:
    """Each shard that holds a wanted image, with its features. `wanted` may shrink meanwhile."""
    folder = _folder(backbone)
    for name in store.children(folder) if wanted else ():
        if not (wanted and name.endswith(".json")):
            continue
        key = f"{folder}/{name}"
        try:
            shard = read_record(store, key, FeatureShard)
            if not wanted.isdisjoint(shard.images):
                yield shard, safetensors.numpy.load(read_blob(store, shard.features))["features"]
        except (DamagedError, NotFoundError):
            store.delete(key)  # only a cache: its images are extracted again


def _gives_tokens(backbone: BackboneRecord) -> bool:
    return backbone.locator is not None and not backbone.locator.regions


def _folder(backbone: BackboneRecord) -> str:
    """Patch tokens are the same, whichever blocks are read with them."""
    return f"features/{(backbone.without_reading() if _gives_tokens(backbone) else backbone).id}/{_DECODER_VERSION}"
