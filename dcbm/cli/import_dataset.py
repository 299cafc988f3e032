"""`dcbm import`, and the options and summary that `dcbm run` shares with it."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dcbm.cli.common import Json, Workspace, emit, percent, print_table

if TYPE_CHECKING:
    from dcbm.api.import_dataset import ImportResult
    from dcbm.data.importing.summary import AttributeSummary

commands = typer.Typer()

_MAX_SHOWN = 20

Tables = Annotated[
    list[Path],
    typer.Argument(help="CSV, TSV, xlsx or Parquet files; with --format, the download's folder."),
]
NewDatasetName = Annotated[str, typer.Option("--name", help="The dataset's name.", show_default=False)]


def _option(kind: Any, metavar: str, text: str, *flags: str) -> Any:
    return Annotated[kind | None, typer.Option(*flags, metavar=metavar, help=text, show_default=False)]


# Keyword arguments of `import_dataset`. One that is not given keeps its default there.
_OPTIONS = {
    "format": _option(str, "cub|derm7pt", "Read that dataset's official download."),
    "plan": _option(Path, "FILE", "What each column means, as --write-plan writes it. Later imports reuse it."),
    "write_plan": _option(Path, "FILE", "Write every decision about the columns as YAML, to edit."),
    "images": _option(Path, "FOLDER", "Where image paths start from. By default, each table's folder."),
    "features": _option(Path, "FILE.npy", "One vector for each row, in place of images."),
    "image_column": _option(list[str], "COLUMNS", "The image column, or several views of one case."),
    "label_column": _option(str, "COLUMNS", "The class to predict, or one column for each class."),
    "split_column": _option(str, "COLUMN", "Holds train, val or test."),
    "subject_column": _option(str, "COLUMN", "A patient or case, whose rows stay in one split."),
    "concepts": _option(list[str], "COLUMNS", "The concept columns, with commas between. By default, guessed."),
    "metadata": _option(list[str], "COLUMNS", "Columns that only slice the evaluation."),
    "ignore": _option(list[str], "COLUMNS", "Columns to leave out."),
    "categorical": _option(list[str], "COLUMNS", "Columns to read as categories, whatever they look like."),
    "class_concepts": _option(Path, "TABLE", "A second table, with one row of concepts per class."),
    "label_map": _option(list[str], "OLD=NEW", "Rename or merge a class; OLD= drops it. Repeat it, or name a file."),
    "split_files": _option(list[str], "SPLIT=FILE", "A list of one split's images or subjects.", "--split-file"),
    "val_share": _option(float, "SHARE", "The share of validation rows, if they are made. By default 0.15."),
    "test_share": _option(float, "SHARE", "The share of test rows, if they are made. By default 0.15."),
    "split_seed": _option(int, "N", "Seeds the splits that are made. By default 0."),
    "blank": _option(str, "no|unknown", "What a blank means in a column of only marks, such as x."),
    "unknown": _option(list[str], "WORDS", "More words that mean unknown in a concept column."),
    "encoding": _option(str, "NAME", "For text that is not UTF-8, such as cp1252 or utf-16."),
    "sheet": _option(str, "NAME", "The sheet of a workbook."),
    "marks": _option(Path, "TABLE", "Where concepts are: columns image, concepts, and x and y or mask."),
    "mask_column": _option(str, "COLUMN", "Names each image's mask, as the place of all concepts."),
    "phrases": _option(Path, "FILE", "Phrases, one a line, that a vision-language model labels as more concepts."),
    "phrase_model": _option(str, "NAME", "A SigLIP or CLIP model. By default google/siglip-base-patch16-224."),
    "skip_bad_rows": Annotated[bool | None, typer.Option("--skip-bad-rows", help="Leave out rows with problems.")],
    "without_reviews": Annotated[
        bool | None, typer.Option("--without-reviews", help="Leave out the reviews that were merged into the dataset.")
    ],
}


def with_import_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add every import option to a command that takes `**options`. It receives those that the user gave."""
    own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in _OPTIONS.items()
    ]

    def wrapper(**values: Any) -> None:
        command(**{name: value for name, value in values.items() if value is not None or name not in _OPTIONS})

    wrapper.__doc__ = command.__doc__
    wrapper.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return wrapper


@commands.command("import")
@with_import_options
def import_(
    tables: Tables,
    name: NewDatasetName,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Show what would be imported; store nothing.")] = False,
    workspace: Workspace = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Check tables and their images, and store them as a dataset."""
    from dcbm.api.import_dataset import import_dataset

    emit(import_dataset(tables, name=name, dry_run=dry_run, workspace=workspace, **options), as_json, show_import)


def show_import(result: "ImportResult") -> None:
    if result.dataset is None:
        outcome = "Dry run, nothing was stored"
    else:
        outcome = f"Imported {result.dataset}" if result.created else f"Nothing changed since {result.dataset}"
    print(
        f"{outcome}: {result.rows:,} images, {len(result.classes):,} classes, "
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


def _show_columns(result: "ImportResult") -> None:
    columns = result.columns
    roles = {"image": ", ".join(columns.image), "label": columns.label, "subject": columns.subject}
    if columns.subject in columns.image:
        roles["subject"] = f"a part of the paths in {columns.subject}"
    lines = [(role, name + " (guessed)" * (role in columns.guessed)) for role, name in roles.items() if name]
    counts = ", ".join(f"{count:,} {split}" for split, count in result.splits.items())
    lines += [("classes", first_few(result.classes)), ("splits", f"{counts} ({result.split_source})")]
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
