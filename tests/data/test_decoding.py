import io
import random
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from dcbm.data import decoding
from dcbm.data.decoding import decode_image, normalise_image
from dcbm.data.images import image_files, put_image, read_image
from dcbm.data.scans import BrokenImageError, ImageTooLargeError, NotAnImageError, UnreadableImageError

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning", "ignore::RuntimeWarning"
)  # about the damage that these tests do

FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "BMP"]
NOISE = Image.fromarray(np.random.default_rng(0).integers(0, 256, (24, 32, 3), dtype=np.uint8))


def encoded(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "colour", "format", "expected"),
    [
        *(("RGB", (200, 100, 50), format, (200, 100, 50)) for format in FORMATS),
        ("L", 90, "JPEG", (90, 90, 90)),
        ("1", 1, "TIFF", (255, 255, 255)),
        ("P", (200, 100, 50), "PNG", (200, 100, 50)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("CMYK", (255, 0, 255, 0), "TIFF", (0, 255, 0)),
        ("RGBA", (0, 0, 0, 0), "WEBP", (255, 255, 255)),
        ("RGBA", (255, 0, 0, 128), "PNG", (255, 127, 127)),
        ("LA", (0, 0), "PNG", (255, 255, 255)),
        ("I;16", 100 * 257, "PNG", (100, 100, 100)),
        ("I;16B", 200 * 257, "TIFF", (200, 200, 200)),
        ("I", 50 * 257, "TIFF", (50, 50, 50)),
        ("F", 0.2, "TIFF", (51, 51, 51)),
    ],
)
def test_modes(mode, colour, format, expected):
    image = decode_image(encoded(Image.new(mode, (8, 8), colour), format))
    assert image.mode == "RGB"
    assert image.getpixel((4, 4)) == pytest.approx(expected, abs=2)


def test_a_transparent_palette_entry_is_white():
    assert decode_image(encoded(Image.new("P", (4, 4), (9, 9, 9)), transparency=0)).getpixel((0, 0)) == (255,) * 3


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(format, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    data = encoded(NOISE, format, exif=exif)
    upright = np.array(ImageOps.exif_transpose(Image.open(io.BytesIO(data))))
    assert upright.shape[:2] == ((32, 24) if orientation > 4 else (24, 32))
    assert np.array_equal(decode_image(data), upright)
    assert np.array_equal(normalise_image(Image.open(io.BytesIO(data))), upright)
    assert np.array_equal(normalise_image(decode_image(data)), upright)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_does_not_cost_the_picture(format):
    assert decode_image(encoded(NOISE, format, exif=b"Exif\0\0nonsense")).size == NOISE.size


@pytest.mark.parametrize("format", ["JPEG", "BMP"])
def test_a_large_photo_is_reduced_but_keeps_enough(format):
    assert decode_image(encoded(Image.new("L", (2400, 2100)), format)).size == (1200, 1050)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kept", [20, 400])
def test_a_truncated_file_is_named(format, kept):
    with pytest.raises(BrokenImageError, match=r"rex\.jpg is truncated"):
        decode_image(encoded(NOISE, format)[:kept], "rex.jpg")


@pytest.mark.parametrize(
    "data", [b"", b"BMI,height\n", b"%!PS-Adobe-3.0 EPSF-3.0\n", encoded(Image.new("F", (2, 2), 9), "TIFF")]
)
def test_what_is_no_image(data):
    with pytest.raises(NotAnImageError):
        decode_image(data)


@pytest.mark.parametrize("size", [(11_000, 11_000), (60_000, 60_000), (1, 5_000)])
def test_a_size_past_the_limits_is_refused_from_the_header(size):
    data = encoded(NOISE)
    header = b"IHDR" + struct.pack(">II", *size) + data[24:29]
    with pytest.raises(ImageTooLargeError):
        decode_image(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])


def test_too_many_bytes(monkeypatch):
    monkeypatch.setattr(decoding, "MAX_BYTES", 100)
    with pytest.raises(ImageTooLargeError, match="limit is 100"):
        decode_image(encoded(NOISE))


@pytest.mark.parametrize("format", [*FORMATS, "HEIF"])
def test_damage_gives_a_picture_or_our_error(format):
    chance, sound = random.Random(0), encoded(NOISE, format)
    for _ in range(40):
        data = bytearray(sound)
        data[chance.randrange(200)] = chance.randrange(256)
        try:
            assert decode_image(bytes(data)).mode == "RGB"
        except UnreadableImageError as error:
            assert str(error).startswith("The image")


def test_a_folder_yields_only_its_visible_images(tmp_path):
    for name in ("b.JPG", "a/c.png", "a/._c.png", ".cache/d.png", "__MACOSX/e.png", "Thumbs.db", "notes.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "loop").symlink_to(tmp_path)
    assert list(image_files(tmp_path)) == [tmp_path / "b.JPG", tmp_path / "a/c.png"]


def test_a_stored_image_is_written_again_only_if_damaged(store, monkeypatch):
    checksum = put_image(store, b"pixels")
    with monkeypatch.context() as patch:
        patch.setattr(store, "create", lambda *_: pytest.fail("an intact image was written again"))
        put_image(store, b"pixels")
    next(store.root.rglob(checksum)).write_bytes(b"damage")
    assert read_image(store, put_image(store, b"pixels")) == b"pixels"
