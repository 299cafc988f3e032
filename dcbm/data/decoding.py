"""The one decoder behind import, the commands and the service."""

import io
import re
import struct
import warnings

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from dcbm.errors import DCBMError

MAX_BYTES = 200_000_000
MAX_PIXELS = 120_000_000
MAX_ASPECT = 100  # backbones enlarge the shorter side, which would blow a thin strip up
SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp")

_FORMATS = ("JPEG", "PNG", "TIFF", "WEBP", "BMP")
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|II[*+]\x00|MM\x00[*+]|RIFF....WEBP|BM....\x00{4}", re.DOTALL)
_ENOUGH_SIDE = 1024  # no backbone looks closer
# ImageOps.exif_transpose also writes the EXIF block back, and fails on tags that it cannot write.
_TURNS: dict[object, Image.Transpose] = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# MAX_PIXELS is checked instead, and Pillow's warning starts below it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImageError(DCBMError):
    """The bytes cannot be used as an image. Subclasses say why."""


class NotAnImageError(UnreadableImageError):
    """The bytes are in none of the formats that are read."""


class BrokenImageError(UnreadableImageError):
    """The bytes start as an image, but are cut short or damaged."""


class ImageTooLargeError(UnreadableImageError):
    """The image is past the stated limits."""


def decode_image(data: bytes, name: str = "The image") -> Image.Image:
    """Decode to upright 8-bit RGB on white. `name` is what errors call the image.

    A very large image comes back smaller, with at least 1024 pixels on its shorter side.
    """
    check_byte_count(len(data), name)
    try:
        image = Image.open(io.BytesIO(data), formats=_FORMATS)
        _check_size(image, name)
        image.draft(None, (_ENOUGH_SIDE, _ENOUGH_SIDE))
        return normalise_image(image, name)
    except UnreadableImageError:
        raise
    except Image.DecompressionBombError:
        raise _too_many_pixels(name) from None
    except Exception as error:  # Pillow's parsers raise many types on damaged input
        if isinstance(error, UnidentifiedImageError) and not _SIGNATURE.match(data):
            what = "is not a JPEG, PNG, TIFF, WebP or BMP image" if data else "is empty"
            raise NotAnImageError(f"{name} {what}. Save the picture as JPEG or PNG.") from None
        raise BrokenImageError(f"{name} is truncated or damaged. Copy or export it again.") from error


def normalise_image(image: Image.Image, name: str = "The image") -> Image.Image:
    """What `decode_image` does once the pixels are in memory. The caller's image is left as it is."""
    image.load()  # first, because loading a TIFF turns it and drops its tag
    if image.mode.startswith(("I", "F")):
        rgb = _to_eight_bits(image, name).convert("RGB")
    elif image.has_transparency_data:
        rgba, rgb = image.convert("RGBA"), Image.new("RGB", image.size, "white")
        rgb.paste(rgba, mask=rgba)
    else:
        rgb = image if image.mode == "RGB" else image.convert("RGB")
    factor = min(rgb.size) // _ENOUGH_SIDE
    rgb = rgb.reduce(factor) if factor > 1 else rgb
    turn = _TURNS.get(_orientation(image))
    rgb = rgb.copy() if turn is None else rgb.transpose(turn)
    rgb.info = {}  # without the EXIF tag, so that nobody turns it again
    return rgb


def check_byte_count(count: int, name: str) -> None:
    if count > MAX_BYTES:
        raise ImageTooLargeError(f"{name} has {count:,} bytes, and the limit is {MAX_BYTES:,}. Save it smaller.")


def _check_size(image: Image.Image, name: str) -> None:
    if image.width * image.height > MAX_PIXELS:
        raise _too_many_pixels(name)
    if max(image.size) > MAX_ASPECT * min(image.size):
        raise ImageTooLargeError(
            f"{name} is {image.width} by {image.height} pixels, and one side may be at most {MAX_ASPECT} times "
            "the other. Crop it."
        )


def _too_many_pixels(name: str) -> ImageTooLargeError:
    return ImageTooLargeError(f"{name} has more than the limit of {MAX_PIXELS:,} pixels. Scale it down or crop it.")


def _orientation(image: Image.Image) -> object:
    """Cameras and editors leave damaged EXIF blocks in sound pictures, which viewers then show unturned."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return None


def _to_eight_bits(image: Image.Image, name: str) -> Image.Image:
    """One fixed scale for all images: stretching each by its own range would erase differences in brightness."""
    white = 1 if image.mode == "F" else 65535
    values = np.array(image, dtype=np.float32)
    if not (values.min() >= 0 and values.max() <= white):
        raise NotAnImageError(
            f"{name} has values outside 0 to {white}, so black and white are unknown. Save it with 8 or 16 bits."
        )
    values *= 255 / white
    return Image.fromarray(values.round(out=values).astype(np.uint8))
