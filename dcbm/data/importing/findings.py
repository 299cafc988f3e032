"""What an import has to tell the user: bad rows, questions, warnings and notes."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.importing.spelling import fold, listing, roughly
from dcbm.data.importing.table import Column, Table
from dcbm.errors import DCBMError


@dataclass(frozen=True, order=True)
class RowProblem:
    file: str
    line: int  # as an editor or a spreadsheet program numbers it
    column: str
    message: str
    unit: str = "line"

    def __str__(self) -> str:
        column = f", column {self.column!r}" if self.column else ""
        return f"{self.file}, {self.unit} {self.line}{column}: {self.message}"


class BadRowsError(DCBMError):
    """Rows cannot be imported. `problems` lists them all."""

    def __init__(self, problems: list[RowProblem], can_skip: bool = True) -> None:
        super().__init__(problems)
        self.problems, self.can_skip = problems, can_skip
        self.advice = ""

    def __str__(self) -> str:
        rows = counted(len({(problem.file, problem.line) for problem in self.problems}), "row")
        lines = "".join(f"  {problem}\n" for problem in self.problems)
        fix = "Correct the above, or add --skip-bad-rows." if self.can_skip else "Correct the above."
        return f"{rows} cannot be imported.\n{lines}Nothing was stored. {fix}\n{self.advice}".rstrip()


class UndecidedError(DCBMError):
    """The table can be read in several ways, and a wrong guess would corrupt the dataset."""


@dataclass
class Findings:
    problems: list[RowProblem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    questions: list[str] = field(default_factory=list)
    remarks: dict[str, list[str]] = field(default_factory=dict)  # by column, for the comments of a written plan
    left_out: dict[str, str] = field(default_factory=dict)  # by column, the reason
    possible_labels: list[str] = field(default_factory=list)  # if the label was left to a guess; the likeliest first
    possible_leaks: list[str] = field(default_factory=list)  # concepts that may give the label away
    is_planned: bool = False  # every column has its entry in the plan

    def ask(self, columns: Iterable[str], question: str, remark: str = "") -> None:
        """The import stops, once all questions are known. `remark` is the short form, for the plan."""
        self.questions.append(question)
        self._remark(columns, remark)

    def doubt(self, columns: Iterable[str], warning: str, remark: str) -> None:
        self.warnings.append(warning)
        self._remark(columns, remark)

    def raise_questions(self) -> None:
        if self.questions:
            raise UndecidedError("\n".join(self.questions))

    def _remark(self, columns: Iterable[str], remark: str) -> None:
        for column in columns:
            self.remarks.setdefault(column, []).append(remark)

    def reject(self, table: Table, row: int, column: str, message: str) -> None:
        source = table.sources[table.source_of[row]]
        self.problems.append(RowProblem(str(source.path), int(table.lines[row]), column, message, source.unit))

    def reject_cells(self, table: Table, column: Column, bad: NDArray[np.bool_], why: Callable[[str], str]) -> None:
        for row in np.flatnonzero(bad).tolist():
            self.reject(table, row, column.name, why(column.values[column.codes[row]]))

    def sound_rows(self, table: Table) -> NDArray[np.bool_]:
        """The rows of `table` that have no problem so far."""
        sound = np.ones(len(table), dtype=bool)
        for position, source in enumerate(table.sources):
            file = str(source.path)
            lines = [problem.line for problem in self.problems if problem.file == file]
            sound &= ~((table.source_of == position) & np.isin(table.lines, lines))
        return sound

    def unify(self, column: Column) -> Column:
        """Give all spellings of a value the commonest one, and say so."""
        counts = column.counts()
        spellings: dict[str, list[str]] = {}
        for value in sorted(counts, key=lambda value: (-counts[value], len(value), value.swapcase())):
            spellings.setdefault(fold(value), []).append(value)
        if merged := [values for values in spellings.values() if len(values) > 1]:
            said = "; ".join(f"{listing(values[1:])} as {values[0]!r}" for values in merged[:8])
            more = f"; and {len(merged) - 8:,} more" if len(merged) > 8 else ""
            self.notes.append(f"Column {column.name!r} spells one value in several ways. Read {said}{more}.")
        alike: dict[str, list[str]] = {}
        for kept, *_ in spellings.values():
            alike.setdefault(roughly(kept), []).append(kept)
        if doubtful := [listing(values) for values in alike.values() if len(values) > 1]:
            self.warnings.append(
                f"Column {column.name!r} has values that look alike and were kept apart: {'; '.join(doubtful[:8])}. "
                "If they are one, spell them the same."
            )
        values = [spellings.get(fold(value), [value])[0] for value in column.values]
        return replace(column, values=values)
