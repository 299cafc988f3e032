import pytest
from PIL import Image

from dcbm.client import _file_of
from dcbm.data.decoding import decode_image, normalise_image


@pytest.mark.parametrize(
    ("mode", "colour", "pixel"),
    [
        ("RGB", (1, 2, 3), (1, 2, 3)),
        ("RGBA", (0, 0, 0, 0), (255, 255, 255)),
        ("CMYK", (0, 255, 255, 0), (255, 0, 0)),
        ("I;16", 257 * 100, (100, 100, 100)),
        ("I", 257 * 100, (100, 100, 100)),
        ("F", 0.2, (51, 51, 51)),
    ],
)
def test_a_pil_image_reaches_the_service_as_a_local_model_sees_it(mode, colour, pixel):
    image = Image.new(mode, (8, 6), colour)
    assert decode_image(_file_of(image)[1]).getpixel((0, 0)) == normalise_image(image).getpixel((0, 0)) == pixel
