"""One file to one table: find the header, and turn what is below it into columns."""

from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from dcbm.data.decoding import SUFFIXES
from dcbm.data.importing import headers
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.grids import WORKBOOK_SUFFIXES, Grid, cell_text, read_sheet_grids, read_text_grid
from dcbm.data.importing.limits import check_limit
from dcbm.data.importing.options import ImportOptions, as_list
from dcbm.data.importing.spelling import clean, counted, fold, listing
from dcbm.data.importing.table import Column, Source, Table, single_table
from dcbm.errors import DCBMError

_HEADER_WITHIN = 30  # rows


def read_table(path: Path, options: ImportOptions, findings: Findings) -> Table:
    """Read a CSV, TSV, workbook or Parquet file. Rows that are out of shape are reported and left out."""
    _check_file(path)
    table = _read_parquet(path) if _is_parquet(path) else _below_header(_read_grid(path, options), options, findings)
    if repeated := [name for name, times in Counter(fold(c.name) for c in table.columns).items() if times > 1]:
        raise DCBMError(f"{path} has several columns called {listing(repeated)}. Give each its own name.")
    if not len(table) and not findings.problems:
        raise DCBMError(f"{path} has no rows below its header.")
    return table


def read_list(path: Path, options: ImportOptions) -> Table:
    """Read a file that may have no header. If it has one, that is its first row."""
    _check_file(path)
    if _is_parquet(path):
        return _read_parquet(path)
    grid = _read_grid(path, ImportOptions(encoding=options.encoding))
    columns = [_column(grid, "", codes) for codes in grid.codes.T if codes.any()]
    return single_table(grid.source, columns, grid.lines)


def _check_file(path: Path) -> None:
    if path.is_dir():
        raise DCBMError(
            f"{path} is a folder. Name a table (CSV, TSV, xlsx or Parquet), or add --format cub or --format derm7pt."
        )
    if not path.is_file():
        raise DCBMError(f"There is no file {path}.")
    check_limit("bytes", path.stat().st_size, path)


def _is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _read_parquet(path: Path) -> Table:
    try:
        with pq.ParquetFile(path) as file:
            rows, fields = file.metadata.num_rows, file.schema_arrow
            for what, size in (("rows", rows), ("columns", len(fields)), ("cells", rows * len(fields))):
                check_limit(what, size, path)
            names = [field.name for field in fields if not pa.types.is_nested(field.type)]
            columns = [_parquet_column(name, file.read([name]).column(0)) for name in names]
    except (pa.ArrowException, OSError) as error:
        raise DCBMError(f"{path} cannot be read as Parquet ({error}). Write it again.") from error
    table = single_table(Source(path, "row"), columns, np.arange(1, rows + 1))
    filled = np.zeros(rows, dtype=bool)
    for column in columns:
        filled |= column.each(bool)
    return table if filled.all() else table.take(filled)


def _parquet_column(name: str, cells: pa.ChunkedArray) -> Column:
    if pa.types.is_dictionary(cells.type):
        cells = cells.cast(cells.type.value_type)
    encoded = pc.dictionary_encode(cells.combine_chunks(), null_encoding="encode")
    values = [clean(cell_text(value)) for value in encoded.dictionary.to_pylist()]
    return Column(clean(name) or "unnamed", values, encoded.indices.to_numpy(), named=not headers.is_unnamed(name))


def _read_grid(path: Path, options: ImportOptions) -> Grid:
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        grid = read_text_grid(path, options.encoding)
        if not len(grid.lines):
            raise DCBMError(f"{path} is empty.")
        return grid
    sheets = read_sheet_grids(path, options.sheet)
    likely = [grid for grid in sheets.values() if _known_headers(grid.row(_header_row(grid, options)), options) > 1]
    if len(candidates := likely or list(sheets.values())) > 1:
        raise DCBMError(f"{path} has the sheets {listing(sheets)}. Choose one with --sheet, or save each as a file.")
    return candidates[0]


def _known_headers(cells: list[str], options: ImportOptions) -> int:
    given = {fold(name) for name in as_list(options.image_column) + as_list(options.label_column)}
    return sum(fold(cell) in given or headers.is_label(cell) or headers.is_image(cell) for cell in cells)


def _header_row(grid: Grid, options: ImportOptions) -> int:
    """Titles and remarks above the header fill few cells, and name no image or label column."""
    filled = (grid.codes[:_HEADER_WITHIN] > 0).sum(axis=1)
    above_data = []
    for row in range(len(filled)):
        if filled[row] > 1 and any(cell.lower().endswith(SUFFIXES) for cell in grid.row(row)):
            break
        above_data.append(row)
    if not above_data:
        return 0
    widest = filled[above_data].max()
    full = [row for row in above_data if 2 * filled[row] > widest]
    known = [_known_headers(grid.row(row), options) for row in full]
    if max(known):
        return full[known.index(max(known))]
    return next(row for row in full if filled[row] >= min(widest, np.median(filled)) - (row > 0 or widest > 3))


def _below_header(grid: Grid, options: ImportOptions, findings: Findings) -> Table:
    top = _header_row(grid, options)
    path, names, width = grid.source.path, grid.row(top), int(grid.widths[top])
    if any(name.lower().endswith(SUFFIXES) for name in names):
        raise DCBMError(f"{path} starts with data. Add a first row that names the columns, such as image,label.")
    _check_quotes(grid, width)
    body = grid.codes[top + 1 :]
    columns = [
        _column(grid, " ".join(name.split()) or f"column {position + 1}", codes, not headers.is_unnamed(name))
        for position, (name, codes) in enumerate(zip(names[:width], body.T, strict=False))
        if name or codes.any()
    ]
    table = single_table(grid.source, columns, grid.lines[top + 1 :])
    too_long = body[:, width:].any(axis=1)
    for row in np.flatnonzero(too_long).tolist():
        cells = grid.widths[top + 1 + row]
        fix = f"Put quotation marks around a cell that holds {grid.delimiter!r}."
        findings.reject(table, row, "", f"It has {cells} cells, and the header has {width}. {fix}")
    widths = grid.widths[top + 1 :]
    named_width = max(position for position, name in enumerate(names) if name) + 1
    uneven = {"fewer": widths < named_width, "more": (widths > max(width, widths.min(initial=10**9))) & ~too_long}
    for how, rows in uneven.items():
        if len(lines := table.lines[rows]):
            findings.warnings.append(
                f"{path} has {counted(len(lines), 'line')} with {how} cells than the header, the first at line "
                f"{lines[0]}. The cells were read from the left: check that none has slipped into the wrong column."
            )
    kept = ~too_long & ~(body == grid.codes[top]).all(axis=1)  # files pasted together repeat the header
    return table if kept.all() else table.take(kept)


def _check_quotes(grid: Grid, width: int) -> None:
    """A quotation mark left open swallows the rows below it into one cell."""
    if grid.delimiter is None:
        return
    for code, text in enumerate(grid.texts):
        if "\n" in text or "\r" in text:
            cuts = text.count(grid.delimiter) - text.count(f"{grid.delimiter} ")
            if cuts >= max(width - 1, 1) * (len(text.splitlines()) - 1):
                line = grid.lines[(grid.codes == code).any(axis=1)][0]
                raise DCBMError(
                    f'{grid.source.path}, line {line}: a quotation mark (") is left open, so the lines below would '
                    "be read as one cell. Close or remove it."
                )


def _column(grid: Grid, name: str, codes: NDArray[np.int32], named: bool = True) -> Column:
    used = np.unique(codes)
    positions = np.searchsorted(used, codes).astype(np.min_scalar_type(len(used)))
    return Column(name, [grid.texts[code] for code in used.tolist()], positions, named)
