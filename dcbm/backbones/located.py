"""A backbone that also finds regions, and adds what it pools there to its features."""

import base64
from collections.abc import Mapping
from dataclasses import dataclass

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from dcbm.answers import Place
from dcbm.backbones.networks import Network
from dcbm.method.core.regions import TOKEN_WIDTH, Locator, Sighting, blocks, point_map, pooled, surroundings

PlacesByNumber = Mapping[int, Place | None]

_SURE = 1e4


@dataclass(frozen=True)
class LocatorRecord:
    weights: str  # safetensors, in base64: it is small, and so travels with its backbone's record
    side: int  # of its maps
    regions: tuple[str, ...] = ()  # without any, the features end in all patch tokens
    second_look: bool = False

    @classmethod
    def of(
        cls, locator: Locator, side: int, regions: tuple[str, ...] = (), second_look: bool = False
    ) -> "LocatorRecord":
        state = {name: value.cpu().half().contiguous() for name, value in locator.state_dict().items()}
        return cls(base64.b64encode(safetensors.torch.save(state)).decode(), side, regions, second_look)

    def locator(self) -> Locator:
        return Locator(**safetensors.torch.load(base64.b64decode(self.weights)))

    @property
    def block(self) -> int:
        return TOKEN_WIDTH * (1 + self.second_look) + 1

    def width(self, base: int) -> int:
        if not self.regions:
            return base + self.side**2 * TOKEN_WIDTH
        return base + len(self.regions) * (self.block + base * self.second_look)


def locate(
    network: Network, locator: Locator, images: Tensor, size: int, places: PlacesByNumber | None = None
) -> tuple[Tensor, Sighting]:
    """`images` are normalised. If they are larger than `size`, each region gets a second look, in their detail.

    `places` overrule the locator, for one image.
    """
    second_look = images.shape[-1] > size
    features, patches = network.with_patches(_resized(images, size) if second_look else images)
    with torch.autocast(images.device.type, enabled=False):
        tokens = locator.tokens(patches)
        sighting = _overruled(locator(tokens), places or {})
        if not len(locator.weight):
            return torch.cat([features.float(), tokens.flatten(1)], 1), sighting
        parts, closer = [pooled(tokens, sighting.maps)], []
    if second_look:
        boxes = (surroundings(sighting.maps) * images.shape[-1]).round().long().transpose(0, 1).tolist()
        looks = [network.with_patches(_crops(images, own, size)) for own in boxes]
        closer = [own * (sighting.presence[:, [region]] > 0) for region, (own, _) in enumerate(looks)]
        parts.append(torch.stack([locator.tokens(own).float().mean((1, 2)) for _, own in looks], 1))
    return torch.cat([features, *closer, blocks(sighting, *parts)], 1).float(), sighting


def _overruled(sighting: Sighting, places: PlacesByNumber) -> Sighting:
    for region, place in places.items():
        sighting.presence[:, region] = _SURE if place else -_SURE
        if place:
            sighting.maps[:, region] = point_map(*place, sighting.maps.shape[-1]).to(sighting.maps.device)
    return sighting


def _crops(images: Tensor, boxes: list[list[list[int]]], size: int) -> Tensor:
    cut = (
        image[None, :, top:bottom, left:right]
        for image, ((left, top), (right, bottom)) in zip(images, boxes, strict=True)
    )
    return torch.cat([_resized(crop, size) for crop in cut])


def _resized(images: Tensor, size: int) -> Tensor:
    return functional.interpolate(images, (size, size), mode="bicubic", antialias=True)
