"""The one decoder behind import, the commands and the service."""

import io
import math
import re
import struct
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from dcbm.common.extras import require_extra
from dcbm.data.metadata import bare_heif, bare_jpeg, bare_png, bare_webp
from dcbm.data.scans import (
    AS_STORED,
    NO_CAUTION,
    Caution,
    ImageTooLargeError,
    NotAnImageError,
    Rendering,
    Samples,
    Scan,
    UnreadableImageError,
    caution_if,
    check_size,
    damaged,
    measured,
    too_many_pixels,
    unsupported,
)
from dcbm.data.vectors import Vector, is_vector, read_vector
from dcbm.errors import DCBMError

MAX_BYTES = 200_000_000
FORMAT_NAMES = "JPEG, PNG, TIFF, WebP, BMP, HEIC or DICOM"
SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".tif", ".tiff", ".webp", ".bmp"),
    *(".heic", ".heif", ".dcm", ".dicom"),
)

_PILLOW_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")
_HEIF = re.compile(rb"....ftyp(?:hei[cxms]|hev[cxms]|m[is]f1)", re.DOTALL)
# Without its preamble, a file starts with a tag of group 2 or 8, and then its two-letter type or a short length.
_BARE_DICOM = re.compile(rb"(?:DICM)?[\x02\x08]\0.\0(?:[A-Z]{2}|.\0\0\0)|\0\x08\0.[A-Z]{2}", re.DOTALL)
_OTHER_FORMATS = {
    "a NIfTI file": rb".{344}n[+i]1\0|....n[+i]2\0",
    "an NRRD file": rb"NRRD000",
    "a GIF": rb"GIF8[79]a",
    "a PDF": rb"%PDF-",
    "an AVIF image": rb"....ftypavi[fs]",
    "a JPEG 2000 image": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
}
_SIGNATURE = re.compile(rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|BM....\x00{4}|....ftyphei[cx]|.\x08\0.\0CS", re.DOTALL)
_DEEP_JPEG = re.compile(rb"\xff[\xc1-\xc3\xc9-\xcb]\x00[\x0b\x11][\x09-\x10]")  # a frame header with 9 to 16 bits
_DEEP_COLOUR_PNG = {b"\x10\x02": "RGB", b"\x10\x04": "LA", b"\x10\x06": "RGBA"}  # by bit depth and colour type
_ENOUGH_SIDE = 1024  # no backbone looks closer
_FEW_LEVELS = 16  # of 256
STRAY_SHARE = 0.005  # of a scan's pixels, at either end: hot pixels, and letters burned in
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


def decode_with_cautions(
    given: bytes | Image.Image, name: str, rendering: Rendering
) -> tuple[Image.Image | Vector, Caution]:
    """As `decode_input` or `normalise_image`, with what whoever reads the answer should know."""
    if isinstance(given, bytes) and rendering.vector_width:
        return read_vector(given, rendering.vector_width, name), NO_CAUTION
    scan = read_scan(given, name, rendering) if isinstance(given, bytes) else _scan_of(given)
    picture = render(scan, name, rendering)
    return picture, cautions_of(scan, picture)


def cautions_of(scan: Scan, picture: Image.Image) -> Caution:
    """A deep scan is blank if nearly all of it lies within a few levels. Any other picture, if it is all but black."""
    counts = np.reshape(picture.histogram(), (3, 256)).cumsum(1)
    if scan.deep_samples:
        darkest, brightest = ((counts <= share * counts[:, -1:]).sum(1) for share in (STRAY_SHARE, 1 - STRAY_SHARE))
        is_blank = (brightest - darkest).max() <= _FEW_LEVELS
    else:
        is_blank = (counts[:, _FEW_LEVELS] == counts[:, -1]).all()
    return scan.cautions | caution_if(is_blank, Caution.BLANK)


def normalise_image(image: Image.Image, name: str = "The image", rendering: Rendering = AS_STORED) -> Image.Image:
    """What `decode_image` does once the pixels are in memory. The caller's image is left as it is."""
    return render(_scan_of(image), name, rendering)


def read_scan(data: bytes, name: str, rendering: Rendering, *, whole: bool = False) -> Scan:
    """The first half of decoding. A large JPEG comes smaller, unless it is wanted `whole`."""
    check_byte_count(len(data), name)
    if rendering.vector_width:
        raise NotAnImageError("The model was trained on features. It takes vectors, and has no pictures to show.")
    if is_vector(data):
        raise NotAnImageError(f"{name} is a NumPy array, where an image is needed. Save the picture as PNG or TIFF.")
    with _as_damage(name):
        if is_dicom(data):
            from dcbm.data.dicom import read_dicom

            return read_dicom(data, name, rendering)
        if is_tiff(data):
            from dcbm.data.tiff import read_tiff

            return read_tiff(data, name, rendering)
        return _read_with_pillow(data, name, whole)


def render(scan: Scan, name: str, rendering: Rendering) -> Image.Image:
    """In strips, so that a very large image is never held twice."""
    pixels = scan.pixels
    width, height = pixels.values.shape[1::-1] if isinstance(pixels, Samples) else pixels.size
    factor = max(1, min(width, height) // _ENOUGH_SIDE)
    rgb = Image.new("RGB", (math.ceil(width / factor), math.ceil(height / factor)))
    rows = factor * math.ceil(_STRIP_PIXELS / (factor * max(1, width)))
    with _as_damage(name):
        limits = _limits(scan, rendering)
        for top in range(0, height, rows):
            if isinstance(pixels, Samples):
                strip = replace(pixels, values=pixels.values[top : top + rows]).to_image(limits, name)
            else:
                strip = pixels.crop((0, top, width, min(height, top + rows)))
            rgb.paste(_on_white(strip).reduce(factor), (0, top // factor))
        return upright(rgb, scan.orientation)


def _limits(scan: Scan, rendering: Rendering) -> tuple[float, float] | None:
    """Black and white for a deep image without a window. None leaves them to its file."""
    chosen, samples = rendering.range or rendering.windowless_range, scan.pixels
    # No import chose for DICOM files if it met none. Where its bits are a poor guide, one is then shown as in viewers.
    is_unforeseen = scan.is_dicom and not (chosen or rendering.redrawn or rendering.as_in_0_2)
    if chosen != "own" and not is_unforeseen:
        return chosen
    if not (isinstance(samples, Samples) and samples.deep and (extremes := samples.extremes())):
        return None
    (lowest, highest), (black, white) = extremes, samples.full_range
    fits = black <= lowest and highest <= white and not 0 < 4 * (highest - lowest) <= white - black
    return None if is_unforeseen and fits else (lowest, highest if highest > lowest else lowest + 1)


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
    return data[128:132] == b"DICM" or bool(_BARE_DICOM.match(data))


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
    cautions = caution_if(image.format != "MPO" and getattr(image, "n_frames", 1) > 1, Caution.FIRST_FRAME)
    if image.format == "PNG" and (mode := _DEEP_COLOUR_PNG.get(data[24:26])):
        from imagecodecs import png_decode  # Pillow would keep only the upper 8 bits

        values = png_decode(data)
        return Scan(measured(values, "RGBA" if values.shape[2] == 4 else mode), _orientation(image), cautions=cautions)
    if not whole and image.format != "HEIF":  # where a draft would be its thumbnail
        image.draft(None, (_ENOUGH_SIDE, _ENOUGH_SIDE))
    return _scan_of(image, cautions)


def _open(data: bytes, name: str) -> Image.Image:
    try:
        return Image.open(io.BytesIO(data), formats=_heif_format(name) if _HEIF.match(data) else _PILLOW_FORMATS)
    except Image.DecompressionBombError:
        raise too_many_pixels(name) from None
    except UnidentifiedImageError:
        if other := _other_format(data):
            raise unsupported(name, other) from None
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


def _heif_format(name: str) -> tuple[str, ...]:
    try:
        require_extra("heic")
    except DCBMError as error:
        raise NotAnImageError(f"{name} is a HEIC image. {error}") from None
    _register_heif()
    return ("HEIF",)


@cache
def _register_heif() -> None:
    from pillow_heif import register_heif_opener

    register_heif_opener()


def _other_format(data: bytes) -> str | None:
    start = data[:4096]
    with suppress(zlib.error):
        start = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(start, 512)  # as in .nii.gz
    return next((what for what, signature in _OTHER_FORMATS.items() if re.match(signature, start, re.DOTALL)), None)


def _scan_of(image: Image.Image, cautions: Caution = NO_CAUTION) -> Scan:
    image.load()  # first, because Pillow turns a TIFF as it loads it, and drops its tag
    pixels = measured(np.asarray(image), "L") if image.mode.startswith(("I", "F")) else image
    return Scan(pixels, _orientation(image), cautions=cautions)


def _orientation(image: Image.Image) -> object:
    """Cameras and editors leave damaged EXIF blocks in sound pictures, which viewers then show unturned."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, ValueError, struct.error):
        return None
