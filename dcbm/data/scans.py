"""An image file's pixels as they were measured, and how they become the 8-bit picture that a model sees."""

import math
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dcbm.data.pixel_budget import wait_for_room
from dcbm.errors import DCBMError

MAX_PIXELS = 120_000_000
MAX_ASPECT = 100  # backbones enlarge the shorter side, which would blow a thin strip up


class UnreadableImageError(DCBMError):
    """The bytes cannot be used as an image. Subclasses say why."""


class NotAnImageError(UnreadableImageError):
    """The bytes are in none of the formats and layouts that are read."""


class BrokenImageError(UnreadableImageError):
    """The bytes start as an image, but are cut short or damaged."""


class ImageTooLargeError(UnreadableImageError):
    """The image is past the stated limits."""


@dataclass(frozen=True)
class Rendering:
    """One dataset's way to show its scans. It leaves an 8-bit PNG alone, so a rendered picture can be stored as one."""

    range: tuple[float, float] | None = None  # black and white, in images of more than 8 bits
    channels: tuple[int, ...] | None = None  # a TIFF's bands or pages, from 1: grey, or red, green and blue
    vector_width: int | None = None  # its rows are vectors of so many features, and no images
    windowless_range: tuple[float, float] | Literal["own"] | None = None  # like `range`, but spares DICOM's windows
    # Release 0.2 drew some DICOM and OME-TIFF files wrongly. What it stored keeps that drawing, and its cache.
    as_in_0_2: bool = field(default=False, compare=False)
    redrawn: bool = False  # it has files of those kinds, and so shares no cache with the old drawing

    def __post_init__(self) -> None:
        for key, limits in (("range", self.range), ("windowless_range", self.windowless_range)):
            if limits and limits != "own" and not (all(map(math.isfinite, limits)) and limits[0] < limits[1]):
                raise ValueError(f"{key} takes the value for black and a higher one for white, such as [0, 4095]")
        if self.channels is not None and not (1 <= len(self.channels) <= 3 and min(self.channels) >= 1):
            raise ValueError("channels takes one to three numbers, counted from 1, such as [3, 2, 1]")


AS_STORED = Rendering()


class Caution(Flag):
    """Why a picture may not be what its file was meant to show. A prediction's state has room for seven."""

    FIRST_FRAME = auto()
    FIRST_PAGE = auto()
    FIRST_CHANNELS = auto()
    PALED = auto()
    ONE_OF_A_SET = auto()
    BLANK = auto()

    @property
    def clauses(self) -> list[str]:
        """Each completes "In 3 images, ..."."""
        return [_CLAUSES[each] for each in self]

    @property
    def sentences(self) -> list[str]:
        return [f"{clause[0].upper()}{clause[1:]}." for clause in self.clauses]


NO_CAUTION = Caution(0)
_CLAUSES = {
    Caution.FIRST_FRAME: "only the first of several frames is used",
    Caution.FIRST_PAGE: "only the first of several pages is used",
    Caution.FIRST_CHANNELS: "only the first few of the channels are used",
    Caution.PALED: "the last band is tagged as transparency, and pales most of the picture",
    Caution.ONE_OF_A_SET: "the channels or planes that lie in the other files of an OME-TIFF set are missing",
    Caution.BLANK: "the picture comes out nearly blank",
}


@dataclass(frozen=True)
class Samples:
    values: NDArray[np.generic]  # [height, width, bands]
    mode: str  # Pillow's name for the bands
    full_range: tuple[float, float]  # black and white, as the file has them
    deep: bool  # whether a dataset's range takes the place of `full_range`
    inverted: bool = False  # the lowest value is white

    @property
    def has_alpha(self) -> bool:
        return self.mode in ("LA", "RGBA", "RGBa")

    def measurements(self) -> NDArray[Any]:
        """Without transparency, and without the missing data and padding that floats mark as not finite."""
        values = self.values[..., :-1] if self.has_alpha else self.values
        return values[np.isfinite(values)] if values.dtype.kind == "f" else values

    def extremes(self) -> tuple[float, float] | None:
        values = self.measurements()
        return (float(values.min()), float(values.max())) if values.size else None

    def to_image(self, chosen_range: tuple[float, float] | None, name: str) -> Image.Image:
        """One fixed scale for all images: stretching each by its own range would erase differences in brightness."""
        if self.deep and not chosen_range:
            self._check_within_full_range(name)
        limits = chosen_range if self.deep and chosen_range else self.full_range
        if self.mode != "L" and self.values.dtype == np.uint16 and limits == (0, 65535):
            bands = (self.values.astype(np.uint16) >> 8).astype(np.uint8)  # as Pillow and viewers show 16-bit colour
        else:
            bands = _to_eight_bits(self.values, limits)
            if self.has_alpha:
                bands[..., -1] = _to_eight_bits(self.values[..., -1], self.full_range)
        if self.inverted:
            colours = bands[..., :-1] if self.has_alpha else bands
            np.subtract(255, colours, out=colours)
        image = Image.frombytes(self.mode, (bands.shape[1], bands.shape[0]), bands.tobytes())
        return image.convert("RGBA") if self.mode == "RGBa" else image

    def _check_within_full_range(self, name: str) -> None:
        black, white = self.full_range
        lowest, highest = self.extremes() or self.full_range
        if lowest < black or highest > white:
            raise NotAnImageError(
                f"{name} has values outside {black:g} to {white:g}, so black and white are unknown. Save it with 8 or "
                "16 bits, or train on a dataset whose plan gives the range."
            )


@dataclass(frozen=True)
class Scan:
    pixels: Image.Image | Samples
    orientation: object = None  # as in EXIF
    cautions: Caution = NO_CAUTION
    unwindowed: Samples | None = None  # of a deep DICOM image that is shown in its own window
    is_dicom: bool = False
    burned_in: str = ""  # why it may show a patient's name; it completes "In 3 images, ..."

    @property
    def deep_samples(self) -> Samples | None:
        """The values that a window or a range must bring down to 8 bits, if it has such."""
        return self.pixels if isinstance(self.pixels, Samples) and self.pixels.deep else self.unwindowed


def measured(values: NDArray[np.generic], mode: str, bits: int = 16, inverted: bool = False) -> Samples:
    """Floats run from 0 to 1. Wider integers are mostly 16-bit data that a program has widened."""
    white = 1 if values.dtype.kind == "f" else 2 ** min(bits, 16) - 1
    bands = values.reshape(*values.shape[:2], -1)
    return Samples(bands, mode, (0, white), deep=bits > 8 or values.dtype.kind == "i", inverted=inverted)


def caution_if(condition: object, caution: Caution) -> Caution:
    return caution if condition else NO_CAUTION


def check_size(width: int, height: int, name: str) -> None:
    """Every reader calls it before it decodes."""
    if width * height > MAX_PIXELS:
        raise too_many_pixels(name)
    if max(width, height) > MAX_ASPECT * min(width, height):
        raise ImageTooLargeError(
            f"{name} is {width} by {height} pixels, and one side may be at most {MAX_ASPECT} times the other. Crop it."
        )
    wait_for_room(width * height)


def too_many_pixels(name: str) -> ImageTooLargeError:
    return ImageTooLargeError(f"{name} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down or crop it.")


def damaged(name: str) -> BrokenImageError:
    return BrokenImageError(f"{name} is truncated or damaged. Copy or export it again.")


def unsupported(name: str, what: str) -> NotAnImageError:
    return NotAnImageError(f"{name} is {what}, which dcbm does not read. Save it as PNG or as a plain TIFF.")


def _to_eight_bits(values: NDArray[np.generic], limits: tuple[float, float]) -> NDArray[np.uint8]:
    black, white = limits
    if values.dtype == np.uint8 and limits == (0, 255):
        return values.astype(np.uint8)
    with np.errstate(all="ignore"):  # what overflows is clipped
        scaled = values.astype(np.float32)
        scaled -= black
        scaled *= 255 / (white - black)
    return np.nan_to_num(scaled, copy=False).clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)
