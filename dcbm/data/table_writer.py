"""Writing rows to a user's Parquet or CSV file."""

import csv
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from dcbm.errors import DCBMError

Row = Mapping[str, Any]
Write = Callable[[Row], None]

_ROW_GROUP = 4096


def spreadsheet_text(text: str) -> str:
    """Text that a spreadsheet program will not run as a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def check_output(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise DCBMError(f"Cannot tell the format of {path}. End its name in .csv or .parquet.")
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
        is_csv = path.suffix.lower() == ".csv"
        with _csv(draft, schema.names, plain_ascii) if is_csv else _parquet(draft, schema) as write:
            yield write
        draft.replace(path)
    except OSError as error:
        raise DCBMError(f"Cannot write {path}: {error.strerror}. Choose a place that you can write to.") from error
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def _csv(path: Path, columns: Sequence[str], plain_ascii: bool) -> Iterator[Write]:
    with path.open("w", newline="", encoding="utf-8" if plain_ascii else "utf-8-sig") as file:
        # Quoted, so that a program that splits at semicolons starts no new cell inside a name.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)

        def write(row: Row) -> None:
            cells = map(row.get, columns)
            writer.writerow(spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in cells)

        write({column: column for column in columns})
        yield write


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
