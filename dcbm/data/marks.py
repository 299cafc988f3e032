"""Marks: where a concept is in an image, as a point or a mask; or that it is not in the picture."""

import base64
import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dcbm.common.masks import mask_file
from dcbm.data.concepts import Concept, attributes
from dcbm.data.decoding import read_scan, upright
from dcbm.data.scans import AS_STORED, Samples
from dcbm.errors import DCBMError, unknown_name

MAX_REGIONS = 32
WHOLE_EDGE = 0.9  # a mask that holds this share of the picture's edge has most likely taken the ground
MASK_SIDE = 64
NEAR = 0.1  # of the image: a place this close to a marked point has found it

_JPEG_STEP = 85  # a JPEG mask is taken to have four levels at most, since compression blurs them


@dataclass(frozen=True)
class Mark:
    """Of the upright image. With neither a point nor a mask, it says "not in this picture"."""

    region: str  # a concept, a group, or a pattern with *
    x: float | None = None
    y: float | None = None
    mask: str | None = None  # MASK_SIDE rows of as many bits, in base64

    @classmethod
    def of_mask(cls, region: str, inside: NDArray[np.bool_]) -> "Mark":
        """An empty mask says that it is not there, and the smallest speck still keeps a cell."""
        if not inside.any():
            return cls(region)
        cover = np.asarray(Image.fromarray(inside.astype(np.float32)).resize((MASK_SIDE,) * 2, Image.Resampling.BOX))
        return cls(region, mask=base64.b64encode(np.packbits(cover >= cover.max() / 2).tobytes()).decode())

    @property
    def present(self) -> bool:
        return self.x is not None or self.mask is not None

    def hits(self) -> NDArray[np.bool_]:
        """[MASK_SIDE, MASK_SIDE]: the places that count as having found it."""
        if self.mask:
            return np.unpackbits(np.frombuffer(base64.b64decode(self.mask), np.uint8)).reshape(MASK_SIDE, -1) > 0
        y, x = (np.mgrid[:MASK_SIDE, :MASK_SIDE] + 0.5) / MASK_SIDE
        return self.is_near(x, y)

    def is_near(self, x: NDArray[np.float64] | float, y: NDArray[np.float64] | float) -> NDArray[np.bool_]:
        return np.hypot(x - (np.inf if self.x is None else self.x), y - (self.y or 0)) <= NEAR

    def is_hit_by(self, x: float, y: float) -> bool:
        row, column = (min(int(at * MASK_SIDE), MASK_SIDE - 1) for at in (y, x))
        return bool(self.hits()[row, column] if self.mask else self.is_near(x, y))


Marks = tuple[Mark, ...]  # of one image


@dataclass(frozen=True)
class GivenMark(Mark):
    """One that comes with an image at prediction."""

    size: tuple[int, int] | None = None  # of its mask, in pixels

    @classmethod
    def read(cls, region: str, given: object) -> "GivenMark":
        """From None, a point, a box or a mask."""
        if (file := mask_file(given)) is not None:
            inside, _ = read_mask(file, name := f"The mask of {region[:200]!r}")
            if edge_of(inside).mean() >= WHOLE_EDGE:
                raise DCBMError(
                    f"{name} holds the picture's whole edge, as a trimap or a mask on a white ground would. "
                    "Give it white on black. For the whole picture, give the box 0, 0, 1, 1."
                )
            return cls(region, mask=Mark.of_mask(region, inside).mask, size=(inside.shape[1], inside.shape[0]))
        if given is None:
            return cls(region)
        if not (isinstance(given, list | tuple) and len(given) in (2, 4)):
            raise DCBMError(
                f"The mark of {region[:200]!r} must be x and y, a box's left, top, right and bottom, or a mask."
            )
        check_place(region, given[:2])
        if len(given) == 2:
            return cls(region, float(given[0]), float(given[1]))
        check_place(region, given[2:])
        left, top, right, bottom = map(float, given)
        if left >= right or top >= bottom:
            raise DCBMError(f"The box of {region[:200]!r} is empty. Give its left, top, right and bottom, in turn.")
        return cls(region, mask=Mark.of_mask(region, _ellipse_in(left, top, right, bottom)).mask)

    def check_fits(self, width: int, height: int) -> None:
        """A mask may be scaled, as the image may have been, but not turned or cropped."""
        if self.size and abs(self.size[0] * height - self.size[1] * width) > width + height + sum(self.size):
            raise DCBMError(
                f"The mask of {self.region[:200]!r} is {self.size[0]} by {self.size[1]} pixels, which is not the "
                "shape of its image. Give one that covers the whole image, as it is shown."
            )


def _ellipse_in(left: float, top: float, right: float, bottom: float) -> NDArray[np.bool_]:
    """What a box is drawn around seldom reaches its corners."""
    y, x = (np.mgrid[:MASK_SIDE, :MASK_SIDE] + 0.5) / MASK_SIDE
    distances = np.hypot((2 * x - left - right) / (right - left), (2 * y - top - bottom) / (bottom - top))
    return distances <= max(1, distances.min())


def read_mask(
    data: bytes, name: str, chosen: list[float] | None = None
) -> tuple[NDArray[np.bool_], dict[float, float]]:
    """Unless values are `chosen`, inside is whatever is not black, transparent, or a palette's first colour."""
    scan = read_scan(data, name, AS_STORED, whole=True)
    if isinstance(pixels := scan.pixels, Samples):
        values, has_alpha = pixels.values, pixels.has_alpha
    else:
        values, has_alpha = np.atleast_3d(np.asarray(pixels)), pixels.mode in ("LA", "RGBA")
    if has_alpha:
        values = values[..., :-1] if values[..., -1].all() else values[..., -1:]
    level: NDArray[Any] = values[..., 0] if values.shape[2] == 1 else values.mean(2, np.float32).round()
    level = level * np.uint8(255) if level.dtype == bool else level
    is_lossy = data.startswith(b"\xff\xd8")  # a JPEG's black is not quite 0
    if chosen:
        error = _JPEG_STEP / 2 if is_lossy else 1e-3
        inside = np.any([np.isclose(level, value, rtol=0, atol=error) for value in chosen], 0)
    else:
        inside = (brightest := values.max(2)) > (brightest.max() / 2 if is_lossy else 0)
    levels = _levels(np.round(level / _JPEG_STEP) * _JPEG_STEP if is_lossy else level)
    return np.asarray(upright(Image.fromarray(inside), scan.orientation)), levels


def _levels(level: NDArray[Any]) -> dict[float, float]:
    """The ground is what most of the edge has."""
    step = max(1, min(level.shape) // 256)
    (values, counts), (at_edge, often) = (
        np.unique(v, return_counts=True) for v in (level[::step, ::step], edge_of(level))
    )
    shares = {float(values[each]): counts[each] / counts.sum() for each in np.argsort(-counts)[:4]}
    return {float(at_edge[often.argmax()]): 0.0} | shares


def edge_of(values: NDArray[Any]) -> NDArray[Any]:
    return np.concatenate([values[0], values[-1], values[:, 0], values[:, -1]])


def marks_as_text(marks: Marks) -> str | None:
    stated = [{key: value for key, value in asdict(mark).items() if value is not None} for mark in marks]
    return json.dumps(stated, ensure_ascii=False) if marks else None


def marks_from_text(text: str | None) -> Marks:
    return tuple(Mark(**fields) for fields in json.loads(text)) if text else ()


def matching(region: str, concepts: Sequence[Concept]) -> list[int]:
    """The positions of its concepts. One value of a group brings the others, and letter case does not count."""
    parts = [re.escape(part) for part in region.casefold().split("*")]
    # Atomic groups, or a pattern with many stars would take for ever.
    pattern = re.compile(
        parts[0] + "".join(f"(?>.*?{part})" for part in parts[1:-1]) + f".*{parts[-1]}" * ("*" in region)
    )
    found = {c.attribute for c in concepts if any(pattern.fullmatch(name.casefold()) for name in (c.name, c.attribute))}
    return [position for position, concept in enumerate(concepts) if concept.attribute in found]


def check_region(region: str, concepts: Sequence[Concept]) -> None:
    if matching(region, concepts):
        return
    if "*" in region:
        example = f", such as {concepts[0].attribute!r}" if concepts else ""
        raise DCBMError(f"The pattern {region[:200]!r} matches no concept. It must match a whole name{example}.")
    raise DCBMError(unknown_name("concept", region, attributes(concepts)))


def region_members(regions: Iterable[str], concepts: Sequence[Concept]) -> list[list[int]]:
    """The concepts that are read from each. One that several match goes to the narrowest."""
    matched = [matching(region, concepts) for region in regions]
    owners = {
        position: number
        for number, own in sorted(enumerate(matched), key=lambda each: (-len(each[1]), -each[0]))
        for position in own
    }
    return [[position for position in own if owners[position] == number] for number, own in enumerate(matched)]


def check_place(region: str, place: object) -> None:
    is_pair = isinstance(place, list | tuple) and len(place) == 2
    if place is not None and not (is_pair and all(isinstance(at, Real) and 0 <= float(at) <= 1 for at in place)):  # type: ignore[attr-defined]
        raise DCBMError(f"The mark of {region[:200]!r} is outside the picture. Give x and y as fractions from 0 to 1.")
