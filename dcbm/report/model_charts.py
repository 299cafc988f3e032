"""Charts of one model, and of the sweep that found it."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from dcbm.evaluation.corrections import MISTAKEN_SHARE, CurvePoint, InterventionScores
from dcbm.evaluation.operating_points import AbstentionScores, OperatingCurve
from dcbm.evaluation.scores import Calibration, Evaluation
from dcbm.report.charts import (
    COLOURS,
    FAINT,
    INK,
    MUTED,
    drawn,
    in_percent,
    legend_below,
    new_figure,
    questions_axis,
    shorten,
)
from dcbm.tune.records import Standing, SweepResult

BLUE, ORANGE, GREEN = COLOURS[:3]

_WEAKEST = 12
_POINT: dict[str, Any] = {"marker": "o", "linestyle": "", "markersize": 8, "markeredgecolor": "white", "zorder": 3}


@drawn
def search(sweep: SweepResult) -> Figure:
    """Accuracy against JS, and which settings mattered."""
    figure = new_figure(10, 3.9)
    axes, *others = figure.subplots(1, 1 + bool(sweep.importances), squeeze=False)[0]
    _trials(axes, sweep)
    for bars in others:
        _bars(bars, list(sweep.importances), list(sweep.importances.values()))
        bars.set(title="Which settings mattered", xlim=(0, None))
    return figure


def _trials(axes: Axes, sweep: SweepResult) -> None:
    winner = next(row for row in sweep.trials if row.id == sweep.winner)
    has_js = winner.scores.get("js") is not None

    def place(row: Standing) -> tuple[float, float]:
        return (row.scores["js"] or 0.0) if has_js else row.id, row.scores[sweep.metric] or 0.0

    def mark(rows: Sequence[Standing], label: str, **style: Any) -> None:
        if rows:
            axes.plot(*zip(*sorted(map(place, rows)), strict=True), label=label, **{"linestyle": "", **style})

    pruned, complete = ([row for row in sweep.trials if row.state == state] for state in ("pruned", "complete"))
    mark(pruned, "Stopped early", marker="o", color=FAINT, markerfacecolor="none", markersize=5)
    mark(complete, "Complete", marker="o", color=MUTED, markersize=5)
    if has_js:
        front = [row for row in complete if row.pareto]
        mark(front, "Pareto front", marker="o", color=BLUE, markersize=6, linestyle="-", drawstyle="steps-post")
    mark([winner], f"Winner: trial {winner.id}", marker="*", color=ORANGE, markersize=14, markeredgecolor="white")
    metric = sweep.metric.replace("_", " ").capitalize().replace("Auroc", "AUROC")
    axes.set(title=f"{metric} against JS" if has_js else f"{metric} by trial")
    axes.set(xlabel="JS (the lower, the better the concepts explain)" if has_js else "Trial")
    across = [place(row)[0] for row in (*pruned, *complete)]
    if not has_js:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif min(across) > 0 and max(across) > 30 * min(across):
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.tick_params(which="minor", length=0, labelbottom=False)
    in_percent(axes.yaxis)
    axes.margins(0.08)
    legend_below(axes)


@drawn
def classes(scores: Evaluation) -> Figure:
    """For more classes than a confusion matrix can show."""
    figure = new_figure(10, 3.2)
    ranked = [(one.recall, one.name, BLUE) for one in scores.classes if one.recall is not None]
    every = _beside_weakest(figure, ranked, "recalls")
    every.stairs(sorted(recall for recall, *_ in ranked), fill=True, color=BLUE, alpha=0.85)
    every.set(title="Recall of every class", xlabel="Classes, the weakest first", xlim=(0, len(ranked)), ylim=(0, 1.02))
    in_percent(every.yaxis)
    return figure


@drawn
def operating_points(curve: OperatingCurve, scores: Evaluation) -> Figure:
    figure = new_figure(10, 3.9)
    roc, precision, benefit = figure.subplots(1, 3)
    own = scores.recalled[curve.name]
    found, alarms = [one.sensitivity for one in curve.points], [1 - one.specificity for one in curve.points]
    roc.plot([0, 1], [0, 1], "--", color=FAINT, linewidth=1, label="Guessing")
    roc.step([0, *alarms, 1], [0, *found, 1], where="post", color=BLUE, label="Every threshold")
    roc.plot(1 - (own.specificity or 0), own.case_recall or 0, color=ORANGE, label="This model", **_POINT)
    roc.set(title="ROC", xlabel="False alarms (1 \N{MINUS SIGN} specificity)", ylabel="Sensitivity")
    precision.axhline(curve.prevalence, linestyle="--", color=FAINT, linewidth=1, label="Guessing")
    precision.step(found, [one.precision for one in curve.points], where="pre", color=BLUE, label="Every threshold")
    if own.precision is not None:
        precision.plot(own.case_recall or 0, own.precision, color=ORANGE, label="This model", **_POINT)
    precision.set(title="Precision and recall", xlabel="Recall (sensitivity)", ylabel="Precision")
    for axes in (roc, precision):
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        in_percent(axes.xaxis)
        in_percent(axes.yaxis)
        legend_below(axes, 2)
    _net_benefit(benefit, curve)
    return figure


def _net_benefit(axes: Axes, curve: OperatingCurve) -> None:
    thresholds = [one.threshold for one in curve.net_benefit]
    axes.axhline(0, linestyle="--", color=FAINT, linewidth=1, label="Treating none")
    axes.plot(thresholds, [one.treating_all for one in curve.net_benefit], color=MUTED, label="Treating all")
    axes.plot(thresholds, [one.model for one in curve.net_benefit], color=BLUE, label="Model")
    axes.set(title="Net benefit", xlabel="Acting from a probability of")
    axes.set_ylim(-0.2 * curve.prevalence, 1.1 * curve.prevalence)
    in_percent(axes.xaxis)
    legend_below(axes, 2)


@drawn
def risk_and_coverage(scores: AbstentionScores) -> Figure:
    figure = new_figure(10, 3.2)
    axes = figure.subplots()
    axes.plot([one.coverage for one in scores.curve], [one.risk for one in scores.curve], label="The surest first")
    for part, colour, label in ((scores.first, ORANGE, "This model"), (scores.corrected, GREEN, "Once corrected")):
        if part and part.risk is not None:
            axes.plot(1 - part.abstaining_share, part.risk, color=colour, label=label, clip_on=False, **_POINT)
    axes.set(xlabel="Cases answered", ylabel="Wrong answers", xlim=(0, 1.03), ylim=(0, None))
    in_percent(axes.xaxis)
    in_percent(axes.yaxis)
    legend_below(axes)
    return figure


@drawn
def concepts(scores: Evaluation) -> Figure:
    figure = new_figure(10, 3.4)
    scored = [
        (one.f1, one.name, ORANGE if one.model_labelled else BLUE) for one in scores.concepts if one.f1 is not None
    ]
    every = _beside_weakest(figure, scored, "F1 scores")
    for labelled, colour, marker, label in ((False, BLUE, "o", "Concept"), (True, ORANGE, "^", "Model-labelled")):
        own = [one for one in scores.concepts if one.model_labelled == labelled and one.accuracy is not None]
        if own:
            places = zip(*((one.commonest_accuracy, one.accuracy) for one in own), strict=True)
            every.plot(*places, marker, color=colour, alpha=0.7, markersize=5, label=label)
    every.axline((1, 1), slope=1, linestyle="--", color=FAINT, linewidth=1, label="No better than guessing")
    every.set(title="Accuracy of every concept", xlabel="Accuracy of guessing its commonest value")
    in_percent(every.xaxis)
    in_percent(every.yaxis)
    legend_below(every)
    return figure


@drawn
def calibration(scores: Evaluation) -> Figure:
    figure = new_figure(10, 3.4)
    labels, *others = figure.subplots(1, 1 + bool(scores.concept_calibration.bins), squeeze=False)[0]
    _reliability(labels, scores.label_calibration, "Labels", "Confidence in the likeliest class", "Right")
    for concepts in others:
        _reliability(concepts, scores.concept_calibration, "Concepts", "Probability of the concept", "Present")
    return figure


def _reliability(axes: Axes, calibration: Calibration, title: str, claim: str, outcome: str) -> None:
    axes.plot([0, 1], [0, 1], "--", color=FAINT, linewidth=1)
    most = max(part.count for part in calibration.bins)
    for part in calibration.bins:
        place = part.confidence, part.frequency
        axes.plot(*place, "o", color=BLUE, markersize=3.5 + 8 * (part.count / most) ** 0.5)
        axes.annotate(f"{part.count:,}", place, (0, 8), textcoords="offset points", ha="center", color=MUTED, size=7)
    axes.set(title=f"{title}: error {calibration.error:.1%}", xlabel=claim, ylabel=outcome)
    axes.set(xlim=(-0.05, 1.05), ylim=(-0.05, 1.12))
    in_percent(axes.xaxis)
    in_percent(axes.yaxis)


@drawn
def intervention(scores: InterventionScores) -> Figure:
    """Wrong answers get a scale of their own, or they would flatten the other curves."""
    figure = new_figure(10, 3.6)
    honest, mistaken = figure.subplots(1, 2)
    others = iter((GREEN, INK, FAINT)[-(len(scores.curves) - 1) :])
    for policy, curve in scores.curves.items():
        chosen = policy == scores.policy
        _curve(
            honest,
            curve,
            label=policy + " (chosen)" * chosen,
            color=BLUE if chosen else next(others),
            zorder=2 + chosen,
        )
    _curve(mistaken, scores.curve, label="all answers right", color=BLUE)
    _curve(mistaken, scores.curve_with_mistakes, label=f"{MISTAKEN_SHARE:.0%} wrong", color=ORANGE, linestyle="--")
    for axes, title in ((honest, "Label accuracy, by the order of the questions"), (mistaken, "If the expert errs")):
        axes.set(title=title)
        questions_axis(axes, scores.curve[-1].questions)
        in_percent(axes.yaxis)
        legend_below(axes)
    return figure


def _curve(axes: Axes, curve: Sequence[CurvePoint], **style: Any) -> None:
    axes.plot([point.questions for point in curve], [point.label_accuracy for point in curve], marker="o", **style)


def _beside_weakest(figure: Figure, scored: Sequence[tuple[float, str, str]], what: str) -> Axes:
    """Draw the lowest of some scores with their names and colours, and give the other panel. Zeros draw no bar."""
    if not (positive := sorted(one for one in scored if one[0] > 0)):
        return figure.subplots()
    weakest, other = figure.subplots(1, 2)
    shares, names, colours = zip(*positive[:_WEAKEST], strict=True)
    _bars(weakest, names, shares, colours)
    zeros = len(scored) - len(positive)
    weakest.set(title=f"The lowest {what}" + f", after {zeros:,} of 0%" * bool(zeros), xlim=(0, 1.12))
    return other


def _bars(axes: Axes, names: Sequence[str], shares: Sequence[float], colours: str | Sequence[str] = BLUE) -> None:
    bars = axes.barh(range(len(names)), shares, 0.68, color=colours)
    axes.bar_label(bars, [f"{share:.0%}" for share in shares], padding=3, color=MUTED, fontsize=8)
    axes.set_yticks(range(len(names)), map(shorten, names))
    axes.set_ylim(max(len(names), 5) - 0.4, -0.6)
    axes.margins(x=0.12)
    axes.grid(False, axis="y")
    in_percent(axes.xaxis)
