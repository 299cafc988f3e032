"""Stored images keep their pixels, and nothing that their files say about people or places."""

import io
import random

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image, PngImagePlugin
from pydicom import uid
from pydicom.encaps import encapsulate
from support.scans import SECRET, dicom, tiff

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.data.decoding import decode_image, storable
from dcbm.data.erasures import FOLDER, Erasure, mark
from dcbm.data.images import image_key
from dcbm.data.scans import Rendering, UnreadableImageError
from dcbm.errors import DCBMError
from dcbm.store.blobs import sha256
from dcbm.store.records import append_record, now
from dcbm.store.workspace import open_workspace

COLOUR = np.random.default_rng(0).integers(0, 256, (48, 64, 3), dtype=np.uint8)
CHANNELS = np.random.default_rng(1).integers(0, 256, (2, 4, 48, 64), dtype=np.uint8)
HIDDEN = SECRET.encode()


def photo(format, orientation=1, pixels=COLOUR, secret=SECRET, **options):
    exif, text, file = Image.Exif(), PngImagePlugin.PngInfo(), io.BytesIO()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = orientation, secret
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSAreaInformation] = secret.encode()
    text.add_text("Author", secret)
    xmp = f"<x:xmpmeta>{secret}</x:xmpmeta>".encode()
    Image.fromarray(pixels).save(file, format, exif=exif.tobytes(), xmp=xmp, comment=secret, pnginfo=text, **options)
    return file.getvalue()


def compressed_dicom(frame, syntax, colours):
    def compress(tags):
        tags.PixelData = encapsulate([frame], fragments_per_frame=3)
        tags["PixelData"].is_undefined_length, tags["PixelData"].VR = True, "OB"
        tags.file_meta.TransferSyntaxUID, tags.PhotometricInterpretation = syntax, colours

    return dicom(COLOUR, "RGB", 8, change=compress)


def commented_codestream():
    stream, comment = imagecodecs.jpeg2k_encode(COLOUR, codecformat="j2k", reversible=True, mct=False), b"\0\1" + HIDDEN
    at = stream.index(b"\xff\x90")
    return stream[:at] + b"\xff\x64" + (len(comment) + 2).to_bytes(2) + comment + stream[at:]


def tiff_by_libtiff():
    file = io.BytesIO()
    Image.fromarray(COLOUR).save(file, "TIFF", compression="jpeg", artist=SECRET)
    return file.getvalue()


def slide():
    file = io.BytesIO()
    with tifffile.TiffWriter(file) as writer:
        writer.write(COLOUR, tile=(32, 32), compression="jpeg", description=f"Aperio |{SECRET}", metadata=None)
        writer.write(np.frombuffer(HIDDEN * 4, np.uint8).reshape(4, -1), metadata=None)  # its label
    return file.getvalue()


FILES = {
    **{
        f"{format} turned by {turn}": lambda format=format, turn=turn: photo(format, turn)
        for format in ("JPEG", "PNG", "WEBP", "HEIF", "TIFF")
        for turn in (1, 6)
    },
    "progressive JPEG with a trailer": lambda: photo("JPEG", progressive=True, restart_marker_blocks=2) + HIDDEN,
    "JPEG with a second picture": lambda: photo("MPO", save_all=True, append_images=[Image.new("RGB", (8, 8))]),
    "PNG with a trailer": lambda: photo("PNG") + HIDDEN,
    "TIFF with JPEG tables": tiff_by_libtiff,
    "big-endian BigTIFF": lambda: tiff(COLOUR, bigtiff=True, byteorder=">", software=SECRET, compression="lzw"),
    "pages": lambda: tiff(CHANNELS[0], photometric="minisblack", description=SECRET, metadata=None),
    "OME-TIFF": lambda: tiff(CHANNELS, ome=True, metadata={"axes": "ZCYX", "Name": SECRET}, compression="zlib"),
    "ImageJ": lambda: tiff(CHANNELS, imagej=True, metadata={"axes": "TCYX", "Who": SECRET}),
    "ImageJ with one page of tags": lambda: tiff(CHANNELS, imagej=True, truncate=True, metadata={"Who": SECRET}),
    "bands last": lambda: tiff(CHANNELS[0].transpose(1, 2, 0), photometric="minisblack", metadata={"Who": SECRET}),
    "slide": slide,
    "DICOM with JPEG": lambda: compressed_dicom(photo("JPEG"), uid.JPEGBaseline8Bit, "YBR_FULL_422"),
    "DICOM with JPEG 2000": lambda: compressed_dicom(commented_codestream(), uid.JPEG2000Lossless, "RGB"),
}


@pytest.mark.parametrize("kind", FILES)
def test_a_stored_image_has_the_same_pixels_and_no_metadata(kind):
    file = FILES[kind]()
    stored = storable(file)
    assert HIDDEN in file
    assert HIDDEN not in stored
    assert storable(stored) == stored
    for rendering in (Rendering(), Rendering(channels=(3, 2))):
        assert decode_image(stored, rendering=rendering) == decode_image(file, rendering=rendering)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_copies_that_differ_only_in_metadata_are_one_image(format):
    assert storable(photo(format, secret="someone else")) == storable(photo(format))


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "TIFF"])
def test_a_damaged_file_that_still_shows_is_stored_as_it_shows(format):
    sound, draw, shown = photo(format, 6), random.Random(0), 0
    for _ in range(40):
        file = bytearray(sound)
        file[draw.randrange(min(len(file), 700))] = draw.randrange(256)
        try:
            stored, picture = storable(bytes(file)), decode_image(bytes(file))
        except UnreadableImageError:
            continue
        assert decode_image(stored) == picture
        shown += 1
    assert shown


@pytest.fixture
def photos(tmp_path):
    files = [photo("JPEG", pixels=np.roll(COLOUR, number, 0)) for number in range(12)]
    for number, file in enumerate(files):
        (tmp_path / f"{number}.jpg").write_bytes(file)
    rows = [f"{number}.jpg,{'ab'[number % 2]},{number % 3 == 0}" for number in range(12)]
    (tmp_path / "table.csv").write_text("\n".join(["image,label,round", *rows]))
    return files


def test_an_import_stores_no_metadata(tmp_path, photos):
    dcbm.import_dataset(tmp_path / "table.csv", name="photos", workspace=tmp_path / "workspace")
    stored = [path.read_bytes() for path in (tmp_path / "workspace").rglob("*") if path.is_file()]
    assert sum(data.startswith(b"\xff\xd8") for data in stored) == len(photos)
    assert not any(HIDDEN in data for data in stored)


def test_an_image_stored_with_its_metadata_keeps_its_checksum(tmp_path, photos):
    store = open_workspace(tmp_path / "workspace")
    store.create(image_key(sha256(photos[0])), photos[0])
    dcbm.import_dataset(tmp_path / "table.csv", name="photos", workspace=tmp_path / "workspace")
    assert load_dataset(store, "photos").images[:2] == [sha256(photos[0]), sha256(storable(photos[1]))]


def test_an_image_erased_with_its_metadata_is_still_refused(tmp_path, photos):
    erasure = Erasure(subject="unknown", marks=[mark(sha256(photos[3]))], time=now())
    append_record(open_workspace(tmp_path / "workspace"), FOLDER, erasure)
    with pytest.raises(DCBMError, match="erased"):
        dcbm.import_dataset(tmp_path / "table.csv", name="photos", workspace=tmp_path / "workspace")
