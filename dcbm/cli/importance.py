"""`dcbm importance`"""

from functools import partial
from itertools import groupby
from typing import Annotated, Any

import typer

import dcbm
from dcbm.cli.common import Json, ModelName, emit, percent, print_table
from dcbm.cli.flags import with_flags
from dcbm.options.evaluation import ImportanceOptions

commands = typer.Typer()

_ROWS_PER_CLASS = 10  # when there are several classes


@commands.command("importance")
@with_flags
def importance(
    model: ModelName,
    options: ImportanceOptions,
    against: Annotated[
        str | None, typer.Option(help="Test this model too, and print how far the two agree.", metavar="MODEL")
    ] = None,
    as_json: Json = False,
) -> None:
    """Test which concepts a model depends on, with a controlled error rate."""
    if against is None:
        emit(dcbm.concept_importance(model, **dict(options)), as_json, _show_findings)
    else:
        agreements = dcbm.compare_importance(model, against, **dict(options))
        emit(agreements, as_json, partial(_show_agreement, model, against))


def _show_findings(findings: list[Any]) -> None:
    from dcbm.importance.evidence import MEANINGS

    by_class = [list(own) for _, own in groupby(findings, lambda finding: finding.label)]
    checked = any(finding.self_check_rate is not None for finding in findings)
    headers = ["Concept", "Verdict", "Rejection rate", "Rejection time", "E-value", *["Self-check"] * checked]
    for own in by_class:
        shown = own if len(by_class) == 1 else own[:_ROWS_PER_CLASS]
        important = sum(finding.rejected for finding in own)
        title = f"{own[0].label}: {important} of {len(own)} shown to be important, in {own[0].rounds:,} rounds"
        print_table(headers, (_cells(finding)[: len(headers)] for finding in shown), title)
    if len(by_class) > 1 and len(by_class[0]) > _ROWS_PER_CLASS:
        print(f"These are the first {_ROWS_PER_CLASS} concepts of each class. One --class, or --json, lists them all.")
    for verdict, meaning in MEANINGS.items():
        if any(finding.verdict == verdict for finding in findings):
            print(f"{verdict.replace('_', ' ')}: {meaning}.")


def _cells(finding: Any) -> list[object]:
    return [
        finding.concept + " (model-labelled)" * finding.model_labelled,
        finding.verdict.replace("_", " "),
        percent(finding.rejection_rate),
        percent(finding.rejection_time),
        finding.e_value,
        percent(finding.self_check_rate),
    ]


def _show_agreement(first: str, second: str, agreements: list[Any]) -> None:
    headers = ["Class", "Concepts", "Rank agreement", "Same verdict", f"Only {first}", f"Only {second}"]
    rows = [
        [row.label, row.concepts, row.rank_agreement, percent(row.verdict_agreement)]
        + [", ".join(names) or None for names in (row.only_first, row.only_second)]
        for row in agreements
    ]
    print_table(headers, rows)
    print("Rank agreement is a weighted Kendall tau: 1 for the same order of rejection, -1 for the reverse.")
