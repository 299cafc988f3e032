"""Predictions for many files, where one bad image does not lose the rest."""

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import pyarrow as pa
from PIL import Image
from pydantic import BaseModel

from dcbm.answers import Prediction
from dcbm.api.load import load
from dcbm.data.table_writer import check_output, table_writer
from dcbm.errors import DCBMError
from dcbm.models.image_files import decode_file, features_of_files, find_images, shown
from dcbm.models.overlays import write_overlays
from dcbm.models.precision import IMAGES_CHECKED, try_half_precision
from dcbm.models.predictor import Predictor
from dcbm.options.base import PathLike, as_list, takes_options
from dcbm.options.models import PredictOptions
from dcbm.store.workspace import open_workspace

logger = logging.getLogger(__name__)

_MIN_FILES_FOR_HALF = 32
_MIN_FILES_TO_CHECK = 2 * IMAGES_CHECKED  # with fewer, the check costs more than it saves

_COLUMNS = {
    "image": pa.string(),
    "label": pa.string(),
    "probability": pa.float64(),
    "explicit_label": pa.string(),
    "js": pa.float64(),
    "explained": pa.bool_(),
    "confirmation": pa.float64(),
    "hangs_on": pa.string(),
    "unfamiliar": pa.bool_(),
    "suggestion": pa.string(),
    "concept_support": pa.float64(),
    "alike": pa.string(),
    "threshold": pa.float64(),
    "abstains": pa.bool_(),
    "candidates": pa.string(),
    "unseen": pa.string(),
    "cautions": pa.string(),
    "model": pa.string(),
    "version": pa.int64(),
    "error": pa.string(),
}


class FilePrediction(Prediction):
    image: str
    error: None = None


class FileFailure(BaseModel):
    image: str
    error: str
    label: None = None


FileResult = FilePrediction | FileFailure


@takes_options
def predict_files(
    model: str, images: PathLike | Sequence[PathLike], *, options: PredictOptions
) -> Iterator[FileResult]:
    """Yield a result for each image file, and each image in or below a folder. It is an error if none can be read.

    With `output`, a .parquet or .csv file, the results are also written there once the last has been yielded.
    """
    target = None if options.output is None else Path(options.output).expanduser()
    if target:
        check_output(target)
    predictor = load(model, workspace=options.workspace)
    if options.overlays is not None and not predictor.regions:
        raise DCBMError(
            f"{predictor.bundle.reference} has no regions to draw. Import marks with --marks, and train again."
        )
    files = find_images(as_list(images), predictor.rendering)
    if options.marks and len(files) > 1:
        raise DCBMError(f"Marks are places in one image, and there are {len(files):,}. Give each image on its own.")
    if len(files) >= _MIN_FILES_FOR_HALF:
        try_half_precision(open_workspace(options.workspace), predictor, measure=len(files) >= _MIN_FILES_TO_CHECK)
        if predictor.precision != "float32":
            logger.info("The backbone runs in %s, which agrees with float32 on held-out images.", predictor.precision)
    results = _predict(predictor, files, options)
    return _written(results, target, predictor, files, options.regions) if target else results


def _predict(predictor: Predictor, files: list[Path], options: PredictOptions) -> Iterator[FileResult]:
    regions, overlays = options.regions or options.overlays is not None, options.overlays
    places = predictor.places(options.marks or {}) or ({} if regions else None)
    extracted = features_of_files(predictor, files, "Predicting", places=places)
    for number, (file, features, cautions) in enumerate(extracted, 1):
        if isinstance(features, str):
            yield FileFailure(image=shown(file), error=features)
            continue
        (prediction,) = predictor.predict_features(features, regions, [cautions])
        if overlays is not None:
            image = cast(Image.Image, decode_file(predictor.rendering, file))
            write_overlays(Path(overlays).expanduser(), f"{number}-{file.stem}", image, prediction.regions or [])
        yield FilePrediction(image=shown(file), **dict(prediction))


def _written(
    results: Iterator[FileResult], path: Path, predictor: Predictor, files: list[Path], regions: bool
) -> Iterator[FileResult]:
    numbers = [f"probability:{label}" for label in predictor.classes]
    numbers += [f"concept:{concept.name}" for concept in predictor.concepts]
    places = [f"{axis}:{name}" for name in predictor.regions for axis in "xy" if regions]
    schema = pa.schema(_COLUMNS | dict.fromkeys([*numbers, *places], pa.float64()))
    with table_writer(
        path, schema, plain_ascii=all(str(text).isascii() for text in (*numbers, *places, *files))
    ) as write:
        for result in results:
            write(_row(result))
            yield result


def _row(result: FileResult) -> dict[str, Any]:
    row = {column: getattr(result, column, None) for column in _COLUMNS}
    if isinstance(result, FilePrediction):
        unseen = dict.fromkeys(concept.group or concept.name for concept in result.concepts if concept.unseen)
        row |= {
            "alike": "; ".join(result.alike),
            "candidates": "; ".join(result.candidates),
            "unseen": "; ".join(unseen),
            "cautions": " ".join(result.cautions),
        }
        row["probability"] = result.probabilities[result.label]
        row |= {f"probability:{label}": probability for label, probability in result.probabilities.items()}
        row |= {f"concept:{concept.name}": concept.probability for concept in result.concepts}
        for region in (region for region in result.regions or () if region.visible):
            row[f"x:{region.name}"], row[f"y:{region.name}"] = region.peak
    return row
