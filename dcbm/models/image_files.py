"""Many image files through a model's backbone, where one bad file does not lose the rest."""

import logging
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from PIL import Image
from torch import Tensor

from dcbm.backbones.located import PlacesByNumber
from dcbm.common.progress import progress
from dcbm.common.words import counted, joined
from dcbm.data.decoding import FORMAT_NAMES, decode_input
from dcbm.data.images import checksums_of, is_image_file, read_image_file, visible_files
from dcbm.data.scans import Caution, Rendering, UnreadableImageError
from dcbm.data.vectors import SUFFIX, Vector
from dcbm.errors import DCBMError
from dcbm.models.predictor import Predictor

logger = logging.getLogger(__name__)

_MAX_NAMED = 10


def find_images(given: list[str], rendering: Rendering) -> list[Path]:
    """The files named, and the images in the folders named. A warning counts and names their other files."""
    files: list[Path] = []
    others: list[str] = []
    for path in (Path(item).expanduser() for item in given):
        if not path.exists():
            raise DCBMError(f"There is no image or folder {path}. Check the path.")
        for file in visible_files(path) if path.is_dir() else [path]:
            if file == path or (file.suffix == SUFFIX if rendering.vector_width else is_image_file(file)):
                files.append(file)
            else:
                others.append(shown(file))
    passed_over = f"Passed over {counted(len(others), 'file')} of another kind: {joined(others, most=_MAX_NAMED)}."
    if not files:
        kind = f"{SUFFIX} files" if rendering.vector_width else f"{FORMAT_NAMES} images"
        lack = f"There are no {kind} in {', '.join(given)}."
        raise DCBMError(f"{lack} {passed_over}" if others else lack)
    if others:
        logger.warning("%s", passed_over)
    return files


def features_of_files(
    predictor: Predictor,
    files: list[Path],
    activity: str,
    known: set[str] | None = None,
    places: PlacesByNumber | None = None,
) -> Iterator[tuple[Path, Tensor | str, Caution]]:
    """Each file with its features and cautions, or with why it cannot be read. It is an error if none can.

    Given `known` checksums, files with one of them are left out, and so are second copies.
    """
    pending = (file for file in progress(activity, files, unit="image") if known is None or _is_new(file, known))
    failures, cautioned = [], defaultdict[str, list[str]](list)

    def read(file: Path) -> tuple[Tensor, Caution]:
        return predictor.read(read_image_file(file, shown(file)), shown(file), places)

    for file, features, cautions in predictor.extract_each(pending, read, places):
        if isinstance(features, UnreadableImageError):
            failures.append(str(features))
        for clause in cautions.clauses:
            cautioned[clause].append(shown(file))
        yield file, str(features) if isinstance(features, UnreadableImageError) else features, cautions
    if len(failures) == len(files):
        raise DCBMError("\n".join(failures))
    for failure in failures:
        logger.warning("Skipped: %s", failure)
    for clause, names in cautioned.items():
        logger.warning("In %s (%s), %s.", counted(len(names), "image"), joined(names, most=_MAX_NAMED), clause)


def shown(file: Path) -> str:
    return os.fsencode(file).decode(errors="replace")


def decode_file(rendering: Rendering, file: Path) -> Image.Image | Vector:
    return decode_input(read_image_file(file, shown(file)), shown(file), rendering)


def _is_new(file: Path, known: set[str]) -> bool:
    try:
        checksums = checksums_of(read_image_file(file, shown(file)), shown(file))
    except UnreadableImageError:
        return True  # so that it is reported
    is_new = known.isdisjoint(checksums)
    known.update(checksums)
    return is_new
