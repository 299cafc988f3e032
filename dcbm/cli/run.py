"""dcbm run and dcbm demo."""

import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dcbm.cli import common
from dcbm.cli.columns import settle_columns
from dcbm.cli.evaluate import show_headline
from dcbm.cli.import_dataset import Tables, show_import, with_import_options
from dcbm.cli.models import Force, show_production
from dcbm.cli.predict import show_prediction, show_rectification
from dcbm.cli.serve import AllowUnauthenticated, Host, Token, serve_until_stopped, service_summary, show_service
from dcbm.cli.sweep import Metric, SweepConfig, TimeBudget, Trials, show_leaderboard
from dcbm.cli.train import BalanceClasses, MinRecall, Seed, Settings, read_settings

if TYPE_CHECKING:
    from dcbm.api.run import RunResult, Step, Tour

commands = typer.Typer()

Exit = Annotated[bool, typer.Option("--exit", help="Call each route once, print the answers and stop.")]
Port = Annotated[int | None, typer.Option(help="0 takes any free port.", show_default="8000; any with --exit")]


@commands.command("demo")
def demo(
    exit: Exit = False,
    trials: Trials = None,
    backbone: common.Backbone = None,
    host: Host = "127.0.0.1",
    port: Port = None,
    token: Token = None,
    allow_unauthenticated: AllowUnauthenticated = False,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """See it all work, on generated pictures."""
    from dcbm.api import run as api
    from dcbm.data.demo import MARKS_FILE, write_demo

    with tempfile.TemporaryDirectory(prefix="dcbm-demo-") as folder:
        result = api.run(
            write_demo(folder),
            name="demo",
            marks=Path(folder, MARKS_FILE),
            exit=exit,
            trials=trials,
            backbone=backbone,
            host=host,
            port=port,
            token=token,
            allow_unauthenticated=allow_unauthenticated,
            workspace=workspace,
            on_step=partial(_show_step, as_json),
        )
    _show_and_serve(result, as_json)


@commands.command("run")
@with_import_options
def run(
    tables: Tables,
    name: Annotated[str, typer.Option(help="Of the dataset and the model.", show_default=False)],
    exit: Exit = False,
    config: SweepConfig = None,
    trials: Trials = None,
    time_budget: TimeBudget = None,
    backbone: common.Backbone = None,
    keep_concepts: common.KeepConcepts = None,
    metric: Metric = None,
    seed: Seed = None,
    balance_classes: BalanceClasses = None,
    min_recall: MinRecall = None,
    settings: Settings = None,
    force: Force = False,
    host: Host = "127.0.0.1",
    port: Port = None,
    token: Token = None,
    allow_unauthenticated: AllowUnauthenticated = False,
    address: common.Address = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
    **import_options: Any,
) -> None:
    """Import, sweep, evaluate, promote and serve, in one go."""
    import_options = settle_columns(tables, name, workspace, import_options)
    from dcbm.api import run as api  # after the questions, because it loads torch

    result = api.run(
        tables,
        name=name,
        exit=exit,
        config=config,
        trials=trials,
        time_budget=time_budget,
        backbone=backbone,
        keep_concepts=keep_concepts,
        metric=metric,
        force=force,
        host=host,
        port=port,
        token=token,
        allow_unauthenticated=allow_unauthenticated,
        address=address,
        workspace=workspace,
        on_step=partial(_show_step, as_json),
        **read_settings(
            settings, seed=seed, balance_classes=balance_classes, min_recall=common.read_recalls(min_recall)
        ),
        **import_options,
    )
    _show_and_serve(result, as_json)


def _show_and_serve(result: "RunResult", as_json: bool) -> None:
    with result:
        steps = {key: value for key, value in vars(result).items() if key != "service"}
        if result.tour:
            common.emit(steps, as_json, lambda steps: _show_tour(steps["tour"]))
        else:
            common.emit(steps | service_summary(result.service), as_json, show_service)
            serve_until_stopped(result.service)


def _show_step(as_json: bool, step: "Step") -> None:
    from dcbm.api.import_dataset import ImportResult
    from dcbm.api.models import Production
    from dcbm.api.sweep import SweepOutcome

    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        if isinstance(step, ImportResult):
            show_import(step)
        elif isinstance(step, SweepOutcome):
            show_leaderboard(step)
        elif isinstance(step, Production):
            show_production(step)
        else:
            show_headline(step)
        print(flush=True)


def _show_tour(tour: "Tour") -> None:
    print(f"The hardest validation image is {tour.image}, whose label is {tour.true_label}.\n")
    show_prediction(tour.prediction, "predict")
    print(f"\nThe table corrects {len(tour.corrections)} of its attributes.")
    show_prediction(tour.intervention, "intervene")
    print("\nrectify: ", end="")
    show_rectification(tour.rectification)
    print("\n" + ", ".join(f"GET {path} {status}" for path, status in tour.statuses.items()))
