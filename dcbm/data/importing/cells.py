"""What a cell says, by its column's plan: yes or no, one value or several, or a number in a bin."""

import ast
import json
import re
import string
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dcbm.data.concepts import bin_names, read_yes_no
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import AS_LIST, ColumnPlan, Plan
from dcbm.data.importing.plan_file import entry
from dcbm.data.importing.table import Column, RowSelection, Table
from dcbm.data.inputs import LARGEST
from dcbm.data.spelling import MARKS, clean, fold, listing, plain_number, roughly
from dcbm.errors import DCBMError

_LESS_USUAL = dict.fromkeys((*MARKS, "t"), True) | {"f": False, "": False}
_QUOTED = re.compile(r"""'[^'\\]*'|"[^"\\]*\"""")
_PLAIN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")
_WITH_UNIT = re.compile(r"[-+]?[.,]?[0-9][0-9.,' ]*(e[-+]?[0-9]+)? ?\D{0,8}")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([., '])[0-9]{3}(\1[0-9]{3})*(?!\1)([.,][0-9]+)?")
_EITHER = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # over a thousand in one country, and not in the next
MAX_ADVISED = 50  # values in one suggested line of a plan
_TO_FULL_WIDTH = 0xFEE0


def truth_reader(about: ColumnPlan) -> Callable[[str], bool | None]:
    """Reads a folded cell. The usual words count too, unless the column has a code of its own, such as 1 and 2."""
    listed = {word: meaning == "yes" for word, meaning in about.meanings().items() if meaning != "unknown"}
    is_usual = all(_LESS_USUAL.get(word, read_yes_no(word)) == truth for word, truth in listed.items())
    return lambda word: listed.get(word, read_yes_no(word) if is_usual else None)


def tidy(cell: str) -> str:
    return plain_number(" ".join(cell.split()))


def renamed(values: Iterable[str], renames: Mapping[str, str]) -> list[str]:
    """An exact spelling wins, so that a and A can be sent apart."""
    folded = {fold(old): new for old, new in renames.items()}
    return [clean(renames.get(value, folded.get(fold(value), value))) for value in values]


def unify(column: Column, findings: Findings, rows: RowSelection | None = None) -> Column:
    """Give all spellings of a value the commonest one among `rows`, and say so."""
    counts = (column if rows is None else column.take(rows)).counts()
    spellings: dict[str, list[str]] = {}
    for value in sorted(counts, key=lambda value: (-counts[value], len(value), value.swapcase())):
        spellings.setdefault(fold(value), []).append(value)
    if merged := [values for values in spellings.values() if len(values) > 1]:
        said = "; ".join(f"{listing(values[1:])} as {values[0]!r}" for values in merged[:8])
        more = f"; and {len(merged) - 8:,} more" if len(merged) > 8 else ""
        findings.notes.append(f"Column {column.name!r} spells one value in several ways. Read {said}{more}.")
    return column.respelled(spellings.get(fold(value), [value])[0] for value in column.values)


def question_likenesses(column: Column, about: ColumnPlan, findings: Findings) -> None:
    """Ask about values that differ only by an accent, a hyphen or a full stop, unless `rename` speaks of them."""
    alike: dict[str, dict[str, str]] = {}
    for value, _ in column.counts().most_common():
        alike.setdefault(roughly(value), {}).setdefault(fold(value), value)
    renames = about.rename or {}
    settled = set(map(fold, renames))
    if doubtful := [list(own.values()) for own in alike.values() if len(own) > 1 and not settled & own.keys()]:
        joined = {value: first for first, *others in doubtful[:MAX_ADVISED] for value in others}
        one, apart = (about.replace(rename=renames | own) for own in (joined, {value: value for value in joined}))
        findings.ask(
            [column.name],
            f"Column {column.name!r} has values that look alike: {'; '.join(map(listing, doubtful[:8]))}. If they are "
            f"one, write {entry(column.name, one)} in the plan. If not, write {entry(column.name, apart)}.",
            "values look alike",
        )


def parts_of(cell: str, separators: Sequence[str]) -> list[str] | None:
    """The values in a cell, or None if it should be a list and is not."""
    parts = read_list_cell(cell) if AS_LIST in separators and cell.startswith("[") else [cell]
    if parts is None:
        return None
    if signs := sorted((sign for sign in separators if sign != AS_LIST), key=len, reverse=True):
        pattern = "|".join(map(_as_typed, signs))
        parts = [piece for part in parts for piece in re.split(pattern, part, flags=re.IGNORECASE)]
    return [tidy(part) for part in parts if part.strip()]


@cache
def _as_typed(sign: str) -> str:
    """A pattern in which a space may be a tab, and a comma the wide one of East Asian text."""
    wide = {mark: f"[\\{mark}{chr(ord(mark) + _TO_FULL_WIDTH)}]" for mark in string.punctuation} | {" ": r"\s"}
    return "".join(wide.get(character, re.escape(character)) for character in sign)


def read_list_cell(cell: str) -> list[str] | None:
    """A list as JSON, Python or NumPy prints it."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    if not _QUOTED.sub("", cell[1:-1]).strip():  # without commas, which Python would read as one long word
        return [clean(word[1:-1]) for word in _QUOTED.findall(cell)]
    items = read_literal(cell)
    if isinstance(items, list) and all(item is None or isinstance(item, str | int | float) for item in items):
        return [clean(str(item).encode(errors="replace").decode()) for item in items if item is not None]
    return None


def read_literal(cell: str) -> Any:
    """What a cell holds as JSON or as Python prints it, or None."""
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                return parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def holds_vectors(cells: Iterable[str]) -> bool:
    """Lists such as [0, 1, 0] say yes or no by position, and name no values."""
    lists = [items for cell in cells if (items := read_list_cell(cell))]
    is_even = len({len(items) for items in lists}) == 1 and len(lists[0]) > 1
    words = {item for items in lists for item in items}
    return is_even and all(word == "-1" or read_yes_no(word) is not None for word in words)


def cut_into_bins(table: Table, column: Column, plan: Plan, about: ColumnPlan, findings: Findings) -> Column:
    """Its values are the bins' names in order, and then the blank."""
    starts, numbers = about.bins or [], read_numbers(table, column, plan, about, findings)
    codes = np.where(np.isnan(numbers), len(starts) + 1, np.searchsorted(starts, numbers, side="right"))
    return Column.coded(column.name, [*bin_names(starts), ""], codes)


def read_numbers(
    table: Table, column: Column, plan: Plan, about: ColumnPlan, findings: Findings
) -> NDArray[np.float64]:
    """[rows], with NaN where a cell means unknown, or is rejected."""
    unknown = plan.unknown_words(about)

    def numbers_with(decimal: str | None) -> NDArray[np.float64]:
        return column.each(lambda cell: _read_number(fold(cell), decimal), np.float64)

    # A workbook or a Parquet file holds numbers as such, and they arrive here with a point.
    is_typed = np.array([source.unit == "row" for source in table.sources])[table.source_of]
    numbers = numbers_with(plan.decimal or _decimal_mark(column.take(~is_typed)))
    numbers = np.where(is_typed & column.each(_is_plain), numbers_with("."), numbers)
    is_known, is_number = ~column.each(lambda cell: fold(cell) in unknown), np.abs(numbers) < LARGEST
    findings.reject_cells(table, column, is_known & ~is_number, _why_no_number)
    return np.where(is_known & is_number, numbers, np.nan)


def holds_numbers(words: Collection[str]) -> bool:
    """Whether most of these folded words are numbers, with or without a unit."""
    return 2 * sum(_WITH_UNIT.fullmatch(word) is not None for word in words) > len(words)


def by_size(values: Iterable[str], column: str) -> list[str]:
    """The order of a column that is `ordered`, and lists no `values`."""
    sizes = {value: _read_number(fold(value), ".") for value in values}
    if words := [value for value, size in sizes.items() if size is None]:
        raise DCBMError(
            f"Column {column!r} holds {listing(words)}, and only numbers give their own order. In the plan, ordered "
            "needs the values, from lowest to highest, such as values: [mild, severe]."
        )
    return sorted(sizes, key=lambda value: sizes[value] or 0)


def _is_plain(cell: str) -> bool:
    return _PLAIN.fullmatch(cell) is not None


def _decimal_mark(column: Column) -> str | None:
    """The one that the column's other numbers show, as 0.5 does beside 1.250."""
    numbers = (word for word in column.counts(fold) if _read_number(word, None) is not None)
    marks = {mark for word in numbers for mark in ".," if mark in _ungrouped(word)}
    return marks.pop() if len(marks) == 1 else None


def _ungrouped(word: str) -> str:
    grouped = _GROUPED.fullmatch(word)
    return word.replace(grouped[1], "") if grouped else word


def _read_number(word: str, decimal: str | None) -> float | None:
    if _EITHER.fullmatch(word):
        if decimal is None:
            return None
        return float(word.replace(",", ".") if decimal in word else re.sub("[.,]", "", word))
    word = _ungrouped(word).replace(",", ".")
    return float(word) if _is_plain(word) else None


def _why_no_number(cell: str) -> str:
    if _EITHER.fullmatch(fold(cell)):
        return f"{cell!r} may have decimals or thousands. Write `decimal: '.'` or `decimal: ','` in the plan."
    return f"{cell[:200]!r} is not a plain number. Write it without a unit, or add it to `unknown` in the plan."
