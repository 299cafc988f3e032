"""Saving, reading and deleting experts' reviews. Saving one is the only way in which the service keeps an image."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, Json, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from dcbm.errors import DamagedError, DCBMError
from dcbm.messages import MAX_REVIEWS, Deletion, Problem, Review
from dcbm.models.bundles import read_manifest
from dcbm.models.predictor import Predictor
from dcbm.reviews import records as stored
from dcbm.serve.http.bodies import read_form
from dcbm.serve.http.failures import documented
from dcbm.serve.http.routes import backend_of, served_model
from dcbm.store.base import Store
from dcbm.store.versions import VersionIndex

T = TypeVar("T")

_MISSING: dict[int | str, Any] = {404: {"model": Problem, "description": "No such model, version or review."}}

router = APIRouter(prefix="/v1/models/{name}/reviews", tags=["reviews"], responses=documented(401, 422, 503) | _MISSING)

# Few, since each may hold a decoded photograph; and not the loop's own, on which the catalog follows promotions.
_workers = ThreadPoolExecutor(4, "review")

ReviewId = Annotated[str, Path(description="Yours to choose: up to 64 letters, digits, hyphens and underscores.")]


class ReviewForm(BaseModel):
    model_config = ConfigDict(extra="forbid")

    label: str = Field(description="The right label.")
    reviewer: str = Field(description="Who says so.")
    concepts: Json[dict[str, bool | str | int | FiniteFloat]] = Field(
        default_factory=dict, description="As JSON, those corrected or confirmed, as for intervene."
    )
    case_id: str = Field("", description="The patient or case, as the dataset's subject column names it.")
    version: int | None = Field(None, ge=1, description="The version that was reviewed; by default the one served.")


def _form_schema() -> dict[str, Any]:
    schema = ReviewForm.model_json_schema()
    schema["properties"]["image"] = {"type": "string", "format": "binary"}
    schema["required"].append("image")
    return {"requestBody": {"required": True, "content": {"multipart/form-data": {"schema": schema}}}}


async def off_loop(work: Callable[..., T], *arguments: Any) -> T:
    return await asyncio.get_running_loop().run_in_executor(_workers, partial(work, *arguments))


@router.put(
    "/{review_id}",
    status_code=201,
    responses={200: {"model": Review, "description": "It was stored before."}} | documented(413, 415),
    openapi_extra=_form_schema(),
)
async def save_review(request: Request, response: Response, name: str, review_id: ReviewId) -> Review:
    """Store a review, and its image without metadata. It is durable once answered, and safe to send again."""
    backend, predictor = backend_of(request), served_model(request, name)
    with backend.admit():
        form, image = await _read(request)
        review, created = await off_loop(_save, backend.store, predictor, review_id, form, image)
    response.status_code = 201 if created else 200
    return review


@router.get("")
async def list_reviews(
    request: Request,
    name: str,
    after: Annotated[str, Query(description="The last id of the page before.")] = "",
    limit: Annotated[int, Query(ge=1, le=MAX_REVIEWS)] = MAX_REVIEWS,
) -> list[Review]:
    """The reviews of all versions, in the order of their ids. An empty page is the end."""
    store, model = backend_of(request).store, served_model(request, name).name
    ids = [review_id for review_id in await off_loop(stored.review_ids, store, model) if review_id > after]
    return list(await off_loop(stored.read_reviews, store, model, ids[:limit]))


@router.get("/{review_id}")
async def get_review(request: Request, name: str, review_id: ReviewId) -> Review:
    """One review, without its image."""
    return await off_loop(stored.read_review, backend_of(request).store, served_model(request, name).name, review_id)


@router.delete("/{review_id}")
async def delete_review(request: Request, name: str, review_id: ReviewId) -> Deletion:
    """Remove a review and its image. A dataset version that it was merged into keeps its own copy."""
    store, model = backend_of(request).store, served_model(request, name).name
    return Deletion(deleted=await off_loop(stored.delete_review, store, model, review_id))


async def _read(request: Request) -> tuple[ReviewForm, bytes]:
    if not request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        raise HTTPException(415, "Send multipart/form-data with a file in 'image', and 'label' and 'reviewer'.")
    form = await read_form(request)
    fields = dict(form)
    if len(fields) < len(form.multi_items()):
        raise DCBMError("The form has a field twice. Give each once, and all concepts as one JSON object.")
    if not isinstance(image := fields.pop("image", None), UploadFile):
        raise DCBMError("The form needs a file in the field 'image'. With curl: -F image=@photo.jpg, with the @.")
    try:
        return ReviewForm.model_validate({key: text for key, text in fields.items() if text != ""}), await image.read()
    except ValidationError as error:
        raise RequestValidationError(error.errors(include_input=False, include_url=False)[:1]) from None
    finally:
        await form.close()


def _save(store: Store, predictor: Predictor, review_id: str, form: ReviewForm, image: bytes) -> tuple[Review, bool]:
    review, picture = stored.draft_review(
        _reviewed(store, predictor, form.version or _version_saved(store, predictor.name, review_id)),
        review_id,
        image,
        label=form.label,
        concepts={name: value if isinstance(value, bool) else str(value) for name, value in form.concepts.items()},
        reviewer=form.reviewer,
        case_id=form.case_id,
    )
    try:
        return stored.save_review(store, review, picture)
    except (stored.IdTakenError, DamagedError):
        raise
    except DCBMError as error:  # the request is sound, and worth sending again
        raise HTTPException(503, f"The review is not saved. {error}") from error


def _version_saved(store: Store, model: str, review_id: str) -> int | None:
    """A retry that follows a promotion still speaks of the version before."""
    return next((review.version for review in stored.read_reviews(store, model, [review_id])), None)


def _reviewed(store: Store, predictor: Predictor, version: int | None) -> stored.Reviewed:
    name, manifest = predictor.name, predictor.bundle.manifest
    if version not in (None, predictor.version):
        manifest = read_manifest(store, name, VersionIndex(store, "model").find(name, version))
    return stored.Reviewed(
        name, version or predictor.version, manifest.classes, manifest.concepts, manifest.backbone.rendering
    )
