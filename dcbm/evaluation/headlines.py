"""The headline scores, as the terminal, the report and the model card all list them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from dcbm.common.uncertainty import Interval

if TYPE_CHECKING:
    from dcbm.evaluation.scores import Evaluation

_DECIMALS = ("auroc", "js")  # the others are shares of rows


@dataclass(frozen=True)
class Headline:
    name: str  # as in `Evaluation.intervals`
    title: str
    meaning: str
    value: float
    interval: Interval | None
    guessed: float | None

    def shown(self, value: float | None) -> str:
        return "-" if value is None else f"{value:.3f}" if self.name in _DECIMALS else f"{value:.1%}"

    @property
    def cells(self) -> tuple[str, str, str]:
        """The value, its interval, and what guessing scores."""
        interval = " to ".join(map(self.shown, self.interval)).replace("% to", " to") if self.interval else "-"
        return self.shown(self.value), interval, self.shown(self.guessed)


def headlines(scores: "Evaluation") -> list[Headline]:
    guess, lines = scores.commonest, []

    def add(name: str, title: str, meaning: str, guessed: float | None = None, value: float | None = None) -> None:
        value = getattr(scores, name, value)
        if value is not None:
            lines.append(Headline(name, title, meaning, value, scores.intervals.get(name), guessed))

    add("label_accuracy", "Label accuracy", "Images given the right class", guess.label_accuracy)
    add("balanced_accuracy", "Balanced accuracy", "The mean of the classes' recalls", guess.balanced_accuracy)
    add("auroc", "AUROC", "The mean over classes, each against the rest", 0.5)
    by_name = {one.name: one for one in scores.classes}
    for one in (by_name[curve.name] for curve in scores.operating_points):
        add(f"recall:{one.name}", f"Sensitivity: {one.name}", "Its images that are found", value=one.recall)
        add(
            f"specificity:{one.name}",
            f"Specificity: {one.name}",
            "Other images not taken for it",
            value=one.specificity,
        )
        add(f"precision:{one.name}", f"Precision: {one.name}", "Answers of it that are right", value=one.precision)
    if subjects := scores.subjects:
        title, meaning = f"Accuracy of {subjects.count:,} subjects", "One answer for each, from all its images"
        lines.append(
            Headline(
                "subject_accuracy",
                title,
                meaning,
                subjects.label_accuracy,
                subjects.interval,
                subjects.commonest_accuracy,
            )
        )
    add("corrected_accuracy", "Accuracy once corrected", "An expert gives every concept", guess.label_accuracy)
    add("explicit_accuracy", "Explicit accuracy", "The label from the concepts alone", guess.label_accuracy)
    add("concept_accuracy", "Concept accuracy", "The mean over concepts", guess.concept_accuracy)
    add("attribute_accuracy", "Attribute accuracy", "The mean over the spreadsheet's columns", guess.attribute_accuracy)
    add("concept_macro_f1", "Concept macro-F1", "Counts rare values as much as common ones")
    add("explained_share", "Explained answers", "The concepts alone clearly give the label")
    add("js", "JS", "How far the concepts' odds are from the model's: 0 to 0.693")
    add("unfamiliar_share", "Unfamiliar images", "Unlike the training images")
    if scores.abstention and scores.abstention.error_level:
        title = f"Handed over, at {100 * scores.abstention.error_level:g}% errors"
        add("abstaining_share", title, "Cases left to a person", value=scores.abstention.first.abstaining_share)
    return lines
