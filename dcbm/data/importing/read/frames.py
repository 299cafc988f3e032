"""Typed tables: Parquet files, and the frames and features that come from a notebook."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dcbm.answers import Array
from dcbm.common.arrays import as_array
from dcbm.data.importing import headers
from dcbm.data.importing.cells import holds_vectors
from dcbm.data.importing.read.grids import cell_text
from dcbm.data.importing.table import HOLDS_FILES, Column, Source, Table, check_limit, single_table
from dcbm.data.spelling import clean
from dcbm.data.vectors import MAX_WIDTH, SUFFIX
from dcbm.errors import DCBMError
from dcbm.options.base import PathLike

_MAX_LISTED = 1000  # items in a cell; longer lists are embeddings or pixels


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


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def read_frame(frame: Frame) -> Table:
    """Its rows count from 0, as they do in a notebook."""
    for what, size in (("rows", len(frame.table)), ("cells", len(frame.table) * frame.table.num_columns)):
        check_limit(what, size, frame.title)
    sink = pa.BufferOutputStream()
    try:
        pq.write_table(frame.table, sink, compression="none")
    except pa.ArrowException as error:
        raise DCBMError(f"{frame.title} has a column that cannot be read ({error}). Leave it out.") from error
    return read_parquet(Path(frame.title), pa.BufferReader(sink.getvalue()), first_row=0)


def read_parquet(path: Path, content: pa.NativeFile | None = None, first_row: int = 1) -> Table:
    try:
        with pq.ParquetFile(path if content is None else content) as file:
            rows, fields = file.metadata.num_rows, file.schema_arrow
            for what, size in (("rows", rows), ("columns", len(fields)), ("cells", rows * len(fields))):
                check_limit(what, size, path)
            columns = [_column(file, field) for field in fields]
        if any(len(column.codes) != rows for column in columns):
            raise ValueError("its columns differ in length")
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise DCBMError(f"{path} cannot be read as Parquet ({error}). Write it again.") from error
    table = single_table(Source(path, "row"), columns, np.arange(rows) + first_row)
    filled = np.zeros(rows, dtype=bool)
    for column in columns:
        filled |= column.each(bool) & (not column.lists)
    return table if filled.all() else table.take(filled)


def _column(file: pq.ParquetFile, field: pa.Field) -> Column:
    name, named = clean(field.name) or "unnamed", not headers.is_unnamed(field.name)
    if reason := _why_unread(file, field):
        return replace(Column.blank(name, file.metadata.num_rows), named=named, unread=reason)
    cells = file.read([field.name]).column(0)
    if pa.types.is_nested(field.type):
        texts = Column.of(name, map(_list_text, cells.to_pylist()))
        if holds_vectors(texts.values):
            return replace(Column.blank(name, len(cells)), named=named, unread="holds lists of unnamed answers")
        return replace(texts, named=named, lists=True)
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    encoded = pc.dictionary_encode(cells.combine_chunks(), null_encoding="encode")
    values = [clean(cell_text(value)) for value in encoded.dictionary.to_pylist()]
    return replace(Column.coded(name, values, encoded.indices.to_numpy()), named=named)


def _why_unread(file: pq.ParquetFile, field: pa.Field) -> str | None:
    kind = field.type
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        return HOLDS_FILES
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return HOLDS_FILES if any(b"\0" in cell for cell in _first_cells(file, field)) else None
    if not pa.types.is_nested(kind):
        return None
    item = getattr(kind, "value_type", None)
    if item is None or pa.types.is_nested(item) or pa.types.is_floating(item):
        return "holds nested data"
    return "holds nested data" if any(len(cell) > _MAX_LISTED for cell in _first_cells(file, field)) else None


def _first_cells(file: pq.ParquetFile, field: pa.Field) -> list[bytes]:
    batch = next(file.iter_batches(8, columns=[field.name]), None)
    return [] if batch is None else batch.column(0).drop_null().to_pylist()


def _list_text(items: list[object] | None) -> str:
    return "" if items is None else json.dumps([cell_text(item) for item in items], ensure_ascii=False)
