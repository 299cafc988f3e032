"""Cells that hold JSON objects or sets, as annotation tools and scripts write them, become plain cells and columns."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dcbm.data.importing import headers
from dcbm.data.importing.cells import read_list_cell, read_literal
from dcbm.data.importing.read.grids import cell_text
from dcbm.data.importing.table import HOLDS_OBJECTS, Column, Table, check_limit
from dcbm.data.spelling import UNKNOWN_WORDS, clean, fold

_PLACES = {"x", "cx", "all_points_x", "points", "rle", "vertices"}  # the keys of a box or an outline
_SET = re.compile(r"c?\((.*)\)|\{(.*)\}|\[([^'\"]*)\]|set\(\)|character\(0\)")  # of Python, R or PostgreSQL
_MAX_DEPTH = 3


def unpack_objects(table: Table) -> Table:
    taken = table.keys()
    columns: list[Column] = []
    for column in table.columns:
        columns += _unpacked(_with_sets_as_lists(column), taken, len(table))
    return replace(table, columns=columns)


def _with_sets_as_lists(column: Column) -> Column:
    """Only if some cell names several things, since brackets alone may be part of a name."""
    if column.lists or not any(
        len(_names_in(cell) or ()) > 1 for cell in column.values if cell.endswith((")", "}", "]"))
    ):
        return column
    return column.respelled(cell if (own := _names_in(cell)) is None else _one_or_list(own) for cell in column.values)


def _names_in(cell: str) -> list[str] | None:
    """Those of {veil,ulcer}, ('veil', 'ulcer') or c("veil", "ulcer"). None for a range, a point or an object."""
    if not (match := _SET.fullmatch(cell)):
        return None
    inside = "".join(match.groups(""))
    names = read_list_cell(f"[{inside}]")
    if names is None and not re.search(r"[][(){}:]", inside):
        names = [name.strip(' "') for name in inside.split(",")]
    return None if names is None or any(re.fullmatch(r"[-+\d.e ]*|-?inf", name) for name in names) else names


def _one_or_list(names: list[str]) -> str:
    names = list(dict.fromkeys(names))
    return names[0] if len(names) == 1 else _text(names)


def _unpacked(column: Column, taken: set[str], rows: int, depth: int = 0) -> Iterator[Column]:
    """`taken` has the folded names in use, and gains those of the new columns."""
    held = [_objects_in(cell) for cell in column.values]
    if not any(held) or headers.is_record_keeping(column.name):
        yield column
        return
    cells = list(zip(column.values, held, strict=True))
    chosen = [cell if own is None else _choices_in(own) for cell, own in cells]
    if None not in chosen:
        yield column.respelled(map(str, chosen))
        return
    objects = [own[0] if own else {} for own in held]
    is_flat = all(fold(cell) in UNKNOWN_WORDS if own is None else len(own) < 2 for cell, own in cells)
    keys = list(dict.fromkeys(key for own in objects for key in own))
    if not is_flat or depth == _MAX_DEPTH or _PLACES.intersection(keys):
        yield replace(Column.blank(column.name, rows), unread="holds nested data")
        return
    check_limit("columns", len(taken) + len(keys), f"With the keys in {column.name!r}, the table")
    check_limit("cells", rows * (len(taken) + len(keys)), f"With the keys in {column.name!r}, the table")
    yield replace(Column.blank(column.name, rows), unread=HOLDS_OBJECTS)
    for key in keys:
        name = " ".join(_text(key).split())
        name = name if name and fold(name) not in taken else f"{column.name} {name or 'unnamed'}"
        taken.add(fold(name))
        inner = replace(column.respelled(_text(own.get(key)) for own in objects), name=name, within=column.name)
        yield from _unpacked(inner, taken, rows, depth + 1)


def _objects_in(cell: str) -> list[dict[Any, Any]] | None:
    """One object, or a list of them. None for any other cell."""
    if not cell.lstrip("[ \r\n").startswith("{"):
        return None
    read = read_literal(cell)
    objects = read if isinstance(read, list) else [read]
    return objects if all(isinstance(own, dict) for own in objects) else None


def _choices_in(objects: list[dict[Any, Any]]) -> str | None:
    """What was picked in Label Studio, which writes {"choices": [...]}, or for each box {"rectanglelabels": [...]}."""
    names = []
    for own in objects:
        keys = [key for key in own if key in ("choices", "taxonomy") or str(key).endswith("labels")]
        if len(keys) != 1 or not isinstance(own[keys[0]], list) or not (len(own) == 1 or _PLACES.intersection(own)):
            return None
        names += [" > ".join(map(_text, item)) if isinstance(item, list) else _text(item) for item in own[keys[0]]]
    return _one_or_list(names)


def _text(value: Any) -> str:
    if isinstance(value, dict) and all(isinstance(ticked, bool) for ticked in value.values()):
        value = [key for key, ticked in value.items() if ticked]  # VIA's checkboxes
    text = json.dumps(value, ensure_ascii=False, default=str) if isinstance(value, list) else cell_text(value)
    return clean(text.encode(errors="replace").decode())
