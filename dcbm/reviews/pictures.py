"""An image in the form in which reviews, worklists and unsaved work keep it, and finding copies of it.

A copy's bytes may differ: it may have been stripped of metadata, pasted, converted, compressed or scaled.
"""

import base64
import hashlib
import io
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from PIL import Image

from dcbm.common.arrays import array_file
from dcbm.common.progress import progress
from dcbm.data.decoding import decode_image
from dcbm.data.images import checksums_of, read_image
from dcbm.data.likeness import Sketch, gaps
from dcbm.data.scans import AS_STORED, NotAnImageError, Rendering
from dcbm.data.vectors import is_vector, read_vector
from dcbm.store.base import Store
from dcbm.store.blobs import sha256

_THUMBNAIL_SIDE = 224

_SIDE = 32
_BATCH = 512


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


def sketch(data: bytes, rendering: Rendering = AS_STORED) -> Sketch:
    if is_vector(data):  # noise that only an exact copy shares
        return np.frombuffer(hashlib.shake_256(data).digest(3 * _SIDE**2), np.uint8).reshape(-1, 3)
    picture = decode_image(data, rendering=rendering)
    return np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)).reshape(-1, 3)


def sketch_as_text(pixels: Sketch) -> str:
    return base64.b64encode(pixels.tobytes()).decode()


def sketch_from_text(text: str) -> Sketch:
    return np.frombuffer(base64.b64decode(text), np.uint8).reshape(-1, 3)


def find_copies(
    store: Store, sketches: Sequence[Sketch], images: Sequence[str], rendering: Rendering, max_gap: float
) -> list[str | None]:
    """For each sketch, the nearest of the stored `images`, if it is within `max_gap`."""

    def stored_sketch(image: str) -> Sketch | None:
        try:
            return sketch(read_image(store, image), rendering)
        except NotAnImageError:  # an earlier version's, which lacks a channel that is shown now
            return None

    found: list[str | None] = [None] * len(sketches)
    if not sketches:
        return found
    nearest = np.full(len(sketches), max_gap)
    with ThreadPoolExecutor(4) as pool, progress("Looking for copies", total=len(images), unit="image") as bar:
        for start in range(0, len(images), _BATCH):
            batch = images[start : start + _BATCH]
            drawn = zip(batch, pool.map(stored_sketch, batch), strict=True)
            if others := {image: own for image, own in drawn if own is not None}:
                names, batch_gaps = list(others), gaps(sketches, list(others.values()))
                for row in np.flatnonzero(batch_gaps.min(1) <= nearest):
                    found[row], nearest[row] = names[batch_gaps[row].argmin()], batch_gaps[row].min()
            bar.update(len(batch))
    return found
