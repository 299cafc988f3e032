"""TIFF files of any layout: planar, white-is-zero, float, with many bands, or with a channel on each page."""

import io
import json
import logging
import math
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffPage, TiffPageSeries

from dcbm.data.pixel_budget import wait_for_room
from dcbm.data.scans import (
    MAX_PIXELS,
    Caution,
    ImageTooLargeError,
    NotAnImageError,
    Rendering,
    Samples,
    Scan,
    caution_if,
    check_size,
    damaged,
    measured,
    unsupported,
)
from dcbm.data.tiff_copy import copy_pages, pages_of_series, segments

_MAX_VALUES = 4 * MAX_PIXELS
_MAX_BANDS_LAST = 16
_COLOUR_MODES: dict[int, str] = {
    PHOTOMETRIC.MINISBLACK: "L",
    PHOTOMETRIC.MINISWHITE: "L",
    PHOTOMETRIC.PALETTE: "P",
    PHOTOMETRIC.RGB: "RGB",
    PHOTOMETRIC.SEPARATED: "CMYK",
    PHOTOMETRIC.YCBCR: "YCbCr",
    PHOTOMETRIC.CIELAB: "LAB",
}
_OME_FILE = re.compile(r"<(?:\w+:)?UUID\b[^<>]*>[^<]*")  # where a plane lies

# It logs what it finds odd in a file. What matters is raised.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


def read_tiff(data: bytes, name: str, rendering: Rendering) -> Scan:
    channels, is_part = rendering.channels, _is_one_of_a_set(data)
    with _opened(data, alone=is_part and not rendering.as_in_0_2) as file:
        page = file.pages.first
        mode = _check_page(page, len(data), name)
        bands, pages = _read_bands(file, name, pages_are_bands=channels is not None and mode == "L")
        cautions = caution_if(pages > 1, Caution.FIRST_PAGE) | caution_if(is_part, Caution.ONE_OF_A_SET)
        if mode == "P":
            samples = _from_palette(bands[..., 0], page)
        elif channels and bands.shape[2] > 1 and mode in ("L", "RGB"):
            samples = _chosen(bands, channels, page, name)
        else:
            samples, about_bands = _usual(bands, mode, page)
            cautions |= about_bands
        return Scan(samples, page.tags.valueof("Orientation"), cautions=cautions)


def bare_tiff(data: bytes, name: str) -> bytes:
    """The pages that `read_tiff` can use, without metadata. A slide's label, which is a page of another size, goes."""
    is_part = _is_one_of_a_set(data)
    with _opened(data, alone=is_part) as file:
        series, first = file.series[0], file.pages.first
        _check_page(first, len(data), name)
        if _axes_with_bands(series):  # this takes the place of OME's or ImageJ's description, which holds much more
            description = json.dumps({"shape": series.shape, "axes": series.axes})
            bare = copy_pages(data, pages_of_series(data, series), description)
        else:
            pages = [page.aspage() for page in file.pages]
            alike = [page for page in pages if page is first or (page.shape == first.shape and not page.is_reduced)]
            bare = copy_pages(data, [(page, segments(data, page)) for page in alike])
    if not _same_bands(data, bare, name, alone=is_part):
        raise unsupported(name, "a TIFF whose picture cannot be separated from its metadata")
    return bare


def _is_one_of_a_set(data: bytes) -> bool:
    """OME-TIFF may spread one image over files, as with one for each channel."""
    with TiffFile(io.BytesIO(data)) as file:
        description = file.ome_metadata or ""
    return "BinaryOnly" in description or len(set(_OME_FILE.findall(description))) > 1


def _opened(data: bytes, alone: bool) -> TiffFile:
    """`alone` gives the file's own pages. By its OME description, the other files' would be there too, all black."""
    return TiffFile(io.BytesIO(data), is_ome=False if alone else None)


def _same_bands(one: bytes, other: bytes, name: str, alone: bool) -> bool:
    with _opened(one, alone) as file, TiffFile(io.BytesIO(other)) as other_file:
        bands, other_bands = (_read_bands(each, name, pages_are_bands=False)[0] for each in (file, other_file))
    return np.array_equal(bands, other_bands, equal_nan=bands.dtype.kind == "f")


def _check_page(page: TiffPage, size: int, name: str) -> str:
    """Its colour mode, once decompressed."""
    ends = [offset + count for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if not ends or max(ends) > size:
        raise damaged(name)
    _check_values(page.size, name)
    _check_values(math.prod(page.chunks), name)
    if page.photometric not in _COLOUR_MODES:
        raise unsupported(name, f"a TIFF with the colour model {getattr(page.photometric, 'name', page.photometric)}")
    if page.compression not in TIFF.DECOMPRESSORS:
        raise unsupported(name, f"a TIFF with the compression {getattr(page.compression, 'name', page.compression)}")
    if page.dtype is None or page.dtype.kind not in "buif":
        raise unsupported(name, "a TIFF whose samples are not plain numbers")
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
        return "RGB"
    return _COLOUR_MODES[page.photometric]


def _check_values(count: int, name: str) -> None:
    if count > _MAX_VALUES:
        raise ImageTooLargeError(f"{name} has more than the limit of {_MAX_VALUES:,} values. Crop it, or save fewer.")
    wait_for_room(count // 4)


def _read_bands(file: TiffFile, name: str, pages_are_bands: bool) -> tuple[NDArray[np.generic], int]:
    """[height, width, bands] of the first picture, and the number of pictures in the file."""
    series, first = file.series[0], file.pages.first
    if axes := _axes_with_bands(series):
        check_size(series.shape[axes.index("X")], series.shape[axes.index("Y")], name)
        _check_values(series.size, name)
        return _first_picture(series.asarray(maxworkers=1), axes)
    check_size(first.imagewidth, first.imagelength, name)
    pages = [page for page in file.pages if not page.aspage().is_reduced]  # a pyramid's smaller copies lose nothing
    if pages_are_bands and first.ndim == 2:
        alike = [page for page in pages if page.shape == first.shape]
        _check_values(len(alike) * first.size, name)
        return np.stack([page.asarray(maxworkers=1) for page in alike], axis=-1), 1
    try:
        bands, planes = _first_picture(first.asarray(maxworkers=1), first.axes)
    except NotImplementedError:
        raise unsupported(name, "a TIFF with a rare way to pack its samples") from None
    pictures = [page for page in pages if 2 * page.size > first.size]  # and no thumbnail or slide's label
    return bands, max(planes, len(pictures), series.size // first.size)


def _axes_with_bands(series: TiffPageSeries) -> str | None:
    """The axes of a series whose pages together are one picture."""
    if series.axes == "QYX" and series.shape[2] <= _MAX_BANDS_LAST < min(series.shape[:2]):
        return "YXS"  # an array with its bands last, which was saved with a page for each row
    return series.axes if "C" in series.axes else None


def _first_picture(values: NDArray[np.generic], axes: str) -> tuple[NDArray[np.generic], int]:
    order = [axes.index(axis) for axis in "YXCS" if axis in axes]
    others = [position for position in range(len(axes)) if position not in order]
    picture = values.transpose(others + order)[(0,) * len(others)]
    return picture.reshape(*picture.shape[:2], -1), values.size // picture.size


def _from_palette(entries: NDArray[np.generic], page: TiffPage) -> Samples:
    palette = np.asarray(page.colormap).T
    palette = palette >> 8 if palette.max() > 255 else palette  # some programs write 8 bits into the 16
    return measured(palette.astype(np.uint8)[entries.astype(np.intp)], "RGB", 8)


def _chosen(bands: NDArray[np.generic], channels: tuple[int, ...], page: TiffPage, name: str) -> Samples:
    if max(channels) > bands.shape[2]:
        raise NotAnImageError(
            f"{name} has {bands.shape[2]} channels, and the dataset's plan asks for channel {max(channels)}. "
            "Export it with all channels, or correct the plan."
        )
    chosen = bands[..., [channel - 1 for channel in channels]]
    if len(channels) == 2:
        chosen = np.pad(chosen, ((0, 0), (0, 0), (0, 1)))
    return _samples(chosen, "L" if len(channels) == 1 else "RGB", page)


def _usual(bands: NDArray[Any], mode: str, page: TiffPage) -> tuple[Samples, Caution]:
    """The bands that the tags describe; of grey ones, the first three as red, green and blue."""
    count, colours = bands.shape[2], {"L": 1, "CMYK": 4}.get(mode, 3)
    extra = page.extrasamples[0] if page.extrasamples else EXTRASAMPLE.UNASSALPHA if mode == "RGB" else None
    if mode in ("L", "RGB") and count == colours + 1 and extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA):
        samples = _samples(bands, "RGBa" if (mode, extra) == ("RGB", EXTRASAMPLE.ASSOCALPHA) else f"{mode}A", page)
        see_through = (bands[..., -1] > 0) & (bands[..., -1] < samples.full_range[1])
        return samples, caution_if(see_through.mean() > 0.5, Caution.PALED)
    if mode == "L" and count > 1:
        colours = min(count, 3)
        samples = _chosen(bands, tuple(range(1, colours + 1)), page, "")
    else:
        samples = _samples(bands[..., :colours], mode, page)
    dropped = bands[..., colours:]
    return samples, caution_if(dropped.size and dropped.min() != dropped.max(), Caution.FIRST_CHANNELS)


def _samples(bands: NDArray[np.generic], mode: str, page: TiffPage) -> Samples:
    bits = page.bitspersample if isinstance(page.bitspersample, int) else 8  # RGB565 is unpacked to 8 bits
    return measured(bands, mode, bits, inverted=page.photometric == PHOTOMETRIC.MINISWHITE)
