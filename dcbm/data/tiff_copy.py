"""Copying a TIFF's pages, still compressed as they were, with only the tags that describe their pixels."""

import struct
from collections.abc import Sequence

from tifffile import COMPRESSION, DATATYPE, TIFF, TiffFrame, TiffPage, TiffPageSeries

from dcbm.data.metadata import bare_stream

Page = tuple[TiffPage, list[bytes]]  # where its tags come from, and its strips or tiles

_PIXEL_TAGS = (
    *("ImageWidth", "ImageLength", "ImageDepth", "BitsPerSample", "SamplesPerPixel", "SampleFormat", "ExtraSamples"),
    *("Compression", "Predictor", "FillOrder", "T4Options", "T6Options", "JPEGTables", "PlanarConfiguration"),
    *("RowsPerStrip", "TileWidth", "TileLength", "TileDepth", "Orientation", "XResolution", "YResolution"),
    *("ResolutionUnit", "PhotometricInterpretation", "ColorMap", "InkSet", "InterColorProfile", "ReferenceBlackWhite"),
    *("YCbCrCoefficients", "YCbCrSubSampling", "YCbCrPositioning"),
)
_DESCRIPTION, _STRIPS, _TILES = 270, (273, 279), (324, 325)  # tag codes; each pair is offsets and byte counts


def segments(data: bytes, page: TiffPage | TiffFrame, shift: int = 0) -> list[bytes]:
    places = zip(page.dataoffsets, page.databytecounts, strict=True)
    parts = [data[shift + offset : shift + offset + count] for offset, count in places]
    is_whole_file = page.compression in TIFF.IMAGE_COMPRESSIONS and page.compression != COMPRESSION.OJPEG
    return [bare_stream(part) for part in parts] if is_whole_file else parts


def pages_of_series(data: bytes, series: TiffPageSeries) -> list[Page]:
    key = series.keyframe
    if series.is_truncated:  # one page's tags stand for all, and the others' pixels follow its own
        return [(key, segments(data, key, number * key.nbytes)) for number in range(series.size // key.size)]
    absent = (key, [b""] * len(key.dataoffsets))
    return [absent if page is None else (page.aspage(), segments(data, page)) for page in series.pages]


def copy_pages(data: bytes, pages: Sequence[Page], description: str = "") -> bytes:
    order = "<" if data.startswith(b"II") else ">"
    file = bytearray(data[:2] + struct.pack(f"{order}HI", 42, 0))
    link = 4  # where the offset of the next page's tags goes

    def append(part: bytes) -> int:
        file.extend(bytes(len(file) % 2) + part)
        return len(file) - len(part)

    def longs(values: Sequence[int]) -> tuple[int, int, bytes]:
        return DATATYPE.LONG, len(values), struct.pack(f"{order}{len(values)}I", *values)

    for number, (page, parts) in enumerate(pages):
        tags: dict[int, tuple[int, int, bytes]] = {
            tag.code: (tag.dtype, tag.count, data[tag.valueoffset : tag.valueoffset + tag.valuebytecount])
            for tag in page.tags
            if tag.name in _PIXEL_TAGS
        }
        offsets, byte_counts = _TILES if page.is_tiled else _STRIPS
        tags[offsets] = longs([append(part) if part else 0 for part in parts])
        tags[byte_counts] = longs([len(part) for part in parts])
        if description and number == 0:
            tags[_DESCRIPTION] = DATATYPE.ASCII, len(description) + 1, description.encode() + b"\0"
        entries = struct.pack(f"{order}H", len(tags))
        for code, (kind, count, value) in sorted(tags.items()):
            inline = value if len(value) <= 4 else struct.pack(f"{order}I", append(value))
            entries += struct.pack(f"{order}HHI4s", code, kind, count, inline)
        struct.pack_into(f"{order}I", file, link, append(entries + bytes(4)))
        link = len(file) - 4
    return bytes(file)
