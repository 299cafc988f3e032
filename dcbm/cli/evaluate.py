"""`dcbm evaluate`, `dcbm gaps` and `dcbm report`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dcbm
from dcbm.cli.common import Json, ModelName, emit, percent, print_table
from dcbm.cli.flags import with_flags
from dcbm.common.words import UNSEEN, joined, percent_range
from dcbm.options.base import PathLike
from dcbm.options.evaluation import EvaluateOptions, GapsOptions, ReportOptions

if TYPE_CHECKING:
    from dcbm.answers import Gap
    from dcbm.evaluation.corrections import InterventionScores, RectificationScores
    from dcbm.evaluation.operating_points import AbstentionScores, OperatingCurve
    from dcbm.evaluation.scores import Evaluation

commands = typer.Typer()

_MAX_LISTED = 12
_LISTED_THRESHOLDS = (0.01, 0.05, 0.1, 0.2, 0.5)


@commands.command("evaluate")
@with_flags
def evaluate(model: ModelName, options: EvaluateOptions, as_json: Json = False) -> None:
    """Score a model: labels, concepts, corrections and rectification."""
    emit(dcbm.evaluate(model, **dict(options)), as_json, _show)


@commands.command("gaps")
@with_flags
def gaps(model: ModelName, options: GapsOptions, as_json: Json = False) -> None:
    """Show what the concepts miss."""
    emit(dcbm.concept_gaps(model, **dict(options)), as_json, lambda found: _show_gaps(found, options.output))


@commands.command("report")
@with_flags
def report(
    model: Annotated[
        str, typer.Argument(help="NAME@N, or NAME for production (without one, the newest).", show_default=False)
    ],
    options: ReportOptions,
    as_json: Json = False,
) -> None:
    """Write one self-contained HTML file about a model, or its model card."""
    result = dcbm.write_report(model, **dict(options))
    emit(result, as_json, lambda done: print(f"The report on {done.model} is in {done.path}"))


def show_headline(result: "Evaluation") -> None:
    _show_scores(result)
    _show_cautions(result)


def _show(result: "Evaluation") -> None:
    _show_scores(result)
    if result.sites:
        from dcbm.evaluation.sites import site_table

        print_table(*site_table(result.sites), f"By {result.folds_by}, the worst first, with 95% intervals")
    _show_classes(result)
    print(f"{result.about_precision}\n")
    for curve in result.operating_points:
        _show_operating_points(curve)
    if result.abstention and result.abstention.error_level:
        _show_abstention(result.abstention)
    _show_attributes(result)
    if result.regions:
        _show_regions(result)
    if result.slices:
        rows = [
            (
                *(part.column, part.value, part.count, percent(part.label_accuracy), percent_range(part.interval)),
                *(percent(part.balanced_accuracy), percent(part.commonest_accuracy)),
            )
            for part in result.slices
        ]
        print_table(["Column", "Value", "Rows", "Accuracy", "95% interval", "Balanced", "Guessing"], rows, "Slices")
    if result.intervention:
        _show_intervention(result.intervention)
    if result.rectification:
        _show_rectification(result.rectification)
    print(f"Calibration error of the labels: {percent(result.label_calibration.error)}.")
    _show_cautions(result)  # last, where they stay on the screen


def _show_scores(result: "Evaluation") -> None:
    from dcbm.evaluation.scores import headlines

    rows = [(line.title, *line.cells) for line in headlines(result)]
    print_table(["", "Model", "95% interval", "Guessing the commonest"], rows, f"{result.model} on {result.scope}")
    if result.readers and result.readers.in_words not in result.cautions:
        print(f"{result.readers.in_words}\n")
    if result.leakage and (points := round(100 * result.leakage.leakage, 1)):
        print(f"Its head reads the concepts' scores, whose leakage on validation rows is {points} points.\n")


def _show_cautions(result: "Evaluation") -> None:
    for caution in result.cautions:
        print(f"Caution: {caution}")


def _show_classes(result: "Evaluation") -> None:
    names, headers = (
        [score.name for score in result.classes],
        ["Recall", "95% interval", "Precision", "Prevalence", "AUROC"],
    )
    scored = [pair for pair in zip(result.classes, result.confusion_matrix, strict=True) if pair[0].rows]
    cells = {
        one.name: (
            percent(one.recall),
            percent_range(result.intervals[f"recall:{one.name}"]),
            percent(one.precision),
            percent(one.prevalence),
            one.auroc,
        )
        for one, _ in scored
    }
    if len(names) <= _MAX_LISTED:
        rows = [(score.name, *cells[score.name], *counts) for score, counts in scored]
        print_table(["True class", *headers, *names], rows, "Classes, and what their rows were taken for")
        return
    rows = []
    for score, counts in sorted(scored, key=lambda pair: pair[0].recall or 0)[:_MAX_LISTED]:
        count, other = max((count, name) for count, name in zip(counts, names, strict=True) if name != score.name)
        rows.append((score.name, *cells[score.name], f"{other} ({count} of {score.rows})" if count else None))
    print_table(["Class", *headers, "Most often taken for"], rows, "The hardest classes (--json has all)")


def _show_operating_points(curve: "OperatingCurve") -> None:
    rows = [map(percent, (one.sensitivity, one.specificity, one.precision, one.threshold)) for one in curve.listed()]
    headers = ["Sensitivity", "Specificity", "Precision", "From a probability of"]
    print_table(
        headers, map(list, rows), f"What finding more of {curve.name} costs, at a prevalence of {curve.prevalence:.1%}"
    )
    benefits = [
        (percent(one.threshold), f"{100 * one.model:z.1f}", f"{100 * one.treating_all:z.1f}", "0.0")
        for one in curve.net_benefit
        if one.threshold in _LISTED_THRESHOLDS
    ]
    print_table(["Acting from", "The model", "Treating all", "Treating none"], benefits, "Net benefit in 100 cases")


def _show_abstention(scores: "AbstentionScores") -> None:
    rows = []
    for when, part in (("From the image", scores.first), ("With every concept corrected", scores.corrected)):
        if part:
            worst = max(part.errors_by_class, key=part.errors_by_class.__getitem__)
            most = f"{percent(part.errors_by_class[worst])} of {worst}"
            rows.append((when, percent(part.abstaining_share), percent(part.risk), most))
    headers = ["", "Handed over", "Wrong, of the answers", "Wrong, in the worst class"]
    print_table(headers, rows, f"Abstention at an error level of {percent(scores.error_level)}")


def _show_attributes(result: "Evaluation") -> None:
    concepts = {score.name: score for score in result.concepts}
    scored = sorted(
        (score for score in result.attributes if score.accuracy is not None),
        key=lambda score: (not score.unseen, score.accuracy or 0),
    )
    rows, scales = [], any(score.mean_error is not None for score in scored[:_MAX_LISTED])
    for score in scored[:_MAX_LISTED]:
        yes_no = concepts.get(score.name)
        rows.append(
            (
                score.name + " (model-labelled)" * bool(yes_no and yes_no.model_labelled),
                percent(score.accuracy),
                percent(score.commonest_accuracy),
                *(score.kappa, score.mean_error) * scales,
                yes_no and f"{yes_no.found} of {yes_no.present}",
                f"not seen: {UNSEEN[score.unseen]}" if score.unseen else "",
            )
        )
    if rows:
        title = "Attributes" if len(scored) <= _MAX_LISTED else "The hardest attributes (--json has all)"
        headers = ["Attribute", "Accuracy", "Guessing the commonest", *["Kappa", "Mean error"] * scales, "Found", ""]
        print_table(headers, rows, title)


def _show_regions(result: "Evaluation") -> None:
    rows = [
        (
            *(one.name, one.marked, percent(one.hit_rate), percent(one.fixed_point_hit_rate), one.visibility_auroc),
            *(one.covered, percent(one.covered_change), percent(one.elsewhere_change)),
        )
        for one in result.regions
    ]
    headers = ["Region", "Marked", "Found", "By a fixed point", "Visible: AUROC"]
    headers += ["Covered", "Concepts move", "Elsewhere"]
    print_table(headers, rows, "Regions, on marks that they did not learn from; and what covering them does")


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


def _show_gaps(found: "list[Gap]", folder: PathLike | None) -> None:
    if not found:
        print("No set of classes is left open by the true concepts on enough held-out images to show.")
        return
    for number, gap in enumerate(found, 1):
        print(f"{number}. {gap.summary}")
        for letter, side in zip("ab", gap.sides, strict=True):
            images = Path(folder, f"{number}{letter}") if folder else ", ".join(image.path for image in side.images[:3])
            print(f"   Most like {joined(side.classes, 'or')}: {images}")
    print("What differs between two sides is a concept to add: dcbm concept add MODEL NAME --gap NUMBER")
    if not folder:
        print("--output FOLDER writes their images.")
