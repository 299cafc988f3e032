"""What `dcbm run` shows and asks about the columns, before it reads an image."""

import shlex
import sys
from pathlib import Path
from typing import Any

import typer

from dcbm.cli.import_dataset import first_few
from dcbm.options.base import PathLike
from dcbm.options.importing import ImportOptions


def settle_columns(tables: list[Path], name: str, workspace: PathLike | None, given: ImportOptions) -> dict[str, Any]:
    """The answers of a user at a terminal, as import options."""
    from dcbm.data.importing.pipeline import Preview, preview_columns
    from dcbm.data.importing.read.frames import read_features
    from dcbm.store.versions import check_name
    from dcbm.store.workspace import open_workspace

    store, paths = open_workspace(workspace), [table.expanduser() for table in tables]
    if given.features is not None:
        given = given.replace(features=read_features(given.features))
    answers: dict[str, Any] = {}

    def preview() -> Preview:
        return preview_columns(store, check_name(name), paths, given.replace(**answers))

    taken, can_ask = preview(), sys.stdin.isatty() and sys.stderr.isatty()
    flags = []
    if can_ask and len(taken.possible_labels) > 1:
        answers["label_column"] = _choose_label(taken.possible_labels, has_guess=bool(taken.label))
        flags += ["--label-column", answers["label_column"]]
        taken = preview()
    wanted = [column for column in taken.possible_leaks if can_ask and _keeps(column)]
    concepts = [*taken.concepts, *wanted]
    if wanted:
        answers["concepts"] = concepts
        flags += ["--concepts", ",".join(concepts)]
    if taken.label:
        _say(f"Label:    {first_few(taken.label)}\nConcepts: {first_few(concepts, most=20) or 'none in the table'}")
    if flags:
        _say(f"As options, your answers are: {shlex.join(flags)}")
    return answers


def _choose_label(columns: list[str], has_guess: bool) -> str:
    """The guess, if there is one, is the first."""
    _say("Several columns could be the label:")
    choices = {str(number): column for number, column in enumerate(columns, 1)}
    for number, column in choices.items():
        _say(f"  {number}  {column}")
    choices = {column.casefold(): column for column in columns} | choices
    while True:
        answer = typer.prompt("Which is to be predicted?", "1" if has_guess else None, prompt_suffix=" ", err=True)
        if chosen := choices.get(answer.strip().casefold()):
            return chosen
        _say(f"Type a number from 1 to {len(columns)}.")


def _keeps(column: str) -> bool:
    question = f"{column!r} may give the label away. Use it as a concept?"
    return typer.confirm(question, default=False, prompt_suffix=" ", err=True)


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
