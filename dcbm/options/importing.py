"""The options of `dcbm import`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import model_validator

from dcbm.errors import DCBMError, unknown_name
from dcbm.options.base import Flag, Names, Options, PathLike, Several, WorkspaceOptions

_FORMATS = ("table", "cub", "derm7pt")

PhraseModel = Annotated[
    str | None, Flag("A SigLIP or CLIP model.", "NAME", shown_default="google/siglip-base-patch16-224")
]


def _columns(help: str) -> Flag:
    return Flag(help, "COLUMNS", kind=list[str])


class ImportOptions(Options):
    """How tables are to be read."""

    format: Annotated[str | None, Flag("Read that dataset's official download.", "cub|derm7pt")] = None
    plan: Annotated[
        PathLike | None, Flag("What each column means, as --write-plan writes it. Later imports reuse it.", "FILE")
    ] = None
    write_plan: Annotated[PathLike | None, Flag("Write what was decided of the columns, to edit.", "FILE")] = None
    images: Annotated[
        PathLike | None, Flag("Where image paths start from. By default, each table's folder.", "FOLDER")
    ] = None
    # A path, an array or a tensor. The importer is given an array of [rows, width].
    features: Annotated[Any, Flag("One vector for each row, in place of images.", "FILE.npy", kind=Path)] = None

    image_column: Annotated[Names | None, _columns("The image column, or several views of one case.")] = None
    label_column: Annotated[str | None, Flag("The class to predict, or one column for each class.", "COLUMNS")] = None
    split_column: Annotated[str | None, Flag("Holds train, val or test.", "COLUMN")] = None
    subject_column: Annotated[str | None, Flag("A patient or case, whose rows stay in one split.", "COLUMN")] = None
    concepts: Annotated[Names | None, _columns("The concept columns, with commas between. By default, guessed.")] = None
    classes: Annotated[
        Names | None,
        Flag(
            "To start without labels: a,b or 'low<high'. --concepts may then add some: ulcer,colour=red/blue.",
            "NAMES",
            kind=list[str],
        ),
    ] = None
    inputs: Annotated[Names | None, _columns("Known before the image is read, such as a size or an age.")] = None
    metadata: Annotated[Names | None, _columns("Columns that only slice the evaluation.")] = None
    ignore: Annotated[Names | None, _columns("Columns to leave out.")] = None
    categorical: Annotated[Names | None, _columns("Columns to read as categories, whatever they look like.")] = None
    class_concepts: Annotated[PathLike | None, Flag("A table with one row of concepts per class.", "TABLE")] = None
    label_map: Annotated[
        Mapping[Any, Any] | PathLike | Several[PathLike] | None,
        Flag("Rename or merge a class; OLD= drops it. Repeat it, or name a file.", "OLD=NEW", kind=list[str]),
    ] = None

    split_files: Annotated[
        Mapping[str, PathLike] | PathLike | Several[PathLike] | None,
        Flag("A list of one split's images or subjects.", "SPLIT=FILE", names=("--split-file",), kind=list[str]),
    ] = None
    val_share: Annotated[float, Flag("The share of validation rows, if they are made.", "SHARE")] = 0.15
    test_share: Annotated[float, Flag("The share of test rows, if they are made.", "SHARE")] = 0.15
    test_only: Annotated[bool, Flag("Every row is a test row, for evaluate --dataset or adapt.")] = False
    split_seed: Annotated[int, Flag("Seeds the splits that are made.", "N")] = 0

    blank: Annotated[str | None, Flag("What a blank means in a column of only marks, such as x.", "no|unknown")] = None
    unknown: Annotated[
        Names | None, Flag("More words that mean unknown in a concept column.", "WORDS", kind=list[str])
    ] = None
    encoding: Annotated[str | None, Flag("For text that is not UTF-8, such as cp1252 or utf-16.", "NAME")] = None
    sheet: Annotated[str | None, Flag("The sheet of a workbook.", "NAME")] = None

    marks: Annotated[
        PathLike | None, Flag("Where concepts are: columns image, concepts, and x and y or mask.", "TABLE")
    ] = None
    mask_column: Annotated[str | None, Flag("Names each image's mask, as the place of all concepts.", "COLUMN")] = None
    phrases: Annotated[
        PathLike | Several[str] | None,
        Flag("Phrases, one a line, that a vision-language model labels as more concepts.", "FILE"),
    ] = None
    phrase_model: PhraseModel = None

    skip_bad_rows: Annotated[bool, Flag("Leave out rows with problems.")] = False
    without_reviews: Annotated[bool, Flag("Leave out the reviews that were merged into the dataset.")] = False

    @model_validator(mode="after")
    def _fit_together(self) -> Self:
        if self.format not in (None, *_FORMATS):
            raise DCBMError(unknown_name("format", str(self.format), _FORMATS))
        if self.features is not None and (self.images is not None or self.format in ("cub", "derm7pt")):
            raise DCBMError("Features stand in place of images. Leave out --images and --format, or the features.")
        if self.features is not None and self.phrases is not None:
            raise DCBMError("Phrases are matched with images, and features stand in place of those. Leave one out.")
        if self.phrase_model and self.phrases is None:
            raise DCBMError("--phrase-model has nothing to label. Give --phrases FILE too.")
        if self.test_only and (self.split_files or self.split_column):
            raise DCBMError("--test-only makes every row a test row. Leave out --split-column and --split-file.")
        if self.blank not in (None, "no", "unknown"):
            raise DCBMError(f"--blank takes no or unknown, not {self.blank!r}.")
        if not (self.val_share > 0 and self.test_share >= 0 and self.val_share + self.test_share < 1):
            raise DCBMError(
                f"--val-share {self.val_share} and --test-share {self.test_share} must be fractions that leave "
                "some rows for validation and some for training, such as 0.15 and 0.15."
            )
        return self


class NewDatasetOptions(ImportOptions, WorkspaceOptions):
    name: Annotated[str, Flag("The dataset's name.")]
    dry_run: Annotated[bool, Flag("Show what would be imported; store nothing.")] = False
