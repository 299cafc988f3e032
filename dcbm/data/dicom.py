"""DICOM images. Only the tags that say how to show the pixels are ever parsed, so no other can be stored or logged."""

import io

import imagecodecs
import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi, apply_windowing, get_decoder, pixel_array
from pydicom.pixels.decoders.base import DecodeRunner

from dcbm.data.metadata import bare_stream
from dcbm.data.scans import NotAnImageError, Samples, Scan, check_size, measured, only_first, unsupported

_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_PALETTE_TAGS = [
    pattern.format(f"{colour}PaletteColorLookupTable")
    for colour in ("Red", "Green", "Blue")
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
_TABLES = ("ModalityLUTSequence", "VOILUTSequence")
_FRAME_GROUPS = ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence")
_BURNED_IN = "the file says that text, such as a patient's name, is burned into the picture. That text is stored"


def without_identifiers(data: bytes, name: str) -> bytes:
    """The same image as a DICOM file with no other tags."""
    return _as_file(_read_image_tags(data, name))


def bare_dicom(data: bytes, name: str) -> bytes:
    """Like `without_identifiers`. A compressed frame is a file of its own, and loses its metadata too."""
    tags = _read_image_tags(data, name)
    if "PixelData" in tags and tags["PixelData"].is_undefined_length:
        _check_compression(tags.file_meta.TransferSyntaxUID, name)
        frames = list(generate_frames(tags.PixelData, number_of_frames=int(tags.get("NumberOfFrames") or 1)))
        tags.PixelData = encapsulate([bare_stream(frame) for frame in frames])
    return _as_file(tags)


def read_dicom(data: bytes, name: str, own_window: bool) -> Scan:
    """Without `own_window`, a deep image keeps its measured values, such as Hounsfield units."""
    tags = _read_image_tags(data, name)
    check_size(tags.Columns, tags.Rows, name)
    _check_compression(tags.file_meta.TransferSyntaxUID, name)
    values = pixel_array(tags, index=0)
    cautions = only_first(int(tags.get("NumberOfFrames") or 1), "frame")
    cautions += (_BURNED_IN,) if tags.get("BurnedInAnnotation") == "YES" else ()
    bits, colours = tags.get("BitsStored", tags.BitsAllocated), tags.PhotometricInterpretation
    if colours == "PALETTE COLOR":
        rgb = apply_color_lut(values, tags)
        return Scan(Samples(rgb, "RGB", (0, 255 if rgb.max() < 256 else 65535), deep=False), cautions=cautions)
    if values.ndim == 3:
        return Scan(measured(values, "RGB", bits), cautions=cautions)
    full_range = _full_range(tags, values, bits)
    values = apply_modality_lut(values, tags)
    window = _windowed(values, tags) if own_window or bits <= 8 else None
    if window:
        values, full_range = window
    samples = Samples(values[..., None], "L", full_range, bits > 8 and not window, inverted=colours == "MONOCHROME1")
    return Scan(samples, windowed=bits > 8 and window is not None, cautions=cautions)


def _as_file(tags: Dataset) -> bytes:
    file = io.BytesIO()
    pydicom.dcmwrite(file, tags)
    return file.getvalue()


def _read_image_tags(data: bytes, name: str) -> Dataset:
    whole = pydicom.dcmread(io.BytesIO(data), specific_tags=[*_PLAIN_TAGS, *_TABLES, *_FRAME_GROUPS])
    if not any(keyword in whole for keyword in _PIXEL_TAGS):
        raise NotAnImageError(f"{name} is a DICOM file without a picture: a report, an index, or a file cut short.")
    tags = _copy(whole, _PLAIN_TAGS)
    for group in (whole[keyword][0] for keyword in _FRAME_GROUPS if whole.get(keyword)):  # of enhanced CT and MR
        for keyword in ("PixelValueTransformationSequence", "FrameVOILUTSequence"):
            if group.get(keyword):
                tags.update(_copy(group[keyword][0], _SCALE_TAGS))
    for keyword in _TABLES:
        if whole.get(keyword):
            setattr(tags, keyword, [_copy(whole[keyword][0], ("LUTDescriptor", "LUTData"))])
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


def _full_range(tags: Dataset, stored: NDArray[np.generic], bits: int) -> tuple[float, float]:
    if stored.dtype.kind == "f":
        return 0, 1
    if "ModalityLUTSequence" in tags:
        return 0, 2 ** tags.ModalityLUTSequence[0].LUTDescriptor[2] - 1
    lowest = -(2 ** (bits - 1)) if tags.PixelRepresentation else 0
    ends = apply_modality_lut(np.array([lowest, lowest + 2**bits - 1]), tags)
    return float(ends.min()), float(ends.max())


def _windowed(values: NDArray[np.generic], tags: Dataset) -> tuple[NDArray[np.generic], tuple[float, float]] | None:
    """The values as a viewer first shows them, with black and white; or None if the file does not say how."""
    if "VOILUTSequence" in tags:
        return apply_voi(values.astype(np.int64), tags), (0, 2 ** tags.VOILUTSequence[0].LUTDescriptor[2] - 1)
    if "WindowCenter" not in tags or "WindowWidth" not in tags:
        return None
    centre, width = (float(np.ravel(tags[keyword].value)[0]) for keyword in ("WindowCenter", "WindowWidth"))
    try:
        with np.errstate(over="ignore"):  # a sigmoid, far from its centre
            black, white = apply_windowing(np.array([centre - 50 * width, centre + 50 * width]), tags).tolist()
            return apply_windowing(values, tags), (black, white)
    except ValueError:  # scanners write a width of 0 for no window
        return None


# A plugin for pydicom, which alone reads none of the lossless JPEG that archives export. It fixes these two names.
_CODECS = {
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
}
DECODER_DEPENDENCIES = dict.fromkeys(_CODECS, ("imagecodecs",))


def is_available(syntax: str) -> bool:
    return syntax in _CODECS


def _decode_frame(frame: bytes, runner: DecodeRunner) -> bytes:
    shape = (runner.rows, runner.columns, runner.samples_per_pixel)
    values = np.empty(shape if shape[2] > 1 else shape[:2], np.uint8 if runner.bits_stored <= 8 else np.uint16)
    getattr(imagecodecs, _CODECS[runner.transfer_syntax])(frame, out=values)  # a frame of another size is refused
    runner.set_option("planar_configuration", 0)
    if runner.transfer_syntax == uid.JPEGExtended12Bit and shape[2] > 1:
        runner.set_option("photometric_interpretation", "RGB")
    return values.astype(f"<u{runner.bits_allocated // 8}").tobytes()


for _syntax in _CODECS:
    get_decoder(_syntax).add_plugin("dcbm", (__name__, "_decode_frame"))
