"""Options and printing that all commands share."""

import json
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

import typer

from dcbm.cli.terminal import as_text
from dcbm.errors import DCBMError

Workspace = Annotated[
    str | None,
    typer.Option(help="A folder or an s3:// URI.", envvar="DCBM_WORKSPACE", show_default="./dcbm-workspace"),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value on stdout.")]
DatasetName = Annotated[str, typer.Argument(help="NAME for the newest version, or NAME@N.", show_default=False)]
ModelName = Annotated[str, typer.Argument(help="NAME for production, or NAME@N.", show_default=False)]
Name = Annotated[str | None, typer.Option(help="The model's name.", show_default="the dataset's name")]
Backbone = Annotated[
    str | None,
    typer.Option(
        help="A timm, torchvision or Hugging Face name, or a local folder. Add @448px for another input size.",
        show_default="facebook/dinov2-small",
    ),
]
KeepConcepts = Annotated[
    str | None,
    typer.Option(help="Use only some concepts: names with commas between, a share such as 20%, or cub-10, -20, -50."),
]
MLflow = Annotated[str | None, typer.Option(metavar="URL", help="Log scores to this MLflow tracking server.")]
TensorBoard = Annotated[str | None, typer.Option(metavar="FOLDER", help="Log scores there, for TensorBoard.")]
Address = Annotated[str | None, typer.Option(help="Join this running Ray cluster instead of starting a local one.")]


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


def split_commas(values: Iterable[str] | None) -> list[str] | None:
    """A list option may be repeated, or hold several names with commas between."""
    return None if values is None else [name.strip() for value in values for name in value.split(",") if name.strip()]


def read_pairs(values: Iterable[str] | None, flag: str, shape: str) -> dict[str, str]:
    """Split each KEY=VALUE at its last equals sign."""
    pairs = {}
    for text in values or []:
        key, _, value = text.rpartition("=")
        if not key.strip():
            raise DCBMError(f"{flag} takes {shape}, not {text!r}.")
        pairs[key.strip()] = value.strip()
    return pairs


def read_recalls(values: Iterable[str] | None) -> dict[str, float] | None:
    return read_shares(values, "--min-recall", "CLASS=RECALL")


def read_shares(values: Iterable[str] | None, flag: str, shape: str) -> dict[str, float] | None:
    pairs = read_pairs(values, flag, shape)
    try:
        return {name: float(share) for name, share in pairs.items()} or None
    except ValueError:
        raise DCBMError(f"{flag} takes a fraction such as 0.9, not {', '.join(pairs.values())}.") from None


def _cell(value: object) -> str:
    if value is None:
        return "-"
    # Escaped here already, so that the widths of the columns allow for it.
    return f"{value:.4g}" if isinstance(value, float) else as_text(str(value))
