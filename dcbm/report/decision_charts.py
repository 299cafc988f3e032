"""Charts of what a threshold or abstention costs and gains."""

from typing import Any

from matplotlib.figure import Figure

from dcbm.evaluation.operating_points import AbstentionScores, OperatingCurve
from dcbm.evaluation.scores import Evaluation
from dcbm.report.charts import COLOURS, FAINT, drawn, in_percent, legend_below, new_figure

BLUE, ORANGE, GREEN = COLOURS[:3]
_POINT: dict[str, Any] = {"marker": "o", "linestyle": "", "markersize": 8, "markeredgecolor": "white", "zorder": 3}


@drawn
def operating_points(curve: OperatingCurve, scores: Evaluation) -> Figure:
    figure = new_figure(10, 3.9)
    roc, precision = figure.subplots(1, 2)
    own = next(one for one in scores.classes if one.name == curve.name)
    found, alarms = [one.sensitivity for one in curve.points], [1 - one.specificity for one in curve.points]
    roc.plot([0, 1], [0, 1], "--", color=FAINT, linewidth=1, label="Guessing")
    roc.step([0, *alarms, 1], [0, *found, 1], where="post", color=BLUE, label="Every threshold")
    roc.plot(1 - (own.specificity or 0), own.recall or 0, color=ORANGE, label="This model", **_POINT)
    roc.set(title="ROC", xlabel="False alarms (1 \N{MINUS SIGN} specificity)", ylabel="Sensitivity")
    precision.axhline(curve.rows / scores.rows, linestyle="--", color=FAINT, linewidth=1, label="Guessing")
    precision.step(found, [one.precision for one in curve.points], where="pre", color=BLUE, label="Every threshold")
    if own.precision is not None:
        precision.plot(own.recall or 0, own.precision, color=ORANGE, label="This model", **_POINT)
    precision.set(title="Precision and recall", xlabel="Recall (sensitivity)", ylabel="Precision")
    for axes in (roc, precision):
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        in_percent(axes.xaxis)
        in_percent(axes.yaxis)
        legend_below(axes)
    return figure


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
