"""Each row's split: as the user gives it, in a column, in lists or by the names of the tables, or else made here."""

import hashlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.concepts import UNKNOWN
from dcbm.data.dataset import SPLITS, Dataset, EarlierSplits
from dcbm.data.holdout import case_key, together
from dcbm.data.importing.apply.pictures import Picture
from dcbm.data.importing.apply.rows import Rows, subject_cells
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.read.folders import path_parts
from dcbm.data.importing.read.lists import OPEN, TEST, TRAIN, VAL, split_lists, split_named, split_number
from dcbm.data.importing.read.sheet import Sheet
from dcbm.data.importing.read.tables import read_list
from dcbm.data.importing.table import Column, Table
from dcbm.data.spelling import fold, listing, read_split
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions

Splits = NDArray[np.int8]
Keys = dict[str, set[int]]


@dataclass(frozen=True)
class RowIndex:
    """One way in which a list may name rows. A row that renaming dropped is -1."""

    title: str
    rows: Keys
    column: str | None = None  # None for row positions
    of_images: bool = False


def given_splits(sheet: Sheet, rows: Rows, plan: Plan, findings: Findings) -> tuple[Splits, str | None]:
    """Each row's split or OPEN, and where they came from."""
    if sheet.options.test_only:
        return np.full(len(rows.table), TEST, dtype=np.int8), "--test-only"
    if sheet.options.split_files:
        return _from_lists(sheet, rows, plan, findings)
    table = rows.table
    by_name = np.array([split_named(name) for name in telling_names(table)], dtype=np.int8)
    if name := plan.only("split"):
        column, meanings = table.find(name), plan.columns[name].meanings()
        splits = column.each(lambda cell: split_number(meanings.get(fold(cell)) or read_split(cell)), np.int8)
        lacking = table.lacks(column)
        advice = "Write train, val or test, or say in the plan which it is."
        bad = (splits == OPEN) & ~lacking & (column.each(bool) | rows.labels.each(bool))
        findings.reject_cells(
            table, column, bad, lambda cell: f"{repr(cell) if cell else 'Blank'} is no split. {advice}"
        )
        return np.where(lacking, by_name[table.source_of], splits), f"column {column.name!r}"
    if len(table.sources) > 1 and (by_name != OPEN).any():
        return by_name[table.source_of], "the file names"
    return np.full(len(table), OPEN, dtype=np.int8), None


def telling_names(table: Table) -> list[str]:
    """The files' names, or their folders' if those are what tells them apart, as in train/labels.csv."""
    paths = [source.path for source in table.sources]
    return [path.stem if len({path.name for path in paths}) > 1 else path.absolute().parent.name for path in paths]


def _from_lists(sheet: Sheet, rows: Rows, plan: Plan, findings: Findings) -> tuple[Splits, str]:
    table, indexes = rows.table, row_indexes(sheet, rows, plan)
    splits = np.full(len(table), OPEN, dtype=np.int8)
    lists, titles = split_lists(sheet.options), []
    files = {picture.row: picture.file for picture in rows.pictures}
    for split, path in lists:
        listed = read_list(path, sheet.options)
        column, (index, *_) = best_fit(listed, indexes)
        titles += [] if index.title in titles else [index.title]
        for row in _listed_rows(listed, column, index, files, findings):
            if splits[row] not in (OPEN, split):
                findings.reject(table, row, "", f"It is listed for both {SPLITS[splits[row]]} and {SPLITS[split]}.")
            splits[row] = split
    if any(split == TRAIN for split, _ in lists):
        for row in np.flatnonzero((splits == OPEN) & rows.labels.each(bool)).tolist():
            findings.reject(table, row, "", "It is in none of the --split-file lists.")
    splits[(splits == OPEN) & rows.labels.each(bool)] = TRAIN
    return splits, f"the lists, by {' and '.join(titles)}"


def row_indexes(sheet: Sheet, rows: Rows, plan: Plan) -> list[RowIndex]:
    """The way that the plan gives, or else each that could be meant."""
    whole, kept_row, images, key = sheet.table, _kept_rows(sheet, rows), plan.named("image"), plan.split_lists
    if key and key.rows_from is not None:
        if unread := sheet.findings.problems:
            raise DCBMError(f"{unread[0]} Row positions cannot be counted past such a line.")
        return [position_index(sheet, rows, key.rows_from)]
    keys = _image_keys(whole, images, rows.pictures, kept_row)
    by_image = RowIndex(f"column {listing(images)}", keys, images[0], True) if images else RowIndex("image", {})
    if key:
        ids = [whole.find(str(key.column))]
    else:
        ids = [c for c in whole.columns if c.name == plan.only("subject") or len(c.values) == len(whole)]
    by_id = [RowIndex(f"column {c.name!r}", _cell_keys(c, kept_row), c.name) for c in ids if c.name not in images]
    if key is None and plan.subject_source in images:
        by_id.append(RowIndex("subject", _cell_keys(subject_cells(plan, whole), kept_row), images[0]))
    return by_id if key and by_id else [by_image, *by_id]


def position_index(sheet: Sheet, rows: Rows, first: int) -> RowIndex:
    keys = {str(position): {row} for position, row in enumerate(_kept_rows(sheet, rows), first)}
    return RowIndex(f"row positions from {first}", keys)


def best_fit(listed: Table, indexes: list[RowIndex]) -> tuple[Column, list[RowIndex]]:
    """The list's column that shares the most entries with an index, and each index that it shares so many with."""
    fits = [
        (sum(key in index.rows for key in column.counts(entry_key) if key), column, index)
        for index in indexes
        for column in listed.columns
    ]
    best, column, _ = max(fits, key=lambda fit: fit[0])
    return column, [index for shared, same, index in fits if best and shared == best and same is column]


def _kept_rows(sheet: Sheet, rows: Rows) -> list[int]:
    """For each row of the sheet, its position among `rows`, or -1."""
    kept_row = np.full(len(sheet.table), -1)
    kept_row[rows.positions] = np.arange(len(rows.positions))
    return list(kept_row.tolist())


def entry_key(text: str) -> str:
    return "/".join(path_parts(fold(text)))


def _image_keys(whole: Table, columns: list[str], pictures: Sequence[Picture], kept_row: list[int]) -> Keys:
    """Every way to name a row's image: any tail of its path, with or without the extension."""
    paths = [(picture.path, picture.row) for picture in pictures]
    paths += [pair for name in columns for pair in zip(whole.find(name).cells(), kept_row, strict=True)]
    keys: Keys = {}
    for path, row in paths:
        parts = entry_key(path).split("/")
        for tail in ("/".join(parts[start:]) for start in range(len(parts))):
            for key in (tail, tail.rpartition(".")[0]):
                keys.setdefault(key, set()).add(row)
    return keys


def _cell_keys(column: Column, kept_row: list[int]) -> Keys:
    keys: Keys = {}
    for cell, row in zip(column.cells(), kept_row, strict=True):
        keys.setdefault(entry_key(cell), set()).add(row)
    return keys


def _listed_rows(
    listed: Table, column: Column, index: RowIndex, files: Mapping[int, object], findings: Findings
) -> list[int]:
    rows: list[int] = []
    for position, cell in enumerate(column.cells()):
        entry = entry_key(cell)
        found = index.rows.get(entry, set()) if entry else set()
        is_header = position == 0 and not any(character.isdigit() or character == "." for character in cell)
        if index.of_images and len({files.get(row) for row in found}) > 1 and "/" not in entry:
            findings.reject(listed, position, "", f"{cell!r} fits {len(found)} rows. Give its folder too.")
        elif not found and cell and not is_header:
            findings.reject(listed, position, "", f"{cell[:200]!r} is not in the table, by {index.title}.")
        else:
            rows += [row for row in found if row >= 0]
    return rows


def complete_splits(
    dataset: Dataset, given: Splits, earlier: EarlierSplits, options: ImportOptions, findings: Findings
) -> NDArray[np.str_]:
    """Choose for the OPEN rows: seeded, stratified, and stable from one version to the next.

    If no validation rows are given, they are taken from the training rows.
    """
    if options.test_only:
        return np.full(len(given), "test")
    has_val, has_test = (given == VAL).any(), (given == TEST).any()
    val, test = options.val_share * (not has_val), options.test_share * (not has_test)
    shares = np.array([1 - val - test, val, test])
    splits = np.where((given == TRAIN) & ~has_val, OPEN, given).astype(np.int8)
    if (splits != given).any():
        made = "validation and test" if test else "validation"
        findings.notes.append(f"No {made} rows were given, so they were taken from the training rows.")
    units, before = together(dataset), _earlier(dataset, earlier)
    _follow(splits, units, splits, only=given == OPEN)
    _follow(splits, units, np.where((given == OPEN) | (shares[before] > 0), before, OPEN))
    _deal(splits, units, dataset, shares, options.split_seed)
    names = np.array(SPLITS)[splits]
    now = set(zip(dataset.images, names.tolist(), strict=True))
    if moved := sum((image, earlier.images[image]) not in now for image in earlier.images.keys() & dataset.images):
        findings.warnings.append(
            f"{counted(moved, 'image')} changed split since an earlier version, to follow the given splits or to stay "
            "with a subject. Models of earlier versions may have trained on rows that are now held out."
        )
    return names


def _earlier(dataset: Dataset, earlier: EarlierSplits) -> Splits:
    """By content first, so that a renamed file keeps its split; then by subject; then by path, for an edited file."""
    by_subject = {case_key(subject): split for subject, split in earlier.subjects.items()}
    subjects: Sequence[str] = dataset.subjects or [""] * len(dataset.images)
    splits = (
        earlier.images.get(image) or by_subject.get(case_key(subject)) or earlier.paths.get(path)
        for image, subject, path in zip(dataset.images, subjects, dataset.paths, strict=True)
    )
    return np.array([OPEN if split is None else SPLITS.index(split) for split in splits], dtype=np.int8)


def _follow(splits: Splits, units: NDArray[np.intp], known: Splits, only: NDArray[np.bool_] | bool = True) -> None:
    """Open rows join their unit's known split. Of several, training wins: what was trained on cannot be held out."""
    of_unit = np.full(units.max() + 1, len(SPLITS), dtype=np.int8)
    np.minimum.at(of_unit, units[known != OPEN], known[known != OPEN])
    joining = (splits == OPEN) & (of_unit[units] < len(SPLITS)) & only
    splits[joining] = of_unit[units[joining]]


def _deal(splits: Splits, units: NDArray[np.intp], dataset: Dataset, shares: NDArray[np.float64], seed: int) -> None:
    """Each open unit goes where its classes are furthest below their share, in an order set by image content.

    Rows without a label count as one more class, the last, and have no say beside a row that has one.
    """
    members: dict[int, list[int]] = {}
    for row, unit in zip(np.flatnonzero(splits == OPEN).tolist(), units[splits == OPEN].tolist(), strict=True):
        members.setdefault(unit, []).append(row)
    settled = np.zeros((len(dataset.classes) + 1, len(SPLITS)), dtype=np.int64)
    np.add.at(settled, (dataset.labels[splits != OPEN], splits[splits != OPEN]), 1)
    counts, labels, wanted = settled.tolist(), dataset.labels.tolist(), shares.tolist()
    usable = [split for split in (TRAIN, VAL, TEST) if wanted[split]]

    def shuffled(rows: list[int]) -> bytes:
        return hashlib.sha256(f"{seed}:{min(dataset.images[row] for row in rows)}".encode()).digest()

    def need(split: int, sizes: Counter[int]) -> tuple[bool, float]:
        lacking = any(counts[label][split] == 0 for label in sizes)
        if lacking:
            return True, -split
        totals = {label: sum(counts[label][other] for other in usable) + size for label, size in sizes.items()}
        return False, sum(size * (wanted[split] - counts[c][split] / totals[c]) for c, size in sizes.items())

    for rows in sorted(members.values(), key=shuffled):
        sizes = Counter(labels[row] for row in rows)
        saying = Counter({label: size for label, size in sizes.items() if label != UNKNOWN}) or sizes
        chosen = max((need(split, saying), split) for split in usable)[1]
        splits[rows] = chosen
        for label, size in sizes.items():
            counts[label][chosen] += size
