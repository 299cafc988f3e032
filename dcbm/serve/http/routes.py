"""The model's routes, and those for whoever runs the service."""

import logging
from collections.abc import Awaitable, Callable
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, TypeAdapter, ValidationError
from starlette.exceptions import HTTPException

from dcbm.answers import Box, Place, Prediction, Rectification
from dcbm.errors import DCBMError, StaleStateError
from dcbm.messages import (
    BatchItem,
    BatchPrediction,
    BatchRequest,
    InterveneRequest,
    ModelDescription,
    ModelEntry,
    PredictRequest,
    RectifyRequest,
    Status,
)
from dcbm.method.core.rows import NO_FOLD
from dcbm.models.predictor import Predictor
from dcbm.models.untrained import Untrained
from dcbm.serve.http.bodies import read_image, read_images, read_json, read_masked_image, takes
from dcbm.serve.http.failures import documented, problem_of
from dcbm.serve.replica.backend import Backend
from dcbm.serve.replica.description import describe, describe_untrained

logger = logging.getLogger(__name__)

models = APIRouter(prefix="/v1/models", tags=["models"], responses=documented(401, 422))
operations = APIRouter(tags=["operations"])

_IMAGE_FAILURES = documented(404, 413, 415, 422, 503)
_STATE_FAILURES = documented(404, 409, 413, 422, 503)

_PLACES = TypeAdapter(dict[str, Place | Box | str | None])
# A file's name often names the patient, and in a model's description it would stand beside their diagnosis.
_PATHS_OF_GAPS: dict[str, Any] = {"gaps": {"__all__": {"sides": {"__all__": {"images": {"__all__": {"path"}}}}}}}

Regions = Annotated[bool, Query(description="Add where the concepts were read.")]
Marks = Annotated[
    str,
    Query(
        description="Where to read them instead, as JSON: a region to [x, y], to [left, top, right, bottom], to the "
        "name of the form's field that holds its mask, or to null if it is hidden."
    ),
]
SampleImage = Annotated[
    str | None, Query(description="If this is one of the samples, its `image`. It is then answered out of fold.")
]


def backend_of(request: Request) -> Backend:
    return request.app.state.backend


def served_model(request: Request, name: str) -> Predictor:
    """The version of `name` that is served now, which also labels this request's metrics and log line."""
    predictor, visit = backend_of(request).catalog.find(name), request.scope["visit"]
    visit.model, visit.version = predictor.name, str(predictor.version)
    return predictor


def under_review(request: Request, name: str) -> Predictor | Untrained:
    """As `served_model`, for the routes that also work before there is a model."""
    found, visit = backend_of(request).catalog.under_review(name), request.scope["visit"]
    visit.model, visit.version = found.name, str(found.version)
    return found


@models.post(
    "/{name}/intervene", response_model=Prediction, responses=_STATE_FAILURES, openapi_extra=takes(InterveneRequest)
)
async def intervene(request: Request, name: str) -> Response:
    """The answer once some concepts are corrected. It skips the backbone."""
    predictor, body = served_model(request, name), await read_json(request, InterveneRequest)
    return await _follow_up(request, predictor, backend_of(request).intervene, body)


@models.post(
    "/{name}/predict",
    response_model=Prediction,
    responses=_IMAGE_FAILURES,
    openapi_extra=takes(PredictRequest, image=False),
)
async def predict(
    request: Request, name: str, regions: Regions = False, marks: Marks = "{}", sample: SampleImage = None
) -> Response:
    """The label of one image, and the concepts behind it. The image is not kept."""
    backend, predictor = backend_of(request), served_model(request, name)
    given = _read_marks(marks)
    with backend.admit():
        if fields := {mark for mark in given.values() if isinstance(mark, str)}:
            upload, masks = await read_masked_image(request, fields)
        else:
            upload, masks = await read_image(request, predictor.rendering), {}
        # No text is left in them, which would be taken for a path.
        filled = {region: masks[mark] if isinstance(mark, str) else mark for region, mark in given.items()}
        places = await backend.places(predictor, filled) if filled else {}
        fold = await backend.fold_of(predictor, sample) if sample else NO_FOLD
        return _json(await backend.predict(predictor, upload, "predict", places if regions or places else None, fold))


@models.post(
    "/{name}/rectify", response_model=Rectification, responses=_STATE_FAILURES, openapi_extra=takes(RectifyRequest)
)
async def rectify(request: Request, name: str) -> Response:
    """The concepts that the model suspects once it is told the right label."""
    predictor, body = served_model(request, name), await read_json(request, RectifyRequest)
    return await _follow_up(request, predictor, backend_of(request).rectify, body)


@models.post(
    "/{name}/predict-batch",
    response_model=BatchPrediction,
    responses=_IMAGE_FAILURES,
    openapi_extra=takes(BatchRequest, images=True),
)
async def predict_batch(request: Request, name: str, regions: Regions = False) -> Response:
    """Up to 64 images, all by one version. An image that cannot be read gets an error of its own."""
    backend, predictor = backend_of(request), served_model(request, name)
    uploads = await read_images(request, predictor.rendering)
    with backend.admit(len(uploads)):
        outcomes = await backend.predict_many(predictor, uploads, "predict_batch", regions)
    results = []
    for upload, outcome in zip(uploads, outcomes, strict=True):
        if isinstance(outcome, DCBMError):
            results.append(BatchItem(filename=upload.filename, error=problem_of(outcome)))
        elif isinstance(outcome, BaseException):
            raise outcome
        else:
            results.append(BatchItem(filename=upload.filename, prediction=outcome))
    return _json(BatchPrediction(model=predictor.name, version=predictor.version, results=results))


@models.post(
    "/{name}/predict-case",
    response_model=Prediction,
    responses=_IMAGE_FAILURES,
    openapi_extra=takes(BatchRequest, images=True),
)
async def predict_case(request: Request, name: str) -> Response:
    """One answer for up to 64 views of one case. If one of them cannot be read, there is none."""
    backend, predictor = backend_of(request), served_model(request, name)
    uploads = await read_images(request, predictor.rendering)
    with backend.admit(len(uploads)):
        views = await backend.predict_many(predictor, uploads, "predict_case")
    for view in views:
        if isinstance(view, BaseException):
            raise view
    return _json(predictor.combine(views))


@models.get("")
async def list_models(
    request: Request,
    untrained: Annotated[
        bool, Query(description="Add, as version 0, what takes reviews and has no model yet.")
    ] = False,
) -> list[ModelEntry]:
    """The models that are served, each with its version."""
    catalog = backend_of(request).catalog
    served = (catalog.untrained if untrained else {}) | catalog.served
    return [ModelEntry(name=name, version=served[name].version) for name in sorted(served)]


@models.get("/{name}", responses=documented(404, 422, 503), response_model_exclude=_PATHS_OF_GAPS)
async def describe_model(request: Request, name: str) -> ModelDescription:
    """The served version's classes, concepts and validation scores. Version 0 says that there is no model yet."""
    if isinstance(found := under_review(request, name), Untrained):
        return describe_untrained(found)
    return describe(found, backend_of(request).catalog.candidates.get(name))


@operations.get("/healthz")
async def healthz() -> Status:
    """A replica answers."""
    return Status(status="alive")


@operations.get("/readyz", responses=documented(503))
async def readyz(request: Request) -> Status:
    """A prediction would work, and the workspace is there."""
    if backend_of(request).catalog.watch.problem:
        raise HTTPException(503, "The workspace cannot be reached, so nothing can be saved. The log says why.")
    try:
        await backend_of(request).check()
    except Exception as error:
        logger.error("not ready", extra={"fields": {"cause": str(error)}})
        raise HTTPException(503, "A prediction would fail. The service's log says why.") from error
    return Status(status="ready")


@operations.get(
    "/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}} | documented(401, 503)
)
async def metrics(request: Request) -> Response:
    """Prometheus metrics, summed over all replicas."""
    text = await backend_of(request).reporter.scrape()
    if text is None:
        raise HTTPException(503, "The metrics collector is restarting. Retry shortly.")
    return Response(text, media_type="text/plain; version=0.0.4")


async def _follow_up(
    request: Request, predictor: Predictor, answer: Callable[..., Awaitable[BaseModel]], body: BaseModel
) -> Response:
    try:
        return _json(await answer(predictor, body))
    except StaleStateError:
        # The state may come from a replica that saw a promotion a moment before this one. The first refresh may be
        # one that began before the promotion. An erasure shows only in a listing.
        backend_of(request).catalog.watch.list_soon()
        for _ in range(2):
            await backend_of(request).catalog.refresh()
        return _json(await answer(served_model(request, predictor.name), body))


def _read_marks(text: str) -> dict[str, Place | Box | str | None]:
    try:
        return _PLACES.validate_json(text)
    except ValidationError:
        example = '{"margin": [0.4, 0.6], "veil": [0.1, 0.2, 0.5, 0.7], "halo": null}'
        raise DCBMError(f"`marks` takes JSON such as {example}.") from None


def _json(answer: BaseModel) -> Response:
    """FastAPI would validate the answer a second time."""
    return Response(answer.__pydantic_serializer__.to_json(answer), media_type="application/json")
