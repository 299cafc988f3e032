"""A row's ready features, in place of its image. They are stored, sent and reviewed as a NumPy file."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dcbm.common.arrays import as_array
from dcbm.data.scans import NotAnImageError, UnreadableImageError

Vector = NDArray[np.float32]

MAX_WIDTH = 16_384
SUFFIX = ".npy"

_MAX_VALUE = 1e15  # its square still fits a float32


def is_vector(data: bytes) -> bool:
    return data.startswith(np.lib.format.MAGIC_PREFIX)


def read_vector(given: Any, width: int, name: str = "The input") -> Vector:
    """From numbers, or from the bytes of a NumPy file."""
    wanted = f"The model was trained on features, and takes a vector of {width:,} numbers"
    try:
        values = np.lib.format.read_array(io.BytesIO(given)) if isinstance(given, bytes) else as_array(given)
    except Exception:  # NumPy's header parser raises many types
        raise NotAnImageError(f"{name} is no vector. {wanted}, or a {SUFFIX} file of one.") from None
    if values.dtype.kind not in "biuf":
        raise UnreadableImageError(f"{name} holds other things than numbers. {wanted}.")
    if values.shape not in ((width,), (1, width)):
        raise UnreadableImageError(f"{name} has the shape {list(values.shape)}. {wanted}.")
    if not (np.abs(values.astype(np.float64)) <= _MAX_VALUE).all():
        raise UnreadableImageError(f"{name} holds NaN, or a number past {_MAX_VALUE:g}. Compute it again.")
    return values.astype("<f4").reshape(width) + 0  # -0 becomes 0, so that equal vectors have one checksum
