"""`dcbm import`, and the summary that `dcbm run` shares with it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dcbm
from dcbm.cli.common import Json, emit, percent, print_table
from dcbm.cli.flags import with_flags
from dcbm.options.importing import NewDatasetOptions

if TYPE_CHECKING:
    from dcbm.api.import_dataset import ImportResult
    from dcbm.data.importing.summary import AttributeSummary

commands = typer.Typer()

_MAX_SHOWN = 20

Tables = Annotated[
    list[Path],
    typer.Argument(help="CSV, TSV, xlsx or Parquet files; or a folder, with --format or --classes."),
]


@commands.command("import")
@with_flags
def import_(tables: Tables, options: NewDatasetOptions, as_json: Json = False) -> None:
    """Check tables and their images, and store them as a dataset."""
    emit(dcbm.import_dataset(tables, **dict(options)), as_json, show_import)


def show_import(result: "ImportResult") -> None:
    if result.dataset is None:
        outcome = "Dry run, nothing was stored"
    else:
        outcome = f"Imported {result.dataset}" if result.created else f"Nothing changed since {result.dataset}"
    print(
        f"{outcome}: {result.rows + result.waiting:,} images, {len(result.classes):,} classes, "
        f"{len(result.concepts):,} concepts from {len(result.attributes):,} attributes.\n"
    )
    _show_columns(result)
    _show_attributes(result)
    for problem in result.skipped:
        print(f"Skipped {problem}")
    for note in result.notes:
        print(f"Note: {note}")
    for warning in result.warnings:
        print(f"Warning: {warning}")
    if result.waiting and result.dataset:
        name = result.dataset.partition("@")[0]
        print(f"To have the waiting images labelled: dcbm queue {name} --top 200 --worklist first")


def _show_columns(result: "ImportResult") -> None:
    columns = result.columns
    roles = {"image": ", ".join(columns.image), "label": columns.label, "subject": columns.subject}
    roles["reader"] = columns.reader
    if columns.subject in columns.image:
        roles["subject"] = f"a part of the paths in {columns.subject}"
    lines = [(role, name + " (guessed)" * (role in columns.guessed)) for role, name in roles.items() if name]
    counts = ", ".join(f"{count:,} {split}" for split, count in result.splits.items())
    classes = first_few(result.classes, " < " if result.ordered else ", ")
    lines += [("classes", classes)]
    lines += [("splits", f"{counts} ({result.split_source})")] if result.rows else []
    unlabelled = f"{result.waiting:,} without a label, which nothing trains or scores on"
    lines += [("waiting", unlabelled)] if result.waiting else []
    lines += [("inputs", ", ".join(columns.inputs))] if columns.inputs else []
    lines += [("metadata", ", ".join(columns.metadata))] if columns.metadata else []
    by_reason: dict[str, list[str]] = {}
    for name, reason in columns.left_out.items():
        by_reason.setdefault(reason, []).append(name)
    lines += [("left out", f"{', '.join(names)} ({reason})") for reason, names in by_reason.items()]
    for heading, text in lines:
        print(f"  {heading:<9} {text}")


def _show_attributes(result: "ImportResult") -> None:
    if result.sufficiency is None:
        return
    strongest = sorted(result.attributes, key=lambda attribute: -round(attribute.association or 0, 2))
    rows = [
        (
            attribute.name,
            _values(attribute) + " (model-labelled)" * attribute.model_labelled,
            percent(attribute.known),
            None if attribute.association is None else f"{attribute.association:.2f}",
            percent(attribute.label_accuracy),
        )
        for attribute in strongest[:_MAX_SHOWN]
    ]
    print_table(("Attribute", "Values", "Known", "Goes with label (0-1)", "Label from it alone"), rows)
    if len(strongest) > _MAX_SHOWN:
        others = ", ".join(attribute.name for attribute in strongest[_MAX_SHOWN:])
        print(f"These go with the label most strongly. --json has the figures of the others: {others}.")
    print("A column that follows from the label, such as the treatment given, would leak it: add it to --ignore.")
    reach = result.sufficiency
    print(
        f"The concepts alone could determine at most {percent(reach.ceiling)} of the training labels "
        f"(always guessing the commonest class: {percent(reach.commonest)})."
    )
    if reach.validation_accuracy is not None:
        print(f"A simple rule on them gets {percent(reach.validation_accuracy)} of the validation labels.")


def _values(attribute: "AttributeSummary") -> str:
    values = attribute.values or ["yes/no"]
    return first_few(values, " < " if attribute.ordered else "; " if any("," in value for value in values) else ", ")


def first_few(names: list[str], between: str = ", ", most: int = 8) -> str:
    return between.join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
