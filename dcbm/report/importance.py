"""The report's section on stored betting tests: wealth curves, ranked bars and a table for each class."""

from itertools import groupby

from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter

from dcbm.importance.evidence import MEANINGS, Finding, curve_rounds
from dcbm.importance.records import ImportanceRecord, stored_findings
from dcbm.report.charts import COLOURS, FAINT, MUTED, drawn, in_percent, new_figure, shorten
from dcbm.store.base import Store

_MAX_PANELS = 16
_CLASSES_PER_RUN = 8
_MAX_BARS = 15
_MAX_CURVES = 120

_QUESTIONS = {
    "global": "Global test",
    "conditional": "Conditional test, given the other concepts,",
    "local": "Local test",
}
_HEADS = {"full": "the whole model", "explicit": "the explicit head", "implicit": "the implicit head"}
_BANKS = {"model": "the model's own concepts", "probes": "probes fitted on labelled examples", "phrases": "phrases"}


def importance_section(store: Store, name: str, version: int) -> str | None:
    """HTML for the newest answer to each question asked of a model version, or None if none is stored."""
    panels: list[Markup] = []
    answered: set[tuple[object, ...]] = set()
    verdicts: set[str] = set()
    for run, findings in stored_findings(store, name, version):
        room = min(_CLASSES_PER_RUN, _MAX_PANELS - len(panels))
        for label, group in groupby(findings, lambda finding: finding.label):
            own = list(group)
            concepts = frozenset(finding.concept for finding in own)
            question = (run.dataset, run.test, run.head, run.bank, run.image, str(run.given), label, concepts)
            if question not in answered and room > 0:
                panels.append(_panel(run, own))
                verdicts |= {finding.verdict for finding in own}
                room -= 1
            answered.add(question)
    if not panels:
        return None
    notes = [f"{_words(verdict).capitalize()}: {text}." for verdict, text in MEANINGS.items() if verdict in verdicts]
    if len(answered) > len(panels):
        notes.append(
            f"{len(answered) - len(panels):,} more tested classes are not drawn. To see one here, test it alone with "
            "dcbm importance --class."
        )
    return Markup("<p>{}</p>").format(" ".join(notes)) + Markup().join(panels)


def _panel(run: ImportanceRecord, findings: list[Finding]) -> Markup:
    subject = _HEADS[run.head] + (f" on {run.image}" if run.image else "")
    method = (
        f"{_QUESTIONS[run.test]} of {subject} against {_BANKS[run.bank]}"
        + (f" scored by {run.phrase_model}" if run.phrase_model else "")
        + (f", with the {run.sampler} sampler" if run.sampler else "")
        + f": {run.shuffles:,} shuffles of {findings[0].rounds:,} rounds on {run.dataset}. Shown to be important at a "
        f"false discovery rate of {100 * run.level:g}%: {sum(one.rejected for one in findings)} of {len(findings)}."
    )
    figure = Markup("<figure>{}</figure>").format(_chart(run, findings)) if any(one.wealth for one in findings) else ""
    heading = f"{findings[0].label}: {run.test} test of {subject}"
    return Markup("<h3>{}</h3><p>{}</p>{}{}").format(heading, method, figure, _table(findings))


def _table(findings: list[Finding]) -> Markup:
    row = Markup("<tr><td>{}</td><td>{}</td>" + '<td class="n">{}</td>' * 3 + "</tr>")
    rows = [
        row.format(
            _name(finding),
            _words(finding.verdict),
            *("-" if share is None else f"{share:.1%}" for share in (finding.rejection_rate, finding.rejection_time)),
            "-" if finding.e_value is None else f"{finding.e_value:,.1f}",
        )
        for finding in findings
    ]
    return Markup(
        '<details><summary>Every concept</summary><div class="scroll"><table><thead><tr><th>Concept</th>'
        '<th>Verdict</th><th class="n">Rejection rate</th><th class="n">Rejection time</th><th class="n">E-value</th>'
        "</tr></thead><tbody>{}</tbody></table></div></details>"
    ).format(Markup().join(rows))


@drawn
def _chart(run: ImportanceRecord, findings: list[Finding]) -> Figure:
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
    axes.bar_label(bars, [_words(finding.verdict) for finding in ranked], padding=3, color=MUTED, fontsize=8)
    axes.set_yticks(range(len(ranked)), [_name(finding, 36) for finding in ranked])
    axes.set(title="Rejection time; shorter is stronger", xlabel="Share of the rounds", ylim=(max(len(ranked), 5), -1))
    axes.set_xlim(0, 1.4 * max(finding.rejection_time or 0 for finding in ranked))
    axes.grid(False, axis="y")
    in_percent(axes.xaxis)


def _name(finding: Finding, most: int | None = None) -> str:
    return (shorten(finding.concept, most) if most else finding.concept) + " (model-labelled)" * finding.model_labelled


def _words(verdict: str) -> str:
    return verdict.replace("_", " ")
