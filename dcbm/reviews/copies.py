"""Finding copies of an image whose bytes differ: stripped of metadata, pasted, converted, compressed or scaled."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dcbm.data.decoding import decode_image
from dcbm.data.images import read_image
from dcbm.data.scans import AS_STORED, NotAnImageError, Rendering
from dcbm.progress import progress
from dcbm.store.base import Store

_SIDE = 32
_COPY_GAP = 0.1  # as a share of the picture's own contrast, so that two faint pictures are not taken for one
_ROUNDING = 0.1  # in grey levels
_BATCH = 512


def sketch(data: bytes, rendering: Rendering = AS_STORED) -> NDArray[np.uint8]:
    """[pixels, 3]"""
    picture = decode_image(data, rendering=rendering)
    return np.asarray(picture.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)).reshape(-1, 3)


def gaps(sketches: Sequence[NDArray[np.uint8]], others: Sequence[NDArray[np.uint8]]) -> NDArray[np.float64]:
    """[sketches, others]: the root mean square difference, over the contrast of the first."""
    ours, theirs = np.array(sketches, dtype=np.float64), np.array(others, dtype=np.float64)
    contrast = np.sqrt(ours.var(1).mean(1, keepdims=True))
    ours, theirs = ours.reshape(len(ours), -1), theirs.reshape(len(theirs), -1)
    squares = np.square(ours).sum(1)[:, None] - 2 * ours @ theirs.T + np.square(theirs).sum(1)
    return np.sqrt(squares.clip(0) / ours.shape[1]) / (contrast + _ROUNDING)


def find_copies(
    store: Store, sketches: Sequence[NDArray[np.uint8]], images: Sequence[str], rendering: Rendering
) -> list[str | None]:
    """For each sketch, one of the stored `images` that shows the same picture, if there is any."""

    def stored_sketch(image: str) -> NDArray[np.uint8] | None:
        try:
            return sketch(read_image(store, image), rendering)
        except NotAnImageError:  # an earlier version's, which lacks a channel that is shown now
            return None

    found: list[str | None] = [None] * len(sketches)
    if not sketches:
        return found
    with ThreadPoolExecutor(4) as pool, progress("Looking for held-out copies", total=len(images), unit="image") as bar:
        for start in range(0, len(images), _BATCH):
            batch = images[start : start + _BATCH]
            drawn = zip(batch, pool.map(stored_sketch, batch), strict=True)
            if others := {image: own for image, own in drawn if own is not None}:
                names = list(others)
                for row, column in np.argwhere(gaps(sketches, list(others.values())) <= _COPY_GAP):
                    found[row] = names[column]
            bar.update(len(batch))
    return found
