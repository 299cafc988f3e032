"""Backbone features, cached by image content, backbone and preprocessing."""

import builtins
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcbm.backbones.backbone import Backbone, BackboneRecord, load_backbone
from dcbm.data.decoding import is_tiff
from dcbm.data.images import read_image
from dcbm.errors import DamagedError, DCBMError, NotFoundError
from dcbm.method.devices import best_device, has_bfloat16
from dcbm.progress import progress
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import Record, digest, read_record, write_record

Map = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]

_DECODER_VERSION = 2  # raise it when some file decodes to other pixels than before
_SMALLEST_SHARD, _LARGEST_SHARD = 64, 2048
_MIN_IMAGES_FOR_BFLOAT16 = 256  # below this, checking that it agrees costs more than it saves
_MAX_ROUNDING_ERROR = 0.02  # as a share of the variance between images


class FeatureShard(Record):
    FORMAT = "dcbm.features"

    images: list[str]
    features: str


def features_of(
    store: Store, backbone: BackboneRecord, images: Sequence[str], *, map: Map = map
) -> NDArray[np.float32]:
    """The features of stored images, [images, width]. Those not yet cached are extracted through `map`, and kept."""
    features = np.empty((len(images), backbone.width), dtype=np.float32)
    wanted: dict[str, list[int]] = {}
    for row, image in enumerate(images):
        wanted.setdefault(image, []).append(row)
    _read_cached(store, backbone, wanted, features)
    if _carry_over(store, backbone, wanted.keys()):
        _read_cached(store, backbone, wanted, features)
    if missing := list(wanted):
        size = min(max(_SMALLEST_SHARD, len(missing) // 256), _LARGEST_SHARD)
        shards = [missing[start : start + size] for start in range(0, len(missing), size)]
        extract = partial(_extract_shard, store, backbone, len(missing) >= _MIN_IMAGES_FOR_BFLOAT16)
        with progress("Extracting features", total=len(missing), unit="image") as bar:
            for done in (builtins.map if backbone.rendering.vector_width else map)(extract, shards):
                bar.update(done)
        _extractors.clear()
        _read_cached(store, backbone, wanted, features)
    if wanted:
        raise DCBMError(
            f"The features of {len(wanted)} images did not reach {store.uri}. Can every worker write there?"
        )
    return features


class Extractor:
    """Runs a backbone over stored images; in bfloat16 if that is allowed, native, and agrees on the first batch."""

    def __init__(self, backbone: Backbone, allow_bfloat16: bool) -> None:
        self.backbone = backbone
        self.batch_size = 128 if backbone.device.type == "cuda" else 16
        self.bfloat16: bool | None = None if allow_bfloat16 and has_bfloat16(backbone.device) else False

    def __call__(self, store: Store, images: Sequence[str]) -> Tensor:
        def prepare(image: str) -> Tensor:
            return self.backbone.prepare(self.backbone.decode(read_image(store, image)))

        batches = [images[start : start + self.batch_size] for start in range(0, len(images), self.batch_size)]
        return torch.cat([self.forward(pixels).cpu() for pixels in load_ahead(prepare, batches)])

    @torch.no_grad()
    def forward(self, pixels: Tensor) -> Tensor:
        with torch.autocast(self.backbone.device.type, torch.bfloat16, enabled=self.bfloat16 is not False):
            features = self.backbone(pixels)
        if self.bfloat16 is None:
            exact = self.backbone(pixels)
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


def _extract_shard(store: Store, backbone: BackboneRecord, allow_bfloat16: bool, images: list[str]) -> int:
    key = backbone.id, allow_bfloat16
    if key not in _extractors:
        _extractors.clear()
        _extractors[key] = Extractor(load_backbone(store, backbone, best_device()), allow_bfloat16)
    _write_shard(store, _folder(backbone), images, _extractors[key](store, images).numpy())
    return len(images)


def prune_features(store: Store, keep: Callable[[str], bool], dry_run: bool = False) -> tuple[int, set[str]]:
    """Take the other images out of every shard. Gives about how many bytes that frees, and the blobs still in use."""
    freed, used = 0, set()
    for key in [file.key for file in store.files("features") if file.name.endswith(".json")]:
        try:
            shard = read_record(store, key, FeatureShard)
            rows = [row for row, image in enumerate(shard.images) if keep(image)]
            if len(rows) == len(shard.images):
                used.add(shard.features)
                continue
            freed += store.size(shard.features) * (len(shard.images) - len(rows)) // len(shard.images)
            if dry_run:
                used.add(shard.features)
                continue
            if rows:
                values = safetensors.numpy.load(read_blob(store, shard.features))["features"][rows]
                used.add(_write_shard(store, key.rpartition("/")[0], [shard.images[row] for row in rows], values))
            store.delete(shard.features)
        except (DamagedError, NotFoundError):
            pass  # only a cache
        if not dry_run:
            store.delete(key)
    return freed, used


def _write_shard(store: Store, folder: str, images: list[str], features: NDArray[np.float32]) -> str:
    """Gives the key of the blob that counts."""
    blob = put_blob(store, folder, safetensors.numpy.save({"features": features}), ".safetensors")
    key = f"{folder}/{digest(images)}.json"
    if write_record(store, key, FeatureShard(images=images, features=blob)):
        return blob
    with suppress(DamagedError, NotFoundError):
        return read_record(store, key, FeatureShard).features
    return blob


def _read_cached(
    store: Store, backbone: BackboneRecord, wanted: dict[str, list[int]], features: NDArray[np.float32]
) -> None:
    """Fill the rows of the cached images, and strike them from `wanted`."""
    for images, values in _shards(store, _folder(backbone), wanted.keys()):
        for image, row in zip(images, values, strict=True):
            features[wanted.pop(image, [])] = row


def _carry_over(store: Store, backbone: BackboneRecord, wanted: Set[str]) -> bool:
    """Copy from the first decoder's cache what still holds, and say whether there was any. It misread some TIFFs."""
    carried = False
    for images, values in _shards(store, f"features/{backbone.id}", wanted):
        if rows := [row for row, image in enumerate(images) if image in wanted and not _may_be_tiff(store, image)]:
            _write_shard(store, _folder(backbone), [images[row] for row in rows], values[rows])
            carried = True
    return carried


def _may_be_tiff(store: Store, image: str) -> bool:
    try:
        return is_tiff(read_image(store, image))
    except NotFoundError:
        return False  # its features are all that is left of it


def _shards(store: Store, folder: str, wanted: Set[str]) -> Iterator[tuple[list[str], NDArray[np.float32]]]:
    """The images and features of each shard that holds a wanted image. `wanted` may shrink meanwhile."""
    for name in store.children(folder) if wanted else ():
        if not (wanted and name.endswith(".json")):
            continue
        key = f"{folder}/{name}"
        try:
            shard = read_record(store, key, FeatureShard)
            if not wanted.isdisjoint(shard.images):
                yield shard.images, safetensors.numpy.load(read_blob(store, shard.features))["features"]
        except (DamagedError, NotFoundError):
            store.delete(key)  # only a cache: its images are extracted again


def _folder(backbone: BackboneRecord) -> str:
    return f"features/{backbone.id}/{_DECODER_VERSION}"
