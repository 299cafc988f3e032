"""Labels, the map that merges or drops classes, and concepts given per class."""

import os
from collections.abc import Mapping
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dcbm.data.importing.concept_columns import Attribute, ConceptReader
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.options import ImportOptions, as_list
from dcbm.data.importing.reading import read_list
from dcbm.data.importing.spelling import clean, fold, listing
from dcbm.data.importing.table import Column, Table
from dcbm.errors import DCBMError, unknown_name

_SHAPE = "It needs one row per class, with the class's name in one column and a concept in each of the others."


def map_labels(typed: Column, options: ImportOptions) -> tuple[Column, NDArray[np.bool_]]:
    """The labels after --label-map, and which rows it drops."""
    classes = {fold(value): value for value in typed.counts() if value}
    exact = _read_label_map(options, classes)
    for old in exact:
        if fold(old) not in classes:
            raise DCBMError(f"--label-map: {unknown_name('label', old, classes.values())}")
    folded = {fold(old): new for old, new in exact.items()}
    mapped = replace(typed, values=[exact.get(value, folded.get(fold(value), value)) for value in typed.values])
    return mapped, typed.each(bool) & ~mapped.each(bool)


def _read_label_map(options: ImportOptions, classes: Mapping[str, str]) -> dict[str, str]:
    """Old labels to new ones, where an empty one drops the class."""
    if isinstance(options.label_map, Mapping):
        pairs = [(str(old), "" if new is None else str(new)) for old, new in options.label_map.items()]
    else:
        pairs = [pair for item in as_list(options.label_map) for pair in _pairs(item, options, classes)]
    mapping: dict[str, str] = {}
    for old, new in pairs:
        if mapping.setdefault(clean(old), clean(new)) != clean(new):
            raise DCBMError(f"--label-map sends {old!r} to both {mapping[clean(old)]!r} and {new!r}. Keep one.")
    return mapping


def _pairs(item: str, options: ImportOptions, classes: Mapping[str, str]) -> list[tuple[str, str]]:
    is_file = os.path.isfile(item)  # noqa: PTH113 - unlike Path.is_file, it takes any text
    if "=" in item and not is_file:
        parts = item.split(",") if all("=" in part for part in item.split(",")) else [item]
        return [_pair(part, classes) for part in parts]
    if not is_file:
        raise DCBMError(f"--label-map takes OLD=NEW, OLD= to drop a class, or a file, and there is no file {item!r}.")
    return _read_pairs(read_list(Path(item), options), classes)


def _read_pairs(table: Table, classes: Mapping[str, str]) -> list[tuple[str, str]]:
    """Rows above the first known label are a title and a header, unless they look like a mistyped entry."""
    old = table.columns[0].cells()
    start = next((row for row, label in enumerate(old) if fold(label) in classes), len(old))
    others = [column.cells() for column in table.columns[1:] if column.each(bool)[start:].any()]
    if start == len(old) or len(others) > 1:
        raise DCBMError(
            f"{table.title} must have two columns: first the old label, such as {next(iter(classes.values()), '')!r}, "
            "then the new one. A blank new one drops the class."
        )
    new = others[0] if others else [""] * len(old)
    for row in range(start):
        if get_close_matches(fold(old[row]), classes, cutoff=0.75) or (new[row] and new[row] in new[start:]):
            raise DCBMError(f"{table.place(row)}: {unknown_name('label', old[row], classes.values())}")
    if not others and len(table.columns) == 1:
        raise DCBMError(f"{table.title} has one column. Add a second with the new label, where blank drops the class.")
    return list(zip(old[start:], new[start:], strict=True))


def _pair(text: str, classes: Mapping[str, str]) -> tuple[str, str]:
    """Labels may hold = themselves, so cut where the left side is a label."""
    cuts = [position for position, character in enumerate(text) if character == "="]
    cut = next((position for position in cuts if fold(text[:position]) in classes), cuts[0])
    return text[:cut], text[cut + 1 :]


def class_attributes(
    table: Table, typed: Column, labels: Column, options: ImportOptions, findings: Findings, elsewhere: set[str]
) -> tuple[list[Attribute], dict[str, str]]:
    """Spread a table with one row per class over the images. Also gives the columns left out, with the reason.

    A class may be listed under its label as typed, or as --label-map renames it.
    """
    wanted = (set(typed.counts(fold)) | set(labels.counts(fold))) - {""}
    key = max(table.columns, key=lambda column: (len(wanted & set(column.counts(fold))), column.name == typed.name))
    if not wanted & set(key.counts(fold)):
        raise DCBMError(f"{table.title} has no column of class names, such as {listing(labels.counts(), 2)}. {_SHAPE}")
    is_used = key.each(lambda name: fold(name) in wanted)
    table, key_name = table.take(is_used), key.name
    rows: dict[str, int] = {}
    for row, name in enumerate(key.take(is_used).cells()):
        if rows.setdefault(fold(name), row) != row:
            raise DCBMError(f"{table.place(row)}: the class {name!r} is listed twice. {_SHAPE}")
    as_typed, as_mapped = (column.each(lambda name: rows.get(fold(name), -1), np.intp) for column in (typed, labels))
    row_of = np.where(as_typed >= 0, as_typed, as_mapped)
    if missing := sorted(set(labels.take(row_of < 0).counts()) - {""}):
        raise DCBMError(f"{table.title} has no row for {listing(missing)}. {_SHAPE}")
    own = Findings(warnings=findings.warnings, notes=findings.notes)
    reader = ConceptReader(table, options, own, elsewhere)
    ignored = {column.name: "named in --ignore" for column in table.find_all(options.ignore, elsewhere)}
    attributes = reader.read([c for c in table.columns if c.name not in (key_name, *ignored)], None)
    if own.problems:  # skipping such a row would skip a whole class
        raise DCBMError("\n".join(map(str, own.problems)))
    return [attribute.take(row_of) for attribute in attributes], ignored | reader.left_out
