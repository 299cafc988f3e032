"""DICOM images. Only the tags that say how to show the pixels are ever parsed, so no other can be stored or logged."""

import io
import struct
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import imagecodecs
import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import (
    apply_color_lut,
    apply_modality_lut,
    apply_voi,
    apply_windowing,
    convert_color_space,
    get_decoder,
    pixel_array,
)
from pydicom.pixels.decoders.base import DecodeRunner

from dcbm.data.metadata import bare_stream
from dcbm.data.scans import Caution, NotAnImageError, Rendering, Samples, Scan, caution_if, check_size, unsupported

_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_COLOURS = ("Red", "Green", "Blue")
_PALETTE_TAGS = [
    pattern.format(f"{colour}PaletteColorLookupTable")
    for colour in _COLOURS
    for pattern in ("{}Descriptor", "{}Data", "Segmented{}Data")
]
_SCALE_TAGS = ("RescaleSlope", "RescaleIntercept", "WindowCenter", "WindowWidth", "VOILUTFunction")
_PLAIN_TAGS = (
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PlanarConfiguration", "PhotometricInterpretation"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "BurnedInAnnotation"),
    *_SCALE_TAGS,
    *_PALETTE_TAGS,
    *_PIXEL_TAGS,
)
_PADDING_TAGS = [(f"{kind}PixelPaddingValue", f"{kind}PixelPaddingRangeLimit") for kind in ("", "Float", "DoubleFloat")]
_TAGS_SINCE_0_3 = ("PresentationLUTShape", *(keyword for pair in _PADDING_TAGS for keyword in pair))
_TABLES = ("ModalityLUTSequence", "VOILUTSequence")
_FRAME_GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_KIND_TAGS = ("Modality", "SOPClassUID")  # read, and not stored
_SYNTAXES = {  # by whether the types are implicit, and whether the lowest byte comes first
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
_LOSSLESS_JPEG = (uid.JPEGLossless, uid.JPEGLosslessSV1)

Values = NDArray[Any]
Limits = tuple[float, float]  # black and white


def without_identifiers(data: bytes, name: str) -> bytes:
    """The same image as a DICOM file with no other tags, as release 0.2 kept it."""
    return _as_file(_image_tags(_read(data, name), as_in_0_2=True))


def bare_dicom(data: bytes, name: str) -> bytes:
    """With only the tags that say how to show it. A compressed frame is a file of its own, and loses its metadata."""
    tags = _image_tags(_read(data, name))
    if "PixelData" in tags and tags["PixelData"].is_undefined_length:
        _check_compression(tags.file_meta.TransferSyntaxUID, name)
        frames = list(generate_frames(tags.PixelData, number_of_frames=int(tags.get("NumberOfFrames") or 1)))
        tags.PixelData = encapsulate([bare_stream(frame) for frame in frames])
    return _as_file(tags)


def read_dicom(data: bytes, name: str, rendering: Rendering) -> Scan:
    """Where a `range` takes its window's place, a deep image keeps its measured values, such as Hounsfield units."""
    whole = _read(data, name)
    tags, unwindowed = _image_tags(whole, rendering.as_in_0_2), None
    check_size(tags.Columns, tags.Rows, name)
    _check_compression(tags.file_meta.TransferSyntaxUID, name)
    stored, bits = _first_frame(tags, name, rendering.as_in_0_2), tags.get("BitsStored", tags.BitsAllocated)
    if tags.PhotometricInterpretation == "PALETTE COLOR":
        samples = _from_palette(stored, tags, rendering.as_in_0_2)
    elif stored.ndim == 3:
        samples = Samples(stored, "RGB", (0, 2**bits - 1), deep=bits > 8 or stored.dtype.kind == "i")
    else:
        values, full_range = _rescaled(stored, tags, bits, rendering.as_in_0_2)
        samples = _grey(values, full_range, stored, tags, deep=bits > 8)
        if not (samples.deep and rendering.range) and (window := _windowed(values, full_range, tags, rendering)):
            samples, unwindowed = _grey(*window, stored, tags, deep=False), samples if samples.deep else None
    cautions = caution_if(int(tags.get("NumberOfFrames") or 1) > 1, Caution.FIRST_FRAME)
    return Scan(samples, cautions=cautions, unwindowed=unwindowed, is_dicom=True, burned_in=_burned_in(whole))


def _as_file(tags: Dataset) -> bytes:
    file = io.BytesIO()
    pydicom.dcmwrite(file, tags)
    return file.getvalue()


def _read(data: bytes, name: str) -> Dataset:
    """Some archives export a file without its preamble, or without the whole header that names its transfer syntax."""
    file = io.BytesIO(data if data[128:132] == b"DICM" else data.removeprefix(b"DICM"))
    wanted = [*_PLAIN_TAGS, *_TAGS_SINCE_0_3, *_TABLES, *_FRAME_GROUPS, *_KIND_TAGS]
    whole = pydicom.dcmread(file, force=True, specific_tags=wanted)
    if not any(keyword in whole for keyword in _PIXEL_TAGS):
        raise NotAnImageError(f"{name} is a DICOM file without a picture: a report, an index, or a file cut short.")
    if not (whole.get("Rows") and whole.get("Columns")):
        raise NotAnImageError(f"{name} is a DICOM file that does not say how large its picture is. Export it again.")
    if not whole.file_meta.get("TransferSyntaxUID"):
        if "PixelData" in whole and whole["PixelData"].is_undefined_length:
            raise unsupported(name, "a compressed DICOM file without the header that names its compression")
        whole.file_meta.TransferSyntaxUID = _SYNTAXES[whole.original_encoding]  # type: ignore[index]
    return whole


def _image_tags(whole: Dataset, as_in_0_2: bool = False) -> Dataset:
    tags = _copy(whole, _PLAIN_TAGS if as_in_0_2 else _PLAIN_TAGS + _TAGS_SINCE_0_3)
    of_frame = [  # of enhanced CT and MR
        whole[group][0][keyword][0]
        for group in _FRAME_GROUPS
        for keyword in ("PixelValueTransformationSequence", "FrameVOILUTSequence")
        if whole.get(group) and whole[group][0].get(keyword)
    ]
    for source in of_frame:
        tags.update(_copy(source, _SCALE_TAGS))
    for source in [whole] if as_in_0_2 else [whole, *of_frame]:
        for keyword in filter(source.get, _TABLES):
            setattr(tags, keyword, [_copy(source[keyword][0], ("LUTDescriptor", "LUTData"))])
    tags.preamble = bytes(128)
    tags.file_meta = FileMetaDataset()
    tags.file_meta.TransferSyntaxUID = whole.file_meta.TransferSyntaxUID
    return tags


def _copy(source: Dataset, keywords: tuple[str, ...]) -> Dataset:
    copy = Dataset()
    for keyword in keywords:
        if keyword in source and not source[keyword].is_empty:
            copy.add(source[keyword])
    return copy


def _check_compression(syntax: uid.UID, name: str) -> None:
    try:
        available = get_decoder(syntax).is_available
    except NotImplementedError:
        available = False
    if not available:
        raise unsupported(name, f"a DICOM file in the transfer syntax {syntax.name[:100]!r}")


def _burned_in(whole: Dataset) -> str:
    stated, kind = whole.get("BurnedInAnnotation"), uid.UID(str(whole.get("SOPClassUID") or ""))
    if stated == "YES":
        return "the file says that text, such as a patient's name, is burned into the picture. That text is stored"
    if stated != "NO" and (whole.get("Modality") in ("US", "IVUS") or "Ultrasound" in kind.name):
        return "the picture is an ultrasound, into which scanners often burn the patient's name. Such text is stored"
    return ""


def _first_frame(tags: Dataset, name: str, as_in_0_2: bool) -> Values:
    """Colour comes as RGB. Lossless JPEG converts none, so only the DICOM tag knows what its three bands are."""
    is_luma_and_chroma = tags.PhotometricInterpretation.startswith("YBR_FULL")
    if is_luma_and_chroma and tags.BitsAllocated > 8 and tags.file_meta.TransferSyntaxUID != uid.JPEGExtended12Bit:
        raise unsupported(name, "a DICOM file with luma and chroma of more than 8 bits")
    if as_in_0_2 or tags.file_meta.TransferSyntaxUID not in _LOSSLESS_JPEG:
        return pixel_array(tags, index=0)
    stored = pixel_array(tags, index=0, raw=True)
    return convert_color_space(stored, "YBR_FULL", "RGB") if is_luma_and_chroma else stored


def _from_palette(stored: Values, tags: Dataset, as_in_0_2: bool) -> Samples:
    if as_in_0_2 or "RedPaletteColorLookupTableData" not in tags:  # a segmented one
        rgb = apply_color_lut(stored, tags)
        return Samples(rgb, "RGB", (0, 255 if rgb.max() < 256 else 65535), deep=False)
    descriptor = tags.RedPaletteColorLookupTableDescriptor
    table = np.stack([_table(descriptor, tags[f"{c}PaletteColorLookupTableData"].value, tags) for c in _COLOURS], 1)
    rgb = _looked_up(stored, table, descriptor, signed=stored.dtype.kind == "i")
    return Samples(rgb, "RGB", (0, 255 if table.max() < 256 else 65535), deep=False)


def _rescaled(stored: Values, tags: Dataset, bits: int, as_in_0_2: bool) -> tuple[Values, Limits]:
    """The values in the scanner's units, and the range that they could take."""
    if "ModalityLUTSequence" in tags:
        item = tags.ModalityLUTSequence[0]
        if as_in_0_2 and item.LUTDescriptor[2] in (8, 16):
            return apply_modality_lut(stored, tags), (0, 2 ** item.LUTDescriptor[2] - 1)
        return _through(item, stored, tags, signed=stored.dtype.kind == "i")
    if stored.dtype.kind == "f":
        return apply_modality_lut(stored, tags), (0, 1)
    lowest = -(2 ** (bits - 1)) if tags.PixelRepresentation else 0
    ends = apply_modality_lut(np.array([lowest, lowest + 2**bits - 1]), tags)
    return apply_modality_lut(stored, tags), (float(ends.min()), float(ends.max()))


def _windowed(values: Values, full_range: Limits, tags: Dataset, rendering: Rendering) -> tuple[Values, Limits] | None:
    """The values as a viewer first shows them, with black and white; or None if the file does not say how."""
    if "VOILUTSequence" in tags:
        item = tags.VOILUTSequence[0]
        if rendering.as_in_0_2:
            with suppress(NotImplementedError, OverflowError, struct.error):  # such a file was refused
                return apply_voi(values.astype(np.int64), tags), (0, 2 ** item.LUTDescriptor[2] - 1)
        return _through(item, values, tags, signed=full_range[0] < 0)
    if "WindowCenter" not in tags or "WindowWidth" not in tags:
        return None
    centre, width = (float(np.ravel(tags[keyword].value)[0]) for keyword in ("WindowCenter", "WindowWidth"))
    if "PixelData" not in tags:  # pydicom takes its scale from these, which floats lack
        tags.BitsStored, tags.PixelRepresentation = 16, 0
    # The usual function is for whole numbers: it takes 1 off the width.
    is_fractional = "PixelData" not in tags or (0 < width < 1 and not rendering.as_in_0_2)
    if is_fractional and tags.get("VOILUTFunction", "LINEAR") == "LINEAR":
        tags.VOILUTFunction = "LINEAR_EXACT"
    try:
        with np.errstate(over="ignore"):  # a sigmoid, far from its centre
            black, white = apply_windowing(np.array([centre - 50 * width, centre + 50 * width]), tags).tolist()
            return apply_windowing(values, tags), (black, white)
    except ValueError:  # scanners write a width of 0 for no window
        return None


def _grey(values: Values, limits: Limits, stored: Values, tags: Dataset, deep: bool) -> Samples:
    """A presentation shape says what MONOCHROME1 says, and takes its place. Padding is black, and no measurement."""
    shapes = {"INVERSE": True, "IDENTITY": False}
    inverted = shapes.get(tags.get("PresentationLUTShape", ""), tags.PhotometricInterpretation == "MONOCHROME1")
    for value, limit in (pair for pair in _PADDING_TAGS if pair[0] in tags):
        ends = np.array([tags[value].value, tags.get(limit, tags[value].value)])
        if stored.dtype.itemsize == 2:  # writers confuse its signed and its unsigned type
            ends = ends.astype(stored.dtype)
        if (is_padding := (ends.min() <= stored) & (stored <= ends.max())).any():
            values = np.where(is_padding, np.float32(np.inf if inverted else -np.inf), values.astype(np.float32))
    return Samples(values[..., None], "L", limits, deep, inverted)


def _through(item: Dataset, values: Values, tags: Dataset, signed: bool) -> tuple[Values, Limits]:
    """A table that does not use the bits that it declares is white at its own top."""
    table, bits = _table(item.LUTDescriptor, item.LUTData, tags), item.LUTDescriptor[2]
    top = max(1, int(table.max()))
    return _looked_up(values, table, item.LUTDescriptor, signed), (0, 2**bits - 1 if top.bit_length() == bits else top)


def _table(descriptor: Sequence[int], data: Any, tags: Dataset) -> Values:
    """Entries of 8 bits may come two to a word, or one."""
    entries, order = descriptor[0] % 2**16 or 2**16, "<" if tags.file_meta.TransferSyntaxUID.is_little_endian else ">"
    words = (np.frombuffer(data, f"{order}u2") if isinstance(data, bytes) else np.ravel(data)).astype("<u2")
    return (words.view(np.uint8) if descriptor[2] <= 8 and len(words) < entries else words)[:entries]


def _looked_up(values: Values, table: Values, descriptor: Sequence[int], signed: bool) -> Values:
    """Not by pydicom, which counts entries in the table's own type, and reads a negative first value as unsigned."""
    first = descriptor[1]
    if first >= 2**15 and (signed or first + len(table) > 2**16):
        first -= 2**16
    return table[(values.astype(np.int64) - first).clip(0, len(table) - 1)]


# A plugin for pydicom, which alone reads none of the lossless JPEG that archives export. It fixes these two names.
_CODECS = {
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    **dict.fromkeys(_LOSSLESS_JPEG, imagecodecs.jpeg8_decode),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, imagecodecs.jpegls_decode),
    **dict.fromkeys((uid.JPEG2000Lossless, uid.JPEG2000), imagecodecs.jpeg2k_decode),  # for deep colour
    **dict.fromkeys((uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K), imagecodecs.jpeg2k_decode),
}
DECODER_DEPENDENCIES = dict.fromkeys(_CODECS, ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in _CODECS


def _decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    """The frame's own precision may differ from what the tags say. A frame of another size is refused."""
    syntax, bands, word = runner.transfer_syntax, runner.samples_per_pixel, runner.bits_allocated // 8
    as_they_are = {"colorspace": "RGB", "outcolorspace": "RGB"} if syntax in _LOSSLESS_JPEG and bands == 3 else {}
    room = bytearray(runner.rows * runner.columns * bands * max(2, word))
    values = _CODECS[syntax](frame, out=room, **as_they_are)  # type: ignore[arg-type]  # any buffer will do
    if values.shape[:2] != (runner.rows, runner.columns):
        raise ValueError("The frame has another size than its tags.")
    runner.set_option("planar_configuration", 0)
    if syntax == uid.JPEGExtended12Bit and bands > 1:
        runner.set_option("photometric_interpretation", "RGB")
    return values.astype(f"<u{word}").tobytes()


for _syntax in _CODECS:
    get_decoder(_syntax).add_plugin("dcbm", (__name__, "_decode_frame"))
