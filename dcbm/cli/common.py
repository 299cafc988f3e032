"""Arguments and printing that all commands share."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

import typer

from dcbm.cli.terminal import as_text

Json = Annotated[bool, typer.Option("--json", help="Print one JSON value on stdout.")]
DatasetName = Annotated[str, typer.Argument(help="NAME for the newest version, or NAME@N.", show_default=False)]
ModelName = Annotated[str, typer.Argument(help="NAME for production, or NAME@N.", show_default=False)]


def emit(result: Any, as_json: bool, show: Callable[[Any], None]) -> None:
    """Print a result (pydantic models, dataclasses, lists, dicts) as JSON, or through `show` for people."""
    if as_json:
        from pydantic_core import to_jsonable_python

        json.dump(to_jsonable_python(result, inf_nan_mode="null"), sys.stdout, indent=2)
        print()
    else:
        show(result)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None, piped_width: int = 200
) -> None:
    """Cells are plain text, never markup. Floats get four significant digits, and None a dash."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, title=Text(_cell(title)) if title else None, title_justify="left")
    for header in headers:
        table.add_column(Text(_cell(header)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_cell(value)) for value in row))
    Console(width=None if sys.stdout.isatty() else piped_width, color_system=None).print(table)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def _cell(value: object) -> str:
    if value is None:
        return "-"
    # Escaped here already, so that the widths of the columns allow for it.
    return f"{value:.4g}" if isinstance(value, float) else as_text(str(value))
