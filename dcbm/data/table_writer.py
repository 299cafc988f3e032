"""Writing rows to a user's Parquet, CSV or Excel file."""

import csv
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dcbm.common.words import joined
from dcbm.errors import DCBMError

Row = Mapping[str, Any]
Write = Callable[[Row], None]

_ROW_GROUP = 4096
_NEGATIVE = re.compile(r"-[0-9]+([.,][0-9]+)?")
_SHEET_ROWS, _SHEET_COLUMNS, _CELL_CHARACTERS = 1_048_576, 16_384, 32_767
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")  # and what starts their escape


def spreadsheet_text(text: str) -> str:
    """Text that a spreadsheet program will not run as a formula."""
    if _NEGATIVE.fullmatch(text):
        return text
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def check_output(path: Path, *, workbook: bool = True) -> None:
    if path.suffix.lower() not in (suffixes := [".csv", *[".xlsx"] * workbook, ".parquet"]):
        raise DCBMError(f"Cannot tell the format of {path}. End its name in {joined(suffixes, 'or')}.")
    if path.is_dir():
        raise DCBMError(f"{path} is a folder. Name a file to write.")


@contextmanager
def table_writer(path: Path, schema: pa.Schema, *, plain_ascii: bool = True) -> Iterator[Write]:
    """Write rows one by one; a column that a row lacks is empty. The file appears whole, at the end, or not at all.

    Unless the text is `plain_ascii`, a CSV file gets the byte-order mark that Excel needs to read it as UTF-8.
    """
    check_output(path)
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        writers = {".csv": partial(_csv, plain_ascii=plain_ascii), ".xlsx": _workbook, ".parquet": _parquet}
        with writers[path.suffix.lower()](draft, schema) as write:  # type: ignore[operator]
            yield write
        draft.replace(path)
    except OSError as error:
        raise DCBMError(f"Cannot write {path}: {error.strerror}. Choose a place that you can write to.") from error
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def _csv(path: Path, schema: pa.Schema, plain_ascii: bool) -> Iterator[Write]:
    columns = schema.names
    with path.open("w", newline="", encoding="utf-8" if plain_ascii else "utf-8-sig") as file:
        # Quoted, so that a program that splits at semicolons starts no new cell inside a name.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)

        def write(row: Row) -> None:
            cells = map(row.get, columns)
            writer.writerow(spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in cells)

        write({column: column for column in columns})
        yield write


@contextmanager
def _workbook(path: Path, schema: pa.Schema) -> Iterator[Write]:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    too_large = DCBMError("The table is more than an Excel sheet holds. Write a .csv or .parquet file.")
    if len(columns := schema.names) > _SHEET_COLUMNS:
        raise too_large
    book, lines = Workbook(write_only=True), count(1)
    sheet = book.create_sheet("dcbm")
    sheet.freeze_panes = "B2"
    for number, name in enumerate(columns, 1):
        sheet.column_dimensions[get_column_letter(number)].width = min(40, max(12, len(name) + 2))

    def cell_of(value: Any) -> Any:
        if not isinstance(value, str) or not value:
            return None if value == "" else value
        if len(text := _NOT_IN_XML.sub(lambda sign: f"_x{ord(sign[0]):04X}_", value)) > _CELL_CHARACTERS:
            raise too_large
        cell = WriteOnlyCell(sheet, text)
        cell.data_type, cell.quotePrefix = "s", True  # never a formula or an error, even once it is edited
        return cell

    def write(row: Row) -> None:
        if next(lines) > _SHEET_ROWS:
            raise too_large
        sheet.append([cell_of(row.get(column)) for column in columns])

    try:
        write({column: column for column in columns})
        yield write
    finally:
        book.save(path)  # which also removes its own temporary file


@contextmanager
def _parquet(path: Path, schema: pa.Schema) -> Iterator[Write]:
    pending: list[Row] = []
    with pq.ParquetWriter(path, schema, compression="zstd") as writer:

        def flush() -> None:
            writer.write_table(pa.Table.from_pylist(pending, schema))
            pending.clear()

        def write(row: Row) -> None:
            if len(pending) == _ROW_GROUP:
                flush()
            pending.append(row)

        yield write
        flush()
