"""Text files and workbooks as grids of cells, before anything is known about their header."""

import codecs
import csv
import re
import warnings
import zipfile
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import datetime, time
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from dcbm.data.importing import headers
from dcbm.data.importing.table import Source, check_limit
from dcbm.data.spelling import clean, listing
from dcbm.errors import DCBMError, unknown_name

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")

_DELIMITERS = ",;\t|"
_JSON = re.compile(r'\s*(\[\s*[\[{]|\{\s*"|\[\s*"[^"]*"\s*[,\]])')
_SAMPLE_LINES = 200
_CHUNK_ROWS = 1000
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, UnicodeError)


@dataclass(frozen=True)
class Grid:
    """The rows that are not empty."""

    source: Source
    texts: list[str]  # the distinct cells, the empty one first
    codes: NDArray[np.int32]  # [rows, columns], positions in `texts`
    lines: NDArray[np.int64]  # [rows]
    widths: NDArray[np.int64]  # [rows], cells before padding
    delimiter: str | None = None
    sheet: str | None = None

    def row(self, row: int) -> list[str]:
        return [self.texts[code] for code in self.codes[row]]


def cell_text(value: Any) -> str:
    """A typed cell as a spreadsheet shows it."""
    if isinstance(value, str):
        return value
    if value is None or value != value:
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, datetime) and value.time() == time():
        return value.date().isoformat()
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def text_lines(path: Path, encoding: str | None) -> Iterator[str]:
    try:
        codec = codecs.lookup(encoding or "utf-8").name
        with path.open(encoding="utf-8-sig" if codec == "utf-8" else codec, newline="") as file:
            for line in file:
                if "\0" in line:
                    raise UnicodeError
                yield line
    except LookupError:
        raise DCBMError(f"Unknown --encoding {encoding!r}. Common ones are cp1252, utf-16 and shift_jis.") from None
    except UnicodeError:
        raise DCBMError(
            f"{path} is not {encoding or 'UTF-8'} text. Save it as CSV UTF-8, or name its encoding: --encoding cp1252 "
            "for Excel's CSV in Western Europe and the Americas, --encoding utf-16 for its Unicode Text."
        ) from None
    except OSError as error:
        raise DCBMError(f"Cannot read {path}: {error.strerror}.") from error


def read_text_grid(path: Path, encoding: str | None, spaces_separate: bool = False) -> Grid:
    """Spaces are only tried where nothing else gives two columns, and not in lists, whose entries may hold them."""
    sample = list(islice(text_lines(path, encoding), _SAMPLE_LINES))
    if _JSON.match("".join(sample)):
        raise DCBMError(f"{path} is JSON, which is not read. Export it as CSV, as Label Studio and VIA can.")
    delimiter = _delimiter(sample)
    mostly_spaces = 2 * sum(delimiter not in line and " " in line.strip() for line in sample) > len(sample)
    has_header = any(delimiter in line and _is_familiar(line.split(delimiter)) for line in sample)
    if spaces_separate and mostly_spaces and not has_header:
        delimiter = " "
    return _grid(Source(path), _records(path, encoding, delimiter), delimiter)


def read_sheet_grids(path: Path, sheet: str | None) -> dict[str, Grid]:
    """The named sheet, or every visible one that holds something."""
    try:
        _check_workbook_size(path)
        with CalamineWorkbook.from_path(path) as workbook:
            if sheet is not None and sheet not in workbook.sheet_names:
                raise DCBMError(f"{path}: {unknown_name('sheet', sheet, workbook.sheet_names)}")
            names = [
                about.name
                for about in workbook.sheets_metadata
                if about.visible == SheetVisibleEnum.Visible and about.typ == SheetTypeEnum.WorkSheet
            ]
            grids = {
                name: replace(_grid(Source(path, "row"), _sheet_rows(workbook.get_sheet_by_name(name))), sheet=name)
                for name in (names if sheet is None else [sheet])
            }
    except (CalamineError, *_ZIP_ERRORS) as error:
        raise DCBMError(
            f"{path} cannot be read as a workbook ({error}). Save it again as .xlsx or .csv, without a password."
        ) from error
    if not any(len(grid.lines) for grid in grids.values()):
        raise DCBMError(f"{path} is empty: there is nothing on {listing(grids)}.")
    return {name: grid for name, grid in grids.items() if len(grid.lines)}


def _delimiter(sample: list[str]) -> str:
    """The one that cuts out a familiar header, and most lines evenly. Titles and cells may hold any of the others."""

    def score(delimiter: str) -> tuple[int, ...]:
        try:
            rows = [row for row in csv.reader(sample, delimiter=delimiter, skipinitialspace=True) if len(row) > 1]
        except csv.Error:
            return ()
        familiar = any(map(_is_familiar, rows[:30]))
        widths = Counter(map(len, rows))
        return familiar, *max(((lines, width) for width, lines in widths.items()), default=(0, 0))

    return max(_DELIMITERS, key=score)


def _is_familiar(row: list[str]) -> bool:
    return any(headers.is_image(cell) or headers.is_label(cell) for cell in row)


def _records(path: Path, encoding: str | None, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    lines = map(str.strip, text_lines(path, encoding)) if delimiter == " " else text_lines(path, encoding)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for row in reader:
            yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise DCBMError(f'{path}, line {line}: {error}. Is a quotation mark (") left open there?') from None


def _sheet_rows(sheet: CalamineSheet) -> Iterator[tuple[int, list[str]]]:
    rows = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in rows[top + 1 : bottom + 1]:  # a cell merged downwards speaks for each of its rows
            if left < len(row):
                row[left] = rows[top][left]
    for number, row in enumerate(rows, 1):
        yield number, [cell_text(value) for value in row]


def _check_workbook_size(path: Path) -> None:
    """A sheet is unpacked into a full rectangle, so one far-off cell could take all memory."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        check_limit("bytes", sum(part.file_size for part in archive.infolist()), f"{path}, unpacked,", "Save as CSV.")
        for name in archive.namelist():
            with archive.open(name) as part:
                corner = re.search(rb'<dimension ref="\w+:([A-Z]+)([0-9]+)"', part.read(4096))
            if corner:
                width = sum((letter - 64) * 26**place for place, letter in enumerate(reversed(corner[1])))
                fix = f"It reaches to cell {corner[1].decode()}{int(corner[2])}: delete the unused rows and columns."
                check_limit("cells", width * int(corner[2]), path, fix)


def uncalculated_cells(path: Path, sheet: str) -> list[tuple[int, int, str]]:
    """Row, column and address of each formula that nothing has calculated. Scripts leave them empty, or 0."""
    if path.suffix.lower() not in (".xlsx", ".xlsm"):
        return []
    try:
        with zipfile.ZipFile(path) as archive:
            # openpyxl takes this setting for true where it is absent, and is too slow to read sheets without formulas.
            placeholders = (None, 0) if b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml") else (None,)
            if not any(b"</f>" in archive.read(name) for name in archive.namelist() if name.endswith(".xml")):
                return []
        with warnings.catch_warnings(action="ignore"):
            cells = zip(_xlsx_cells(path, sheet, results=False), _xlsx_cells(path, sheet, results=True), strict=True)
            return [
                (cell.row, cell.column, cell.coordinate)
                for cell, result in cells
                if cell.data_type == "f" and result.value in placeholders and result.data_type != "str"
            ]
    except (LookupError, ValueError, TypeError, SyntaxError, *_ZIP_ERRORS):  # laid out otherwise than scripts do it
        return []


def _xlsx_cells(path: Path, sheet: str, results: bool) -> Iterator[Any]:
    import openpyxl  # slow to load, and seldom needed

    with closing(openpyxl.load_workbook(path, read_only=True, data_only=results)) as workbook:
        cells = workbook[sheet]
        cells.reset_dimensions()  # scripts often state them wrongly
        yield from chain.from_iterable(cells.iter_rows())


def _grid(source: Source, records: Iterable[tuple[int, list[str]]], delimiter: str | None = None) -> Grid:
    pool: dict[str, int] = defaultdict(count().__next__)
    pool[""]
    filled = (record for record in records if any(record[1]))
    chunks, lines, widths, widest = [], [], [], 0
    while chunk := list(islice(filled, _CHUNK_ROWS)):
        lines += [line for line, _ in chunk]
        widths += [len(row) for _, row in chunk]
        width = max(widths[-len(chunk) :])
        widest = max(widest, width)
        for what, size in (("rows", len(lines) - 1), ("columns", widest), ("cells", len(lines) * widest)):
            check_limit(what, size, source.path)
        cells = chain.from_iterable(row if len(row) == width else row + [""] * (width - len(row)) for _, row in chunk)
        chunks.append(np.fromiter(map(pool.__getitem__, cells), np.int32).reshape(-1, width))
    cleaned: dict[str, int] = {}
    recode = np.array([cleaned.setdefault(clean(text), len(cleaned)) for text in pool], dtype=np.int32)
    codes = np.zeros((len(lines), widest), dtype=np.int32, order="F")
    for start, block in zip(count(0, _CHUNK_ROWS), chunks, strict=False):
        codes[start : start + len(block), : block.shape[1]] = recode[block]
    kept = codes.any(axis=1)
    codes = codes if kept.all() else np.asfortranarray(codes[kept])
    return Grid(source, list(cleaned), codes, np.array(lines)[kept], np.array(widths)[kept], delimiter)
