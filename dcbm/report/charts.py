"""Matplotlib figures as inline SVG, in the report's style."""

import io
import re
import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import matplotlib.style
from cycler import cycler
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator
from matplotlib.transforms import ScaledTranslation

P = ParamSpec("P")

COLOURS = ("#1f5fa8", "#d9730d", "#1a8f6e", "#b0468c", "#6b5bd2", "#8a6d1d", "#3aa6d0", "#c23b3b", "#4a5361")
INK, MUTED, FAINT = "#1d2430", "#5d6675", "#a9b1bd"

_STYLE: dict[str, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,  # a name may hold dollar signs
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "text.color": INK,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.edgecolor": FAINT,
    "axes.labelcolor": MUTED,
    "axes.titlesize": 9.5,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "figure.constrained_layout.wspace": 0.06,
    "grid.color": "#e9ecf0",
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.8,
    "lines.markersize": 4,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))


def new_figure(width: float, height: float) -> Figure:
    """In inches. The page is 10 wide."""
    return Figure((width, height), layout="constrained")


def drawn(draw: Callable[P, Figure]) -> Callable[P, Markup]:
    """Make a function that builds a figure return it as SVG for a page."""

    @wraps(draw)
    def as_svg(*arguments: P.args, **options: P.kwargs) -> Markup:
        text = io.StringIO()
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # the browser draws the text, with its own fonts
            draw(*arguments, **options).savefig(text, format="svg", metadata=_NO_METADATA)
        size, body = re.split(r'<svg [^>]*?( width=.*? viewBox=".*?").*?>', text.getvalue(), maxsplit=1)[1:]
        # Every figure numbers its groups from 1, and a page's ids must differ.
        return Markup(f"<svg{size}>" + re.sub(r'<g id="[^"]*"', "<g", body))

    return as_svg


def in_percent(axis: Axis) -> None:
    """Label an axis of fractions, after drawing."""
    (low, high), (least, most) = axis.get_view_interval(), axis.get_data_interval()
    if least == most and high > 1 > low:  # a flat line would be centred, with half the chart above 100%
        axis.set_view_interval(low, 1 + 0.08 * (1 - low), ignore=True)
    axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(lambda share, _: f"{round(100 * share, 4):g}%" if share < 1.000001 else ""))


def legend_below(axes: Axes, columns: int = 3) -> None:
    """Inside the axes, some data always ends up under it."""
    under_the_label = axes.transAxes + ScaledTranslation(0, -0.45, axes.figure.dpi_scale_trans)
    axes.legend(loc="upper left", bbox_to_anchor=(0, 0), bbox_transform=under_the_label, ncols=columns, borderaxespad=0)


def shorten(name: str, most: int = 32) -> str:
    """Cut from the middle: names often share their start or their end."""
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most // 2]}…{name[-(most - most // 2 - 1) :]}"


def questions_axis(axes: Axes, most: int) -> None:
    """The first answers matter most, so past a dozen the scale is logarithmic."""
    axes.set_xlabel("Questions answered")
    if most <= 24:
        axes.xaxis.set_major_locator(MaxNLocator(12, integer=True, min_n_ticks=1))
        return
    axes.set_xscale("symlog", linthresh=12, linscale=1.2)
    ticks = [tick for tick in (0, 2, 4, 6, 8, 10, 12, 20, 50, 100, 200, 500, 1000) if tick < 0.8 * most]
    axes.set_xticks([*ticks, most], map(str, [*ticks, most]))
    axes.set_xlim(-0.4, 1.08 * most)
    axes.tick_params(which="minor", length=0)
