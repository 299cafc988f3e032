"""dcbm run and dcbm demo."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dcbm.cli import common, importing, serving, sweeping, training
from dcbm.cli.evaluating import show_headline
from dcbm.cli.predicting import show_prediction, show_rectification
from dcbm.cli.registry import Force, show_production

if TYPE_CHECKING:
    from dcbm.api.running import RunResult, Step, Tour

commands = typer.Typer()

Exit = Annotated[bool, typer.Option("--exit", help="Call each route once, print the answers and stop.")]
Port = Annotated[int | None, typer.Option(help="0 takes any free port.", show_default="8000; any with --exit")]


@commands.command("demo")
def demo(
    exit: Exit = False,
    trials: sweeping.Trials = None,
    backbone: common.Backbone = None,
    host: serving.Host = "127.0.0.1",
    port: Port = None,
    token: serving.Token = None,
    allow_unauthenticated: serving.AllowUnauthenticated = False,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """See it all work, on generated pictures."""
    options = dict(locals())
    from dcbm.api import running

    _carry_out(running.demo, **options)


@commands.command("run")
@importing.with_import_options
def run(
    tables: importing.Tables,
    name: Annotated[str, typer.Option(help="Of the dataset and the model.", show_default=False)],
    exit: Exit = False,
    config: sweeping.SweepConfig = None,
    trials: sweeping.Trials = None,
    time_budget: sweeping.TimeBudget = None,
    backbone: common.Backbone = None,
    keep_concepts: common.KeepConcepts = None,
    metric: sweeping.Metric = None,
    seed: training.Seed = None,
    balance_classes: training.BalanceClasses = None,
    min_recall: training.MinRecall = None,
    force: Force = False,
    host: serving.Host = "127.0.0.1",
    port: Port = None,
    token: serving.Token = None,
    allow_unauthenticated: serving.AllowUnauthenticated = False,
    address: common.Address = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
    **import_options: Any,
) -> None:
    """Import, sweep, evaluate, promote and serve, in one go."""
    options: dict[str, Any] = dict(locals()) | {"min_recall": common.read_recalls(min_recall)}
    from dcbm.api import running

    _carry_out(running.run, **options.pop("import_options"), **options)


def _carry_out(pipeline: Callable[..., "RunResult"], as_json: bool, **options: Any) -> None:
    def show_step(step: "Step") -> None:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            _show_step(step)
            print(flush=True)

    with pipeline(on_step=show_step, **{key: value for key, value in options.items() if value is not None}) as result:
        steps = {key: value for key, value in vars(result).items() if key != "service"}
        if result.tour:
            common.emit(steps, as_json, lambda steps: _show_tour(steps["tour"]))
        else:
            common.emit(steps | serving.service_summary(result.service), as_json, serving.show_service)
            serving.serve_until_stopped(result.service)


def _show_step(step: "Step") -> None:
    from dcbm.api.importing import ImportResult
    from dcbm.api.registry import Production
    from dcbm.api.sweeping import SweepOutcome

    if isinstance(step, ImportResult):
        importing.show_import(step)
    elif isinstance(step, SweepOutcome):
        sweeping.show_leaderboard(step)
    elif isinstance(step, Production):
        show_production(step)
    else:
        show_headline(step)


def _show_tour(tour: "Tour") -> None:
    print(f"The hardest validation image is {tour.image}, whose label is {tour.true_label}.\n")
    show_prediction(tour.prediction, "predict")
    print(f"\nThe table corrects {len(tour.corrections)} of its attributes.")
    show_prediction(tour.intervention, "intervene")
    print("\nrectify: ", end="")
    show_rectification(tour.rectification)
    print("\n" + ", ".join(f"GET {path} {status}" for path, status in tour.statuses.items()))
