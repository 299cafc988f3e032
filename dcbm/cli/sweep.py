"""dcbm sweep."""

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcbm.cli import common
from dcbm.cli.common import percent
from dcbm.cli.train import (
    BalanceClasses,
    Finetune,
    Method,
    MinRecall,
    Plain,
    Promote,
    Refit,
    Settings,
    ThresholdConcepts,
    read_settings,
)

if TYPE_CHECKING:
    from dcbm.api.sweep import SweepOutcome
    from dcbm.tune.records import Standing

commands = typer.Typer()

SweepConfig = Annotated[Path | None, typer.Option(help="A YAML file that defines the sweep. Flags override it.")]
Trials = Annotated[
    int | None,
    typer.Option(help="How many in all. A larger number extends a sweep.", show_default="24, or a whole grid"),
]
Metric = Annotated[
    str | None,
    typer.Option(help="The label score: label_accuracy, balanced_accuracy or auroc.", show_default="label_accuracy"),
]
TimeBudget = Annotated[str | None, typer.Option(help="Stop searching after this long, such as 90s, 20m or 2h.")]

_ROWS_SHOWN = 12
_HEADINGS = {"learning_rate": "rate", "weight_decay": "decay", "implicit_dim": "implicit"}


@commands.command("sweep")
def sweep(
    dataset: common.DatasetName,
    config: SweepConfig = None,
    trials: Trials = None,
    name: common.Name = None,
    method: Method = None,
    backbone: common.Backbone = None,
    size: Annotated[
        list[int] | None, typer.Option(help="An input size in pixels, to weigh against its latency. Repeatable.")
    ] = None,
    latency_budget_ms: Annotated[float | None, typer.Option(help="Sweep only input sizes as quick as this.")] = None,
    keep_concepts: common.KeepConcepts = None,
    metric: Metric = None,
    seed: Annotated[int | None, typer.Option(help="Of the search and of each trial.", show_default="0")] = None,
    seeds: Annotated[
        int | None,
        typer.Option(help="Judge the best few configurations on this many seeds.", show_default="3; 1 if cross-fitted"),
    ] = None,
    folds: Annotated[int | None, typer.Option(help="Judge trials by cross-validation over subjects.")] = None,
    time_budget: TimeBudget = None,
    epochs: Annotated[int | None, typer.Option(help="Of a trial that is not stopped early.")] = None,
    finetune: Finetune = None,
    refit: Refit = None,
    balance_classes: BalanceClasses = None,
    threshold_concepts: ThresholdConcepts = None,
    min_recall: MinRecall = None,
    plain: Plain = False,
    settings: Settings = None,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Run the failed trials again.")] = False,
    address: common.Address = None,
    promote: Promote = False,
    mlflow: common.MLflow = None,
    tensorboard: common.TensorBoard = None,
    metrics: Annotated[str | None, typer.Option(help="Serve progress to Prometheus on this [HOST:]PORT.")] = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Search for the best settings and store the winner. The same command again resumes or extends the sweep."""
    from dcbm.api import models
    from dcbm.api import sweep as api

    given = read_settings(
        settings,
        method=method,
        seed=seed,
        epochs=epochs,
        finetune=finetune,
        refit=refit,
        balance_classes=balance_classes,
        threshold_concepts=threshold_concepts,
        min_recall=common.read_recalls(min_recall),
    )
    result = api.sweep(
        dataset,
        config=config,
        trials=trials,
        backbone=backbone,
        keep_concepts=keep_concepts,
        name=name,
        metric=metric,
        seeds=seeds,
        folds=folds,
        time_budget=time_budget,
        plain=plain,
        retry_failed=retry_failed,
        address=address,
        mlflow=mlflow,
        tensorboard=tensorboard,
        sizes=size or None,
        latency_budget_ms=latency_budget_ms,
        metrics=metrics,
        workspace=workspace,
        **given,
    )
    try:
        if promote:
            models.promote(result.model, workspace=workspace)
            result = result.model_copy(update={"promoted": True})
    finally:  # a refused promotion still leaves a leaderboard worth reading
        common.emit(result, as_json, show_sweep)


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
    common.print_table(
        headers,
        (_row(row, result, f"{second}_accuracy") for row in shown),
        f"Sweep {result.sweep} of {result.dataset}, on held-out rows",
    )
    states = [row.state for row in result.trials]
    counts = (f"{states.count(state)} {state}" for state in ("complete", "pruned", "failed") if state in states)
    print(f"Trials: {', '.join(counts)}. All are in {result.table}")
    if result.importances:
        print("What mattered:", ", ".join(f"{name} {share:.0%}" for name, share in result.importances.items()))
    _show_sizes(result, label, second)
    download = "" if Path(result.study).is_file() else "download the file, then "
    print(f"To explore: {download}optuna-dashboard {shlex.quote(result.study)}")
    print(f"Trial {result.winner} won, and is stored as {result.model}.")


def _show_sizes(result: "SweepOutcome", label: str, second: str) -> None:
    if len(result.sizes) > 1:
        scores = result.metric, "concept_accuracy", f"{second}_accuracy"
        rows = (
            [
                each.size,
                f"{each.latency_ms:.1f}",
                *(percent(each.scores.get(name)) for name in scores),
                "winner" if each is result.size else "" if each.within_budget else "over the budget",
            ]
            for each in result.sizes
        )
        common.print_table(["pixels", "ms", label, "concept", second, ""], rows, "The best trial at each input size")
    if size := result.size:
        print(f"Latency: {size.latency_ms:.1f} ms for an image of {size.size} pixels, in float32 on {size.device}.")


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
