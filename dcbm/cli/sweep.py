"""`dcbm sweep` and `dcbm compare`."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING

import typer

import dcbm
from dcbm.cli.common import DatasetName, Json, emit, percent, print_table
from dcbm.cli.flags import with_flags
from dcbm.options.training import CompareOptions, SweepOptions

if TYPE_CHECKING:
    from dcbm.api.sweep import SweepOutcome
    from dcbm.research.comparison.records import MethodScores
    from dcbm.tune.records import Standing

commands = typer.Typer()


_ROWS_SHOWN = 12
_HEADINGS = {"learning_rate": "rate", "weight_decay": "decay", "implicit_dim": "implicit"}


@commands.command("sweep")
@with_flags
def sweep(dataset: DatasetName, options: SweepOptions, as_json: Json = False) -> None:
    """Search for the best settings and store the winner. The same command again resumes or extends the sweep."""
    result = dcbm.sweep(dataset, **dict(options.replace(promote=False)))
    try:
        if options.promote:
            dcbm.promote(result.model, workspace=options.workspace)
            result = result.model_copy(update={"promoted": True})
    finally:  # a refused promotion still leaves a leaderboard worth reading
        emit(result, as_json, show_sweep)


@commands.command("compare")
@with_flags
def compare(dataset: DatasetName, options: CompareOptions, as_json: Json = False) -> None:
    """Tune DCBM and the baselines alike, and score them on test rows. The same command again resumes."""
    emit(dcbm.compare(dataset, **dict(options)), as_json, _show_comparison)


def show_sweep(result: "SweepOutcome") -> None:
    show_leaderboard(result)
    print(f"{result.model} is in production." if result.promoted else f"To promote it: dcbm promote {result.model}")


def show_leaderboard(result: "SweepOutcome") -> None:
    searched = list(result.trials[0].params)
    label = result.metric.removesuffix("_accuracy")
    second = "corrected" if "corrected_accuracy" in result.trials[0].scores else "explicit"
    headers = [
        "trial",
        label,
        "95% of seeds",
        "concept",
        second,
        "JS",
        *(_HEADINGS.get(n, n) for n in searched),
        "",
    ]
    shown = [row for place, row in enumerate(result.trials) if place < _ROWS_SHOWN or row.pareto]
    print_table(
        headers,
        (_row(row, result, f"{second}_accuracy") for row in shown),
        f"Sweep {result.sweep} of {result.dataset}, on held-out rows",
    )
    states = [row.state for row in result.trials]
    counts = (f"{states.count(state)} {state}" for state in ("complete", "pruned", "failed") if state in states)
    print(f"Trials: {', '.join(counts)}. All are in {result.table}")
    if result.importances:
        print("What mattered:", ", ".join(f"{name} {share:.0%}" for name, share in result.importances.items()))
    _show_encoders(result)
    download = "" if Path(result.study).is_file() else "download the file, then "
    print(f"To explore: {download}optuna-dashboard {shlex.quote(result.study)}")
    for sentence in result.about_gain():
        print(sentence)
    print(f"Trial {result.winner} won, and is stored as {result.model}.")


def _show_encoders(result: "SweepOutcome") -> None:
    if len(result.encoders) > 1:
        rows = (
            [
                each.title,
                f"{each.latency_ms:.1f}",
                each.rows or None,
                each.error and f"{each.error:.3f}",
                "winner" * each.won,
            ]
            for each in result.encoders
        )
        print_table(
            ["encoder", "ms", "images", "error", ""], rows, "Each encoder on the last sample that it was tried on"
        )
    for sentence in result.about_encoder():
        print(sentence)


def _row(row: "Standing", result: "SweepOutcome", second: str) -> list[object]:
    notes = {
        "winner": row.id == result.winner,
        "tied": row.tied,
        "Pareto": row.pareto,
        f"pruned at {row.epochs}": row.state == "pruned",
        "failed": row.reason is not None,
    }
    return [
        row.id,
        percent(row.scores.get(result.metric)),
        row.interval and f"{100 * row.interval[0]:.1f}-{100 * row.interval[1]:.1f}",
        percent(row.scores.get("concept_accuracy")),
        percent(row.scores.get(second)),
        *(
            f"{value:.2g}" if isinstance(value, float) and value < 10 else value
            for value in (row.scores.get("js"), *row.params.values())
        ),
        ", ".join(note for note, applies in notes.items() if applies),
    ]


def _show_comparison(methods: list["MethodScores"]) -> None:
    headers = ["method", "label", "95%", "against DCBM, in points", "concept", "explicit", "corrected"]
    title = f"On {methods[0].rows} test rows. Seeds: {len(methods[0].seeds)}"
    has_grades = methods[0].kappa is not None
    rows = (_method_row(row) + [row.kappa] * has_grades for row in methods)
    print_table(headers + ["kappa"] * has_grades, rows, title)
    print("An interval covers other test rows and other seeds. `dcbm report` shows this with each method's settings.")


def _method_row(row: "MethodScores") -> list[object]:
    against = None
    if row.difference is not None and row.difference_interval:
        low, high = row.difference_interval
        against = f"{100 * row.difference:+.1f} ({100 * low:+.1f} to {100 * high:+.1f})"
    return [
        row.method,
        percent(row.label_accuracy),
        "-".join(f"{100 * end:.1f}" for end in row.label_interval),
        against,
        *map(percent, (row.concept_accuracy, row.explicit_accuracy, row.corrected_accuracy)),
    ]
