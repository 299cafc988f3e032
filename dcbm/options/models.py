"""The options of the commands that use, release, move and delete what a workspace holds."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from dcbm.options.base import Flag, Names, PathLike, WorkspaceOptions, read_pairs
from dcbm.options.training import MinRecall

PromoteAnyway = Annotated[bool, Flag("Promote although a check fails.")]


MARK_HELP = "Read a region at X,Y or in LEFT,TOP,RIGHT,BOTTOM, as fractions; in a mask file; or call it hidden."


def read_marks(values: Iterable[str] | None) -> dict[str, Any] | None:
    return {region: _mark(text) for region, text in read_pairs(values, "--mark", "REGION=PLACE").items()} or None


def _mark(text: str) -> tuple[float, ...] | str | None:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        return None if text == "hidden" else text


INPUT_HELP = "What is known beforehand, such as age=61. Repeat it for more."


def read_input_flags(values: Iterable[str] | None) -> dict[str, str] | None:
    return read_pairs(values, "--input", "NAME=VALUE") or None


class CaseOptions(WorkspaceOptions):
    """Of a command that takes images, or a table of them."""

    output: Annotated[PathLike | None, Flag("Write a row per image to this .csv, .xlsx or .parquet file.")] = None
    inputs: Annotated[
        Mapping[str, Any] | None,
        Flag(INPUT_HELP, "NAME=VALUE", names=("--input",), kind=list[str], read=read_input_flags),
    ] = None
    image_column: Annotated[
        Names | None, Flag("A table's image column, or several views.", "COLUMNS", kind=list[str])
    ] = None
    image_folder: Annotated[PathLike | None, Flag("Where its paths start from, if not beside it.", "FOLDER")] = None
    ignore: Annotated[Names | None, Flag("Its columns that the model is not to get.", "COLUMNS", kind=list[str])] = None
    sheet: Annotated[str | None, Flag("The sheet of a workbook.", "NAME")] = None
    encoding: Annotated[str | None, Flag("For a table that is not UTF-8, such as cp1252.", "NAME")] = None
    decimal: Annotated[str | None, Flag("The decimal mark in a number such as 1.250.", "MARK")] = None

    @property
    def about_tables(self) -> list[str]:
        """The flags that are given, of those that mean nothing without a table."""
        names = ("image_column", "image_folder", "ignore", "sheet", "encoding", "decimal")
        return [f"--{name.replace('_', '-')}" for name in names if getattr(self, name) is not None]


class PredictOptions(CaseOptions):
    regions: Annotated[bool, Flag("Also say where the concepts were read.")] = False
    overlays: Annotated[PathLike | None, Flag("Draw those places, into this folder.")] = None
    marks: Annotated[
        Mapping[str, Any] | None, Flag(MARK_HELP, "REGION=PLACE", names=("--mark",), kind=list[str], read=read_marks)
    ] = None


class PromoteOptions(WorkspaceOptions):
    force: PromoteAnyway = False
    min_recall: MinRecall = None


class ShadowOptions(WorkspaceOptions):
    share: Annotated[float, Flag("Of production's images.")] = 0.25
    stop: Annotated[bool, Flag("End it. So does a promotion or a rollback.")] = False


class ExportOptions(WorkspaceOptions):
    intended_use: Annotated[str | None, Flag("What the model is for, for an archive's card.")] = None


class ImportModelOptions(WorkspaceOptions):
    name: Annotated[str | None, Flag("The model's name here.", shown_default="the one that it had")] = None


class RemovalOptions(WorkspaceOptions):
    dry_run: Annotated[bool, Flag("Only say what would be removed.")] = False


class DeleteModelOptions(RemovalOptions):
    force: Annotated[bool, Flag("Also the version that a rollback would return to.")] = False


class DeleteDatasetOptions(DeleteModelOptions):
    with_models: Annotated[bool, Flag("Also the models trained on it.")] = False


class EraseOptions(RemovalOptions):
    subject: Annotated[str, Flag("As in the subject column.", "ID")]


class DoctorOptions(WorkspaceOptions):
    address: Annotated[str | None, Flag("Check every running node of this Ray cluster.")] = None
