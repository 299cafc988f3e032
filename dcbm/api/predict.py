"""Predictions for many files, where one bad image does not lose the rest."""

import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
from pydantic import BaseModel

from dcbm.answers import Prediction
from dcbm.api.load import load
from dcbm.data.decoding import UnreadableImageError, decode_image
from dcbm.data.images import image_files, read_image_file
from dcbm.data.importing.options import PathLike, as_list
from dcbm.data.table_writer import check_output, table_writer
from dcbm.errors import DCBMError
from dcbm.models.predictor import Predictor
from dcbm.progress import progress
from dcbm.store.workspace import Workspace

logger = logging.getLogger(__name__)

_BATCH = 16
_COLUMNS = {
    "image": pa.string(),
    "label": pa.string(),
    "probability": pa.float64(),
    "explicit_label": pa.string(),
    "js": pa.float64(),
    "explained": pa.bool_(),
    "unfamiliar": pa.bool_(),
    "suggestion": pa.string(),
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


def predict_files(
    model: str, images: PathLike | Sequence[PathLike], *, output: PathLike | None = None, workspace: Workspace = None
) -> Iterator[FileResult]:
    """Yield a result for each image file, and each image in or below a folder. It is an error if none can be read.

    With `output`, a .parquet or .csv file, the results are also written there once the last has been yielded.
    """
    files = find_images(as_list(images))
    target = None if output is None else Path(output).expanduser()
    if target:
        check_output(target)
    predictor = load(model, workspace=workspace)
    results = _predict(predictor, files)
    return _written(results, target, predictor, files) if target else results


def find_images(given: list[str]) -> list[Path]:
    files: list[Path] = []
    for path in (Path(item).expanduser() for item in given):
        if not path.exists():
            raise DCBMError(f"There is no image or folder {path}. Check the path.")
        files += image_files(path) if path.is_dir() else [path]
    if not files:
        raise DCBMError(f"There are no JPEG, PNG, TIFF, WebP or BMP images in {', '.join(given)}.")
    return files


def _predict(predictor: Predictor, files: list[Path]) -> Iterator[FileResult]:
    failures: list[str] = []
    with progress("Predicting", total=len(files), unit="image") as bar:
        for start in range(0, len(files), _BATCH):
            for result in _predict_batch(predictor, files[start : start + _BATCH]):
                failures += [result.error] if result.error else []
                bar.update()
                yield result
    if len(failures) == len(files):
        raise DCBMError("\n".join(failures))
    for failure in failures:
        logger.warning("Skipped: %s", failure)


def _predict_batch(predictor: Predictor, files: list[Path]) -> Iterator[FileResult]:
    names = [os.fsencode(file).decode(errors="replace") for file in files]
    pixels, errors = [], {}
    for position, (file, name) in enumerate(zip(files, names, strict=True)):
        try:
            pixels.append(predictor.prepare(decode_image(read_image_file(file, name), name)))
        except UnreadableImageError as error:
            errors[position] = str(error)
    predictions = iter(predictor.predict_features(predictor.extract(pixels)) if pixels else ())
    for position, name in enumerate(names):
        if position in errors:
            yield FileFailure(image=name, error=errors[position])
        else:
            yield FilePrediction(image=name, **dict(next(predictions)))


def _written(
    results: Iterator[FileResult], path: Path, predictor: Predictor, files: list[Path]
) -> Iterator[FileResult]:
    numbers = [f"probability:{label}" for label in predictor.classes]
    numbers += [f"concept:{concept.name}" for concept in predictor.concepts]
    schema = pa.schema(_COLUMNS | dict.fromkeys(numbers, pa.float64()))
    with table_writer(path, schema, plain_ascii=all(str(text).isascii() for text in (*numbers, *files))) as write:
        for result in results:
            write(_row(result))
            yield result


def _row(result: FileResult) -> dict[str, Any]:
    row = {column: getattr(result, column, None) for column in _COLUMNS}
    if isinstance(result, FilePrediction):
        row["probability"] = result.probabilities[result.label]
        row |= {f"probability:{label}": probability for label, probability in result.probabilities.items()}
        row |= {f"concept:{concept.name}": concept.probability for concept in result.concepts}
    return row
