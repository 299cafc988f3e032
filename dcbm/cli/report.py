"""dcbm report."""

from pathlib import Path
from typing import Annotated

import typer

from dcbm.cli import common
from dcbm.cli.compare import RetryFailed
from dcbm.cli.evaluate import Folds

commands = typer.Typer()


@commands.command("report")
def report(
    model: Annotated[
        str, typer.Argument(help="NAME@N, or NAME for production (without one, the newest).", show_default=False)
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A file or a folder.", show_default="NAME-N-report.html")
    ] = None,
    split: Annotated[str, typer.Option(help="train, val or test.")] = "test",
    folds: Folds = None,
    card: Annotated[bool, typer.Option("--card", help="Write a model card in Markdown in its place.")] = False,
    intended_use: Annotated[
        str | None, typer.Option(metavar="TEXT", help="What the model is for, and not for.")
    ] = None,
    seeds: Annotated[int, typer.Option(help="Check the concepts' directions on this many seeds; 1 trains none.")] = 3,
    experiments: Annotated[
        str | None, typer.Option(metavar="small|medium|full", help="First run the paper's experiments, on Ray.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A sweep's YAML file, with which the experiments train.")] = None,
    pictures: Annotated[bool, typer.Option("--pictures", help="Include images of what the concepts miss.")] = False,
    retry_failed: RetryFailed = False,
    address: common.Address = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Write one self-contained HTML file about a model, or its model card."""
    from dcbm.api import report as api

    result = api.write_report(
        model,
        output=output,
        split=split,
        seeds=seeds,
        experiments=experiments,
        config=config,
        pictures=pictures,
        folds=folds,
        card=card,
        intended_use=intended_use,
        retry_failed=retry_failed,
        address=address,
        workspace=workspace,
    )
    common.emit(result, as_json, lambda done: print(f"The report on {done.model} is in {done.path}"))
