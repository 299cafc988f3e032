"""Serving the page's files, and the pictures that only it needs."""

import base64
import random
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import FileResponse
from starlette.staticfiles import StaticFiles

from dcbm.data.images import read_image
from dcbm.data.scans import AS_STORED
from dcbm.errors import NotFoundError
from dcbm.messages import PredictRequest, Sample
from dcbm.models.bundles import ModelManifest
from dcbm.models.gaps import gap_picture
from dcbm.models.untrained import Untrained
from dcbm.reviews.pictures import bare_picture, thumbnail
from dcbm.reviews.readings import Readings
from dcbm.serve.http import bodies
from dcbm.serve.http.failures import documented
from dcbm.serve.http.reviewers import NOT_CACHED, ImageChecksum, off_loop
from dcbm.serve.http.routes import backend_of, served_model, under_review
from dcbm.serve.replica.samples import samples_of
from dcbm.store.base import Store

router = APIRouter(tags=["page"])

_FILES = Path(__file__).parents[1] / "page" / "static"
_SAMPLES_AT_ONCE = 6
_PAGE_HEADERS = {
    # The browser itself then refuses anything from elsewhere, and any script that a name might smuggle in.
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'",
    "Cache-Control": "no-cache",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}
_PNG: dict[int | str, Any] = {200: {"content": {"image/png": {}}}}
_JPEG: dict[int | str, Any] = {200: {"content": {"image/jpeg": {}}}}


class PageFiles(StaticFiles):
    """Checked on each visit, so that no browser mixes the scripts of two releases."""

    def __init__(self) -> None:
        super().__init__(directory=_FILES)

    def file_response(self, *arguments: Any, **options: Any) -> Response:
        response = super().file_response(*arguments, **options)
        response.headers.update(_PAGE_HEADERS)
        return response


@router.get("/", include_in_schema=False)
async def page() -> FileResponse:
    return FileResponse(_FILES / "index.html", headers=_PAGE_HEADERS)


@router.get("/v1/models/{name}/samples", responses=documented(401, 404, 422, 503))
async def list_samples(request: Request, response: Response, name: str) -> list[Sample]:
    """A few of the model's validation images, drawn at random. None of them waits for a blind reading."""
    response.headers.update(NOT_CACHED)
    if isinstance(found := under_review(request, name), Untrained):
        return []
    return await off_loop(_draw, backend_of(request).store, found.name, found.bundle.manifest)


@router.get(
    "/v1/models/{name}/samples/{number}", response_class=Response, responses=_PNG | documented(401, 404, 422, 503)
)
async def get_sample(request: Request, name: str, number: int) -> Response:
    """One validation image, counted from 0, without its metadata."""
    store, manifest = backend_of(request).store, served_model(request, name).bundle.manifest
    return Response(await off_loop(_sample, store, manifest, number), headers=NOT_CACHED, media_type="image/png")


@router.get("/v1/models/{name}/gaps/{image}", response_class=Response, responses=_JPEG | documented(401, 404, 422, 503))
async def get_gap_picture(request: Request, name: str, image: ImageChecksum) -> Response:
    """One of the images that the model's `gaps` name, without its metadata. No other image can be had this way."""
    store, manifest = backend_of(request).store, served_model(request, name).bundle.manifest
    if not any(each.image == image for gap in manifest.gaps or () for side in gap.sides for each in side.images):
        raise NotFoundError("The model's gaps name no such image. Another version may have been promoted.")
    picture = await off_loop(gap_picture, store, manifest.backbone, image)
    return Response(picture, headers=NOT_CACHED, media_type="image/jpeg")


@router.post(
    "/v1/preview",
    response_class=Response,
    responses=_PNG | documented(401, 404, 413, 415, 422, 503),
    openapi_extra=bodies.takes(PredictRequest, image=False),
)
async def preview(
    request: Request, model: Annotated[str | None, Query(description="Whose range and channels to show it in.")] = None
) -> Response:
    """An image as models see it, for browsers that cannot show its format, such as TIFF. It is not kept."""
    rendering = under_review(request, model).rendering if model else AS_STORED
    with backend_of(request).admit():
        upload = await bodies.read_image(request, rendering)
        picture = await off_loop(lambda: bare_picture(upload.read(), rendering))
    return Response(picture, headers=NOT_CACHED, media_type="image/png")


def _draw(store: Store, name: str, manifest: ModelManifest) -> list[Sample]:
    rows, samples = samples_of(store, manifest), []
    is_to_read = Readings(store, name, "").unread_blind(only_open=True)
    free = (number for number in random.sample(range(len(rows)), len(rows)) if not is_to_read(rows[number].image))
    for number in islice(free, _SAMPLES_AT_ONCE):
        image, label, _ = rows[number]
        small = base64.b64encode(thumbnail(read_image(store, image), manifest.backbone.rendering)).decode()
        samples.append(Sample(number=number, image=image, label=label, thumbnail=f"data:image/jpeg;base64,{small}"))
    return samples


def _sample(store: Store, manifest: ModelManifest, number: int) -> bytes:
    rows = samples_of(store, manifest)
    if not 0 <= number < len(rows):
        which = f"They are numbered from 0 to {len(rows) - 1}." if rows else "This model has none."
        raise NotFoundError(f"There is no such sample. {which}")
    return bare_picture(read_image(store, rows[number].image), manifest.backbone.rendering)
