"""What a stage of an import has to tell the user: bad rows, questions, warnings and notes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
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

    def __init__(self, problems: list[RowProblem], can_skip: bool = True, points_to_plan: bool = False) -> None:
        super().__init__(problems)
        self.problems, self.can_skip, self.points_to_plan = problems, can_skip, points_to_plan
        self.advice = ""

    def __str__(self) -> str:
        rows = counted(len({(problem.file, problem.line) for problem in self.problems}), "row")
        lines = "".join(f"  {problem}\n" for problem in self.problems)
        fix = "Correct the above, or add --skip-bad-rows." if self.can_skip else "Correct the above."
        return f"{rows} cannot be imported.\n{lines}Nothing was stored. {fix}\n{self.advice}".rstrip()


@dataclass(frozen=True)
class Question:
    """Something that the table can mean in several ways, and that the user can settle."""

    text: str  # what is unclear, and the flag or the line of the plan that settles it
    columns: tuple[str, ...] = ()  # those that it is about
    remark: str = ""  # the short form, for the comment beside each of them in a written plan


class UndecidedError(DCBMError):
    """The table can be read in several ways, and a wrong guess would corrupt the dataset."""

    def __init__(self, questions: Sequence[Question], advice: str = "") -> None:
        super().__init__(questions, advice)
        self.questions, self.advice = questions, advice

    def __str__(self) -> str:
        return "\n".join([*(question.text for question in self.questions), self.advice]).rstrip()


@dataclass
class Findings:
    """Each stage starts its own, and returns it with its result."""

    problems: list[RowProblem] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    points_to_plan: bool = False  # an edit of the plan may mend one of them, so the user is told how to get it
    questions: list[Question] = field(default_factory=list)

    def __add__(self, other: "Findings") -> "Findings":
        return Findings(
            sorted(self.problems + other.problems),
            self.warnings + other.warnings,
            self.notes + other.notes,
            self.points_to_plan or other.points_to_plan,
            self.questions + other.questions,
        )

    def ask(self, columns: Iterable[str], text: str, remark: str = "") -> None:
        """The import stops until this is answered."""
        self.questions.append(Question(text, tuple(columns), remark))

    def refuse_questions(self) -> None:
        if self.questions:
            raise UndecidedError(self.questions)

    def reject(self, table: Table, row: int, column: str, message: str) -> None:
        source = table.sources[table.source_of[row]]
        self.problems.append(RowProblem(str(source.path), int(table.lines[row]), column, message, source.unit))

    def reject_cells(self, table: Table, column: Column, bad: NDArray[np.bool_], why: Callable[[str], str]) -> None:
        """For cells to which the plan gives no meaning."""
        for row in np.flatnonzero(bad).tolist():
            self.reject(table, row, column.name, why(column.values[column.codes[row]]))
            self.points_to_plan = True

    def refuse_problems(self) -> None:
        """For a table of which no row can be skipped."""
        if self.problems:
            raise DCBMError("\n".join(map(str, self.problems)))

    def sound_rows(self, table: Table) -> NDArray[np.bool_]:
        """The rows of `table` that have no problem so far."""
        sound = np.ones(len(table), dtype=bool)
        for position, source in enumerate(table.sources):
            file = str(source.path)
            lines = [problem.line for problem in self.problems if problem.file == file]
            sound &= ~((table.source_of == position) & np.isin(table.lines, lines))
        return sound
