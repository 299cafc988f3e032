"""The options of the commands that use, release, move and delete what a workspace holds."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from dcbm.options.base import Flag, PathLike, WorkspaceOptions, read_pairs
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


class PredictOptions(WorkspaceOptions):
    output: Annotated[PathLike | None, Flag("Write a row per image to this .parquet or .csv file.")] = None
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
