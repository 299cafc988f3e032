"""Reviews by id, for programs: saving, listing, reading and deleting."""

from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, FiniteFloat, Json
from starlette.exceptions import HTTPException

from dcbm.answers import Place
from dcbm.errors import DCBMError
from dcbm.messages import INPUTS, MARKS, MAX_REVIEWS, Deletion, GivenInputs, Review, check_review_id
from dcbm.models.predictor import Predictor
from dcbm.models.untrained import Untrained
from dcbm.reviews import records as stored
from dcbm.reviews.erased import check_filename, check_not_erased
from dcbm.reviews.index import index_of
from dcbm.reviews.pictures import Picture
from dcbm.reviews.vocabulary import person, vocabulary
from dcbm.serve.http.bodies import NEEDS_FILE, read_fields, takes_form
from dcbm.serve.http.reviewers import FAILURES, in_store, named_by_proxy, off_loop, reviewer_of
from dcbm.serve.http.routes import backend_of, under_review
from dcbm.store.base import Store

router = APIRouter(prefix="/v1/models/{name}/reviews", tags=["reviews"], responses=FAILURES)

ReviewId = Annotated[str, Path(description="Yours to choose: up to 64 letters, digits, hyphens and underscores.")]


class ReviewForm(BaseModel):
    model_config = ConfigDict(extra="forbid")

    label: str = Field(description="The right label.")
    reviewer: str = Field("", description="Who says so. With --user-header, that header counts instead.")
    concepts: Json[dict[str, bool | str | int | FiniteFloat]] = Field(
        default_factory=dict, description="As JSON, those corrected or confirmed, as for intervene."
    )
    marks: Json[dict[str, Place | None]] = Field(default_factory=dict, description=f"As JSON. {MARKS}")
    inputs: Json[GivenInputs] = Field(default_factory=dict, description=f"As JSON. {INPUTS}")
    case_id: str = Field("", description="The patient or case, as the dataset's subject column names it.")
    filename: str = Field("", max_length=200, description="To find it by. The name of the uploaded file is not kept.")
    version: int | None = Field(
        None, ge=0, description="The version that was reviewed (0: none); by default the served."
    )


@router.put(
    "/{review_id}",
    status_code=201,
    responses={200: {"model": Review, "description": "It was stored before."}},
    openapi_extra=takes_form(ReviewForm, needs_image=True),
)
async def save_review(request: Request, response: Response, name: str, review_id: ReviewId) -> Review:
    """Store a review, and its image without metadata. It is durable once answered, and safe to send again."""
    backend, predictor = backend_of(request), under_review(request, name)
    with backend.admit():
        form, image = await read_fields(request, ReviewForm)
        if image is None:
            raise DCBMError(NEEDS_FILE)
        form.reviewer = reviewer_of(request, form.reviewer)
        review, picture = await off_loop(_draft, backend.store, predictor, check_review_id(review_id), form, image)
        review, created = await in_store(stored.save_review, backend.store, review, picture)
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
    return await in_store(_page, backend_of(request).store, under_review(request, name).name, after, limit)


@router.get("/{review_id}")
async def get_review(request: Request, name: str, review_id: ReviewId) -> Review:
    """One review, without its image."""
    store, model = backend_of(request).store, under_review(request, name).name
    return await in_store(stored.read_review, store, model, check_review_id(review_id))


@router.delete("/{review_id}")
async def delete_review(request: Request, name: str, review_id: ReviewId) -> Deletion:
    """Remove a review and its image. A dataset version that it was merged into keeps its own copy."""
    store, model = backend_of(request).store, under_review(request, name).name
    check_review_id(review_id)
    if caller := named_by_proxy(request):
        for review in await in_store(stored.read_reviews, store, model, [review_id]):
            if person(review.reviewer) != person(caller):
                raise HTTPException(403, f"Only {review.reviewer} may delete this, or `dcbm feedback delete`.")
    return Deletion(deleted=await in_store(stored.delete_review, store, model, review_id))


def _draft(
    store: Store, predictor: Predictor | Untrained, review_id: str, form: ReviewForm, image: bytes
) -> tuple[stored.StoredReview, bytes]:
    about = vocabulary(store, predictor.name, predictor.version if form.version is None else form.version)
    picture = Picture.of(image, about.rendering)
    check_not_erased(store, about.model, picture.checksums)  # the review keeps only some of these
    if not form.case_id.strip():
        check_filename(store, about.model, form.filename)
    return stored.draft_review(
        about,
        review_id,
        picture,
        label=form.label,
        concepts={name: value if isinstance(value, bool) else str(value) for name, value in form.concepts.items()},
        marks=form.marks,
        inputs=form.inputs,
        reviewer=form.reviewer,
        case_id=form.case_id,
        filename=form.filename,
    )


def _page(store: Store, model: str, after: str, limit: int) -> list[Review]:
    """Deleted and damaged reviews take no place in it, or an empty page would come before the end."""
    ids = sorted(review_id for review_id in index_of(store, model).refresh().ids() if review_id > after)
    page: list[Review] = []
    while ids and (room := limit - len(page)):
        page += stored.read_indexed(store, model, ids[:room])
        ids = ids[room:]
    return page
