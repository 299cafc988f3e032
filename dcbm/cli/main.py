"""The `dcbm` command."""

import logging
import sys
from typing import Annotated

import typer

from dcbm.cli import (
    compare,
    doctor,
    evaluate,
    export,
    gaps,
    import_dataset,
    importance,
    models,
    predict,
    queue,
    report,
    reviews,
    run,
    serve,
    sweep,
    threshold,
    train,
    upkeep,
    worklists,
)
from dcbm.cli.terminal import as_text, text_only_output
from dcbm.common.processes import collect_garbage_rarely
from dcbm.errors import DCBMError

app = typer.Typer(
    help="Image classifiers that explain themselves in concepts and take corrections from experts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


# In the order of the work, which is how --help lists them.
for _part in (
    run,
    import_dataset,
    train,
    sweep,
    evaluate,
    threshold,
    gaps,
    compare,
    report,
    importance,
    predict,
    models,
    export,
    serve,
    queue,
    reviews,
    worklists,
    upkeep,
    doctor,
):
    app.add_typer(_part.commands)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"dcbm {version('dcbm')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    pass


class _Notice(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + as_text(record.getMessage())


@text_only_output()
def main() -> None:
    collect_garbage_rarely()
    handler = logging.StreamHandler()
    handler.setFormatter(_Notice())
    logger = logging.getLogger("dcbm")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        app(prog_name="dcbm")
    except DCBMError as error:
        print(as_text(f"Error: {error}"), file=sys.stderr)
        sys.exit(error.exit_code)
