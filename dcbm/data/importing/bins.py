"""Numbers as people write them, cut into the bins of a plan."""

import re
from bisect import bisect_right
from itertools import pairwise

import numpy as np

from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.spelling import fold
from dcbm.data.importing.table import Column, Table

_PLAIN = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([., '])[0-9]{3}(\1[0-9]{3})*(?!\1)([.,][0-9]+)?")
_EITHER = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")  # over a thousand in one country, and not in the next
_STRAY = -1


def cut_into_bins(table: Table, column: Column, plan: Plan, about: ColumnPlan, findings: Findings) -> Column:
    """Its values are the bins' names in order, and then the blank."""
    starts, unknown = about.bins or [], plan.unknown_words(about)
    edges = [f"{start:.15g}" for start in starts]
    names = [f"under {edges[0]}", *(f"{a} to under {b}" for a, b in pairwise(edges)), f"{edges[-1]} and over", ""]
    blank = len(names) - 1

    def position(cell: str, decimal: str | None) -> int:
        if fold(cell) in unknown:
            return blank
        number = _read_number(fold(cell), decimal)
        return _STRAY if number is None else bisect_right(starts, number)

    # A workbook or a Parquet file holds numbers as such, and they arrive here with a point.
    is_typed = np.array([source.unit == "row" for source in table.sources])[table.source_of]
    decimal = plan.decimal or _decimal_mark(column.take(~is_typed))
    codes = column.each(lambda cell: position(cell, decimal), np.int32)
    codes = np.where(is_typed & column.each(_is_plain), column.each(lambda cell: position(cell, "."), np.int32), codes)
    findings.reject_cells(table, column, codes == _STRAY, _why_no_number)
    return Column(column.name, names, np.where(codes == _STRAY, blank, codes))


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
