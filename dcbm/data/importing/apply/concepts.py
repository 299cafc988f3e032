"""Reading the concept and metadata columns as their plan says, for each image or for each class."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dcbm.data.concepts import FALSE, TRUE, UNKNOWN, Concept
from dcbm.data.importing.apply.rows import Rows
from dcbm.data.importing.cells import cut_into_bins, parts_of, renamed, tidy, truth_reader
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.table import Column, RowSelection, Table, check_limit
from dcbm.data.spelling import fold, listing
from dcbm.errors import DCBMError

_STRAY = -2  # a cell that the plan gives no meaning
_NOT_LISTED = "Correct it, or add it to the column's `values` or `unknown` in the plan."
_SHAPE = "It needs one row per class, with the class's name in one column and a concept in each of the others."


@dataclass(frozen=True)
class Attribute:
    """One question about each row."""

    name: str
    values: list[str] | None  # None for yes/no
    codes: NDArray[np.int16]  # [rows]: a position in `values`, or TRUE or FALSE; else UNKNOWN
    ordered: bool = False

    def take(self, rows: RowSelection) -> "Attribute":
        return replace(self, codes=self.codes[rows])

    def positions(self) -> list[int]:
        """Of the values that occur."""
        return np.unique(self.codes[self.codes != UNKNOWN]).tolist()


def read_attributes(rows: Rows, per_class: Table | None, plan: Plan, findings: Findings) -> list[Attribute]:
    attributes = _ConceptReader(plan, rows.table, findings).read(plan.columns)
    if per_class is None:
        return attributes
    by_class = _class_attributes(rows, per_class, plan, findings.sound_rows(rows.table))
    if both := {fold(a.name) for a in attributes} & {fold(a.name) for a in by_class}:
        raise DCBMError(f"{listing(sorted(both))} is given both per image and per class. Remove it from one table.")
    return attributes + by_class


def read_concept_column(
    plan: Plan, table: Table, column: Column, about: ColumnPlan, findings: Findings
) -> list[Attribute]:
    return _ConceptReader(plan, replace(table, columns=[column]), findings).read({column.name: about})


def match_classes(rows: Rows, per_class: Table, plan: Plan, sound: NDArray[np.bool_]) -> tuple[str, Table]:
    """The column that names the classes, as typed or as renamed, and the table without those that no row has."""
    labels = rows.labels.take(sound)
    wanted = (set(rows.typed_labels.counts(fold)) | set(labels.counts(fold))) - {""}
    stated = [per_class.find(name) for name, about in plan.class_columns.items() if about.role == "label"]
    key = max(stated or per_class.columns, key=lambda c: (len(wanted & set(c.counts(fold))), c.name == labels.name))
    if not wanted & set(key.counts(fold)):
        examples = listing(labels.counts(), 2)
        raise DCBMError(f"{per_class.title} has no column of class names, such as {examples}. {_SHAPE}")
    return key.name, per_class.take(key.each(lambda name: fold(name) in wanted))


def _class_attributes(rows: Rows, per_class: Table, plan: Plan, sound: NDArray[np.bool_]) -> list[Attribute]:
    """Spread the table over the images."""
    key, table = match_classes(rows, per_class, plan, sound)
    listed: dict[str, int] = {}
    for row, name in enumerate(table.find(key).cells()):
        if listed.setdefault(fold(name), row) != row:
            raise DCBMError(f"{table.place(row)}: the class {name!r} is listed twice. {_SHAPE}")
    as_typed, as_renamed = (
        labels.each(lambda name: listed.get(fold(name), -1), np.intp) for labels in (rows.typed_labels, rows.labels)
    )
    row_of = np.where(as_typed >= 0, as_typed, as_renamed)
    if missing := sorted(rows.labels.take(sound & (row_of < 0)).counts().keys() - {""}):
        raise DCBMError(f"{table.title} has no row for {listing(missing)}. {_SHAPE}")
    findings = Findings()
    attributes = _ConceptReader(plan, table, findings).read(plan.class_columns)
    findings.refuse_problems()  # skipping such a row would skip a whole class
    has_label = rows.labels.each(bool)
    return [replace(own, codes=np.where(has_label, own.codes[row_of], UNKNOWN)) for own in attributes]


class _ConceptReader:
    def __init__(self, plan: Plan, table: Table, findings: Findings) -> None:
        self._plan, self._table, self._findings = plan, table, findings
        self._sound = findings.sound_rows(table)

    def read(self, columns: dict[str, ColumnPlan]) -> list[Attribute]:
        """In the table's order."""
        readers = {
            "yes/no": self._yes_no,
            "categories": self._categories,
            "several values": self._several_values,
            "bins": self._bins,
        }
        return [
            attribute
            for column in map(self._table.unknown_where_lacking, self._table.columns)
            if (about := columns[column.name]).role == "concept"
            for attribute in readers[str(about.kind)](column, about, self._plan.unknown_words(about))
        ]

    def _blank(self, about: ColumnPlan) -> int:
        meaning = about.meanings().get("") or about.blank or self._plan.blank
        return {"yes": TRUE, "no": FALSE}.get(meaning, UNKNOWN)

    def _yes_no(self, column: Column, about: ColumnPlan, unknown: set[str]) -> list[Attribute]:
        truth = truth_reader(about)

        def code(cell: str) -> int:
            if not cell:
                return self._blank(about)
            return UNKNOWN if fold(cell) in unknown else {True: TRUE, False: FALSE, None: _STRAY}[truth(fold(cell))]

        fix = "Correct it, or add it to --unknown, or name the column in --categorical, or list it in the plan."
        codes = self._checked(column, column.each(code, np.int16), f"is neither yes nor no. {fix}")
        return [Attribute(column.name, None, codes)]

    def _categories(self, column: Column, about: ColumnPlan, unknown: set[str]) -> list[Attribute]:
        values = _distinct(renamed(map(tidy, about.values or ()), about.rename or {}))
        positions = {fold(value): position for position, value in enumerate(values)} | {"": UNKNOWN}
        names = renamed(column.values, about.rename or {})
        by_value = [
            UNKNOWN if fold(cell) in unknown else positions.get(fold(name), _STRAY)
            for cell, name in zip(column.values, names, strict=True)
        ]
        check_limit("concepts", len(values), f"Column {column.name!r}", "Leave it out.")
        codes = np.array(by_value, dtype=np.int16)[column.codes]
        codes[(codes == _STRAY) & ~self._sound] = UNKNOWN  # such a row had no say in the values
        codes = self._checked(column, codes, f"is not one of {listing(values)}. {_NOT_LISTED}")
        return [Attribute(column.name, values, codes, about.ordered)]

    def _several_values(self, column: Column, about: ColumnPlan, unknown: set[str]) -> list[Attribute]:
        """A cell that lists some values denies the others, unless one of its parts means unknown."""
        separators, nothing = about.separator or [], {fold(word) for word in about.no or ()}

        def named(cell: str) -> list[str]:
            parts = parts_of(cell, separators)
            return renamed(
                (part for part in ([cell] if parts is None else parts) if fold(part) not in nothing), about.rename or {}
            )

        listed = (part for value in about.values or () if fold(value) not in unknown for part in named(value))
        values = _distinct([part for part in listed if fold(part) not in unknown])
        check_limit("concepts", len(values), f"Column {column.name!r}", "Leave it out.")
        positions = {fold(value): position for position, value in enumerate(values)}
        by_value = np.full((len(column.values), len(values)), UNKNOWN, dtype=np.int16)
        is_stray = np.zeros(len(column.values), dtype=bool)
        for code, cell in enumerate(column.values):
            if not cell:
                by_value[code] = self._blank(about)
            elif fold(cell) not in unknown:
                said = {fold(part) for part in named(cell)} - {""}
                by_value[code] = UNKNOWN if said & unknown else FALSE
                by_value[code, [positions[word] for word in said & positions.keys()]] = TRUE
                is_stray[code] = bool(said - positions.keys() - unknown)
        problem = f"holds a value that is not one of {listing(values)}. {_NOT_LISTED}"
        self._checked(column, np.where(is_stray[column.codes] & self._sound, _STRAY, UNKNOWN), problem)
        return [
            Attribute(f"{column.name}: {value}", None, by_value[column.codes, position])
            for position, value in enumerate(values)
        ]

    def _bins(self, column: Column, about: ColumnPlan, unknown: set[str]) -> list[Attribute]:
        bins = cut_into_bins(self._table, column, self._plan, about, self._findings)
        codes = np.where(bins.each(bool), bins.codes, UNKNOWN).astype(np.int16)
        return [Attribute(column.name, bins.values[:-1], codes, ordered=True)]

    def _checked(self, column: Column, codes: NDArray[np.int16], problem: str) -> NDArray[np.int16]:
        self._findings.reject_cells(self._table, column, codes == _STRAY, lambda cell: f"{cell[:200]!r} {problem}")
        return np.where(codes == _STRAY, np.int16(UNKNOWN), codes)


def read_slices(plan: Plan, table: Table, findings: Findings) -> list[Column]:
    """Blank where a row is in no slice."""
    slices = []
    for name, about in plan.columns.items():
        if not about.is_slice:
            continue
        column = table.find(name)
        if about.bins:
            own = findings if about.role == "metadata" else Findings()  # else its cells are reported already
            slices.append(cut_into_bins(table, column, plan, about, own))
        else:
            renames = dict.fromkeys(about.unknown or (), "") | ((about.rename or {}) if about.role != "label" else {})
            slices.append(column.respelled(renamed(column.values, renames)))
    return slices


def concepts_of(attributes: Sequence[Attribute]) -> list[Concept]:
    """One concept per yes/no attribute, and one per value that occurs in a group."""
    concepts = []
    for attribute in attributes:
        if attribute.values is None:
            concepts.append(Concept(attribute.name))
        else:
            for value in (attribute.values[position] for position in attribute.positions()):
                concepts.append(Concept(f"{attribute.name}={value}", attribute.name, value, ordered=attribute.ordered))
        check_limit("concepts", len(concepts), "The dataset", "Choose some with --concepts.")
    names = [concept.name for concept in concepts] + [a.name for a in attributes if a.values is not None]
    if repeated := [name for name, times in Counter(names).items() if times > 1]:
        raise DCBMError(f"Two columns give the concept {listing(repeated)}. Rename one, or add it to --ignore.")
    return concepts


def values_of(attributes: Sequence[Attribute], rows: int) -> NDArray[np.int8]:
    """[rows, concepts], in the order of `concepts_of`."""
    columns = []
    for attribute in attributes:
        if attribute.values is None:
            columns.append(attribute.codes.astype(np.int8))
        else:
            for position in attribute.positions():
                is_this = np.where(attribute.codes == UNKNOWN, UNKNOWN, attribute.codes == position)
                columns.append(is_this.astype(np.int8))
    return np.stack(columns, axis=1) if columns else np.empty((rows, 0), dtype=np.int8)


def _distinct(values: list[str]) -> list[str]:
    firsts: dict[str, str] = {}
    for value in filter(None, values):
        firsts.setdefault(fold(value), value)
    return list(firsts.values())
