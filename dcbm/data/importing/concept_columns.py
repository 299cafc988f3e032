"""Which columns are concepts, and what their cells say."""

import re
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dcbm.data.concepts import FALSE, TRUE, UNKNOWN, Concept, read_yes_no
from dcbm.data.importing import headers
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.limits import check_limit
from dcbm.data.importing.options import ImportOptions, as_list
from dcbm.data.importing.spelling import UNKNOWN_WORDS, fold, listing, plain_number
from dcbm.data.importing.table import Column, RowSelection, Table
from dcbm.errors import DCBMError

_MARKS = frozenset("x\u00d7\u2713\u2714")
_NUMBER = re.compile(r"[-+\u2212]?[$\u20ac\u00a3]?(\d[\d.,' ]*|[.,]\d+)(e[-+]?\d+)? ?(%|[mc\u03bc]m|k?g)?")
_DATE = re.compile(r"\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}\b.*")
_MAX_VALUES = 30
_MAX_LEVELS = 10  # of a numeric scale
_STRAY_SHARE = 0.05


@dataclass(frozen=True)
class Attribute:
    """A concept column, read."""

    name: str
    values: list[str] | None  # None for yes/no
    codes: NDArray[np.int16]  # [rows]: a position in `values`, or TRUE or FALSE; else UNKNOWN

    def take(self, rows: RowSelection) -> "Attribute":
        return replace(self, codes=self.codes[rows])


class ConceptReader:
    """Reads the concept columns of one table. Rows that are bad already have no say in what kind a column is."""

    def __init__(self, table: Table, options: ImportOptions, findings: Findings, elsewhere: Container[str]) -> None:
        self._table, self._options, self._findings = table, options, findings
        self._sound = findings.sound_rows(table)
        extra = [part for word in as_list(options.unknown) for part in word.split(",")]
        self._unknown = UNKNOWN_WORDS | {fold(word) for word in extra}
        self._categorical = {column.name for column in table.find_all(options.categorical, elsewhere)}
        self._named = {column.name for column in table.find_all(options.concepts, elsewhere)}
        self.left_out: dict[str, str] = {}

    def read(self, columns: Sequence[Column], label: Column | None) -> list[Attribute]:
        """`label` is None where each row is a class."""
        attributes, unclear = [], []
        for column in map(self._unknown_where_lacking, columns):
            counts = column.take(self._sound).counts(fold)
            known = Counter({word: count for word, count in counts.items() if word not in self._unknown})
            if reason := self._why_not(column, known, label):
                self.left_out[column.name] = reason
            elif column.name in self._categorical or (truths := _truths(known)) is None:
                attributes.append(self._group(column, known))
            else:
                if counts[""] and set(truths.values()) == {True}:
                    unclear.append(column.name)
                    truths |= {"": False} if self._options.blank == "no" else {}
                attributes.append(self._yes_no(column, truths))
        if unclear and self._options.blank is None:
            raise DCBMError(
                f"{self._table.title}: only marks (such as x or yes) and blanks are in {listing(unclear)}. Say what a "
                "blank means there: --blank no if the concept is absent, or --blank unknown if nobody looked."
            )
        return attributes

    def _unknown_where_lacking(self, column: Column) -> Column:
        """A file without the column says nothing about it, whatever a blank means in the others."""
        if column.name not in self._table.absent:
            return column
        return column.overwrite(self._table.lacks(column), "?")

    def _why_not(self, column: Column, known: Counter[str], label: Column | None) -> str | None:
        if column.name in self._named or column.name in self._categorical:
            return None
        if self._options.concepts is not None:
            return "not named in --concepts"
        if not column.named:
            return "has no header"
        if not known:
            return "has no known value"
        if headers.is_record_keeping(column.name) or headers.is_split(column.name):
            return "its name suggests record keeping"
        if headers.mentions_label(column.name) and (label is None or _determines(column, label, self._sound)):
            return "restates the label"
        return None if _truths(known) else _unlike_categories(known, repeats_expected=label is not None)

    def _yes_no(self, column: Column, truths: dict[str, bool]) -> Attribute:
        stray = column.each(lambda cell: fold(cell) not in truths and fold(cell) not in self._unknown)
        stray &= column.each(lambda cell: read_yes_no(fold(cell)) is None)
        fix = "Correct it, or add it to --unknown, or name the column in --categorical."
        self._findings.reject_cells(self._table, column, stray, lambda cell: f"{cell!r} is neither yes nor no. {fix}")
        codes = {word: TRUE if truth else FALSE for word, truth in truths.items()}
        return Attribute(column.name, None, column.each(lambda cell: codes.get(fold(cell), UNKNOWN), np.int16))

    def _group(self, column: Column, known: Counter[str]) -> Attribute:
        check_limit("concepts", len(known), f"Column {column.name!r}", "Leave it out.")
        cells = [plain_number(" ".join(cell.split())) if fold(cell) in known else "" for cell in column.values]
        column = self._findings.unify(replace(column, values=cells))
        values = sorted(set(column.values) - {""}, key=str.casefold)
        if column.name not in self._categorical and _may_hide_unknown(known):
            self._findings.warnings.append(
                f"Column {column.name!r} was read as the categories {listing(values)}, not as yes and no. "
                "If one of them means unknown, name it in --unknown."
            )
        positions = {value: position for position, value in enumerate(values)}
        return Attribute(column.name, values, column.each(lambda cell: positions.get(cell, UNKNOWN), np.int16))


def expand(attributes: Sequence[Attribute], rows: int) -> tuple[list[Concept], NDArray[np.int8]]:
    """One concept per yes/no column and one per value that occurs in a group, with their values [rows, concepts]."""
    concepts, columns = [], []
    for attribute in attributes:
        if attribute.values is None:
            concepts.append(Concept(attribute.name))
            columns.append(attribute.codes.astype(np.int8))
        for position in np.unique(attribute.codes[attribute.codes != UNKNOWN]) if attribute.values else ():
            value = (attribute.values or [])[position]
            concepts.append(Concept(f"{attribute.name}={value}", attribute.name, value))
            columns.append(np.where(attribute.codes == UNKNOWN, UNKNOWN, attribute.codes == position).astype(np.int8))
        check_limit("concepts", len(concepts), "The dataset", "Choose some with --concepts.")
    if repeated := [name for name, times in Counter(concept.name for concept in concepts).items() if times > 1]:
        raise DCBMError(f"Two columns give the concept {listing(repeated)}. Rename one, or add it to --ignore.")
    return concepts, np.stack(columns, axis=1) if columns else np.empty((rows, 0), dtype=np.int8)


def _truths(known: Counter[str]) -> dict[str, bool] | None:
    """What each word means if this is a yes/no column. A few other words are taken for slips, not for categories."""
    truths = {word: truth for word in known if (truth := read_yes_no(word)) is not None}
    others = known.keys() - truths.keys()
    if "t" in others and others <= {"t", "f"}:
        return truths | {word: word == "t" for word in others}
    if others <= _MARKS and True not in truths.values():
        return truths | dict.fromkeys(others, True)
    if others <= _MARKS and known.keys() != {"x", "y"}:  # beside a yes, an x could mean either
        return truths
    strays = sum(known[word] for word in others)
    is_scale = all(word.isdecimal() and len(word) == 1 for word in known)
    allowed = _STRAY_SHARE * known.total()
    few = strays == 1 <= allowed if is_scale else strays <= max(1, allowed)
    return truths if few and set(truths.values()) == {True, False} else None


def _may_hide_unknown(known: Counter[str]) -> bool:
    if "-1" in known or ("-" in known and "+" not in known):
        return True
    return {read_yes_no(word) for word in known} >= {True, False} and not all(word.isdecimal() for word in known)


def _unlike_categories(known: Counter[str], repeats_expected: bool) -> str | None:
    if 2 * sum(_DATE.fullmatch(word) is not None for word in known) > len(known):
        return "holds dates"
    numbers = [word for word in known if _NUMBER.fullmatch(word)]
    if 2 * len(numbers) > len(known) and (
        len(known) > _MAX_LEVELS or not all(re.fullmatch(r"-?\d{1,2}", word) for word in numbers)
    ):
        return "holds measurements or ids"
    if sum(len(word.split()) for word in known) > 5 * len(known):
        return "holds free text"
    if len(known) > _MAX_VALUES:
        return f"has {len(known):,} different values"
    if repeats_expected and (len(known) == known.total() or len(known) > max(5, 0.7 * known.total())):
        return "its values hardly repeat"
    return None


def _determines(column: Column, label: Column, rows: NDArray[np.bool_]) -> bool:
    pairs = set(zip(column.take(rows).cells(), label.take(rows).cells(), strict=True))
    return len(pairs) == len({cell for cell, _ in pairs})
