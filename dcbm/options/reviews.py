"""The options of the commands around experts' reviews: `queue`, `feedback`, `worklist`, `concept` and `audit`."""

from typing import Annotated, Self

from pydantic import model_validator

from dcbm.errors import DCBMError
from dcbm.options.base import Flag, Names, PathLike, WorkspaceOptions
from dcbm.options.models import CaseOptions


class QueueOptions(CaseOptions):
    top: Annotated[int | None, Flag("Keep only this many.", shown_default="all")] = None
    copy_to: Annotated[PathLike | None, Flag("Copy the images to this new folder, named by rank.")] = None
    worklist: Annotated[str | None, Flag("Keep the images in the workspace, as a list for the page.")] = None
    everyone_reads_all: Annotated[bool, Flag("Each reviewer gets the whole worklist, not a share of it.")] = False
    blind: Annotated[bool, Flag("Show the model only once the reviewer has saved.")] = False
    sample: Annotated[int | None, Flag("Draw this many at random, as a blind worklist for dcbm check.")] = None
    backbone: Annotated[
        str | None, Flag("Before there is a model: what tells the images apart.", shown_default="as in dcbm train")
    ] = None

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.top is not None and self.top < 1:
            raise DCBMError(f"--top must be at least 1, not {self.top}.")
        if self.sample is not None and (self.sample < 1 or self.top is not None or self.worklist is None):
            raise DCBMError(
                "--sample takes how many images to draw, and a --worklist NAME to keep them in. Leave out --top."
            )
        if self.worklist is None and (self.everyone_reads_all or self.blind):
            raise DCBMError("--everyone-reads-all and --blind are options of a worklist. Add --worklist NAME.")
        return self


class AddConceptOptions(WorkspaceOptions):
    values: Annotated[Names | None, Flag("Its values, with commas between.", shown_default="yes or no")] = None
    ordered: Annotated[bool, Flag("The values are a scale, from lowest to highest.")] = False
    gap: Annotated[int | None, Flag("Bring forward the images of this gap, as dcbm gaps numbers them.")] = None
    worklist: Annotated[str | None, Flag("The worklist's name.", shown_default="the concept's")] = None


class AuditOptions(WorkspaceOptions):
    column: Annotated[Names | None, Flag("Only the label, or this concept. Repeatable.", kind=list[str])] = None
    top: Annotated[int | None, Flag("Keep only this many.", shown_default="all")] = None
    output: Annotated[PathLike | None, Flag("Write the ranking to a .csv, .parquet or .xlsx file.")] = None
    worklist: Annotated[str | None, Flag("The worklist's name.", shown_default="audit, or test-rows")] = None
    test_rows: Annotated[bool, Flag("Rank nothing, and ask blind about the test rows' label or --column.")] = False
    dry_run: Annotated[bool, Flag("Make no worklist.")] = False

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.top is not None and self.top < 1:
            raise DCBMError(f"--top must be at least 1, not {self.top}.")
        if self.test_rows and (self.output is not None or self.dry_run):
            raise DCBMError("--test-rows only makes a worklist, and ranks nothing. Leave out --output and --dry-run.")
        return self


class AnswersOptions(WorkspaceOptions):
    output: Annotated[PathLike | None, Flag("Write them to a .csv, .parquet or .xlsx file.")] = None


class ListReviewsOptions(WorkspaceOptions):
    conflicts: Annotated[bool, Flag("Only reviews that another contradicts.")] = False


class ExportReviewsOptions(WorkspaceOptions):
    images: Annotated[bool, Flag("Write the images to a folder beside it.")] = True


class SettleOptions(WorkspaceOptions):
    reviewer: Annotated[str, Flag("Who rules so.")]


class MergeOptions(WorkspaceOptions):
    dataset: Annotated[str | None, Flag("Into this dataset.", shown_default="the model's own")] = None
    dry_run: Annotated[bool, Flag("Say what would happen, and store nothing.")] = False


class ListWorklistsOptions(WorkspaceOptions):
    reviewer: Annotated[str | None, Flag("Where everyone reads all, count this person's reviews.")] = None
