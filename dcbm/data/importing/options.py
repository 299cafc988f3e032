"""What the user may say about an import."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from dcbm.errors import DCBMError, unknown_name

PathLike = str | os.PathLike[str]
Names = str | Sequence[str]


@dataclass(frozen=True)
class ImportOptions:
    """`dcbm.import_dataset` describes each field."""

    format: str | None = None
    images: PathLike | None = None
    image_column: Names | None = None
    label_column: str | None = None
    split_column: str | None = None
    subject_column: str | None = None
    concepts: Names | None = None
    metadata: Names | None = None
    ignore: Names | None = None
    categorical: Names | None = None
    class_concepts: PathLike | None = None
    label_map: Mapping[str, str | None] | PathLike | Sequence[PathLike] | None = None
    split_files: Mapping[str, PathLike] | PathLike | Sequence[PathLike] | None = None
    val_share: float = 0.15
    test_share: float = 0.15
    split_seed: int = 0
    blank: str | None = None
    unknown: Names | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_bad_rows: bool = False
    plan: PathLike | None = None
    write_plan: PathLike | None = None
    marks: PathLike | None = None
    mask_column: str | None = None
    features: NDArray[Any] | None = None

    def __post_init__(self) -> None:
        if self.format not in (None, "table", "cub", "derm7pt"):
            raise DCBMError(unknown_name("format", str(self.format), ("table", "cub", "derm7pt")))
        if self.features is not None and (self.images is not None or self.format in ("cub", "derm7pt")):
            raise DCBMError("Features stand in place of images. Leave out --images and --format, or the features.")
        if self.blank not in (None, "no", "unknown"):
            raise DCBMError(f"--blank takes no or unknown, not {self.blank!r}.")
        if not (self.val_share > 0 and self.test_share >= 0 and self.val_share + self.test_share < 1):
            raise DCBMError(
                f"--val-share {self.val_share} and --test-share {self.test_share} must be fractions that leave "
                "some rows for validation and some for training, such as 0.15 and 0.15."
            )


def as_list(given: PathLike | Sequence[PathLike] | None) -> list[str]:
    """An option that takes one value or several."""
    if given is None:
        return []
    return [os.fspath(item) for item in ([given] if isinstance(given, str | os.PathLike) else given)]
