"""dcbm compare."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcbm.cli import common
from dcbm.cli.common import percent
from dcbm.cli.sweep import Metric
from dcbm.cli.train import BalanceClasses, Finetune, Plain, Settings, read_settings

if TYPE_CHECKING:
    from dcbm.research.comparison.records import MethodScores

commands = typer.Typer()

RetryFailed = Annotated[bool, typer.Option("--retry-failed", help="Run the failed trials again.")]


@commands.command("compare")
def compare(
    dataset: common.DatasetName,
    methods: Annotated[
        list[str] | None,
        typer.Option(help="The baselines to run beside DCBM, with commas between.", show_default="all eight"),
    ] = None,
    trials: Annotated[int | None, typer.Option(help="For each method.", show_default="8")] = None,
    seeds: Annotated[int, typer.Option(help="Each method's winner is trained and tested this often.")] = 3,
    backbone: common.Backbone = None,
    keep_concepts: common.KeepConcepts = None,
    config: Annotated[Path | None, typer.Option(help="A sweep's YAML file, for every method.")] = None,
    metric: Metric = None,
    seed: Annotated[int | None, typer.Option(help="The first seed.", show_default="0")] = None,
    epochs: Annotated[int | None, typer.Option(help="Of a trial that is not stopped early.")] = None,
    finetune: Finetune = None,
    balance_classes: BalanceClasses = None,
    plain: Plain = False,
    settings: Settings = None,
    retry_failed: RetryFailed = False,
    address: common.Address = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Tune DCBM and the baselines alike, and score them on test rows. The same command again resumes."""
    from dcbm.api import compare as api

    given = read_settings(settings, seed=seed, epochs=epochs, finetune=finetune, balance_classes=balance_classes)
    result = api.compare(
        dataset,
        methods=common.split_commas(methods),
        trials=trials,
        seeds=seeds,
        backbone=backbone,
        keep_concepts=keep_concepts,
        config=config,
        metric=metric,
        plain=plain,
        retry_failed=retry_failed,
        address=address,
        workspace=workspace,
        **given,
    )
    common.emit(result, as_json, _show)


def _show(methods: list["MethodScores"]) -> None:
    headers = ["method", "label", "95%", "against DCBM, in points", "concept", "explicit", "corrected"]
    title = f"On {methods[0].rows} test rows. Seeds: {len(methods[0].seeds)}"
    common.print_table(headers, map(_row, methods), title)
    print("An interval covers other test rows and other seeds. `dcbm report` shows this with each method's settings.")


def _row(row: "MethodScores") -> list[object]:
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
