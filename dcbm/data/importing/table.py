"""A table of text in memory. Each column keeps its distinct values once, so work is per value and not per cell."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dcbm.data.importing.limits import check_limit
from dcbm.data.importing.spelling import clean, fold
from dcbm.errors import DCBMError, unknown_name
from dcbm.options.base import Names, as_list

RowSelection = NDArray[np.intp] | NDArray[np.bool_]

HOLDS_FILES = "holds the files themselves"


@dataclass(frozen=True)
class Column:
    name: str
    values: list[str]
    codes: NDArray[np.integer]  # [rows], positions in `values`
    named: bool = True  # False if its header cell is empty
    lists: bool = False  # its file types the cells as lists, which are held as JSON
    unread: str | None = None  # why its cells are all blank here, though not in the file

    @classmethod
    def of(cls, name: str, cells: Iterable[str]) -> "Column":
        positions: dict[str, int] = {}
        codes = [positions.setdefault(cell, len(positions)) for cell in cells]
        return cls(name, list(positions), np.array(codes, dtype=np.int32))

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

    def overwrite(self, rows: NDArray[np.bool_], value: str) -> "Column":
        return replace(self, values=[*self.values, value], codes=np.where(rows, np.int32(len(self.values)), self.codes))

    def take(self, rows: RowSelection) -> "Column":
        return replace(self, codes=self.codes[rows])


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
    by_key = [{fold(column.name): column for column in table.columns} for table in tables]
    firsts: dict[str, Column] = {}
    for columns in by_key:
        for key, column in columns.items():
            firsts.setdefault(key, column)
    rows = sum(map(len, tables))
    check_limit("rows", rows, "The import")
    check_limit("cells", rows * len(firsts), "The import")
    stacked, absent = [], {}
    for key, first in firsts.items():
        parts = [
            columns.get(key) or Column("", [""], np.zeros(len(table), dtype=np.uint8))
            for columns, table in zip(by_key, tables, strict=True)
        ]
        stacked.append(_join(first, parts))
        if lacking := [t.sources[0].path for t, columns in zip(tables, by_key, strict=True) if key not in columns]:
            absent[first.name] = lacking
    source_of = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    sources = [table.sources[0] for table in tables]
    return Table(stacked, sources, source_of, np.concatenate([table.lines for table in tables]), absent)


def _join(first: Column, parts: list[Column]) -> Column:
    positions: dict[str, int] = {}
    codes = [part.each(lambda value: positions.setdefault(value, len(positions)), np.int32) for part in parts]
    return replace(first, values=list(positions), codes=np.concatenate(codes))
