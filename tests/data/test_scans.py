import io
import random

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from support.scans import SECRET, dicom, tiff
from support.sheets import Desk

from dcbm.data.decoding import decode_image, normalise_image, read_scan, storable
from dcbm.data.images import image_files, read_image
from dcbm.data.scans import AS_STORED, ImageTooLargeError, NotAnImageError, Rendering, UnreadableImageError
from dcbm.errors import DCBMError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")  # about damage done here

RGB = np.random.default_rng(0).integers(0, 256, (20, 24, 3), dtype=np.uint8)
GREY = RGB[..., 0]
PLANES = RGB.transpose(2, 0, 1)
FIVE = np.dstack([RGB, 255 - RGB[..., :2]])
TWELVE_BITS = np.round(GREY / 255 * 4095).astype(np.uint16)


def shown(data, **rendering):
    return np.array(decode_image(data, rendering=Rendering(**rendering)))


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (PLANES.astype(np.uint16) * 257, {"photometric": "rgb", "planarconfig": "separate"}),
        (PLANES, {"photometric": "minisblack", "planarconfig": "separate"}),
        (PLANES, {"imagej": True, "metadata": {"axes": "CYX"}}),
        (np.stack([PLANES, 0 * PLANES]), {"ome": True, "photometric": "minisblack", "metadata": {"axes": "ZCYX"}}),
        (RGB / 255, {"photometric": "rgb"}),
        (RGB, {"compression": "lzw", "tile": (16, 16), "bigtiff": True, "byteorder": ">"}),
        (FIVE, {"photometric": "minisblack", "planarconfig": "contig"}),
        (FIVE, {}),
        (FIVE[..., :4], {"photometric": "rgb", "extrasamples": ["unspecified"]}),
    ],
)
def test_tiff_layouts_of_one_colour_picture(values, options):
    assert np.array_equal(shown(tiff(values, **options)), RGB)


@pytest.mark.parametrize("encode", [imagecodecs.png_encode, tiff])
@pytest.mark.parametrize("bands", [3, 4])
def test_sixteen_bit_colour_gives_the_pixels_that_older_models_were_trained_on(encode, bands):
    data = encode(np.random.default_rng(0).integers(0, 65536, (20, 24, bands), dtype=np.uint16))
    assert np.array_equal(shown(data), normalise_image(Image.open(io.BytesIO(data))))


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (255 - GREY, {"photometric": "miniswhite"}),
        (65535 - GREY.astype(np.uint16) * 257, {"photometric": "miniswhite"}),
        (TWELVE_BITS, {"bitspersample": 12}),
        ((GREY / 255).astype(np.float16), {}),
        (255 - GREY, {"colormap": np.tile(np.arange(255, -1, -1, dtype=np.uint16) * 257, (3, 1))}),
    ],
)
def test_tiff_layouts_of_one_grey_picture(values, options):
    assert np.array_equal(shown(tiff(values, **options))[..., 1], GREY)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("RGB", "jpeg"), ("YCbCr", "jpeg"), ("LAB", None), ("1", "group4"), ("LA", None), ("RGBA", "tiff_lzw")],
)
def test_tiffs_that_pillow_reads_well_are_read_alike(mode, compression):
    file = io.BytesIO()
    Image.fromarray(FIVE[..., :4]).convert("RGBA" if "A" in mode[-1] else "RGB").convert(mode).save(
        file, "TIFF", compression=compression
    )
    assert np.abs(shown(file.getvalue()) - np.array(normalise_image(Image.open(file)), int)).max() <= 2


@pytest.mark.parametrize(
    ("data", "caution"),
    [
        (tiff(FIVE, photometric="minisblack", planarconfig="contig"), "only the first few of the channels"),
        (tiff(FIVE.transpose(2, 0, 1)), "only the first of several pages"),
        (tiff(FIVE[..., :4], photometric="rgb"), "tagged as transparency"),
    ],
)
def test_dropped_channels_are_named_and_can_be_chosen(data, caution):
    assert caution in read_scan(data, "", AS_STORED).cautions.clauses[0]
    assert np.array_equal(shown(data, channels=(4, 3, 1)), FIVE[..., [3, 2, 0]])
    assert np.array_equal(shown(data, channels=(2,))[..., 0], FIVE[..., 1])
    with pytest.raises(NotAnImageError, match="asks for channel 6"):
        shown(data, channels=(6,))


def test_a_range_applies_to_deep_images_of_every_format_and_to_no_others():
    deep_png = imagecodecs.png_encode(np.dstack([TWELVE_BITS] * 3))
    for data in (tiff(TWELVE_BITS), imagecodecs.png_encode(TWELVE_BITS), deep_png, imagecodecs.png_encode(GREY.copy())):
        assert np.array_equal(shown(data, range=(0, 4095), channels=(3, 2, 1))[..., 0], GREY)


def test_a_small_tiff_that_would_unpack_to_gigabytes_is_refused():
    file = io.BytesIO(tiff(GREY, metadata=None))
    with tifffile.TiffFile(file) as opened:
        for tag in ("ImageWidth", "ImageLength"):
            opened.pages.first.tags[tag].overwrite(60_000)
    with pytest.raises(ImageTooLargeError):
        decode_image(file.getvalue())


def test_sound_files_of_rare_kinds_are_read_or_named_and_never_called_damaged():
    file = io.BytesIO()
    Image.fromarray(RGB).save(file, "PNG", icc_profile=bytes(3_000_000))
    assert np.array_equal(shown(file.getvalue()), RGB)
    with pytest.raises(NotAnImageError, match="JPEG of more than 8 bits"):
        decode_image(imagecodecs.jpeg8_encode(TWELVE_BITS, bitspersample=12))
    with pytest.raises(NotAnImageError, match="not plain numbers"):
        decode_image(tiff(GREY.astype(np.complex64)))


def test_heic_is_read_upright():
    file, exif = io.BytesIO(), Image.Exif()
    exif[274] = 6
    Image.new("RGB", (64, 32), (200, 100, 50)).save(file, "HEIF", exif=exif.tobytes())
    image = decode_image(file.getvalue())
    assert image.size == (32, 64)
    assert image.getpixel((9, 9)) == pytest.approx((200, 100, 50), abs=4)


CT = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": [40, 500], "WindowWidth": [401, 2000]}
HOUNSFIELD = np.array([[-1000, -160, 40, 240, 1000]] * 2)


def test_a_dicom_window_is_in_rescaled_units_and_a_range_replaces_it():
    stored = ((HOUNSFIELD + 1000) // 2).astype(np.uint16)
    assert shown(dicom(stored, **CT))[0, :, 0].tolist() == [0, 0, 128, 255, 255]
    assert shown(dicom(stored, "MONOCHROME1", **CT))[0, :, 0].tolist() == [255, 255, 127, 0, 0]
    assert shown(dicom(stored, **CT), range=(-1000, 1000))[0, :, 0].tolist() == [0, 107, 133, 158, 255]


def lossless_jpeg(tags):
    frame = imagecodecs.jpeg8_encode(TWELVE_BITS, lossless=True, bitspersample=12)
    tags.PixelData = pydicom.encaps.encapsulate([frame])
    tags.file_meta.TransferSyntaxUID = pydicom.uid.JPEGLosslessSV1


def test_dicom_without_a_window_in_colour_or_compressed():
    for data in (dicom(TWELVE_BITS), dicom(TWELVE_BITS, WindowCenter=0, WindowWidth=0)):
        assert np.array_equal(shown(data)[..., 0], GREY)
    assert np.array_equal(shown(storable(dicom(TWELVE_BITS, change=lossless_jpeg)))[..., 0], GREY)
    assert np.array_equal(shown(dicom(RGB, "RGB", 8)), RGB)
    luma_and_chroma = np.array(Image.fromarray(RGB).convert("YCbCr"))
    assert np.abs(shown(dicom(luma_and_chroma, "YBR_FULL", 8)) - RGB.astype(int)).max() <= 3


@pytest.mark.parametrize("sound", [dicom(TWELVE_BITS, **CT), tiff(PLANES, imagej=True)], ids=["dicom", "tiff"])
def test_damage_gives_a_picture_or_our_error_and_logs_no_tag(sound, caplog, recwarn):
    chance = random.Random(0)
    for _ in range(150):
        data = bytearray(sound)
        data[chance.randrange(700)] = chance.randrange(256)
        try:
            assert decode_image(storable(bytes(data))).mode == "RGB"
        except UnreadableImageError as error:
            assert SECRET not in str(error)
    assert SECRET not in caplog.text + "".join(str(warning.message) for warning in recwarn)


def scans(desk, files):
    for name, data in files.items():
        desk.write(name, data)
    return desk.table(image=list(files), split=["train"] * (len(files) - 2) + ["val"] * 2)


def test_no_dicom_tag_reaches_the_workspace(tmp_path):
    desk = Desk(tmp_path)
    files = {name: dicom(TWELVE_BITS // (1 + row), **CT) for row, name in enumerate(["a.dcm", "IM1", "1.2.3", "b.png"])}
    _, dataset = desk.save(scans(desk, files))
    assert not any(SECRET.encode() in file.read_bytes() for file in desk.workspace.rglob("*") if file.is_file())
    for checksum, data in zip(dataset.images, files.values(), strict=True):
        assert SECRET.encode() in data
        assert np.array_equal(shown(read_image(desk.store, checksum)), shown(data))
    assert dataset.rendering == Rendering(redrawn=True)
    assert {path.name for path in image_files(tmp_path) if path.parent == tmp_path} == set(files)


def test_the_range_comes_from_training_images_and_stays_with_the_dataset(tmp_path):
    desk = Desk(tmp_path)
    files = {f"{row}.tif": tiff(TWELVE_BITS // (1 + row)) for row in range(3)}
    result, dataset = desk.save(scans(desk, files | {"bright.tif": tiff(TWELVE_BITS * 4)}))
    assert dataset.rendering.range == (0, 4095)
    assert any("('bright.tif'), values outside 0 to 4095" in warning for warning in result.warnings)

    dimmer = scans(desk, {f"{row}.tif": tiff(TWELVE_BITS // (4 + row)) for row in range(4)})
    assert desk.save(dimmer)[1].rendering.range == (0, 4095)
    result, dataset = desk.save(dimmer, plan=desk.plan("range: [0, 65535]"))
    assert (result.dataset, dataset.rendering.range) == ("pets@3", (0, 65535))
    assert any("nearly blank" in warning for warning in result.warnings)


def test_floats_of_any_scale_get_a_range(tmp_path):
    desk = Desk(tmp_path)
    values = np.where(GREY[0, 0] == GREY, np.nan, np.linspace(-50, 300, GREY.size).reshape(GREY.shape))
    values[-1, :2] = -50, 300
    assert desk.draft(scans(desk, {f"{row}.tif": tiff(values / (1 + row)) for row in range(4)})).rendering.range == (
        -50,
        300,
    )


def test_files_that_differ_only_in_a_dropped_page_are_named(tmp_path):
    desk = Desk(tmp_path)
    table = scans(desk, {f"{row}.tif": tiff(np.stack([GREY, GREY + row])) for row in range(4)})
    warnings = "\n".join(desk.describe(table, plan=desk.plan("accept: first page")).warnings)
    assert "only the first of several pages" in warnings
    assert "Different files decode to one picture (4 files)" in warnings
    assert not any(
        "pages" in w or "one picture" in w for w in desk.describe(table, plan=desk.plan("channels: 2")).warnings
    )
    with pytest.raises(DCBMError, match="asks for channel 3"):
        desk.draft(table, plan=desk.plan("channels: [1, 3]"))
