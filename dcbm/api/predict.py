"""Predictions for many files, or for the rows of a table, where one bad image does not lose the rest."""

import logging
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import cast

from PIL import Image
from pydantic import BaseModel

from dcbm.answers import Prediction
from dcbm.api.load import load
from dcbm.data.table_writer import check_output, table_writer
from dcbm.errors import DCBMError
from dcbm.models.case_lists import CaseList, ListedCase, list_cases
from dcbm.models.image_files import decode_file, features_of_files
from dcbm.models.overlays import write_overlays
from dcbm.models.precision import IMAGES_CHECKED, try_half_precision
from dcbm.models.predictor import Predictor
from dcbm.models.result_tables import ResultTable
from dcbm.options.base import PathLike, as_list, takes_options
from dcbm.options.models import PredictOptions
from dcbm.store.workspace import open_workspace

logger = logging.getLogger(__name__)

_MIN_FILES_FOR_HALF = 32
_MIN_FILES_TO_CHECK = 2 * IMAGES_CHECKED  # with fewer, the check costs more than it saves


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
    """Yield a result for each image file, each image in or below a folder, or each row of a table.

    A table names the images, and may hold inputs and concepts that are known already. It is an error if no image can
    be read. With `output`, a .csv, .xlsx or .parquet file, the results are also written there once the last has been
    yielded, with the table's own columns.
    """
    target = None if options.output is None else Path(options.output).expanduser()
    if target:
        check_output(target)
    store, predictor = open_workspace(options.workspace), load(model, workspace=options.workspace)
    if options.overlays is not None and not predictor.regions:
        raise DCBMError(
            f"{predictor.bundle.reference} has no regions to draw. Import marks with --marks, and train again."
        )
    listed = list_cases(store, predictor, as_list(images), options)
    files = listed.files
    if options.marks and len(files) > 1:
        raise DCBMError(f"Marks are places in one image, and there are {len(files):,}. Give each image on its own.")
    if len(files) >= _MIN_FILES_FOR_HALF:
        try_half_precision(store, predictor, measure=len(files) >= _MIN_FILES_TO_CHECK)
        if predictor.precision != "float32":
            logger.info("The backbone runs in %s, which agrees with float32 on held-out images.", predictor.precision)
    results = _results(predictor, listed, _predict(predictor, files, options))
    return _written(results, target, predictor, listed, options.regions) if target else results


def _predict(predictor: Predictor, files: list[Path], options: PredictOptions) -> Iterator[Prediction | str]:
    """For each file, the prediction from its image alone, or why there is none."""
    regions, overlays = options.regions or options.overlays is not None, options.overlays
    places = predictor.places(options.marks or {}) or ({} if regions else None)
    extracted = features_of_files(predictor, files, "Predicting", places=places)
    for number, (file, features, cautions) in enumerate(extracted, 1):
        if isinstance(features, str):
            yield features
            continue
        (prediction,) = predictor.predict_features(features, regions, [cautions])
        if overlays is not None:
            image = cast(Image.Image, decode_file(predictor.rendering, file))
            write_overlays(Path(overlays).expanduser(), f"{number}-{file.stem}", image, prediction.regions or [])
        yield prediction


def _results(predictor: Predictor, listed: CaseList, of_files: Iterator[Prediction | str]) -> Iterator[FileResult]:
    for case in listed.cases:
        views = list(islice(of_files, len(case.files)))
        if error := case.error or next((view for view in views if isinstance(view, str)), None):
            yield FileFailure(image=case.image, error=error)
        else:
            yield FilePrediction(image=case.image, **dict(_of_case(predictor, case, cast(list[Prediction], views))))
    next(of_files, None)  # its end reports the files that could not be read


def _of_case(predictor: Predictor, case: ListedCase, views: list[Prediction]) -> Prediction:
    first = views[0] if len(views) == 1 else predictor.combine(views)
    if not (case.concepts or case.inputs):
        return first
    return predictor.intervene(first, case.concepts, inputs=case.inputs).model_copy(update={"regions": first.regions})


def _written(
    results: Iterator[FileResult], path: Path, predictor: Predictor, listed: CaseList, regions: bool
) -> Iterator[FileResult]:
    table = ResultTable(predictor, [case.image for case in listed.cases], listed.columns, regions)
    with table_writer(path, table.schema, plain_ascii=table.is_ascii) as write:
        for position, result in enumerate(results):
            write(table.row(position, result))
            yield result
