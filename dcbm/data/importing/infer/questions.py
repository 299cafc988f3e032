"""What a table leaves open."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from dcbm.data.importing.findings import Findings
from dcbm.errors import DCBMError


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
class Inquiry(Findings):
    """The findings of the guesses. All of them are made, so that the user gets every question at once."""

    questions: list[Question] = field(default_factory=list)
    doubts: list[Question] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # by column, the reason
    possible_labels: list[str] = field(default_factory=list)  # if the label was left to a guess; the likeliest first
    possible_leaks: list[str] = field(default_factory=list)  # concepts that may give the label away

    def ask(self, columns: Iterable[str], text: str, remark: str = "") -> None:
        """The import stops until this is answered."""
        self.questions.append(Question(text, tuple(columns), remark))

    def doubt(self, columns: Iterable[str], text: str, remark: str) -> None:
        """The import goes on with its guess, and warns."""
        self.doubts.append(Question(text, tuple(columns), remark))
        self.warnings.append(text)
        self.points_to_plan = True

    def remarks(self) -> dict[str, list[str]]:
        """By column, the comments of a written plan."""
        remarks = {name: [reason] for name, reason in self.left_out.items()}
        for question in (*self.questions, *self.doubts):
            for name in question.columns:
                remarks.setdefault(name, []).append(question.remark)
        return remarks
