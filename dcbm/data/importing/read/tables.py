"""One file to one table: find the header, and turn what is below it into columns."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.decoding import SUFFIXES
from dcbm.data.importing import headers
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.read.frames import Frame, TableSource, is_parquet, read_frame, read_parquet
from dcbm.data.importing.read.grids import WORKBOOK_SUFFIXES, Grid, read_sheet_grids, read_text_grid, uncalculated_cells
from dcbm.data.importing.read.objects import unpack_objects
from dcbm.data.importing.table import Column, Table, check_limit, single_table
from dcbm.data.spelling import fold, listing
from dcbm.errors import DCBMError
from dcbm.options.base import as_list
from dcbm.options.importing import ImportOptions

_HEADER_WITHIN = 30  # rows


@dataclass(frozen=True)
class _Header:
    row: int  # its last
    names: list[str]
    width: int
    rows: int = 1


def read_table(
    source: TableSource, options: ImportOptions, findings: Findings, header_rows: int | None = None
) -> Table:
    """Read a CSV, TSV, workbook, Parquet file or frame. Rows that are out of shape are reported and left out."""
    path = Path(source.title) if isinstance(source, Frame) else _check_file(source)
    if isinstance(source, Frame):
        table = read_frame(source)
    elif is_parquet(path):
        table = read_parquet(path)
    else:
        grid = _read_grid(path, options, spaces_separate=True)
        header = _header(grid, options, header_rows, findings)
        table = _below_header(grid, header, findings)
        _question_formulas(grid, header, findings)
    if repeated := [name for name, times in Counter(fold(c.name) for c in table.columns).items() if times > 1]:
        raise DCBMError(f"{path} has several columns called {listing(repeated)}. Give each its own name.")
    if not len(table) and not findings.problems:
        raise DCBMError(f"{path} has no rows below its header.")
    return unpack_objects(table)


def _question_formulas(grid: Grid, header: _Header, findings: Findings) -> None:
    by_column: dict[int, list[str]] = {}
    for row, column, address in [] if grid.sheet is None else uncalculated_cells(grid.source.path, grid.sheet):
        if row > grid.lines[header.row] and column <= len(header.names):
            by_column.setdefault(column - 1, []).append(address)
    for position, cells in by_column.items():
        name = _column_name(header.names[position], position)
        findings.ask(
            [name],
            f"{grid.source.path} has {counted(len(cells), 'formula')} with no calculated result in {name!r}, the first "
            f"in {cells[0]}. Open the workbook in a spreadsheet program and save it, or add the column to --ignore.",
            "its formulas are not calculated",
        )


def _column_name(cell: str, position: int) -> str:
    return " ".join(cell.split()) or f"column {position + 1}"


def read_list(path: Path, options: ImportOptions) -> Table:
    """Read a file that may have no header. If it has one, that is its first row."""
    _check_file(path)
    if is_parquet(path):
        return read_parquet(path)
    grid = _read_grid(path, ImportOptions(encoding=options.encoding))
    columns = [_column(grid, "", codes) for codes in grid.codes.T if codes.any()]
    return single_table(grid.source, columns, grid.lines)


def _check_file(path: Path) -> Path:
    if path.is_dir():
        raise DCBMError(
            f"{path} is a folder. Name a table (CSV, TSV, xlsx or Parquet), or add --format cub or --format derm7pt. "
            "To start from one folder of images without labels, name it alone, with --classes and --concepts."
        )
    if not path.is_file():
        raise DCBMError(f"There is no file {path}.")
    check_limit("bytes", path.stat().st_size, path)
    return path


def _read_grid(path: Path, options: ImportOptions, spaces_separate: bool = False) -> Grid:
    if path.suffix.lower() not in WORKBOOK_SUFFIXES:
        grid = read_text_grid(path, options.encoding, spaces_separate)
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


def _header(grid: Grid, options: ImportOptions, rows: int | None, findings: Findings) -> _Header:
    """`rows` is what the plan says, if anything."""
    top = _header_row(grid, options)
    names, width = grid.row(top), int(grid.widths[top])
    if any(name.lower().endswith(SUFFIXES) for name in names):
        raise DCBMError(
            f"{grid.source.path} starts with data. Add a first row that names the columns, such as image,label."
        )
    below = grid.row(top + 1) if top + 1 < len(grid.lines) else []
    is_data_below = not below or any(cell.lower().endswith(SUFFIXES) for cell in below)
    if rows == 2:
        under_known = [pair for pair in zip(names, below, strict=False) if _known_headers([pair[0]], options)]
        is_data_below |= top > 0 and any(lower not in ("", upper) for upper, lower in under_known)
        if is_data_below and top == 0:
            raise DCBMError(f"The plan has `header_rows: 2`, but the header of {grid.source.path} has one. Write 1.")
        return _two_rows(grid, top if is_data_below else top + 1)
    continues = not is_data_below and _continues_header(grid, top, options)
    needs_titles = top > 0 and _repeats(names) and not _repeats(_two_rows(grid, top).names)
    if rows is None and (continues or needs_titles):
        header = _two_rows(grid, top + 1 if continues else top)
        place = f"{grid.source.unit}s {grid.lines[header.row - 1]} and {grid.lines[header.row]}"
        findings.notes.append(f"{grid.source.path} has a header of two rows ({place}), and was read so.")
        return header
    if below and (grid.widths[top + 1 :] == width + 1).all() and grid.codes[top + 1 :, width].any():
        # R and CelebA leave the first column unnamed.
        if below[0].lower().endswith(SUFFIXES) and not any(map(headers.is_image, names)):
            return _Header(top, ["image", *names[:width]], width + 1)
        if _has_row_names(grid, top, names[:width]):
            return _Header(top, ["", *names[:width]], width + 1)
    return _Header(top, names, width)


def _has_row_names(grid: Grid, top: int, names: list[str]) -> bool:
    """Whether the first column names each row, and the image column stands one to the right of its header."""
    body, first = grid.codes[top + 1 :], grid.row(top + 1)
    if len(np.unique(body[:, 0])) < len(body):
        return False
    place = next((position for position, name in enumerate(names) if headers.is_image(name)), None)
    if place is None:
        return first[0].isdecimal() and any(cell.lower().endswith(SUFFIXES) for cell in first)
    varies = 2 * len(np.unique(body[:, place + 1])) > len(body)
    return first[place + 1].lower().endswith(SUFFIXES) or (first[0].isdecimal() and varies)


def _continues_header(grid: Grid, top: int, options: ImportOptions) -> bool:
    """Whether the next row is blank or the same under the image and label headers, and names columns elsewhere."""
    pairs = list(zip(grid.row(top), grid.row(top + 1), strict=True))
    known = [(upper, lower) for upper, lower in pairs if _known_headers([upper], options)]
    if not known or any(lower not in ("", upper) and not headers.is_unnamed(lower) for upper, lower in known):
        return False
    own = [position for position, (upper, lower) in enumerate(pairs) if lower not in ("", upper)]
    recurs = (grid.codes[top + 2 :, own] == grid.codes[top + 1, own]).any()
    shares_a_title = any(position and pairs[position][0] in ("", pairs[position - 1][0]) for position in own)
    return shares_a_title and not recurs


def _repeats(names: list[str]) -> bool:
    return any(name and times > 1 for name, times in Counter(map(fold, names)).items())


def _two_rows(grid: Grid, last: int) -> _Header:
    """Each column is called by its lower cell; by its title too, if two have the same lower cell."""
    upper, lower = grid.row(last - 1), grid.row(last)
    times, names, title = Counter(map(fold, lower)), [], ""
    for above, below in zip(upper, lower, strict=True):
        title = above or title
        if headers.is_unnamed(below):
            names.append(above)
        else:
            names.append(f"{title} {below}".strip() if times[fold(below)] > 1 else below)
    return _Header(last, names, int(grid.widths[last - 1 : last + 1].max()), rows=2)


def _below_header(grid: Grid, header: _Header, findings: Findings) -> Table:
    top, names, width = header.row, header.names, header.width
    _check_quotes(grid, width)
    body = grid.codes[top + 1 :]
    columns = [
        _column(grid, _column_name(name, position), codes, not headers.is_unnamed(name))
        for position, (name, codes) in enumerate(zip(names[:width], body.T, strict=False))
        if name or codes.any()
    ]
    table = single_table(replace(grid.source, header_rows=header.rows), columns, grid.lines[top + 1 :])
    too_long = body[:, width:].any(axis=1)
    for row in np.flatnonzero(too_long).tolist():
        cells = grid.widths[top + 1 + row]
        fix = f"Put quotation marks around a cell that holds {grid.delimiter!r}."
        findings.reject(table, row, "", f"It has {cells} cells, and the header has {width}. {fix}")
    widths = grid.widths[top + 1 :]
    named_width = max(position for position, name in enumerate(names) if name) + 1 if any(names) else 0
    short, long = widths < named_width, (widths > max(width, widths.min(initial=10**9))) & ~too_long
    for row in np.flatnonzero(_may_have_slipped(body[:, :named_width], names, short, long)).tolist():
        fix = f"Add the missing {grid.delimiter!r}" if short[row] else f"Quote a cell that holds {grid.delimiter!r}"
        problem = f"It has {widths[row]} cells, and the header has {width}, so some may be in the wrong column."
        findings.reject(table, row, "", f"{problem} {fix}.")
    kept = ~too_long & ~(body == grid.codes[top]).all(axis=1)  # files pasted together repeat the header
    return table if kept.all() else table.take(kept)


def _may_have_slipped(
    body: NDArray[np.int32], names: list[str], short: NDArray[np.bool_], long: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Some writers leave off the blanks at a line's end, or add some. Other uneven lines lost or gained a cell."""
    uneven = short | long
    if not uneven.any() or uneven.all():
        return np.zeros(len(body), dtype=bool)
    is_habit = short.sum() > 1 and body[~short, -1].all()
    slipped = short & (not is_habit and not headers.is_record_keeping(names[body.shape[1] - 1]))
    for position, codes in enumerate(body.T):
        if 2 * len(usual := np.unique(codes[~uneven])) <= (~uneven).sum():
            is_new = uneven & (codes > 0) & ~np.isin(codes, usual)
            from_right = np.isin(codes, body[~uneven, position + 1 : position + 2])
            slipped |= is_new & (long | from_right)
    return slipped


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
    return replace(Column.coded(name, [grid.texts[code] for code in used.tolist()], positions), named=named)
