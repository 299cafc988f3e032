"""Masks as callers give them, and as they travel."""

import io
import os
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from dcbm.common.arrays import as_array
from dcbm.errors import DCBMError


def mask_file(mark: Any) -> bytes | None:
    """An image file, from a path, a PIL image or an array of rows. None for a mark of another kind."""
    if isinstance(mark, bytes):
        return mark
    if isinstance(mark, str | os.PathLike):
        try:
            return Path(mark).expanduser().read_bytes()
        except OSError as error:
            raise DCBMError(f"Cannot read the mask {mark}: {error.strerror}. Check the path.") from error
    if isinstance(mark, Image.Image):
        mark, is_lossy = ImageOps.exif_transpose(mark), mark.format == "JPEG"
        if is_lossy:  # its black is not quite 0
            mark = (levels := as_array(mark.convert("L"))) > levels.max() / 2
        elif mark.mode.startswith(("I", "F")):
            mark = as_array(mark)
        else:
            return _png(mark if mark.mode in ("1", "L", "P") else mark.convert("RGBA"))
    return _png(Image.fromarray(as_array(mark) > 0)) if getattr(mark, "ndim", 0) == 2 and min(mark.shape) else None


def _png(image: Image.Image) -> bytes:
    image.save(file := io.BytesIO(), "PNG")
    return file.getvalue()
