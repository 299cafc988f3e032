"""Arrays as callers give them, and as they travel."""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dcbm.errors import DCBMError


def as_array(values: Any) -> NDArray[Any]:
    """A tensor may be on a GPU, have a gradient, or be of a type that NumPy lacks."""
    return np.asarray(values.detach().float().cpu() if hasattr(values, "detach") else values)


def array_file(values: Any) -> bytes:
    """A .npy file. Equal arrays of one type give equal bytes."""
    file = io.BytesIO()
    try:
        np.lib.format.write_array(file, np.ascontiguousarray(as_array(values)), version=(1, 0), allow_pickle=False)
    except (TypeError, ValueError):
        raise DCBMError(f"This {type(values).__name__} is neither an image nor a vector of numbers.") from None
    return file.getvalue()
