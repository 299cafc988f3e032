"""A backbone that also finds regions, and adds what it sees there to its features."""

import base64
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from dcbm.backbones.networks import Network
from dcbm.data.marks import GivenMark, Mark
from dcbm.method.core.regions import (
    TOKEN_WIDTH,
    Locator,
    Sighting,
    blocks,
    boxes_around,
    point_map,
    pooled,
    squares_around,
)

PlacesByNumber = Mapping[int, GivenMark]

DETAIL = 2  # a second look is cut from the image at this many times the backbone's size

_SURE, _TINY = 1e4, 1e-30


@dataclass(frozen=True)
class LocatorRecord:
    weights: str  # safetensors, in base64: it is small, and so travels with its backbone's record
    side: int  # of its maps
    regions: tuple[str, ...] = ()  # without any, the features end in all patch tokens
    second_look: bool = False
    held_out: tuple[str, ...] = ()  # for each group of marked subjects, the scores that were learnt without it

    @classmethod
    def of(cls, locator: Locator, side: int, regions: tuple[str, ...] = (), held_out: Iterable[Locator] = ()) -> Self:
        scores = tuple(_packed({"weight": own.weight, "absence": own.absence}) for own in held_out)
        return cls(_packed(locator.state_dict()), side, regions, held_out=scores)

    def locator(self) -> Locator:
        return Locator(**_unpacked(self.weights))

    def without_group(self, group: int) -> Self:
        return replace(self, weights=_packed(_unpacked(self.weights) | _unpacked(self.held_out[group])), held_out=())

    @property
    def block(self) -> int:
        return TOKEN_WIDTH * (1 + self.second_look) + 1

    def width(self, base: int) -> int:
        if not self.regions:
            return base + self.side**2 * TOKEN_WIDTH
        return base + len(self.regions) * (self.block + base * self.second_look)


def map_of(marks: Iterable[Mark], side: int) -> Tensor:
    """[side, side], in which each mark that says where it is weighs 1."""
    weights = torch.zeros(side, side)
    for mark in marks:
        if mark.mask:
            cover = functional.adaptive_avg_pool2d(torch.from_numpy(mark.hits())[None].float(), side)[0]
            weights += cover / cover.sum()
        elif mark.x is not None and mark.y is not None:
            weights += point_map(mark.x, mark.y, side)
    return weights


def overruled(sighting: Sighting, places: PlacesByNumber) -> Sighting:
    for region, mark in places.items():
        sighting.presence[:, region] = _SURE if mark.present else -_SURE
        if mark.present:
            weights = map_of([mark], sighting.maps.shape[-1]).to(sighting.maps.device)
            # Inside a mask the locator still weighs the patches: the model has only learnt from maps like its own.
            weights = weights * (sighting.maps[:, region] + _TINY) if mark.mask else weights
            sighting.maps[:, region] = weights / weights.sum((-2, -1), keepdim=True)
    return sighting


def region_features(
    network: Network, locator: Locator, tokens: Tensor, sighting: Sighting, crops: Iterable[Tensor]
) -> Tensor:
    """What follows the whole image's features: those of each region's crop, if it has one, and the regions' blocks."""
    looks = [network.with_patches(crop) for crop in crops]
    with torch.autocast(tokens.device.type, enabled=False):
        parts = [pooled(tokens, sighting.maps)]
        if looks:
            parts.append(torch.stack([locator.tokens(patches).mean((1, 2)) for _, patches in looks], 1))
        closer = [own.float() * (sighting.presence[:, region, None] > 0) for region, (own, _) in enumerate(looks)]
        return torch.cat([*closer, blocks(sighting, *parts)], 1)


def square_crops(images: Tensor, maps: Tensor) -> list[Tensor]:
    """For each region, the square around it, 1 / DETAIL the size of `images`. Past the picture's edge it is grey."""
    size = images.shape[-1]
    steps, crops = (2 * torch.arange(size, device=images.device) + 1) / size - 1, []
    grid = torch.stack([steps.expand(size, size), steps[:, None].expand(size, size)], 2)
    with torch.autocast(images.device.type, enabled=False):
        centres, halves = squares_around(maps)
        for centre, half in zip(centres.unbind(1), halves.unbind(1), strict=True):
            places = 2 * (centre[:, None, None] + half[:, None, None] * grid) - 1
            crops.append(functional.avg_pool2d(functional.grid_sample(images, places, align_corners=False), DETAIL))
    return crops


def box_crops(images: Tensor, maps: Tensor) -> list[Tensor]:
    """The crops of a model that 0.2 trained. They end at whole pixels, which no ONNX graph can follow."""
    boxes = (boxes_around(maps) * images.shape[-1]).round().long().transpose(0, 1).tolist()
    return [
        torch.cat(
            [
                resized(image[None, :, top:bottom, left:right], images.shape[-1] // DETAIL)
                for image, ((left, top), (right, bottom)) in zip(images, own, strict=True)
            ]
        )
        for own in boxes
    ]


def resized(images: Tensor, size: int) -> Tensor:
    return functional.interpolate(images, (size, size), mode="bicubic", antialias=True)


def _packed(state: Mapping[str, Tensor]) -> str:
    halved = {name: value.cpu().half().contiguous() for name, value in state.items()}
    return base64.b64encode(safetensors.torch.save(halved)).decode()


def _unpacked(text: str) -> dict[str, Tensor]:
    return safetensors.torch.load(base64.b64decode(text))
