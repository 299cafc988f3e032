"""What a table leaves open."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from dcbm.data.importing.findings import Findings, Question


@dataclass
class Inquiry(Findings):
    """The findings of the guesses. All of them are made, so that the user gets every question at once."""

    doubts: list[Question] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # by column, the reason
    possible_labels: list[str] = field(default_factory=list)  # if the label was left to a guess; the likeliest first
    possible_leaks: list[str] = field(
        default_factory=list
    )  # columns that were left out, since they may give the label away

    def doubt(self, columns: Iterable[str], text: str, remark: str) -> None:
        """The import goes on with the safe reading, and warns."""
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
