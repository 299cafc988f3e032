"""A table of text in Arrow's dictionary arrays, so that work is done once for each distinct value of a column."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from dcbm.data.spelling import clean, fold, listing
from dcbm.errors import DCBMError, unknown_name
from dcbm.options.base import Names, as_list

RowSelection = NDArray[np.intp] | NDArray[np.bool_]

HOLDS_FILES = "holds the files themselves"
HOLDS_OBJECTS = "holds JSON objects, whose keys are read as columns"

# The limits on one image are in `dcbm.data.decoding` and `scans`.
LIMITS = {
    "rows": 2_000_000,
    "columns": 10_000,
    "cells": 200_000_000,
    "concepts": 5_000,
    "classes": 20_000,
    "bytes": 2_000_000_000,
}


def check_limit(what: str, count: int, holder: object, fix: str = "Import a part of it.") -> None:
    if count > LIMITS[what]:
        raise DCBMError(f"{holder} has more than the limit of {LIMITS[what]:,} {what}. {fix}")


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    array: pa.DictionaryArray  # without nulls: a blank is ""
    named: bool = True  # False if its header cell is empty
    lists: bool = False  # its file types the cells as lists, which are held as JSON
    unread: str | None = None  # why its cells are all blank here, though not in the file
    within: str | None = None  # the column of JSON objects of which it is a key

    @classmethod
    def of(cls, name: str, cells: Iterable[str]) -> "Column":
        return cls(name, pa.array(cells, pa.large_string()).dictionary_encode())

    @classmethod
    def coded(cls, name: str, values: Sequence[str], codes: NDArray[np.integer]) -> "Column":
        return cls(name, pa.DictionaryArray.from_arrays(codes, pa.array(values, pa.large_string())))

    @classmethod
    def blank(cls, name: str, rows: int) -> "Column":
        return cls.coded(name, [""], np.zeros(rows, dtype=np.uint8))

    @cached_property
    def values(self) -> list[str]:
        """They include those of rows that `take` left behind."""
        return list(self.array.dictionary.to_pylist())

    @property
    def codes(self) -> NDArray[np.integer]:
        """[rows], positions in `values`."""
        return np.asarray(self.array.indices)

    def cells(self) -> list[str]:
        return [self.values[code] for code in self.codes.tolist()]

    def each(self, function: Callable[[str], Any], dtype: Any = bool) -> NDArray[Any]:
        """`function` of every cell, called once per distinct value."""
        return np.array([function(value) for value in self.values], dtype=dtype)[self.codes]

    def counts(self, key: Callable[[str], str] = str) -> Counter[str]:
        """How many cells there are of each value that occurs, or of each `key` of it."""
        counts: Counter[str] = Counter()
        for value, count in zip(self.values, np.bincount(self.codes).tolist(), strict=False):
            if count:
                counts[key(value)] += count
        return counts

    def numbers(self, key: Callable[[str], str]) -> NDArray[np.int64]:
        """[rows], the position of the first value with the same `key`, or -1 where that is empty."""
        firsts = {"": -1}
        numbers = [firsts.setdefault(key(value), position) for position, value in enumerate(self.values)]
        return np.array(numbers, dtype=np.int64)[self.codes]

    def respelled(self, values: Iterable[str]) -> "Column":
        """With these in place of `values`, one for one."""
        return replace(self, array=Column.coded(self.name, list(values), self.codes).array)

    def overwrite(self, rows: NDArray[np.bool_], value: str) -> "Column":
        codes = np.where(rows, np.int32(len(self.values)), self.codes.astype(np.int32))
        return replace(self, array=Column.coded(self.name, [*self.values, value], codes).array)

    def take(self, rows: RowSelection) -> "Column":
        return replace(self, array=self.array.filter(rows) if rows.dtype == bool else self.array.take(rows))


@dataclass(frozen=True)
class Source:
    """A file that rows came from."""

    path: Path
    unit: str = "line"  # what the user's editor calls a row
    header_rows: int = 1


@dataclass(frozen=True)
class Table:
    columns: list[Column]
    sources: list[Source]
    source_of: NDArray[np.intp]  # [rows], positions in `sources`
    lines: NDArray[np.int64]  # [rows], as the user's editor numbers them
    absent: dict[str, list[Path]] = field(default_factory=dict)  # the files that lack a column

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def title(self) -> str:
        return ", ".join(str(source.path) for source in self.sources)

    def place(self, row: int) -> str:
        source = self.sources[self.source_of[row]]
        return f"{source.path}, {source.unit} {self.lines[row]}"

    def find(self, name: str) -> Column:
        if column := self._named(name):
            return column
        raise DCBMError(f"{self.title}: {self.no_such_column(name)}")

    def has(self, name: str) -> bool:
        return self._named(name) is not None

    def keys(self) -> set[str]:
        """The folded names of the columns."""
        return set(self._by_key)

    def without(self, names: Container[str]) -> list[Column]:
        return [column for column in self.columns if column.name not in names]

    def no_such_column(self, name: str) -> str:
        return unknown_name("column", name, (column.name for column in self.columns))

    def unreadable(self, name: str) -> str:
        reason = self.find(name).unread
        if reason == HOLDS_FILES:
            fix = "Images inside a table are not read: save them as files, and give their paths in a column."
        elif reason == HOLDS_OBJECTS:
            fix = f"Name one of those: {listing(own.name for own in self.columns if own.within == name)}."
        else:
            fix = "Give each of its parts a column, or leave it out."
        return f"column {name!r} {reason}. {fix}"

    def find_all(self, names: Names | None, elsewhere: Container[str] = ()) -> list[Column]:
        """Each item is a header, or several with commas between. Folded names in `elsewhere` may be missing here."""
        parts: list[str] = []
        for item in as_list(names):
            parts += [item] if self._named(item) or fold(item) in elsewhere else filter(str.strip, item.split(","))
        columns = [self.find(part) for part in parts if self._named(part) or fold(part) not in elsewhere]
        return list({column.name: column for column in columns}.values())

    def lacks(self, column: Column) -> NDArray[np.bool_]:
        """The rows whose file has no such column."""
        return np.array([source.path in self.absent.get(column.name, ()) for source in self.sources])[self.source_of]

    def unknown_where_lacking(self, column: Column) -> Column:
        """A file without the column says nothing about it, whatever a blank means in the others."""
        return column.overwrite(self.lacks(column), "?") if column.name in self.absent else column

    def take(self, rows: RowSelection) -> "Table":
        columns = [column.take(rows) for column in self.columns]
        return replace(self, columns=columns, source_of=self.source_of[rows], lines=self.lines[rows])

    def _named(self, name: str) -> Column | None:
        return self._by_key.get(fold(clean(name)))

    @cached_property
    def _by_key(self) -> dict[str, Column]:
        return {fold(column.name): column for column in reversed(self.columns)}


def single_table(source: Source, columns: list[Column], lines: Sequence[int] | NDArray[np.int64]) -> Table:
    return Table(columns, [source], np.zeros(len(lines), dtype=np.intp), np.asarray(lines, dtype=np.int64))


def stack(tables: Sequence[Table]) -> Table:
    """One table below the other, with columns matched by name. A column that a file lacks is blank there."""
    if len(tables) == 1:
        return tables[0]
    firsts: dict[str, Column] = {}
    for table in tables:
        firsts |= {fold(column.name): column for column in table.columns if fold(column.name) not in firsts}
    rows = sum(map(len, tables))
    check_limit("rows", rows, "The import")
    check_limit("cells", rows * len(firsts), "The import")
    stacked, absent = [], {}
    for first in firsts.values():
        parts = [table.find(first.name) if table.has(first.name) else Column.blank("", len(table)) for table in tables]
        arrays = [part.array.cast(pa.dictionary(pa.int32(), pa.large_string())) for part in parts]
        stacked.append(replace(first, array=pa.chunked_array(arrays).unify_dictionaries().combine_chunks()))
        if lacking := [table.sources[0].path for table in tables if not table.has(first.name)]:
            absent[first.name] = lacking
    source_of = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    sources = [table.sources[0] for table in tables]
    return Table(stacked, sources, source_of, np.concatenate([table.lines for table in tables]), absent)
