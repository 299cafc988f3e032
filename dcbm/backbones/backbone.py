"""A backbone as a module that turns pixels into features, and its way to and from the workspace."""

import copy
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor, nn
from torch.nn import functional

from dcbm.backbones import located
from dcbm.backbones.dinov2 import FrozenDinov2
from dcbm.backbones.from_module import ModuleNetwork
from dcbm.backbones.hubs import HUB_FAMILIES
from dcbm.backbones.located import DETAIL, PlacesByNumber
from dcbm.backbones.networks import Network, Preprocessing, Unchanged, UnfitBackboneError
from dcbm.backbones.reading import ReadNetwork
from dcbm.backbones.record import BackboneRecord
from dcbm.data.decoding import decode_input
from dcbm.data.vectors import Vector
from dcbm.method.core.regions import Sighting
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob

FAMILIES: dict[str, type[Network]] = {kind.family: kind for kind in (*HUB_FAMILIES, ModuleNetwork, Unchanged)}

_MAX_DIFFERENCE = 1e-3  # as a share of the largest feature


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, network: Network, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.name = name
        self.network = network
        self.preprocessing = preprocessing
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean)[:, None, None], persistent=False)
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std)[:, None, None], persistent=False)
        self._halved: dict[torch.dtype, Backbone] = {}
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.mean.device

    @property
    def size(self) -> int:
        """Of the pixels that it takes."""
        return self.preprocessing.size * self.preprocessing.detail

    def decode(self, data: bytes, name: str = "The image") -> Image.Image | Vector:
        """A file, read as those of the dataset were."""
        return decode_input(data, name, self.preprocessing.rendering)

    def prepare(self, image: Image.Image | Vector) -> Tensor:
        """An RGB image as pixels: [size, size, 3] of uint8."""
        if not isinstance(image, Image.Image):
            return torch.from_numpy(image)
        size, resize = self.size, self.preprocessing.resize
        if resize is None:
            image = image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3.0)
        else:
            image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC, bleed=(1 - size / resize) / 2)
        return torch.from_numpy(np.array(image))

    def forward(self, pixels: Tensor) -> Tensor:
        """[rows, size, size, 3] of uint8 to [rows, width] of float32."""
        return self.network(self.normalise(pixels)).float()

    @torch.no_grad()
    def frozen(self, pixels: Tensor, dtype: torch.dtype) -> Tensor:
        """Features from weights that no longer change, with products taken in `dtype`. They end on the CPU."""
        with self._computing_in(dtype) as backbone:
            return backbone(pixels).cpu()

    @contextmanager
    def _computing_in(self, dtype: torch.dtype) -> Iterator[Any]:
        if dtype == torch.float32:
            yield self
            return
        with torch.autocast(self.device.type, dtype):
            yield self._in(dtype)

    def _in(self, dtype: torch.dtype) -> "Backbone":
        """Autocast would convert these weights again for every batch."""
        if dtype not in self._halved:
            halved = copy.deepcopy(self)
            for layer in halved.modules():
                if isinstance(layer, nn.Linear | nn.Conv2d):
                    layer.to(dtype)
            self._halved[dtype] = halved
        return self._halved[dtype]

    def normalise(self, pixels: Tensor) -> Tensor:
        """As its network takes them."""
        images, detail = self._in_detail(pixels), pixels.shape[1] // self.preprocessing.size
        return functional.avg_pool2d(images, detail) if self.preprocessing.detail > 1 else images

    def _in_detail(self, pixels: Tensor) -> Tensor:
        return (pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2) - self.mean) / self.std


class NoBackbone(Backbone):
    """For a dataset that brings its features."""

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels


class LocatingBackbone(Backbone):
    def __init__(self, record: BackboneRecord, network: Network) -> None:
        super().__init__(record.name, network, record.preprocessing)
        assert record.locator
        self.locator, self._second_look = record.locator.locator(), record.locator.second_look
        self._cuts_boxes = record.cuts_boxes

    @property
    def size(self) -> int:
        return super().size * (DETAIL if self._cuts_boxes else 1)

    def normalise(self, pixels: Tensor) -> Tensor:
        images = super().normalise(pixels)
        return located.resized(images, self.preprocessing.size) if self._cuts_boxes else images

    def forward(self, pixels: Tensor, tokens: Tensor | None = None) -> Tensor:
        """Given the `tokens` of its pass over the whole image, it skips that pass and gives the features after it."""
        if tokens is None:
            return self._locate(pixels, {})[0]
        return self._at_regions(pixels, tokens.to(self.device).float(), {})[0]

    @torch.no_grad()
    def sight(
        self, pixels: Tensor, dtype: torch.dtype, places: PlacesByNumber | None = None
    ) -> tuple[Tensor, Sighting]:
        """As `frozen`, with where each region was found. `places` overrule the locator."""
        with self._computing_in(dtype) as own:
            features, found = own._locate(pixels, places or {})
        return features.cpu(), Sighting(found.maps.cpu(), found.presence.cpu())

    def _locate(self, pixels: Tensor, places: PlacesByNumber) -> tuple[Tensor, Sighting]:
        features, patches = self.network.with_patches(self.normalise(pixels))
        with torch.autocast(self.device.type, enabled=False):
            tokens = self.locator.tokens(patches)
        rest, sighting = self._at_regions(pixels, tokens, places)
        return torch.cat([features.float(), rest], 1), sighting

    def _at_regions(self, pixels: Tensor, tokens: Tensor, places: PlacesByNumber) -> tuple[Tensor, Sighting]:
        with torch.autocast(self.device.type, enabled=False):
            sighting = located.overruled(self.locator(tokens), places)
        if not len(self.locator.weight):
            return tokens.flatten(1), sighting
        cut = located.box_crops if self._cuts_boxes else located.square_crops
        crops = cut(self._in_detail(pixels), sighting.maps) if self._second_look else []
        return located.region_features(self.network, self.locator, tokens, sighting, crops), sighting


def store_backbone(store: Store, backbone: Backbone, weights: bytes | None = None) -> BackboneRecord:
    """`weights` saves exporting them again."""
    size = backbone.preprocessing.size
    with torch.no_grad():
        width = backbone.eval()(torch.zeros(1, size, size, 3, dtype=torch.uint8)).shape[1]
    return BackboneRecord(
        name=backbone.name,
        family=backbone.network.family,
        config=backbone.network.config,
        weights=put_blob(store, "backbones", weights or backbone.network.export(), ".safetensors"),
        preprocessing=backbone.preprocessing,
        width=width,
    )


def load_backbone(
    store: Store, record: BackboneRecord, device: torch.device | str = "cpu", *, as_published: bool = False
) -> Backbone:
    """`as_published` gives it in its own library's layers, as is needed to train and store it."""
    return build_backbone(record, read_blob(store, record.weights), as_published=as_published).to(device)


def build_backbone(record: BackboneRecord, weights: bytes, *, as_published: bool = False) -> Backbone:
    family = FAMILIES[record.family] if as_published or not FrozenDinov2.stands_in_for(record.config) else FrozenDinov2
    network = family.rebuild(record.config, weights)
    if record.reading:
        network = ReadNetwork(network, record.reading)
    if record.locator:
        return LocatingBackbone(record, network)
    kind = NoBackbone if record.rendering.vector_width else Backbone
    return kind(record.name, network, record.preprocessing)


def probe_pixels(size: int, rows: int = 2) -> Tensor:
    """Noise, the same on every call."""
    return torch.randint(256, (rows, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


@torch.no_grad()
def checked_weights(backbone: Backbone, original: Callable[[Tensor], Tensor]) -> bytes:
    """The weights to store, once the backbone rebuilt from them has given the original's features twice running."""
    images = backbone.normalise(probe_pixels(backbone.preprocessing.size))
    expected, weights = original(images.clone()).float(), backbone.network.export()
    if expected.dim() != 2 or len(expected) != len(images) or not expected.shape[1]:
        raise UnfitBackboneError(f"for 2 images it gives the shape {list(expected.shape)}, and not [2, features].")
    if not expected.isfinite().all():
        raise UnfitBackboneError("its features are not finite numbers.")
    rebuilt = backbone.network.rebuild(json.loads(json.dumps(backbone.network.config)), weights).eval()
    first, second = rebuilt(images.clone()), rebuilt(images.clone())
    limit = _MAX_DIFFERENCE * expected.abs().max()
    if not (first - second).abs().max() <= limit:
        raise UnfitBackboneError("it gives other features each time that it sees an image.")
    if first.shape != expected.shape or not (first - expected).abs().max() <= limit:
        raise UnfitBackboneError("rebuilt from what would be stored, it gives other features than the original.")
    return weights
