"""Pretrained backbones. Their weights are copied into the workspace once, so nothing later needs the hub."""

import copy
import json
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, astuple, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from pydantic import field_serializer
from torch import Tensor, nn
from torch.nn import functional

from dcbm.backbones import located
from dcbm.backbones.dinov2 import FrozenDinov2
from dcbm.backbones.from_module import ModuleNetwork
from dcbm.backbones.from_transformers import TransformersNetwork
from dcbm.backbones.hubs import HUB_FAMILIES, download
from dcbm.backbones.located import DETAIL, LocatorRecord, PlacesByNumber
from dcbm.backbones.networks import Network, Preprocessing, Unchanged, UnfitBackboneError
from dcbm.backbones.reading import Reading, ReadNetwork, offered_reading
from dcbm.data.decoding import decode_input
from dcbm.data.scans import Rendering
from dcbm.data.vectors import Vector
from dcbm.errors import DCBMError
from dcbm.method.core.devices import seeded
from dcbm.method.core.regions import Sighting
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.claims import adding
from dcbm.store.records import Record, digest, read_record, write_record

DEFAULT_BACKBONE = "facebook/dinov2-small"
FAMILIES: dict[str, type[Network]] = {kind.family: kind for kind in (*HUB_FAMILIES, ModuleNetwork, Unchanged)}

_MIN_SIZE, _MAX_SIZE = 16, 1024  # decoding keeps no more than that of a large image
_SIZED = re.compile(r"(.+)@([0-9]{1,9})(?:px)?")
_HUB_NAME = re.compile(r"\w[\w.-]*/[\w.@-]+")
_MAX_DIFFERENCE = 1e-3  # as a share of the largest feature

logger = logging.getLogger(__name__)


class BackboneRecord(Record):
    FORMAT = "dcbm.backbone"

    name: str
    family: str
    config: dict[str, Any]
    weights: str
    preprocessing: Preprocessing
    width: int
    locator: LocatorRecord | None = None
    reading: Reading | None = None  # without one, the features are the network's usual output

    @property
    def id(self) -> str:
        """The same for two backbones exactly when they give the same features."""
        if self.rendering.as_in_0_2:  # the same features, or else the other is `redrawn`
            return self.with_rendering(replace(self.rendering, as_in_0_2=False)).id
        fields = self.model_dump(mode="json", exclude={"name", "reading"} | (set() if self.locator else {"locator"}))
        if self.locator:
            del fields["locator"]["held_out"]
        return digest(fields | ({"blocks": list(map(astuple, self.reading.blocks))} if self.reading else {}))

    @property
    def public_name(self) -> str:
        """For what leaves the workspace. A local folder goes by its last part, since its path may name a person."""
        return self.name if _HUB_NAME.fullmatch(self.name) else Path(self.name).name

    @property
    def rendering(self) -> Rendering:
        return self.preprocessing.rendering

    def with_rendering(self, rendering: Rendering) -> "BackboneRecord":
        return self.model_copy(update={"preprocessing": replace(self.preprocessing, rendering=rendering)})

    def with_locator(self, locator: LocatorRecord) -> "BackboneRecord":
        """It sees the whole image, never a crop, so that a place in its maps is the same place in the picture."""
        uncropped, width = replace(self.preprocessing, resize=None), locator.width(self.without_locator().width)
        return self.model_copy(update={"locator": locator, "width": width, "preprocessing": uncropped})

    def with_detail(self) -> "BackboneRecord":
        """One that can take a second look. Its first is then the same with or without it, and is extracted once."""
        return self.model_copy(update={"preprocessing": replace(self.preprocessing, detail=DETAIL)})

    def with_second_look(self) -> "BackboneRecord":
        assert self.locator and self.preprocessing.detail == DETAIL
        return self.with_locator(replace(self.locator, second_look=True))

    @property
    def cuts_boxes(self) -> bool:
        """Whether it takes a second look as 0.2 did."""
        return self.looks > 1 and self.preprocessing.detail == 1

    @property
    def held_out(self) -> list["BackboneRecord"]:
        """For each group of marked subjects, the backbone whose regions were learnt without it."""
        if not (locator := self.locator):
            return []
        return [self.with_locator(locator.without_group(group)) for group in range(len(locator.held_out))]

    def without_locator(self) -> "BackboneRecord":
        if not (locator := self.locator):
            return self
        width = (self.width - locator.width(0)) // (locator.width(1) - locator.width(0))
        return self.model_copy(update={"locator": None, "width": width})

    @property
    def overview(self) -> list[int] | None:
        """The features that tell whether an image is familiar, if not all do. A second look's never do."""
        if self.reading:
            return self.reading.overview
        return list(range(self.without_locator().width)) if self.locator else None

    @property
    def reading_in_words(self) -> str | None:
        sentences = [f"It reads {self.public_name} by {self.reading.in_words()}."] if self.reading else []
        if regions := self.looks - 1:
            places = "its region" if regions == 1 else f"each of its {regions} regions"
            sentences.append(f"It takes a second, closer look at {places}.")
        return " ".join(sentences) or None

    def with_reading(self, reading: Reading) -> "BackboneRecord":
        width = self.locator.width(reading.width) if self.locator else reading.width
        return self.model_copy(update={"reading": reading, "width": width})

    def without_reading(self) -> "BackboneRecord":
        if not self.reading:
            return self
        output_only = Reading(self.reading.stages, self.reading.offered[-1:])
        return self.with_reading(output_only).model_copy(update={"reading": None})

    def with_all_blocks(self) -> "BackboneRecord":
        return self.with_reading(self.reading.of_all()) if self.reading else self

    @property
    def looks(self) -> int:
        """How many passes give its features: one of the whole image, and one for each second look."""
        return 1 + (len(self.locator.regions) * self.locator.second_look if self.locator else 0)

    @property
    def columns(self) -> NDArray[np.intp]:
        """Where its features are among those of `with_all_blocks`."""
        assert self.reading
        step, own = self.reading.of_all().width, self.reading.columns
        of_regions = np.arange(self.looks * step, self.with_all_blocks().width)
        return np.concatenate([*(look * step + own for look in range(self.looks)), of_regions])

    @field_serializer("preprocessing")
    def _without_usual_values(self, preprocessing: Preprocessing) -> dict[str, Any]:
        """`id` is a digest of this form. Sweeps and caches are stored under ids, so the form must not change."""
        fields = asdict(preprocessing)
        for later in ("windowless_range", "as_in_0_2", "redrawn"):
            if not fields["rendering"][later]:
                del fields["rendering"][later]
        if not any(fields["rendering"].values()):
            del fields["rendering"]
        if preprocessing.detail == 1:
            del fields["detail"]
        return fields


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


def backbone_for(store: Store, name: str | None, rendering: Rendering) -> BackboneRecord:
    """The backbone that a dataset is seen through."""
    if not (width := rendering.vector_width):
        return fetch_backbone(store, name).with_rendering(rendering)
    if name:
        raise DCBMError(f"The dataset holds features and no images, so it takes no backbone. Leave out {name!r}.")
    return BackboneRecord(
        name=f"{width:,} given features",
        family=Unchanged.family,
        config={},
        weights=put_blob(store, "backbones", Unchanged.rebuild({}, b"").export(), ".safetensors"),
        preprocessing=Preprocessing(0, (), (), rendering=rendering),
        width=width,
    )


def fetch_backbone(store: Store, name: str | None = None) -> BackboneRecord:
    """Find a backbone by its name or folder, with any @SIZE. A name keeps what the workspace first saw under it."""
    name = name or DEFAULT_BACKBONE
    source, size = _without_size(name)
    if Path(source).expanduser().is_dir():
        folder = str(Path(source).expanduser())
        # A folder such as anna/model must not pass for a name on a hub, which exports would give in full.
        return _download(store, f"./{folder}" if _HUB_NAME.fullmatch(folder) else folder, size)
    sized = name if size is None else f"{source}@{size}px"
    key = name_key(sized)
    if store.exists(key) and TransformersNetwork.may_be_misread(read_record(store, key, BackboneRecord).config):
        key = name_key(f"{sized} as its processor reads images")
    if not store.exists(key):
        logger.info("Fetching the backbone %s", name)
        with adding(store, "models", "", f"the download of {name}"):
            write_record(store, key, _download(store, source, size))
    return read_record(store, key, BackboneRecord)


def offering_blocks(store: Store, record: BackboneRecord) -> BackboneRecord:
    """That backbone with every block that it can be read by, or as it is if it shows no stages."""
    if record.reading or record.rendering.vector_width:
        return record.with_all_blocks()
    key = name_key(f"{record.id} with all its blocks")
    if not store.exists(key):
        backbone = load_backbone(store, record)
        reading = offered_reading(backbone.network, backbone.normalise(probe_pixels(backbone.size)))
        write_record(store, key, record.with_reading(reading) if reading else record)
    offered = read_record(store, key, BackboneRecord)  # stored under an id, which says neither of these
    return offered.model_copy(update={"name": record.name}).with_rendering(record.rendering)


def at_size(name: str | None, record: BackboneRecord, size: int) -> str | None:
    """The name of that backbone for another size of image; None if it has this one."""
    if size == record.preprocessing.size:
        return None
    if record.family == ModuleNetwork.family:
        raise DCBMError(f"{name} was stored for {record.preprocessing.size} pixels. Add it again for each size.")
    return f"{_without_size(name or DEFAULT_BACKBONE)[0]}@{check_size(size)}px"


def name_key(name: str) -> str:
    return f"backbones/names/{digest(name)}.json"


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


def check_size(size: int) -> int:
    if not (isinstance(size, int) and _MIN_SIZE <= size <= _MAX_SIZE):
        raise DCBMError(f"A backbone's input size is from {_MIN_SIZE} to {_MAX_SIZE} pixels, not {size!r}.")
    return size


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


def _without_size(name: str) -> tuple[str, int | None]:
    match = None if Path(name).expanduser().is_dir() else _SIZED.fullmatch(name)
    return (match[1], check_size(int(match[2]))) if match else (name, None)


def _download(store: Store, source: str, size: int | None) -> BackboneRecord:
    name = source if size is None else f"{source}@{size}px"
    try:
        # Unused layers that the checkpoint lacks start at random, and would otherwise change the backbone's id.
        with seeded(0):
            backbone = Backbone(name, *download(source, size))
            weights = checked_weights(backbone, backbone.network)
    except UnfitBackboneError as error:
        raise DCBMError(
            f"Cannot use the backbone {name!r}: {error}\n"
            "Check that its files are whole. If its makers load it with code of their own, do the same in Python and "
            "give the module to dcbm.add_backbone."
        ) from error
    except Exception as error:  # three libraries and their HTTP clients, with no base class in common
        cause = str(error).strip().partition("\n")[0]
        raise DCBMError(
            f"Cannot load the backbone {name!r}: {cause}\n"
            f"Check the name{'' if size is None else ' and the size'}, and that its hub (such as huggingface.co) can "
            "be reached; a gated model needs HF_TOKEN. "
            "Without a network, give --backbone a local folder that holds an image model."
        ) from error
    return store_backbone(store, backbone, weights)
