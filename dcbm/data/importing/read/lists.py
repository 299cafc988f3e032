"""What the flags give beside the table: the lists of each split's rows, and the map that merges or drops classes."""

import os
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path

from dcbm.data.dataset import SPLITS
from dcbm.data.importing.read.tables import read_list
from dcbm.data.importing.table import Table
from dcbm.data.spelling import clean, fold, read_split, splits_named_in
from dcbm.errors import DCBMError, unknown_name
from dcbm.options.base import as_list
from dcbm.options.importing import ImportOptions

TRAIN, VAL, TEST = range(3)
OPEN = -1  # for dcbm to choose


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
            (split_number(read_split(word)), Path(file)) if equals else (split_named(Path(item).stem), Path(item))
        )
        if split == OPEN:
            raise DCBMError(
                f"--split-file {item!r} does not say which split it lists. Write train=, val= or test=FILE."
            )
        lists.append((split, path.expanduser()))
    return lists


def split_number(split: str | None) -> int:
    return OPEN if split is None else SPLITS.index(split)


def split_named(name: str) -> int:
    named = splits_named_in(name)
    return split_number("train" if named == {"train", "val"} else named.pop() if len(named) == 1 else None)


def read_label_map(options: ImportOptions, labels: Iterable[str]) -> dict[str, str]:
    """Old labels to new ones, where an empty one drops the class."""
    classes = {fold(label): label for label in labels if label}
    if isinstance(options.label_map, Mapping):
        pairs = [(str(old), "" if new is None else str(new)) for old, new in options.label_map.items()]
    else:
        pairs = [pair for item in as_list(options.label_map) for pair in _pairs(item, options, classes)]
    mapping: dict[str, str] = {}
    for old, new in pairs:
        if new.encode(errors="replace").decode() != new:
            raise DCBMError(f"--label-map has {new!a}, which is not UTF-8 text. Type it again, or put it in a file.")
        if mapping.setdefault(clean(old), clean(new)) != clean(new):
            raise DCBMError(f"--label-map sends {old!r} to both {mapping[clean(old)]!r} and {new!r}. Keep one.")
    for old in mapping:
        if fold(old) not in classes:
            raise DCBMError(f"--label-map: {unknown_name('label', old, classes.values())}")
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
