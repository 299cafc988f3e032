"""An image in the form in which reviews, worklists and unsaved work keep it."""

import io
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from dcbm.common.arrays import array_file
from dcbm.data.decoding import decode_image
from dcbm.data.images import checksums_of
from dcbm.data.scans import AS_STORED, Rendering
from dcbm.data.vectors import read_vector
from dcbm.store.blobs import sha256

_THUMBNAIL_SIDE = 224


@dataclass(frozen=True)
class Picture:
    data: bytes  # see `bare_picture`; or a vector's file
    original: str  # the SHA-256 of the file that it was made from, as a dataset would keep it
    with_metadata: str = field(default="", compare=False)  # that file's other checksum: see `checksums_of`

    @classmethod
    def of(cls, file: bytes, rendering: Rendering, name: str = "The image") -> Self:
        if rendering.vector_width:
            data = array_file(read_vector(file, rendering.vector_width))
            return cls(data, sha256(data))
        return cls(bare_picture(file, rendering, name), *checksums_of(file, name))

    @cached_property
    def checksum(self) -> str:
        return sha256(self.data)

    @property
    def checksums(self) -> tuple[str, ...]:
        """All by which the workspace may know it."""
        return tuple(filter(None, (self.checksum, self.original, self.with_metadata)))


def bare_picture(data: bytes, rendering: Rendering = AS_STORED, name: str = "The image") -> bytes:
    """Exactly the pixels that a model is given, as a PNG. No EXIF, XMP, comment or embedded thumbnail survives."""
    file = io.BytesIO()
    decode_image(data, name, rendering).save(file, "PNG", compress_level=3)
    return file.getvalue()


def thumbnail(data: bytes, rendering: Rendering = AS_STORED) -> bytes:
    """A JPEG."""
    image, file = decode_image(data, rendering=rendering), io.BytesIO()
    image.thumbnail((_THUMBNAIL_SIDE, _THUMBNAIL_SIDE))
    image.save(file, "JPEG", quality=85)
    return file.getvalue()
