"""DICOM is drawn as the standard says. What release 0.2 stored keeps the old drawing."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import uid
from support.scans import dicom

from dcbm.data.decoding import decode_image, decode_with_cautions, read_scan, storable
from dcbm.data.images import is_image_file
from dcbm.data.scans import AS_STORED, Caution, NotAnImageError, Rendering, UnreadableImageError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # pydicom's, about its own odd files

GREY = np.arange(256, dtype=np.uint8).reshape(16, 16)
RGB = np.dstack([GREY, GREY.T, 255 - GREY])
TEN_BITS = GREY.astype(np.uint16) * 4
SIGNED = TEN_BITS.astype(np.int16) - 512
RAMP = np.arange(1024) / 1020  # a table that shows those as GREY
WINDOW = {"WindowCenter": 510.5, "WindowWidth": 1021}
AS_IN_0_2 = Rendering(as_in_0_2=True)


def shown(data, rendering=AS_STORED):
    """The stored copy must look the same."""
    picture = decode_image(data, rendering=rendering)
    assert decode_image(storable(data), rendering=rendering) == picture
    return np.array(picture, int)


def table(top, bits, first=0, dtype="<u2"):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [1024, first % 2**16, bits])
    item.add_new("LUTData", "OW", np.round(RAMP.clip(0, 1) * top).astype(dtype).tobytes())
    return [item]


def implicit(tags):
    tags.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian


def compressed(syntax, frame):
    def change(tags):
        tags.PixelData, tags.file_meta.TransferSyntaxUID = pydicom.encaps.encapsulate([frame]), syntax

    return change


def lossless(values, **options):
    return compressed(uid.JPEGLosslessSV1, imagecodecs.jpeg8_encode(values, lossless=True, **options))


def with_jfif(values):
    """Lossless, with the marker and the numbered bands that make a JPEG reader expect luma and chroma."""
    frame = bytearray(imagecodecs.jpeg8_encode(values, lossless=True))
    header, scan = frame.index(b"\xff\xc3") + 10, frame.index(b"\xff\xda") + 5
    frame[header : header + 9 : 3] = frame[scan : scan + 6 : 2] = b"\1\2\3"
    frame[2 : frame.index(b"\xff\xc3")] = b"\xff\xe0\0\x10JFIF\0\1\1\0\0\1\0\1\0\0"
    return compressed(uid.JPEGLosslessSV1, bytes(frame))


def as_floats(tags):
    for keyword in ("PixelData", "BitsStored", "HighBit", "PixelRepresentation"):
        delattr(tags, keyword)
    tags.BitsAllocated, tags.FloatPixelData = 32, (GREY / 255_000).astype("<f4").tobytes()


def headless(data, **encoding):
    file = io.BytesIO()
    pydicom.dcmwrite(file, pydicom.Dataset(dict(pydicom.dcmread(io.BytesIO(data)).items())), **encoding)
    return file.getvalue()


def palette(tags):
    for colour in ("Red", "Green", "Blue"):
        tags.add_new(f"{colour}PaletteColorLookupTableDescriptor", "US", [1024, 0, 8])
        tags.add_new(f"{colour}PaletteColorLookupTableData", "OW", table(255, 8, dtype="u1")[0].LUTData)


SOUND = {
    "a table of 12 bits in 16": lambda: dicom(TEN_BITS, VOILUTSequence=table(4095, 16)),
    "a table that ends at 3,000": lambda: dicom(TEN_BITS, VOILUTSequence=table(3000, 16)),
    "a long table of 8 bits": lambda: dicom(TEN_BITS, VOILUTSequence=table(255, 8)),
    "the same, two to a word": lambda: dicom(TEN_BITS, VOILUTSequence=table(255, 8, dtype="u1")),
    "a table of 9 bits": lambda: dicom(TEN_BITS, VOILUTSequence=table(511, 9)),
    "a table from below zero": lambda: dicom(SIGNED, change=implicit, VOILUTSequence=table(4095, 12, -512)),
    "the same, by an intercept": lambda: dicom(
        TEN_BITS, change=implicit, RescaleSlope=1, RescaleIntercept=-512, VOILUTSequence=table(4095, 12, -512)
    ),
    "a modality table of 12 bits": lambda: dicom(TEN_BITS, ModalityLUTSequence=table(4095, 12)),
    "the same, with a window": lambda: dicom(TEN_BITS, ModalityLUTSequence=table(1020, 12), **WINDOW),
    "a long palette of 8 bits": lambda: dicom(TEN_BITS, "PALETTE COLOR", change=palette),
    "an inverse shape": lambda: dicom(1020 - TEN_BITS, PresentationLUTShape="INVERSE", **WINDOW),
    "inverse said twice": lambda: dicom(1020 - TEN_BITS, "MONOCHROME1", PresentationLUTShape="INVERSE", **WINDOW),
    "floats with a window": lambda: dicom(TEN_BITS, change=as_floats, WindowCenter=0.0005, WindowWidth=0.001),
    "no window, and few of its bits": lambda: dicom(TEN_BITS, bits=16),
    "no preamble": lambda: dicom(TEN_BITS, **WINDOW)[128:],
    "no prefix": lambda: dicom(TEN_BITS, **WINDOW)[132:],
    "no header": lambda: headless(dicom(TEN_BITS, **WINDOW), implicit_vr=True),
    "no header, with types": lambda: headless(dicom(TEN_BITS, **WINDOW), implicit_vr=False),
    "lossless JPEG, wider than its tags": lambda: dicom(
        GREY, bits=8, change=lossless(GREY + np.uint16(0), bitspersample=16)
    ),
    "lossless JPEG, narrower": lambda: dicom(TEN_BITS, change=lossless(GREY), WindowCenter=128, WindowWidth=256),
    "lossless JPEG of 10 bits": lambda: dicom(TEN_BITS, bits=10, change=lossless(TEN_BITS, bitspersample=10), **WINDOW),
    "lossless JPEG, signed": lambda: dicom(
        SIGNED, bits=16, change=lossless(SIGNED.view(np.uint16), bitspersample=16), WindowCenter=-1.5, WindowWidth=1021
    ),
    "HTJ2K": lambda: dicom(
        TEN_BITS, change=compressed(uid.HTJ2KLossless, imagecodecs.htj2k_encode(TEN_BITS, reversible=True)), **WINDOW
    ),
}


@pytest.mark.parametrize("kind", SOUND)
def test_each_form_of_one_grey_picture(kind, tmp_path):
    assert np.abs(shown(SOUND[kind]())[..., 0] - GREY).max() <= 1
    (tmp_path / "IM1").write_bytes(SOUND[kind]())
    assert is_image_file(tmp_path / "IM1")


def test_each_form_of_one_colour_picture():
    luma_and_chroma, deep = np.array(Image.fromarray(RGB).convert("YCbCr")), RGB.astype(np.uint16) * 257
    for data in (
        dicom(RGB, "RGB", 8, change=lossless(RGB)),
        dicom(RGB, "RGB", 8, change=with_jfif(RGB)),
        dicom(RGB, "YBR_FULL", 8, change=with_jfif(luma_and_chroma)),
        dicom(deep, "RGB", 16, change=lossless(deep, bitspersample=16)),
        dicom(deep, "RGB", 16, change=compressed(uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(deep, level=0))),
        dicom(RGB, "RGB", 8, change=compressed(uid.HTJ2KLossless, imagecodecs.htj2k_encode(RGB, reversible=True))),
    ):
        assert np.abs(shown(data) - RGB).max() <= 3


@pytest.mark.parametrize("colours", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize("window", [WINDOW, {}])
def test_padding_is_black_and_no_measurement(colours, window):
    def padded(tags):
        tags.add_new("PixelPaddingValue", "US", 65535)
        tags.add_new("PixelPaddingRangeLimit", "US", 65000)

    values = TEN_BITS.copy()
    values[8] = np.linspace(65000, 65535, 16)
    data = dicom(values, colours, 16, change=padded, **window)
    expected = np.where(values > 1020, 0, GREY if colours == "MONOCHROME2" else 255 - GREY)
    assert np.abs(shown(data)[..., 0] - expected).max() <= 1
    assert read_scan(data, "", AS_STORED).deep_samples.extremes() == (0, 1020)


def test_what_release_0_2_stored_keeps_its_drawing():
    old = {kind: shown(make(), AS_IN_0_2)[..., 0] for kind, make in SOUND.items()}  # none is refused
    assert old["a table of 12 bits in 16"].max() == 16
    assert old["no window, and few of its bits"].max() == 4
    assert np.array_equal(old["a long table of 8 bits"], np.round(RAMP * 255)[TEN_BITS % 256])
    assert np.array_equal(old["an inverse shape"], 255 - GREY)


@pytest.mark.parametrize(
    ("tags", "said"),
    [
        ({"Modality": "US"}, "ultrasound"),
        ({"SOPClassUID": uid.UltrasoundMultiFrameImageStorage}, "ultrasound"),
        ({"Modality": "CT", "BurnedInAnnotation": "YES"}, "the file says"),
        ({"Modality": "US", "BurnedInAnnotation": "NO"}, ""),
        ({"Modality": "CT"}, ""),
    ],
)
def test_text_in_the_picture_is_expected_of_ultrasound(tags, said):
    notice = read_scan(dicom(GREY, bits=8, **tags), "", AS_STORED).burned_in
    assert said in notice if said else not notice


DAMAGED = {
    "JPEG2000-embedded-sequence-delimiter",
    "MR_truncated",
    "badVR",
    "no_meta",
}  # the last has a stray first byte


def test_pydicoms_own_files_are_drawn_or_refused_for_the_true_reason():
    drawn = 0
    for file in sorted(Path(pydicom.__file__).parent.glob("data/test_files/*.dcm")):  # those that come with it
        data = file.read_bytes()
        if file.stem in DAMAGED:
            with pytest.raises(UnreadableImageError, match="truncated or damaged"):
                decode_image(data)
        elif not ("PixelData" in (tags := pydicom.dcmread(file, force=True)) and "Rows" in tags):
            with pytest.raises(NotAnImageError, match=r"DICOM file (without a picture|that does not say how large)"):
                decode_image(data)
        else:
            cautions = decode_with_cautions(data, file.name, AS_STORED)[1]
            assert cautions == (Caution.FIRST_FRAME if tags.get("NumberOfFrames", 1) > 1 else Caution(0)), file.name
            assert np.ptp(shown(data)) > (16 if "jpeg" in file.stem else 100), file.name  # four show a bare slide
            drawn += 1
    assert drawn > 50
