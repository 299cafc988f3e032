"""The `dcbm` command."""

import logging
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from dcbm.cli import (
    evaluate,
    import_dataset,
    importance,
    models,
    predict,
    questions,
    queue,
    reviews,
    run,
    serve,
    similar,
    sites,
    sweep,
    train,
    upkeep,
)
from dcbm.cli.terminal import as_text, text_only_output
from dcbm.common.processes import collect_garbage_rarely
from dcbm.errors import DCBMError

_SECTIONS = {
    "From a table and images to a running service": ("run", "demo"),
    "The same, step by step": ("import", "train", "sweep", "evaluate", "promote", "serve"),
    "Ask a model": ("predict", "intervene", "rectify", "similar"),
    "Study a model": ("report", "gaps", "importance", "compare"),
    "Manage versions": ("models", "threshold", "shadow", "rollback", "export", "import-model"),
    "Move to another site": ("shift", "check", "adapt"),
    "Learn from experts": ("queue", "concept", "audit", "worklist", "feedback"),
    "Look after the workspace": ("datasets", "space", "clean", "delete", "erase", "doctor"),
}


class _InSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for title, names in _SECTIONS.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(limit=100)) for name in names]
            with formatter.section(title):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_InSections,
    help="Image classifiers that explain themselves in concepts and take corrections from experts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_PARTS = run, import_dataset, train, sweep, evaluate, importance, predict, models, serve, sites, queue, reviews, upkeep
for _part in (*_PARTS, questions, similar):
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
