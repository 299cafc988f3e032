"""Similar cases: training images with their labels."""

import asyncio
from functools import partial
from typing import Any

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException

from dcbm.errors import DCBMError, NotFoundError
from dcbm.messages import MAX_SIMILAR, Problem, SimilarCases
from dcbm.models.gaps import gap_picture
from dcbm.models.predictor import Predictor
from dcbm.models.similar import CaseIndex, look_of
from dcbm.reviews.pictures import Picture
from dcbm.serve.http import bodies
from dcbm.serve.http.reviewers import (
    FAILURES,
    NOT_CACHED,
    ImageChecksum,
    OwnReadings,
    in_store,
    not_open_to_all,
    off_loop,
)
from dcbm.serve.http.routes import backend_of, served_model
from dcbm.serve.replica.similar import Query
from dcbm.serve.replica.upload import Upload

router = APIRouter(
    prefix="/v1/models/{name}/similar",
    tags=["reviews"],
    dependencies=[Depends(not_open_to_all)],
    responses=FAILURES
    | {
        403: {"model": Problem, "description": "The image waits for a blind reading, or the service is open to all."},
        409: {"model": Problem, "description": "The state comes from another version. Send the image again."},
    },
)

_SMALL_SIDE, _LARGE_SIDE = 224, 1024
_JPEG: dict[int | str, Any] = {200: {"content": {"image/jpeg": {}}}}


class SimilarForm(BaseModel):
    model_config = ConfigDict(extra="forbid")

    state: str | None = Field(None, description="From an earlier search, in place of the image.")
    label: str | None = Field(None, description="Also give the nearest that have this label.")
    concept: str | None = Field(None, description="Also give the nearest with each value of this concept or group.")
    count: int = Field(4, ge=1, le=MAX_SIMILAR, description="How many in each list.")


@router.post("", openapi_extra=bodies.takes_form(SimilarForm, needs_image=False))
async def find_similar(request: Request, readings: OwnReadings) -> SimilarCases:
    """The nearest training images, apart from any that the reviewer has still to read blind. The image is not kept."""
    backend, predictor = backend_of(request), served_model(request, readings.model)
    form, file = await bodies.read_fields(request, SimilarForm)
    if (file is None) == (form.state is None):
        raise DCBMError("Send either a file in 'image', or the state of an earlier search.")
    is_blind = await in_store(readings.unread_blind)

    def check_not_blind(*checksums: str) -> None:
        if any(map(is_blind, checksums)):
            raise HTTPException(403, "The image waits in a blind list. Save your reading of it first.")

    if file is None:
        query = Query.read(str(form.state), predictor)
        check_not_blind(query.image, query.original)
    else:
        with backend.admit():
            picture = await off_loop(Picture.of, file, predictor.rendering)
            check_not_blind(picture.checksum, picture.original)
            look = look_of(predictor, await backend.features(predictor, Upload(file)))[0]
        query = Query(picture.checksum, picture.original, look)

    # A model's first training images all come from a blind list, of which each reviewer has read only a share.
    is_to_read = await in_store(partial(readings.unread_blind, only_open=True))

    def is_withheld(image: str) -> bool:
        return image in (query.image, query.original) or is_to_read(image)

    search = (await _index(request, predictor)).search
    found = await off_loop(
        search, predictor.bundle.reference, query.look, is_withheld, form.label, form.concept, form.count
    )
    for case in found.every_case():
        case.path = None  # a file's name often names the patient
    return found.model_copy(update={"state": query.state(predictor)})


@router.get("/{image}", response_class=Response, responses=_JPEG)
async def get_similar_picture(request: Request, name: str, image: ImageChecksum, small: bool = False) -> Response:
    """One of the images that a search may name, without its metadata. No other can be had this way."""
    predictor = served_model(request, name)
    if predictor.rendering.vector_width or image not in (await _index(request, predictor)).dataset.images:
        raise NotFoundError("No such picture is among the model's similar cases.")
    about = backend_of(request).store, predictor.bundle.manifest.backbone, image
    picture = await off_loop(gap_picture, *about, _SMALL_SIDE if small else _LARGE_SIDE)
    return Response(picture, headers=NOT_CACHED, media_type="image/jpeg")


async def _index(request: Request, predictor: Predictor) -> CaseIndex:
    """Not on the reviewers' few threads, where building one would hold up their saves."""
    backend = backend_of(request)
    return await asyncio.get_running_loop().run_in_executor(backend.searchers, backend.case_indexes.current, predictor)
