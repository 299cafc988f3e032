"""The one decoder behind import, the commands and the service."""

import io
import math
import re
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError
from pillow_heif import register_heif_opener

from dcbm.data.metadata import bare_heif, bare_jpeg, bare_png, bare_webp
from dcbm.data.scans import (
    AS_STORED,
    ImageTooLargeError,
    NotAnImageError,
    Rendering,
    Samples,
    Scan,
    UnreadableImageError,
    check_size,
    damaged,
    measured,
    only_first,
    too_many_pixels,
    unsupported,
)
from dcbm.data.vectors import Vector, is_vector, read_vector

MAX_BYTES = 200_000_000
FORMAT_NAMES = "JPEG, PNG, TIFF, WebP, BMP, HEIC or DICOM"
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp"),
    *(".heic", ".heif", ".dcm", ".dicom"),
)

_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "HEIF")
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|BM....\x00{4}|....ftyphei[cx]", re.DOTALL)
_DEEP_JPEG = re.compile(rb"\xff[\xc1-\xc3\xc9-\xcb]\x00[\x0b\x11][\x09-\x10]")  # a frame header with 9 to 16 bits
_DEEP_COLOUR_PNG = {b"\x10\x02": "RGB", b"\x10\x04": "LA", b"\x10\x06": "RGBA"}  # by bit depth and colour type
_ENOUGH_SIDE = 1024  # no backbone looks closer
_STRIP_PIXELS = 2_000_000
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

register_heif_opener()
# Blocks of this size go back to the system when freed. Smaller ones would stay with each thread that has decoded.
Image.core.set_block_size(2**26)
# Slide scanners embed colour profiles of several megabytes, and Pillow stops at one.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY
# Our own limit is checked instead, and Pillow's warning starts below it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def decode_image(data: bytes, name: str = "The image", rendering: Rendering = AS_STORED) -> Image.Image:
    """Decode to upright 8-bit RGB on white. `name` is what errors call the image.

    A very large image comes back smaller, with at least 1024 pixels on its shorter side.
    """
    return render(read_scan(data, name, rendering), name, rendering)


def decode_input(data: bytes, name: str, rendering: Rendering) -> Image.Image | Vector:
    """An image, or the vector that a model trained on features takes in its place."""
    width = rendering.vector_width
    return read_vector(data, width, name) if width else decode_image(data, name, rendering)


def normalise_image(image: Image.Image, name: str = "The image", rendering: Rendering = AS_STORED) -> Image.Image:
    """What `decode_image` does once the pixels are in memory. The caller's image is left as it is."""
    return render(_scan_of(image), name, rendering)


def read_scan(data: bytes, name: str, rendering: Rendering, *, whole: bool = False) -> Scan:
    """The first half of decoding. A large JPEG comes smaller, unless it is wanted `whole`."""
    check_byte_count(len(data), name)
    if rendering.vector_width:
        raise NotAnImageError("The model was trained on features. It takes vectors, and has no pictures to show.")
    if is_vector(data):
        raise NotAnImageError(f"{name} is an array of numbers, where an image file is needed.")
    with _as_damage(name):
        if is_dicom(data):
            from dcbm.data.dicom import read_dicom

            return read_dicom(data, name, own_window=rendering.range is None)
        if is_tiff(data):
            from dcbm.data.tiff import read_tiff

            return read_tiff(data, name, rendering.channels)
        return _read_with_pillow(data, name, whole)


def render(scan: Scan, name: str, rendering: Rendering) -> Image.Image:
    """In strips, so that a very large image is never held twice."""
    pixels = scan.pixels
    width, height = pixels.values.shape[1::-1] if isinstance(pixels, Samples) else pixels.size
    factor = max(1, min(width, height) // _ENOUGH_SIDE)
    rgb = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)))
    rows = factor * math.ceil(_STRIP_PIXELS / (factor * max(1, width)))
    with _as_damage(name):
        for top in range(0, height, rows):
            if isinstance(pixels, Samples):
                strip = replace(pixels, values=pixels.values[top : top + rows]).to_image(rendering.range, name)
            else:
                strip = pixels.crop((0, top, width, min(height, top + rows)))
            rgb.paste(_on_white(strip).reduce(factor), (0, top // factor))
        return upright(rgb, scan.orientation)


def upright(image: Image.Image, orientation: object) -> Image.Image:
    turn = _TURNS.get(orientation)
    return image if turn is None else image.transpose(turn)


def upright_size(data: bytes, name: str, rendering: Rendering) -> tuple[int, ...]:
    """Width and height."""
    scan = read_scan(data, name, rendering, whole=True)
    size = scan.pixels.values.shape[1::-1] if isinstance(scan.pixels, Samples) else scan.pixels.size
    return size[::-1] if scan.orientation in (5, 6, 7, 8) else size


def storable(data: bytes, name: str = "The image") -> bytes:
    """A file as the workspace keeps it: its pixels, untouched, and only what is needed to show them."""
    with _as_damage(name):
        if is_dicom(data):
            from dcbm.data.dicom import bare_dicom

            return bare_dicom(data, name)
        if is_tiff(data):
            from dcbm.data.tiff import bare_tiff

            return bare_tiff(data, name)
        if is_vector(data):
            return data
        image = _open(data, name)
        check_size(image.width, image.height, name)
        if image.format == "BMP":  # it has no metadata
            return data
        if image.format == "HEIF":
            return bare_heif(data)
        strip = {"PNG": bare_png, "WEBP": bare_webp}.get(image.format or "", bare_jpeg)
        if strip(data) == data:  # asking a PNG for its orientation decodes it
            return data
        orientation = _orientation(image)
        return strip(data, next((turn for turn in range(2, 9) if turn == orientation), None))


def stored_with_metadata(data: bytes, name: str = "The image") -> bytes:
    """A file as releases up to 0.2 kept it. Their datasets, reviews and erasures know it by this form's checksum."""
    if not is_dicom(data):
        return data
    from dcbm.data.dicom import without_identifiers

    with _as_damage(name):
        return without_identifiers(data, name)


def is_dicom(data: bytes) -> bool:
    return data[128:132] == b"DICM"


def is_tiff(data: bytes) -> bool:
    return data[:4] in (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")


def check_byte_count(count: int, name: str) -> None:
    if count > MAX_BYTES:
        raise ImageTooLargeError(f"{name} has {count:,} bytes, and the limit is {MAX_BYTES:,}. Save it smaller.")


@contextmanager
def _as_damage(name: str) -> Iterator[None]:
    """Parsers raise many types on damaged input. Their messages may quote the file, and so are left behind."""
    try:
        yield
    except (UnreadableImageError, ImportError):
        raise
    except Exception:
        raise damaged(name) from None


def _on_white(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image.convert("RGB")
    rgba, rgb = image.convert("RGBA"), Image.new("RGB", image.size, "white")
    rgb.paste(rgba, mask=rgba)
    return rgb


def _read_with_pillow(data: bytes, name: str, whole: bool) -> Scan:
    image = _open(data, name)
    check_size(image.width, image.height, name)
    # A JPEG's further pictures are previews and depth maps.
    cautions = () if image.format == "MPO" else only_first(getattr(image, "n_frames", 1), "frame")
    if image.format == "PNG" and (mode := _DEEP_COLOUR_PNG.get(data[24:26])):
        from imagecodecs import png_decode  # Pillow would keep only the upper 8 bits

        values = png_decode(data)
        return Scan(measured(values, "RGBA" if values.shape[2] == 4 else mode), _orientation(image), cautions=cautions)
    if not whole and image.format != "HEIF":  # where a draft would be its thumbnail
        image.draft(None, (_ENOUGH_SIDE, _ENOUGH_SIDE))
    return _scan_of(image, cautions)


def _open(data: bytes, name: str) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=_PILLOW_FORMATS)
    except Image.DecompressionBombError:
        raise too_many_pixels(name) from None
    except UnidentifiedImageError:
        if not _SIGNATURE.match(data):
            what = f"is not a {FORMAT_NAMES} image" if data else "is empty"
            raise NotAnImageError(f"{name} {what}. Save the picture as JPEG or PNG.") from None
        if data.startswith(b"\xff\xd8") and _DEEP_JPEG.search(data):
            raise unsupported(name, "a JPEG of more than 8 bits") from None
        raise
    except (OSError, ValueError) as error:
        if str(error).startswith("Unsupported BMP"):
            raise unsupported(name, "a rare kind of BMP") from None
        if "MAX_TEXT" in str(error):
            raise ImageTooLargeError(f"{name} has over 64 MB of colour profile or text. Save it without.") from None
        raise


def _scan_of(image: Image.Image, cautions: tuple[str, ...] = ()) -> Scan:
    image.load()  # first, because Pillow turns a TIFF as it loads it, and drops its tag
    pixels = measured(np.asarray(image), "L") if image.mode.startswith(("I", "F")) else image
    return Scan(pixels, _orientation(image), cautions=cautions)


def _orientation(image: Image.Image) -> object:
    """Cameras and editors leave damaged EXIF blocks in sound pictures, which viewers then show unturned."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return None
