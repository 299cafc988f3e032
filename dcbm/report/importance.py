"""The report's section on stored betting tests: wealth curves, ranked bars and a table for each class."""

from dataclasses import dataclass
from itertools import groupby

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from dcbm.importance.evidence import MEANINGS, Finding, Verdict, curve_rounds
from dcbm.importance.records import ImportanceRecord, stored_findings
from dcbm.report.charts import COLOURS, FAINT, MUTED, drawn, in_percent, new_figure, shorten
from dcbm.store.base import Store

_MAX_PANELS = 16
_CLASSES_PER_RUN = 8
_MAX_BARS = 15
_MAX_CURVES = 120


@dataclass(frozen=True)
class ImportanceSection:
    panels: list[tuple[ImportanceRecord, list[Finding]]]  # each with one class's findings
    meanings: dict[Verdict, str]  # of the verdicts that they hold
    left_out: int  # tested classes for which there is no room


def importance_section(store: Store, name: str, version: int) -> ImportanceSection | None:
    """The newest answer to each question asked of a model version, or None if none is stored."""
    panels: list[tuple[ImportanceRecord, list[Finding]]] = []
    answered: set[tuple[object, ...]] = set()
    for run, findings in stored_findings(store, name, version):
        room = min(_CLASSES_PER_RUN, _MAX_PANELS - len(panels))
        for label, group in groupby(findings, lambda finding: finding.label):
            own = list(group)
            concepts = frozenset(finding.concept for finding in own)
            question = (run.dataset, run.test, run.head, run.bank, run.image, str(run.given), label, concepts)
            if question not in answered and room > 0:
                panels.append((run, own))
                room -= 1
            answered.add(question)
    verdicts = {finding.verdict for _, own in panels for finding in own}
    meanings = {verdict: text for verdict, text in MEANINGS.items() if verdict in verdicts}
    return ImportanceSection(panels, meanings, len(answered) - len(panels)) if panels else None


@drawn
def importance_chart(run: ImportanceRecord, findings: list[Finding]) -> Figure:
    tested = [finding for finding in findings if finding.wealth]
    ranked = tested[:_MAX_BARS]
    figure = new_figure(10, max(2.6, 1 + 0.22 * len(ranked)))
    bars, curves = figure.subplots(1, 2)
    colours = [
        FAINT if not finding.rejected else COLOURS[rank] if rank < len(COLOURS) - 1 else COLOURS[-1]
        for rank, finding in enumerate(tested)
    ]
    _draw_bars(bars, ranked, colours)
    for finding, colour in reversed(list(zip(tested, colours, strict=True))[:_MAX_CURVES]):
        width = 1.8 if colour in COLOURS[:-1] else 0.6
        curves.plot(curve_rounds(finding.rounds), finding.wealth, color=colour, linewidth=width)
    curves.axhline(1 / run.level, color=MUTED, linestyle="--", linewidth=1)
    curves.set(title="Mean wealth; a game rejects at the dashed line", xlabel="Round", yscale="log")
    curves.yaxis.set_major_formatter(FuncFormatter(lambda wealth, _: f"{wealth:,g}"))
    curves.yaxis.set_minor_formatter(NullFormatter())
    return figure


def _draw_bars(axes: Axes, ranked: list[Finding], colours: list[str]) -> None:
    bars = axes.barh(range(len(ranked)), [finding.rejection_time or 0 for finding in ranked], 0.7, color=colours)
    axes.bar_label(bars, [finding.verdict.replace("_", " ") for finding in ranked], padding=3, color=MUTED, fontsize=8)
    names = [shorten(finding.concept, 36) + " (model-labelled)" * finding.model_labelled for finding in ranked]
    axes.set_yticks(range(len(ranked)), names)
    axes.set(title="Rejection time; shorter is stronger", xlabel="Share of the rounds", ylim=(max(len(ranked), 5), -1))
    axes.set_xlim(0, 1.4 * max(finding.rejection_time or 0 for finding in ranked))
    axes.grid(False, axis="y")
    in_percent(axes.xaxis)
