"""The `dcbm` command."""

import logging
import pkgutil
import sys
from importlib import import_module

import typer

import dcbm.cli
from dcbm.errors import DCBMError

app = typer.Typer(
    help="Image classifiers that explain themselves in concepts and take corrections from experts.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def _root() -> None:
    pass


for _module in pkgutil.iter_modules(dcbm.cli.__path__):
    if _module.name != "main" and (_commands := getattr(import_module(f"dcbm.cli.{_module.name}"), "commands", None)):
        app.add_typer(_commands)


class _Notice(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return ("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage()


def main() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Notice())
    logger = logging.getLogger("dcbm")
    logger.handlers = [handler]
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        app(prog_name="dcbm")
    except DCBMError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(error.exit_code)
