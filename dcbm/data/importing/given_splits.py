"""The splits that the user gives: in a column, in lists, or by the names of the tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dcbm.data.dataset import SPLITS
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.locating import path_parts
from dcbm.data.importing.options import ImportOptions, as_list
from dcbm.data.importing.pictures import Picture
from dcbm.data.importing.reading import read_list
from dcbm.data.importing.roles import Roles
from dcbm.data.importing.spelling import fold, read_split, splits_named_in
from dcbm.data.importing.table import Column, Table
from dcbm.errors import DCBMError

TRAIN, VAL, TEST = range(3)
OPEN = -1  # for dcbm to choose

Splits = NDArray[np.int8]
Keys = dict[str, set[int]]


def given_splits(
    table: Table, whole: Table, roles: Roles, pictures: Sequence[Picture], options: ImportOptions, findings: Findings
) -> tuple[Splits, str | None]:
    """Each row's split or OPEN, and where they came from. `whole` also has the rows that --label-map dropped."""
    if options.split_files:
        if roles.split:
            raise DCBMError("Give the splits with --split-column or with --split-file, not with both.")
        return _from_lists(table, whole, roles, pictures, options, findings), "the lists"
    by_name = np.array([_split_named(name) for name in _telling_names(table)], dtype=np.int8)
    if roles.split:
        column = table.find(roles.split)
        splits = column.each(lambda cell: _position(read_split(cell)), np.int8)
        lacking = table.lacks(column)
        advice = "Write train, val or test, or add the column to --ignore."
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


def _telling_names(table: Table) -> list[str]:
    """The files' names, or their folders' if those are what tells them apart, as in train/labels.csv."""
    paths = [source.path for source in table.sources]
    return [path.stem if len({path.name for path in paths}) > 1 else path.absolute().parent.name for path in paths]


def _split_named(name: str) -> int:
    named = splits_named_in(name)
    return _position("train" if named == {"train", "val"} else named.pop() if len(named) == 1 else None)


def _from_lists(
    table: Table, whole: Table, roles: Roles, pictures: Sequence[Picture], options: ImportOptions, findings: Findings
) -> Splits:
    row_at = {place: row for row, place in enumerate(_places(table))}
    kept_row = [row_at.get(place, -1) for place in _places(whole)]
    indexes = [_image_keys(whole, roles, pictures, kept_row)]
    ids = [c for c in whole.columns if c.name == roles.subject or len(c.values) == len(whole)]
    indexes += [_cell_keys(column, kept_row) for column in ids if column.name not in roles.image]
    splits = np.full(len(table), OPEN, dtype=np.int8)
    lists = split_lists(options)
    for split, path in lists:
        for row in _listed_rows(read_list(path, options), indexes, findings):
            if splits[row] not in (OPEN, split):
                findings.reject(table, row, "", f"It is listed for both {SPLITS[splits[row]]} and {SPLITS[split]}.")
            splits[row] = split
    if any(split == TRAIN for split, _ in lists):
        for row in np.flatnonzero(splits == OPEN).tolist():
            findings.reject(table, row, "", "It is in none of the --split-file lists.")
    return np.where(splits == OPEN, TRAIN, splits).astype(np.int8)


def _places(table: Table) -> list[tuple[int, int]]:
    return list(zip(table.source_of.tolist(), table.lines.tolist(), strict=True))


def _key(text: str) -> str:
    return "/".join(path_parts(fold(text)))


def _image_keys(whole: Table, roles: Roles, pictures: Sequence[Picture], kept_row: list[int]) -> Keys:
    """Every way to name a row's image: any tail of its path, with or without the extension."""
    paths = [(picture.path, picture.row) for picture in pictures]
    paths += [pair for name in roles.image for pair in zip(whole.find(name).cells(), kept_row, strict=True)]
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


def _listed_rows(listed: Table, indexes: list[Keys], findings: Findings) -> list[int]:
    """The rows that a list names, by image or else by subject or id: whichever fits most of its entries."""
    fits = [
        (sum(key in keys for key in column.counts(_key) if key), column, keys)
        for keys in indexes
        for column in listed.columns
    ]
    best, column, keys = max(fits, key=lambda fit: fit[0])
    if not best:
        raise DCBMError(f"{listed.title} names none of the table's images, subjects or ids. List one on each line.")
    entries = [_key(cell) for cell in column.cells()]
    rivals = [other for score, same, other in fits if score == best and same is column and keys is not indexes[0]]
    if any(other.get(entry) != keys.get(entry) for other in rivals for entry in entries if entry):
        raise DCBMError(f"The entries of {listed.title} fit several id columns. List image names instead.")
    rows: list[int] = []
    for position, (cell, entry) in enumerate(zip(column.cells(), entries, strict=True)):
        found = keys.get(entry, set()) if entry else set()
        is_header = position == 0 and not any(character.isdigit() or character == "." for character in cell)
        if keys is indexes[0] and len(found) > 1 and "/" not in entry:
            findings.reject(listed, position, "", f"{cell!r} fits {len(found)} rows. Give its folder too.")
        elif not found and cell and not is_header:
            findings.reject(listed, position, "", f"{cell[:200]!r} is not in the table.")
        else:
            rows += [row for row in found if row >= 0]
    return rows
