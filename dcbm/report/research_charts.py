"""DCBM beside its baselines, and the paper's figures from our own runs.

In the paper's figures, lines are means over seeds, and bands are one standard deviation.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dcbm.method.families import FAMILIES
from dcbm.report.charts import COLOURS, FAINT, INK, drawn, in_percent, new_figure, questions_axis
from dcbm.research.comparison.records import Comparison
from dcbm.research.paper import records as arms
from dcbm.research.paper.records import Arm, Experiments

_SIZE = 10, 3.1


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


@drawn
def against_share(study: Experiments) -> Figure:
    """Figure 5."""
    figure = new_figure(*_SIZE)
    panels = figure.subplots(1, 2)
    shown = (arms.DCBM, arms.OURS, arms.LOW_ALPHA, arms.JOINT, arms.SEQUENTIAL, arms.INDEPENDENT, arms.STANDARD)
    shares = [share for share, _ in study.shares]
    for axes, score in zip(panels, ("label_accuracy", "concept_accuracy"), strict=True):
        for arm, colour in zip(shown, COLOURS, strict=False):
            _line(axes, shares, [study.values(arm, share, score) for share in shares], color=colour, label=arm.title)
        axes.set(title=score.replace("_", " ").capitalize(), xlabel="Concepts kept")
        axes.set_xticks(shares, [f"{share:.0%}" for share in shares])
        in_percent(axes.yaxis)
    return _with_legend(figure, panels[0])


@drawn
def heads_against_beta(study: Experiments) -> Figure:
    """Figure 6."""
    figure = new_figure(*_SIZE)
    panels = figure.subplots(1, len(_ends(study)), sharey=True, squeeze=False)[0]
    heads = {
        "Whole model": "label_accuracy",
        "Explicit head": "explicit_accuracy",
        "Implicit head": "implicit_accuracy",
    }
    for axes, (share, title) in zip(panels, _ends(study).items(), strict=True):
        for label, score in heads.items():
            _along(axes, study, "beta", share, score, label=label)
        axes.set(title=f"Accuracy with {title}")
        in_percent(axes.yaxis)
    return _with_legend(figure, panels[0])


@drawn
def ablations(study: Experiments) -> Figure:
    """Figure 8."""
    figure = _pair(study, ("JS", "beta", "js"), ("Label accuracy", "implicit_dim", "label_accuracy"))
    in_percent(figure.axes[1].yaxis)
    return figure


@drawn
def classes(study: Experiments) -> Figure:
    """Figure 9."""
    figure = new_figure(*_SIZE)
    panels = figure.subplots(1, len(_ends(study)), sharey=True, squeeze=False)[0]
    for axes, (share, title) in zip(panels, _ends(study).items(), strict=True):
        for arm, marker in zip(arms.BETA_ARMS, "os^Dv", strict=True):
            js, accuracies = np.mean([run.classes for run in study.runs(arm, share)], 0).T
            axes.plot(js, accuracies, marker, alpha=0.65, markeredgewidth=0, markersize=5, label=f"beta {arm.beta:g}")
        axes.set(title=f"Explicit accuracy with {title}", xlabel="JS of the class")
        in_percent(axes.yaxis)
    return _with_legend(figure, panels[0])


@drawn
def implicit_head(study: Experiments) -> Figure:
    """Figure 10."""
    return _pair(
        study,
        ("JS between the explicit and the implicit head", "beta", "js_between_heads"),
        ("Mean size of an implicit class logit", "beta", "implicit_magnitude"),
    )


@drawn
def decoupling(study: Experiments) -> Figure:
    """Figure 11."""
    figure = new_figure(*_SIZE)
    panels = figure.subplots(1, 2)
    pairs = ("information_before", "information_after"), ("explicit_accuracy", "explicit_accuracy_decoupled")
    titles = "Nats that the implicit concepts share with the explicit", "Explicit accuracy"
    places = np.arange(len(study.shares))
    for axes, title, (before, after) in zip(panels, titles, pairs, strict=True):
        for score, shift, label, colour in ((before, -0.18, "Before", FAINT), (after, 0.18, "Decoupled", COLOURS[0])):
            heights = [np.mean(study.values(arms.LOW_BETA, share, score)) for share, _ in study.shares]
            bars = axes.bar(places + shift, heights, 0.34, color=colour, label=label)
            axes.bar_label(bars, fmt="{:.2f}" if axes is panels[0] else "{:.1%}", fontsize=7.5, padding=2)
        axes.set_xticks(places, [f"{share:.0%}" for share, _ in study.shares])
        axes.set(title=title, xlabel="Concepts kept")
        axes.margins(y=0.1)
        axes.grid(False, axis="x")
    in_percent(panels[1].yaxis)
    return _with_legend(figure, panels[0])


@drawn
def linear(study: Experiments) -> Figure:
    figure = new_figure(*_SIZE)
    labels, concepts = figure.subplots(1, 2, sharey=True)
    models = dict.fromkeys((fit.method, fit.alpha) for fit in study.linear)
    colours = iter(COLOURS[1:])
    for method, alpha in models:
        fits = [fit for fit in study.linear if (fit.method, fit.alpha) == (method, alpha)]
        style: dict[str, Any] = {"color": INK, "linestyle": "--", "label": "Exact concepts (the floor)", "zorder": 3}
        if method != "exact-concepts":
            colour = COLOURS[0] if method == "dcbm" else next(colours)
            style = {"color": colour, "marker": "o", "label": Arm(method, alpha).title}
        labels.plot([fit.share for fit in fits], [fit.label_error for fit in fits], **style)
        concepts.plot([fit.share for fit in fits], [fit.concept_error for fit in fits], **style)
    for axes, title in ((labels, "Relative label error"), (concepts, "Relative concept error")):
        axes.set(title=title, xlabel="Concepts given to the model")
        in_percent(axes.xaxis)
    return _with_legend(figure, labels)


def _ends(study: Experiments) -> dict[float, str]:
    """The shares at which beta and the width were varied."""
    return {share: f"{share:.0%} of the concepts" for share, _ in (study.shares[0], study.shares[-1])}


def _pair(study: Experiments, *panels: tuple[str, str, str]) -> Figure:
    """Each panel is a title, the setting that varies, and a score."""
    figure = new_figure(*_SIZE)
    for axes, (title, setting, score) in zip(figure.subplots(1, 2), panels, strict=True):
        for share, label in _ends(study).items():
            _along(axes, study, setting, share, score, label=label)
        axes.set(title=title)
    return _with_legend(figure, figure.axes[0])


def _along(axes: Axes, study: Experiments, setting: str, share: float, score: str, **style: Any) -> None:
    varied = arms.BETA_ARMS if setting == "beta" else arms.WIDTH_ARMS
    _line(axes, range(len(varied)), [study.values(arm, share, score) for arm in varied], **style)
    axes.set_xticks(range(len(varied)), [f"{getattr(arm, setting):g}" for arm in varied])
    axes.set_xlabel("beta" if setting == "beta" else "Implicit concepts")


def _line(axes: Axes, places: Sequence[float], seeds: Sequence[Sequence[float]], **style: Any) -> None:
    if not all(seeds):
        return
    means = np.array([np.mean(values) for values in seeds])
    (line,) = axes.plot(places, means, "o-", **style)
    if all(len(values) > 1 for values in seeds):
        deviations = np.array([np.std(values, ddof=1) for values in seeds])
        axes.fill_between(places, means - deviations, means + deviations, color=line.get_color(), alpha=0.13, lw=0)


def _with_legend(figure: Figure, axes: Axes) -> Figure:
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    return figure
