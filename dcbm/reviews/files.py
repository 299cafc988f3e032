"""Where the files of reviews lie, and what their names alone say."""

import re
from dataclasses import dataclass

from dcbm.reviews.series import Series, numbered
from dcbm.store.base import Store
from dcbm.store.versions import check_name

_PICTURE_FILE = re.compile(r"([0-9a-f]{64})\.([A-Za-z0-9_-]+)(?:\.([0-9]+))?")


@dataclass(frozen=True, slots=True)
class PictureFile:
    image: str
    id: str
    revision: int


def review_series(store: Store, model: str) -> Series:
    return Series(store, f"reviews/{check_name(model)}")


def pictures_folder(model: str) -> str:
    return f"reviews/{check_name(model)}/images"


def picture_key(model: str, file: PictureFile) -> str:
    return f"{pictures_folder(model)}/{file.image}.{numbered(file.id, file.revision)}"


def picture_files(store: Store, model: str, image: str = "") -> list[PictureFile]:
    """All of them, or those of one image."""
    matches = map(_PICTURE_FILE.fullmatch, store.starting_with(pictures_folder(model), image))
    return [PictureFile(match[1], match[2], int(match[3] or 0)) for match in matches if match]


def images_at(store: Store, model: str, heads: dict[str, int]) -> dict[str, str]:
    """Each id's image at that revision. A withdrawal has none."""
    return {file.id: file.image for file in picture_files(store, model) if heads.get(file.id) == file.revision}
