"""An import shows its images as they were meant, or stops and gives the line that settles it."""

import gzip
import io
import re
import sys

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from support.scans import dicom, tiff

from dcbm.data.decoding import decode_image, stored_with_metadata
from dcbm.data.images import put_image, read_image
from dcbm.data.scans import AS_STORED, NotAnImageError, Rendering
from dcbm.errors import DCBMError

WINDOW = {"WindowCenter": 256, "WindowWidth": 512}


def noise(row, top=1020, shape=(32, 32)):
    return np.random.default_rng(row).integers(0, top + 1, shape).astype(np.uint8 if top < 256 else np.uint16)


def table(desk, make, rows=6):
    names = [desk.write(f"{name}.img", make(row)).name for row, name in enumerate("abcdefgh"[:rows])]
    return desk.table(image=names, split=["train"] * (rows - 2) + ["val"] * 2)


def pictures(desk, dataset):
    return [np.array(decode_image(read_image(desk.store, one), rendering=dataset.rendering)) for one in dataset.images]


def lines_given(desk, sheet, about):
    with pytest.raises(DCBMError, match=about) as stop:
        desk.save(sheet)
    assert "--write-plan" in str(stop.value)
    assert not list(desk.workspace.rglob("*.json"))
    return re.findall(r"`(\w+: [^`]+)`", str(stop.value))


@pytest.mark.parametrize("bare", [{0, 5}, {5}, set()], ids=["in training", "held out", "none yet"])
def test_files_keep_their_windows_and_the_others_get_a_range(desk, bare):
    sheet = table(desk, lambda row: dicom(noise(row), bits=16, **{} if row in bare else WINDOW))
    result, dataset = desk.save(sheet)
    assert dataset.rendering == Rendering(windowless_range=(0, 1023), redrawn=True)
    for row, picture in enumerate(pictures(desk, dataset)):
        assert np.abs(picture[..., 0] - (noise(row) / (1023 if row in bare else 511)).clip(0, 1) * 255).max() <= 1
    assert not any("image" in warning for warning in result.warnings if warning.startswith("In "))
    assert desk.save(sheet)[0].dataset == "pets@1"


def with_a_hot_pixel(row):
    values = noise(row)
    values[0, 0] = 65535
    return tiff(values)


@pytest.mark.parametrize(
    "make",
    [
        with_a_hot_pixel,
        lambda row: imagecodecs.png_encode(noise(row) + 40_000),
        lambda row: dicom(noise(row), WindowCenter=3000, WindowWidth=100),
        lambda row: tiff(noise(row).astype(np.float32) / 1e6),
    ],
    ids=["a hot pixel", "an offset", "a window that misses", "small floats"],
)
def test_scans_that_come_out_blank_stop_the_import_with_a_range_that_shows_them(desk, make):
    sheet = table(desk, make)
    line, *_ = lines_given(desk, sheet, "In 6 images .* nearly blank")
    assert all(picture.std() > 50 for picture in pictures(desk, desk.save(sheet, plan=desk.plan(line))[1]))


def test_scans_that_share_no_scale_can_each_have_their_own(desk):
    sheet = table(desk, lambda row: dicom(noise(row, 60_000 if row else 300), bits=16))
    _, own, accept = lines_given(desk, sheet, r"In 1 image \('a.img'\)")
    assert all(picture.std() > 50 for picture in pictures(desk, desk.save(sheet, plan=desk.plan(own))[1]))
    assert pictures(desk, desk.save(sheet, plan=desk.plan(accept))[1])[0].max() == 1


def test_a_few_dark_pictures_are_named_and_a_dataset_of_them_is_stopped(desk):
    result = desk.describe(table(desk, lambda row: imagecodecs.png_encode(noise(row, 255 if row else 4))))
    assert "In 1 image ('a.img'), the picture comes out nearly blank." in result.warnings
    assert lines_given(desk, table(desk, lambda row: imagecodecs.png_encode(noise(row, 4))), "In 6") == [
        "accept: [blank]"
    ]


def animated(row):
    file, (first, second) = io.BytesIO(), map(Image.fromarray, noise(row, 255, (2, 32, 32)))
    first.save(file, "PNG", save_all=True, append_images=[second])
    return file.getvalue()


def one_of_a_set(row, channel=1):
    """One file of an OME-TIFF image that has a file for each of two channels."""
    planes = "".join(
        f'<TiffData FirstC="{c}" IFD="0" PlaneCount="1"><UUID FileName="c{c}.ome.tif">urn:uuid:{c}</UUID></TiffData>'
        for c in range(2)
    )
    description = (
        '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
        f'UUID="urn:uuid:{channel}"><Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" Type="uint8" '
        f'SizeX="32" SizeY="32" SizeC="2" SizeZ="1" SizeT="1">{planes}</Pixels></Image></OME>'
    )
    return tiff(noise(row, 255), description=description, metadata=None)


@pytest.mark.parametrize(
    ("make", "about"),
    [
        (lambda row: dicom(noise(row, 255, (2, 32, 32)), bits=8), "first of several frames"),
        (animated, "first of several frames"),
        (lambda row: tiff(noise(row, 255, (5, 32, 32))), "first of several pages"),
        (lambda row: tiff(noise(row, 255, (32, 32, 5)), photometric="minisblack", planarconfig="contig"), "channels"),
        (lambda row: tiff(noise(row, 255, (32, 32, 4)), photometric="rgb"), "tagged as transparency"),
        (one_of_a_set, "other files of an OME-TIFF set"),
    ],
)
def test_a_file_of_which_only_a_part_is_shown_needs_the_users_word(desk, make, about):
    sheet = table(desk, make)
    *choices, accept = lines_given(desk, sheet, about)
    for line in choices:
        assert not any(about in warning for warning in desk.describe(sheet, plan=desk.plan(line)).warnings)
    assert any(about in warning for warning in desk.save(sheet, plan=desk.plan(accept))[0].warnings)
    assert desk.save(sheet)[0].dataset == "pets@1"


def test_a_thumbnail_and_a_band_of_padding_raise_no_question(desk):
    def make(row):
        file = io.BytesIO()
        with tifffile.TiffWriter(file) as writer:
            writer.write(
                np.dstack([noise(row, 255, (32, 32, 3)), 0 * noise(0, 1)]), photometric="rgb", extrasamples=[0]
            )
            writer.write(noise(row, 255, (8, 8, 3)))
        return file.getvalue()

    assert desk.draft(table(desk, make)).rendering == AS_STORED


def test_one_file_of_an_ome_set_shows_its_own_channel_and_no_black_ones(desk):
    dataset = desk.save(table(desk, one_of_a_set), plan=desk.plan("accept: one file"))[1]
    assert dataset.rendering.redrawn
    assert np.array_equal(pictures(desk, dataset)[0], np.dstack([noise(0, 255)] * 3))
    assert not np.array(decode_image(one_of_a_set(0), rendering=Rendering(as_in_0_2=True)))[..., 0].any()


def test_a_copy_that_release_0_2_stored_is_used_unless_it_lacks_a_tag(desk):
    files = [dicom(noise(row), **WINDOW, **{"PresentationLUTShape": "INVERSE"} if row else {}) for row in range(6)]
    held = [put_image(desk.store, stored_with_metadata(file)) for file in files]
    dataset = desk.save(table(desk, files.__getitem__))[1]
    assert [one in held for one in dataset.images] == [True, *[False] * 5]
    assert np.array_equal(pictures(desk, dataset)[1], decode_image(files[1]))


def test_formats_that_are_not_read_are_named():
    nifti, array = bytes(344) + b"n+1\0" + noise(0).tobytes(), io.BytesIO()
    np.save(array, noise(0))
    for data, name in (
        (nifti, "NIfTI"),
        (gzip.compress(nifti), "NIfTI"),
        (array.getvalue(), "NumPy"),
        (b"GIF89a", "GIF"),
    ):
        with pytest.raises(NotAnImageError, match=f"{name}.* PNG"):
            decode_image(data)


def test_heic_without_its_extra_gives_the_line_that_installs_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    with pytest.raises(NotAnImageError, match=r"is a HEIC image.*pip install '\.\[heic\]'"):
        decode_image(b"\0\0\0\x18ftypheic" + bytes(20))
