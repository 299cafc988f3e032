"""A Parquet file as a table of text."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dcbm.data.importing import headers
from dcbm.data.importing.cells import holds_vectors
from dcbm.data.importing.frames import Frame
from dcbm.data.importing.grids import cell_text
from dcbm.data.importing.limits import check_limit
from dcbm.data.importing.spelling import clean
from dcbm.data.importing.table import HOLDS_FILES, Column, Source, Table, single_table
from dcbm.errors import DCBMError

_MAX_LISTED = 1000  # items in a cell; longer lists are embeddings or pixels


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
        return Column(name, [""], np.zeros(file.metadata.num_rows, dtype=np.uint8), named, unread=reason)
    cells = file.read([field.name]).column(0)
    if pa.types.is_nested(field.type):
        texts = Column.of(name, map(_list_text, cells.to_pylist()))
        if holds_vectors(texts.values):
            return Column(name, [""], np.zeros_like(texts.codes), named, unread="holds lists of unnamed answers")
        return Column(name, texts.values, texts.codes, named, lists=True)
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    encoded = pc.dictionary_encode(cells.combine_chunks(), null_encoding="encode")
    values = [clean(cell_text(value)) for value in encoded.dictionary.to_pylist()]
    return Column(name, values, encoded.indices.to_numpy(), named)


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
