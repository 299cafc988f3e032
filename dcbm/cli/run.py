"""dcbm run and dcbm demo."""

import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import typer

import dcbm
from dcbm.cli.columns import settle_columns
from dcbm.cli.common import Json, emit
from dcbm.cli.evaluate import show_headline
from dcbm.cli.flags import with_flags
from dcbm.cli.import_dataset import Tables, show_import
from dcbm.cli.models import show_production
from dcbm.cli.predict import show_prediction, show_rectification
from dcbm.cli.serve import serve_until_stopped, service_summary, show_service
from dcbm.cli.sweep import show_leaderboard
from dcbm.options.importing import ImportOptions
from dcbm.options.run import DemoOptions, RunOptions

if TYPE_CHECKING:
    from dcbm.api.run import RunResult, Step, Tour

commands = typer.Typer()


@commands.command("demo")
@with_flags
def demo(options: DemoOptions, as_json: Json = False) -> None:
    """See it all work, on generated pictures."""
    from dcbm.data.demo import MARKS_FILE, write_demo

    with tempfile.TemporaryDirectory(prefix="dcbm-demo-") as folder:
        table, marks = write_demo(folder), Path(folder, MARKS_FILE)
        on_step = partial(_show_step, as_json)
        # A second look would take several times as long.
        result = dcbm.run(table, name="demo", marks=marks, second_look=False, on_step=on_step, **dict(options))
    _show_and_serve(result, as_json)


@commands.command("run")
@with_flags
def run(tables: Tables, options: RunOptions, as_json: Json = False) -> None:
    """Import, sweep, evaluate, promote and serve, in one go."""
    answers = settle_columns(tables, options.name, options.workspace, ImportOptions(**options.part(ImportOptions)))
    result = dcbm.run(tables, on_step=partial(_show_step, as_json), **dict(options) | answers)
    _show_and_serve(result, as_json)


def _show_and_serve(result: "RunResult", as_json: bool) -> None:
    with result:
        steps = {key: value for key, value in vars(result).items() if key != "service"}
        if result.tour:
            emit(steps, as_json, lambda steps: _show_tour(steps["tour"]))
        else:
            emit(steps | service_summary(result.service), as_json, show_service)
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
