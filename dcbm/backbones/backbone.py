"""Pretrained backbones. Their weights are copied into the workspace once, so nothing later needs the hub."""

import logging
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from pydantic import field_serializer
from torch import Tensor, nn

from dcbm.backbones.hubs import FAMILIES, HubNetwork, Preprocessing, family_of
from dcbm.data.decoding import decode_image
from dcbm.data.scans import AS_STORED, Rendering
from dcbm.errors import DCBMError
from dcbm.method.devices import seeded
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import Record, digest, read_record, write_record

DEFAULT_BACKBONE = "facebook/dinov2-small"

logger = logging.getLogger(__name__)


class BackboneRecord(Record):
    FORMAT = "dcbm.backbone"

    name: str
    family: str
    config: dict[str, Any]
    weights: str
    preprocessing: Preprocessing
    width: int

    @property
    def id(self) -> str:
        """The same for two backbones exactly when they give the same features."""
        return digest(self.model_dump(mode="json", exclude={"name"}))

    @property
    def rendering(self) -> Rendering:
        return self.preprocessing.rendering

    def with_rendering(self, rendering: Rendering) -> "BackboneRecord":
        return self.model_copy(update={"preprocessing": replace(self.preprocessing, rendering=rendering)})

    @field_serializer("preprocessing")
    def _without_usual_rendering(self, preprocessing: Preprocessing) -> dict[str, Any]:
        """A record that has none keeps the id that it had before there were renderings."""
        fields = asdict(preprocessing)
        if preprocessing.rendering == AS_STORED:
            del fields["rendering"]
        return fields


class Backbone(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, name: str, network: HubNetwork, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.name = name
        self.network = network
        self.preprocessing = preprocessing
        self.register_buffer("mean", 255 * torch.tensor(preprocessing.mean).view(-1, 1, 1), persistent=False)
        self.register_buffer("std", 255 * torch.tensor(preprocessing.std).view(-1, 1, 1), persistent=False)
        self.eval()

    @property
    def device(self) -> torch.device:
        return self.mean.device

    def decode(self, data: bytes, name: str = "The image") -> Image.Image:
        """An image file, shown as those of the dataset were."""
        return decode_image(data, name, self.preprocessing.rendering)

    def prepare(self, image: Image.Image) -> Tensor:
        """An RGB image as pixels: [size, size, 3] of uint8."""
        size, resize = self.preprocessing.size, self.preprocessing.resize
        if resize is None:
            image = image.resize((size, size), Image.Resampling.BICUBIC, reducing_gap=3.0)
        else:
            image = ImageOps.fit(image, (size, size), Image.Resampling.BICUBIC, bleed=(1 - size / resize) / 2)
        return torch.from_numpy(np.array(image))

    def forward(self, pixels: Tensor) -> Tensor:
        """[rows, size, size, 3] of uint8 to [rows, width] of float32."""
        images = (pixels.to(self.device, non_blocking=True).permute(0, 3, 1, 2) - self.mean) / self.std
        return self.network(images).float()


def fetch_backbone(store: Store, name: str | None = None) -> BackboneRecord:
    """Find a backbone by its hub name or folder. A hub name keeps the revision that the workspace first saw."""
    name = name or DEFAULT_BACKBONE
    if Path(name).expanduser().is_dir():
        return store_backbone(store, _download(str(Path(name).expanduser())))
    key = f"backbones/names/{digest(name)}.json"
    if not store.exists(key):
        logger.info("Fetching the backbone %s", name)
        write_record(store, key, store_backbone(store, _download(name)))
    return read_record(store, key, BackboneRecord)


def store_backbone(store: Store, backbone: Backbone) -> BackboneRecord:
    size = backbone.preprocessing.size
    with torch.no_grad():
        width = backbone.eval()(torch.zeros(1, size, size, 3, dtype=torch.uint8)).shape[1]
    return BackboneRecord(
        name=backbone.name,
        family=backbone.network.family,
        config=backbone.network.config,
        weights=put_blob(store, "backbones", backbone.network.export(), ".safetensors"),
        preprocessing=backbone.preprocessing,
        width=width,
    )


def load_backbone(store: Store, record: BackboneRecord, device: torch.device | str = "cpu") -> Backbone:
    network = FAMILIES[record.family].rebuild(record.config, read_blob(store, record.weights))
    return Backbone(record.name, network, record.preprocessing).to(device)


def _download(name: str) -> Backbone:
    try:
        # Layers that the checkpoint lacks start at random, and would otherwise change the backbone's id.
        with seeded(0):
            return Backbone(name, *family_of(name).download(name))
    except Exception as error:  # three libraries and their HTTP clients, with no base class in common
        cause = str(error).strip().partition("\n")[0]
        raise DCBMError(
            f"Cannot load the backbone {name!r}: {cause}\n"
            "Check the name, and that its hub (such as huggingface.co) can be reached. "
            "Without a network, give --backbone a local folder that holds an image model."
        ) from error
