"""dcbm evaluate."""

from typing import TYPE_CHECKING, Annotated

import typer

from dcbm.cli import common
from dcbm.cli.common import percent, print_table

if TYPE_CHECKING:
    from dcbm.evaluation.corrections import InterventionScores, RectificationScores
    from dcbm.evaluation.scores import Evaluation

commands = typer.Typer()

_MAX_LISTED = 12


@commands.command("evaluate")
def evaluate(
    model: common.ModelName,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    dataset: Annotated[
        str | None, typer.Option(help="Score on another dataset.", show_default="the model's own")
    ] = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Score a model: labels, concepts, corrections and rectification."""
    from dcbm.api import evaluate as api

    common.emit(api.evaluate(model, split=split, dataset=dataset, workspace=workspace), as_json, _show)


def show_headline(result: "Evaluation") -> None:
    guess = result.commonest
    shares = [
        ("Label accuracy", result.label_accuracy, guess.label_accuracy),
        ("Balanced accuracy", result.balanced_accuracy, guess.balanced_accuracy),
        ("Explicit accuracy (concepts alone)", result.explicit_accuracy, guess.label_accuracy),
        ("Concept accuracy", result.concept_accuracy, guess.concept_accuracy),
        ("Attribute accuracy", result.attribute_accuracy, guess.attribute_accuracy),
        ("Concept macro-F1", result.concept_macro_f1, None),
        ("Answers that the concepts explain", result.explained_share, None),
        ("Unfamiliar images", result.unfamiliar_share, None),
        ("Leakage (validation rows)", result.leakage.leakage if result.leakage else None, None),
        ("Calibration error", result.label_calibration.error, None),
    ]
    if subjects := result.subjects:
        shares.append(
            (f"Label accuracy of {subjects.count} subjects", subjects.label_accuracy, subjects.commonest_accuracy)
        )
    rows = [(name, percent(own), percent(guessed)) for name, own, guessed in shares if own is not None]
    rows += [
        (name, f"{value:.4f}", "-") for name, value in (("AUROC", result.auroc), ("JS", result.js)) if value is not None
    ]
    print_table(
        ["", "Model", "Guessing the commonest"],
        rows,
        f"{result.model} on {result.rows} {result.split} rows of {result.dataset}",
    )


def _show(result: "Evaluation") -> None:
    show_headline(result)
    _show_classes(result)
    _show_attributes(result)
    if result.slices:
        rows = [
            (
                part.column,
                part.value,
                part.count,
                *map(percent, (part.label_accuracy, part.balanced_accuracy, part.commonest_accuracy)),
            )
            for part in result.slices
        ]
        print_table(["Column", "Value", "Rows", "Accuracy", "Balanced", "Guessing"], rows, "Slices")
    if result.intervention:
        _show_intervention(result.intervention)
    if result.rectification:
        _show_rectification(result.rectification)


def _show_classes(result: "Evaluation") -> None:
    names = [score.name for score in result.classes]
    scored = [pair for pair in zip(result.classes, result.confusion_matrix, strict=True) if pair[0].rows]
    if len(names) <= _MAX_LISTED:
        rows = [(score.name, percent(score.recall), score.auroc, *counts) for score, counts in scored]
        print_table(["True class", "Recall", "AUROC", *names], rows, "Classes, and what their rows were taken for")
        return
    rows = []
    for score, counts in sorted(scored, key=lambda pair: pair[0].recall or 0)[:_MAX_LISTED]:
        count, other = max((count, name) for count, name in zip(counts, names, strict=True) if name != score.name)
        rows.append(
            (score.name, percent(score.recall), score.auroc, f"{other} ({count} of {score.rows})" if count else None)
        )
    print_table(["Class", "Recall", "AUROC", "Most often taken for"], rows, "The hardest classes (--json has all)")


def _show_attributes(result: "Evaluation") -> None:
    model_labelled = {score.name for score in result.concepts if score.model_labelled}
    scored = sorted(
        (score for score in result.attributes if score.accuracy is not None), key=lambda score: score.accuracy or 0
    )
    rows = [
        (
            score.name + " (model-labelled)" * (score.name in model_labelled),
            percent(score.accuracy),
            percent(score.commonest_accuracy),
        )
        for score in scored[:_MAX_LISTED]
    ]
    if rows:
        title = "Attributes" if len(scored) <= _MAX_LISTED else "The hardest attributes (--json has all)"
        print_table(["Attribute", "Accuracy", "Guessing the commonest"], rows, title)


def _show_intervention(scores: "InterventionScores") -> None:
    curves = {policy + " (chosen)" * (policy == scores.policy): curve for policy, curve in scores.curves.items()}
    curves["chosen, 10% wrong"] = scores.curve_with_mistakes
    rows = [
        (points[0].questions, *(percent(point.label_accuracy) for point in points))
        for points in zip(*curves.values(), strict=True)
    ]
    print_table(["Questions", *curves], rows, "Label accuracy as an expert corrects concepts")


def _show_rectification(scores: "RectificationScores") -> None:
    if not scores.concepts:
        print("Rectification: no row with known concepts was misclassified.")
        return
    print(
        f"Rectification ({scores.rectifier}), on {scores.rows} misclassified rows: "
        f"{scores.wrong_before} wrong concepts become {scores.wrong_after}.\n"
        f"Concept accuracy goes from {percent(scores.accuracy_before)} to "
        f"{percent(scores.accuracy_after)}; TPR {percent(scores.tpr)}, FPR {percent(scores.fpr)}. "
        f"Looking up the true class would leave {scores.wrong_by_class_lookup} wrong."
    )
