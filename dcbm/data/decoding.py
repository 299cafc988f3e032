"""The one decoder behind import, the commands and the service."""

import io

from PIL import Image, ImageOps

from dcbm.errors import DCBMError


class UnreadableImageError(DCBMError):
    """The bytes are no image, or a broken one."""


class ImageTooLargeError(UnreadableImageError):
    """The image is past the stated limits."""


def decode_image(data: bytes, name: str = "The image") -> Image.Image:
    """Decode to upright 8-bit RGB. `name` is what errors call the image."""
    try:
        return ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert("RGB")
    except OSError as error:
        raise UnreadableImageError(f"{name} cannot be read as an image.") from error
