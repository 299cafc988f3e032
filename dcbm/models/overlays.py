"""A region's map, drawn on its picture."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from dcbm.answers import Region
from dcbm.errors import DCBMError

_DIMMED = 0.35  # the brightness of what the map gives no weight


def write_overlays(folder: Path, stem: str, image: Image.Image, regions: Sequence[Region]) -> None:
    """A PNG for each visible region."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for number, region in enumerate(regions, 1):
            if region.visible:
                name = re.sub(r"[^\w-]+", "_", f"{stem[:60]}--{number}-{region.name[:40]}").rstrip("_-")
                overlay(image, region).save(folder / f"{name}.png")
    except OSError as error:
        raise DCBMError(f"Cannot write the overlays to {folder}: {error.strerror}. Name another folder.") from error


def overlay(image: Image.Image, region: Region) -> Image.Image:
    """All but the place is dimmed, and the peak has a ring."""
    weights = np.array(region.map, np.float32)
    light = Image.fromarray((255 * np.sqrt(weights / weights.max())).astype(np.uint8))
    dimmed = image.point(lambda level: round(_DIMMED * level))
    drawn = Image.composite(image, dimmed, light.resize(image.size, Image.Resampling.BICUBIC))
    centre, radius = (region.peak[0] * image.width, region.peak[1] * image.height), max(3, min(image.size) / 40)
    ImageDraw.Draw(drawn).circle(centre, radius, outline="#4c9aff", width=round(radius / 3))
    return drawn
