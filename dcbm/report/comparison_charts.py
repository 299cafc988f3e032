"""DCBM beside its baselines."""

from typing import Any

from matplotlib.figure import Figure

from dcbm.method.families import FAMILIES
from dcbm.report.charts import COLOURS, FAINT, drawn, in_percent, new_figure, questions_axis
from dcbm.research.comparison.records import Comparison


@drawn
def methods(comparison: Comparison) -> Figure:
    figure = new_figure(10, 3.3)
    intervals, curves = figure.subplots(1, 2)
    rows = comparison.methods
    intervals.axvline(rows[0].label_accuracy, color=FAINT, linestyle="--", linewidth=1)
    for place, row in enumerate(rows):
        colour = COLOURS[list(FAMILIES).index(row.method) % len(COLOURS)]
        intervals.plot(row.label_interval, [place, place], color=colour, solid_capstyle="round")
        intervals.plot(row.label_accuracy, place, "o", color=colour, markersize=6)
        if row.curve:
            style: dict[str, Any] = {
                "color": colour,
                "label": FAMILIES[row.method].title,
                "zorder": 20 - place,
                "markersize": 3,
            }
            curves.plot(*zip(*row.curve, strict=True), "o-", **style)
    intervals.set_yticks(range(len(rows)), [FAMILIES[row.method].title for row in rows])
    intervals.set(title="Label accuracy, with 95% intervals", ylim=(len(rows) - 0.4, -0.6))
    in_percent(intervals.xaxis)
    curves.set(title="With corrections, least certain first")
    questions_axis(curves, rows[0].curve[-1][0])
    in_percent(curves.yaxis)
    figure.legend(loc="outside right center")
    return figure
