"""The splits that the user gives: in a column, in lists, or by the names of the tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dcbm.data.dataset import SPLITS
from dcbm.data.importing import headers
from dcbm.data.importing.findings import Findings, UndecidedError
from dcbm.data.importing.locating import path_parts
from dcbm.data.importing.pictures import Picture
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.reading import read_list
from dcbm.data.importing.spelling import fold, listing, read_split, splits_named_in
from dcbm.data.importing.split_columns import split_reader, telling_names
from dcbm.data.importing.subjects import subject_cells, subject_source
from dcbm.data.importing.table import Column, Table
from dcbm.errors import DCBMError
from dcbm.options.base import as_list
from dcbm.options.importing import ImportOptions

TRAIN, VAL, TEST = range(3)
OPEN = -1  # for dcbm to choose

Splits = NDArray[np.int8]
Keys = dict[str, set[int]]

_IF_POSITIONS = "For row positions, write `split_lists: {rows_from: 0}` or `{rows_from: 1}` in the plan."


@dataclass(frozen=True)
class _Index:
    """One way in which a list may name rows. A row that renaming dropped is -1."""

    title: str
    rows: Keys
    column: str | None = None  # None for row positions
    of_images: bool = False


def given_splits(
    plan: Plan, table: Table, whole: Table, pictures: Sequence[Picture], options: ImportOptions, findings: Findings
) -> tuple[Splits, str | None]:
    """Each row's split or OPEN, and where they came from. `whole` also has the rows that renaming dropped."""
    if options.split_files:
        return _from_lists(plan, table, whole, pictures, options, findings)
    by_name = np.array([_split_named(name) for name in telling_names(table)], dtype=np.int8)
    if name := plan.only("split"):
        column, split_of = table.find(name), split_reader(plan.columns[name])
        splits = column.each(lambda cell: _position(split_of(cell)), np.int8)
        lacking = table.lacks(column)
        advice = "Write train, val or test, or say in the plan which it is."
        bad = (splits == OPEN) & ~lacking
        findings.reject_cells(
            table, column, bad, lambda cell: f"{repr(cell) if cell else 'Blank'} is no split. {advice}"
        )
        return np.where(lacking, by_name[table.source_of], splits), f"column {column.name!r}"
    if len(table.sources) > 1 and (by_name != OPEN).any():
        return by_name[table.source_of], "the file names"
    return np.full(len(table), OPEN, dtype=np.int8), None


def split_lists(options: ImportOptions) -> list[tuple[int, Path]]:
    """Each --split-file, which is SPLIT=FILE or a file whose name holds the split."""
    if isinstance(options.split_files, Mapping):
        items = [f"{split}={file}" for split, file in options.split_files.items()]
    else:
        items = as_list(options.split_files)
    lists = []
    for item in items:
        word, equals, file = item.partition("=")
        split, path = (
            (_position(read_split(word)), Path(file)) if equals else (_split_named(Path(item).stem), Path(item))
        )
        if split == OPEN:
            raise DCBMError(
                f"--split-file {item!r} does not say which split it lists. Write train=, val= or test=FILE."
            )
        lists.append((split, path.expanduser()))
    return lists


def _position(split: str | None) -> int:
    return OPEN if split is None else SPLITS.index(split)


def _split_named(name: str) -> int:
    named = splits_named_in(name)
    return _position("train" if named == {"train", "val"} else named.pop() if len(named) == 1 else None)


def _from_lists(
    plan: Plan, table: Table, whole: Table, pictures: Sequence[Picture], options: ImportOptions, findings: Findings
) -> tuple[Splits, str]:
    row_at = {place: row for row, place in enumerate(_places(table))}
    kept_row = [row_at.get(place, -1) for place in _places(whole)]
    indexes = _indexes(plan, whole, pictures, kept_row, findings)
    splits = np.full(len(table), OPEN, dtype=np.int8)
    lists, titles = split_lists(options), []
    for split, path in lists:
        listed = read_list(path, options)
        column, index = _best_fit(listed, indexes)
        if plan.split_lists is None:
            _doubt_positions(listed, column, index, kept_row, findings)
        titles += [] if index.title in titles else [index.title]
        for row in _listed_rows(listed, column, index, findings):
            if splits[row] not in (OPEN, split):
                findings.reject(table, row, "", f"It is listed for both {SPLITS[splits[row]]} and {SPLITS[split]}.")
            splits[row] = split
    if any(split == TRAIN for split, _ in lists):
        for row in np.flatnonzero(splits == OPEN).tolist():
            findings.reject(table, row, "", "It is in none of the --split-file lists.")
    return np.where(splits == OPEN, TRAIN, splits).astype(np.int8), f"the lists, by {' and '.join(titles)}"


def _indexes(
    plan: Plan, whole: Table, pictures: Sequence[Picture], kept_row: list[int], findings: Findings
) -> list[_Index]:
    """The way that the plan gives, or else each that could be meant."""
    images, key = plan.named("image"), plan.split_lists
    if key and key.rows_from is not None:
        read = _lines(whole) if findings.problems else set()
        tables = {str(source.path) for source in whole.sources}
        if unread := [p for p in findings.problems if p.file in tables and (p.file, p.line) not in read]:
            raise DCBMError(f"{unread[0]} Row positions cannot be counted past such a line.")
        return [_Index(f"row positions from {key.rows_from}", _position_keys(key.rows_from, kept_row))]
    keys = _image_keys(whole, images, pictures, kept_row)
    by_image = _Index(f"column {listing(images)}", keys, images[0], True) if images else _Index("image", {})
    if key:
        ids = [whole.find(str(key.column))]
    else:
        ids = [c for c in whole.columns if c.name == plan.only("subject") or len(c.values) == len(whole)]
    by_id = [_Index(f"column {c.name!r}", _cell_keys(c, kept_row), c.name) for c in ids if c.name not in images]
    if key is None and subject_source(plan) in images:
        by_id.append(_Index("subject", _cell_keys(subject_cells(plan, whole), kept_row), images[0]))
    return by_id if key and by_id else [by_image, *by_id]


def _lines(table: Table) -> set[tuple[str, int]]:
    return {(str(table.sources[source].path), line) for source, line in _places(table)}


def _position_keys(first: int, kept_row: list[int]) -> Keys:
    return {str(position): {row} for position, row in enumerate(kept_row, first)}


def _places(table: Table) -> list[tuple[int, int]]:
    return list(zip(table.source_of.tolist(), table.lines.tolist(), strict=True))


def _key(text: str) -> str:
    return "/".join(path_parts(fold(text)))


def _image_keys(whole: Table, columns: list[str], pictures: Sequence[Picture], kept_row: list[int]) -> Keys:
    """Every way to name a row's image: any tail of its path, with or without the extension."""
    paths = [(picture.path, picture.row) for picture in pictures]
    paths += [pair for name in columns for pair in zip(whole.find(name).cells(), kept_row, strict=True)]
    keys: Keys = {}
    for path, row in paths:
        parts = _key(path).split("/")
        for tail in ("/".join(parts[start:]) for start in range(len(parts))):
            for key in (tail, tail.rpartition(".")[0]):
                keys.setdefault(key, set()).add(row)
    return keys


def _cell_keys(column: Column, kept_row: list[int]) -> Keys:
    keys: Keys = {}
    for cell, row in zip(column.cells(), kept_row, strict=True):
        keys.setdefault(_key(cell), set()).add(row)
    return keys


def _best_fit(listed: Table, indexes: list[_Index]) -> tuple[Column, _Index]:
    """The list's column and the index that share the most entries."""
    fits = [
        (sum(key in index.rows for key in column.counts(_key) if key), column, index)
        for index in indexes
        for column in listed.columns
    ]
    best, column, index = max(fits, key=lambda fit: fit[0])
    if not best:
        raise UndecidedError(
            f"{listed.title} names none of the table's images, subjects or ids. List one on each line. {_IF_POSITIONS}"
        )
    entries = [_key(cell) for cell in column.counts() if cell]
    rivals = [other for score, same, other in fits if score == best and same is column and not index.of_images]
    if any(other.rows.get(entry) != index.rows.get(entry) for other in rivals for entry in entries):
        raise UndecidedError(
            f"The entries of {listed.title} fit {' and '.join(other.title for other in rivals)}. List image names "
            f"instead, or say which in the plan, as in `split_lists: {{column: {index.column}}}`."
        )
    return column, index


def _doubt_positions(listed: Table, column: Column, index: _Index, kept_row: list[int], findings: Findings) -> None:
    """Numbers that fit an id column may yet be row positions, and would then hold out each row's neighbour."""
    cells = [_key(cell) for cell in column.cells() if cell]
    header = "" if cells[0].isdecimal() else cells.pop(0)
    from_zero, from_one = (_position_keys(first, kept_row) for first in (0, 1))
    readings = [keys for keys in (from_zero, from_one) if all(cell in keys for cell in cells)]
    if not cells or not readings or header == _key(str(index.column)):
        return
    if all(readings[0][cell] == index.rows.get(cell) for cell in cells):
        return
    doubt = (
        f"The numbers in {listed.title} fit {index.title}, but may be row positions. If they are ids, write "
        f"`split_lists: {{column: {index.column}}}` in the plan. {_IF_POSITIONS}"
    )
    says_so = headers.mentions_position(f"{header} {listed.sources[0].path.stem}")
    if says_so or any(cell not in index.rows for cell in cells):
        raise UndecidedError(doubt)
    findings.doubt([str(index.column)], doubt, "the split lists were matched with it")


def _listed_rows(listed: Table, column: Column, index: _Index, findings: Findings) -> list[int]:
    rows: list[int] = []
    for position, cell in enumerate(column.cells()):
        entry = _key(cell)
        found = index.rows.get(entry, set()) if entry else set()
        is_header = position == 0 and not any(character.isdigit() or character == "." for character in cell)
        if index.of_images and len(found) > 1 and "/" not in entry:
            findings.reject(listed, position, "", f"{cell!r} fits {len(found)} rows. Give its folder too.")
        elif not found and cell and not is_header:
            findings.reject(listed, position, "", f"{cell[:200]!r} is not in the table, by {index.title}.")
        else:
            rows += [row for row in found if row >= 0]
    return rows
