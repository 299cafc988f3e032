"""Tables and features that come from a notebook, in memory."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dcbm.answers import Array
from dcbm.common.arrays import as_array
from dcbm.data.importing.grids import cell_text
from dcbm.data.vectors import MAX_WIDTH, SUFFIX
from dcbm.errors import DCBMError
from dcbm.options.base import PathLike


@dataclass(frozen=True)
class Frame:
    title: str
    table: pa.Table


class ArrowLike(Protocol):
    """A pandas or Polars DataFrame, or an Arrow table."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Tables = PathLike | ArrowLike | Sequence[PathLike | ArrowLike]
Features = PathLike | Array | Sequence[Sequence[float]]
TableSource = Path | Frame


def table_sources(given: Tables) -> list[TableSource]:
    """One table or several, each a path, a DataFrame or anything that Arrow can take as a table."""
    tables = list(given) if isinstance(given, Sequence) and not isinstance(given, str | bytes) else [given]
    titles = ["The table"] if len(tables) == 1 else [f"Table {number}" for number in range(1, len(tables) + 1)]
    return [_source(table, title) for table, title in zip(tables, titles, strict=True)]


def read_features(given: Features) -> NDArray[Any]:
    """[rows, width], from an array, a tensor, a column of vectors or the path of a NumPy file."""
    advice = "Give one row of numbers for each row of the table."
    try:
        if isinstance(given, str | os.PathLike):
            advice = f"Save them with numpy.save, as a {SUFFIX} file."
            values: NDArray[Any] = np.lib.format.open_memmap(Path(given).expanduser(), mode="r")
        elif (values := as_array(given)).dtype == object:
            values = np.array(values.tolist())
    except (OSError, ValueError, TypeError) as error:
        raise DCBMError(f"The features cannot be read ({str(error)[:200]}). {advice}") from error
    if values.ndim != 2 or values.dtype.kind not in "biuf" or not values.size:
        raise DCBMError(f"The features have the shape {list(values.shape)} and the type {values.dtype}. {advice}")
    if values.shape[1] > MAX_WIDTH:
        raise DCBMError(
            f"A row has {values.shape[1]:,} features, and the limit is {MAX_WIDTH:,}. Pool or project them."
        )
    return values


def _source(given: Any, title: str) -> TableSource:
    if isinstance(given, str | os.PathLike):
        return Path(given).expanduser()
    if hasattr(given, "iloc") and given.ndim == 2:
        return Frame(title, _from_pandas(given))
    try:
        return Frame(title, pa.table(given))
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise DCBMError(
            f"{title} is a {type(given).__name__} that cannot be read as one ({str(error)[:200]}). "
            "Give a file's path, a DataFrame or an Arrow table."
        ) from error


def _from_pandas(frame: Any) -> pa.Table:
    """An index that has a name is a column like the others."""
    columns = [(name, frame.index.get_level_values(name)) for name in frame.index.names if name is not None]
    columns = [(name, cells) for name, cells in columns if name not in frame.columns] + list(frame.items())
    names = [" ".join(map(str, name)) if isinstance(name, tuple) else str(name) for name, _ in columns]
    return pa.table([_cells(cells) for _, cells in columns], names=names)


def _cells(column: Any) -> Any:
    try:
        cells = pa.array(column, from_pandas=True)
        if not isinstance(getattr(cells.type, "value_type", cells.type), pa.ExtensionType):
            return cells
    except (pa.ArrowException, OverflowError):
        pass
    # Paths, intervals, or a mix such as 1 and "unknown".
    return pa.array([None if blank else cell_text(cell) for cell, blank in zip(column, column.isna(), strict=True)])
