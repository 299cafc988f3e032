"""Image files without their metadata: no EXIF, XMP, comment, thumbnail or trailer.

Each function keeps a list of parts that is known to be about pixels, and copies them byte for byte. Encoding the
picture again would lose quality or take ten times the room, and its checksum would change with the encoder's version.
"""

import io
import re
import struct
import zlib
from collections.abc import Iterator

# In compressed data 0xFF is followed by a restart marker or, in JPEG and JPEG-LS alike, by a byte below 0x80.
_JPEG_MARKER = re.compile(rb"\xff[\x80-\xcf\xd8-\xfe]")
_START, _END, _JFIF, _COMMENT = b"\xff\xd8", b"\xff\xd9", b"\xff\xe0", b"\xff\xfe"
_JPEG_COLOUR_SEGMENTS = (b"ICC_PROFILE\0", b"Adobe", b"mrfx")
_CODESTREAM, _CODESTREAM_COMMENT, _FIRST_TILE = b"\xff\x4f", b"\xff\x64", b"\xff\x90"
_JP2_SIGNATURE = b"\0\0\0\x0cjP  "
_PNG_CHUNKS = b"IHDR PLTE IDAT IEND tRNS gAMA cHRM sRGB iCCP cICP sBIT bKGD pHYs acTL fcTL fdAT".split()
_WEBP_CHUNKS = (b"VP8X", b"VP8 ", b"VP8L", b"ALPH", b"ANIM", b"ANMF", b"ICCP")
_WEBP_HAS_EXIF, _WEBP_HAS_XMP = 0x08, 0x04
_HEIF_METADATA_ITEMS = (b"Exif", b"mime", b"uri ")


def bare_jpeg(data: bytes, orientation: int | None = None) -> bytes:
    kept = [_START]
    position = len(_START)
    while (found := _JPEG_MARKER.search(data, position)) and found.group() != _END:
        marker, start = found.group(), found.start()
        if kept[-1].startswith(b"\xff\xda"):  # compressed data follows the header of a scan
            kept.append(data[position:start])
        position = start + 2 + int.from_bytes(data[start + 2 : start + 4])
        body = data[start + 4 : position]
        if marker == _JFIF and body.startswith(b"JFIF\0"):
            kept.append(_jpeg_segment(_JFIF, body[:12] + bytes(2)))  # with a thumbnail of 0 by 0
        elif not (marker == _COMMENT or _JFIF <= marker <= b"\xff\xef") or body.startswith(_JPEG_COLOUR_SEGMENTS):
            kept.append(data[start:position])
    kept.append(data[position : found.end() if found else None])
    if orientation:
        kept.insert(2 if kept[1].startswith(_JFIF) else 1, _jpeg_segment(b"\xff\xe1", b"Exif\0\0" + _exif(orientation)))
    return b"".join(kept)


def bare_stream(data: bytes) -> bytes:
    """A frame of a DICOM file or a strip of a TIFF, where it is a whole JPEG or JPEG 2000 file."""
    if data.startswith(_START):
        return bare_jpeg(data)
    if data.startswith(_CODESTREAM):
        return _bare_codestream(data)
    if data.startswith(_JP2_SIGNATURE):
        boxes = ((kind, data[start:end]) for kind, start, end in _boxes(data, 0, len(data)))
        kept = [(kind, bare_stream(body)) for kind, body in boxes if kind in (b"jP  ", b"ftyp", b"jp2h", b"jp2c")]
        return b"".join(struct.pack(">I4s", len(body) + 8, kind) + body for kind, body in kept)
    return data


def bare_png(data: bytes, orientation: int | None = None) -> bytes:
    kept, position, kind = [data[:8]], 8, b""
    while position < len(data) and kind != b"IEND":
        kind, end = data[position + 4 : position + 8], position + 12 + int.from_bytes(data[position : position + 4])
        if kind in _PNG_CHUNKS:
            kept.append(data[position:end])
        position = end
    if orientation:
        chunk = b"eXIf" + _exif(orientation)
        kept.insert(2, (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4))
    return b"".join(kept)


def bare_webp(data: bytes, orientation: int | None = None) -> bytes:
    kept, position = bytearray(b"WEBP"), 12
    while position + 8 <= min(len(data), 8 + int.from_bytes(data[4:8], "little")):
        kind, size = struct.unpack_from("<4sI", data, position)
        end = position + 8 + size + size % 2
        if kind in _WEBP_CHUNKS:
            kept += data[position:end]
        position = end
    if kept[4:8] == b"VP8X":  # only this form can have metadata, and its flags say which
        kept[12] &= ~(_WEBP_HAS_EXIF | _WEBP_HAS_XMP)
        if orientation:
            kept[12] |= _WEBP_HAS_EXIF
            kept += struct.pack("<4sI", b"EXIF", len(_exif(orientation))) + _exif(orientation)
    return struct.pack("<4sI", b"RIFF", len(kept)) + kept


def bare_heif(data: bytes) -> bytes:
    """Its parts are found by their offsets, so metadata is overwritten where it lies. The turn is no part of it."""
    bare = bytearray(data)
    for kind, start, end in _boxes(data, 0, len(data)):
        if kind == b"meta":
            for offset, length in _heif_metadata(data, start + 4, end):
                bare[offset : offset + length] = bytes(len(bare[offset : offset + length]))
        elif kind not in (b"ftyp", b"mdat", b"moov"):  # such as the video of a motion photo
            bare[start:end] = bytes(end - start)
    return bytes(bare)


def _exif(orientation: int) -> bytes:
    """An EXIF block with this one tag."""
    return b"MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x0112, 3, 1, orientation, 0, 0)


def _jpeg_segment(marker: bytes, body: bytes) -> bytes:
    return marker + (len(body) + 2).to_bytes(2) + body


def _bare_codestream(data: bytes) -> bytes:
    kept, position = [_CODESTREAM], len(_CODESTREAM)
    while position < len(data) and (marker := data[position : position + 2]) != _FIRST_TILE:
        end = position + 2 + int.from_bytes(data[position + 2 : position + 4])
        if marker != _CODESTREAM_COMMENT:
            kept.append(data[position:end])
        position = end
    return b"".join(kept) + data[position:]


def _boxes(data: bytes, position: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """The type of each box of a HEIF or JP2 file, and where its body starts and ends."""
    while position + 8 <= end:
        size, kind = struct.unpack_from(">I4s", data, position)
        start = position + 8
        if size == 1:
            size, start = int.from_bytes(data[start : start + 8]), start + 8
        position = min(end, max(start, position + size)) if size else end
        yield kind, start, position


def _heif_metadata(data: bytes, start: int, end: int) -> Iterator[tuple[int, int]]:
    """The offset and length of each piece of metadata that the `meta` box lists."""
    boxes = {kind: (first, last) for kind, first, last in _boxes(data, start, end)}
    first, last = boxes[b"iinf"]
    items = set()
    for _, entry, _ in _boxes(data, first + (8 if data[first] else 6), last):
        after_id = entry + (8 if data[entry] > 2 else 6)
        if data[after_id + 2 : after_id + 6] in _HEIF_METADATA_ITEMS:
            items.add(int.from_bytes(data[entry + 4 : after_id]))

    table = io.BytesIO(data[slice(*boxes[b"iloc"])])

    def number(size: int) -> int:
        return struct.unpack(">Q", bytes(8 - size) + table.read(size))[0]  # fails where the table is cut short

    version = number(4) >> 24
    (offset_size, length_size), (base_size, index_size) = divmod(number(1), 16), divmod(number(1), 16)
    id_size = 4 if version > 1 else 2
    for _ in range(number(id_size)):
        item, is_in_idat = number(id_size), version and number(2) & 15 == 1
        number(2)
        base = number(base_size) + (boxes[b"idat"][0] if is_in_idat else 0)
        for _ in range(number(2)):
            number(index_size if version else 0)
            offset, length = number(offset_size), number(length_size)
            if item in items:
                yield base + offset, length
