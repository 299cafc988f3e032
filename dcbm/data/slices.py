"""The rows that share a value of a metadata column."""

import logging
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from dcbm.data.dataset import Dataset

_MAX_VALUES = 100

logger = logging.getLogger(__name__)


def slices(
    dataset: Dataset, rows: NDArray[np.intp], *, warn: bool = False
) -> Iterator[tuple[str, str | None, NDArray[np.intp]]]:
    """Each column and value, with its places among `rows`."""
    for column, cells in dataset.metadata.items():
        places: dict[str | None, list[int]] = {}
        for place, row in enumerate(rows):
            places.setdefault(cells[row], []).append(place)
        if len(places) <= _MAX_VALUES:
            for value in sorted(places, key=lambda value: (value is None, value)):
                yield column, value, np.array(places[value])
        elif warn:
            logger.warning("%r is not sliced: it has over %d values. Group them into ranges.", column, _MAX_VALUES)


def slice_name(column: str, value: str | None) -> str:
    return f"{column} is {'blank' if value is None else value}"
