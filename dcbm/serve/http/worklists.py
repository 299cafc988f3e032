"""Making, listing, working through and deleting worklists."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from dcbm.data.inputs import read_inputs
from dcbm.messages import Deletion, PredictRequest, WorklistSummary
from dcbm.reviews.erased import check_filename
from dcbm.reviews.pictures import Picture
from dcbm.reviews.places import Bookmark, ItemProgress, Progress, summaries, summary
from dcbm.reviews.readings import Readings
from dcbm.reviews.worklists import MAX_IMAGES, Worklist, WorklistItem
from dcbm.serve.http import bodies
from dcbm.serve.http.reviewers import (
    FAILURES,
    NOT_CACHED,
    OwnReadings,
    TypedName,
    in_store,
    named_by_proxy,
    off_loop,
    reviewer_of,
)
from dcbm.serve.http.routes import backend_of, under_review
from dcbm.store.versions import check_name

router = APIRouter(prefix="/v1/models/{name}/worklists", tags=["worklists"], responses=FAILURES)


class WorklistRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    items: list[WorklistItem] = Field(min_length=1, max_length=MAX_IMAGES, description="As add_image answered.")
    everyone_reads_all: bool = False
    blind: bool = False


class PlaceRequest(BaseModel):
    """With no field, the reviewer goes on where they were."""

    model_config = ConfigDict(extra="forbid", strict=True)

    position: int | None = Field(None, ge=0, description="Go to this image, counted from 0.")
    image: str | None = Field(None, description="Go to the image with this checksum.")
    after: int | None = Field(None, ge=0, description="Go to the first image after this one that waits for review.")


async def _worklist(request: Request, name: str, worklist: str) -> Worklist:
    named_by_proxy(request)  # behind a proxy, only those who have signed in change worklists
    return Worklist(backend_of(request).store, under_review(request, name).name, check_name(worklist))


NamedWorklist = Annotated[Worklist, Depends(_worklist)]


def _takes_worklist() -> dict[str, Any]:
    """A reference within a route's own schema would not resolve."""
    body = bodies.takes(WorklistRequest)
    schema = body["requestBody"]["content"]["application/json"]["schema"]
    schema["properties"]["items"]["items"] = schema.pop("$defs")["WorklistItem"]
    return body


@router.get("")
async def list_worklists(
    request: Request, response: Response, name: str, reviewer: TypedName = ""
) -> list[WorklistSummary]:
    """Each worklist with its progress."""
    response.headers.update(NOT_CACHED)
    store, model = backend_of(request).store, under_review(request, name).name
    header = backend_of(request).settings.user_header
    is_named = header in request.headers if header else reviewer
    return await in_store(summaries, store, model, reviewer_of(request, reviewer) if is_named else None)


@router.post("/{worklist}/images", openapi_extra=bodies.takes(PredictRequest, image=False))
async def add_image(request: Request, worklist: NamedWorklist) -> WorklistItem:
    """Keep one image, without its metadata, for a list that is still to be made."""
    predictor = under_review(request, worklist.model)
    rendering = predictor.rendering
    with backend_of(request).admit():
        upload = await bodies.read_image(request, rendering)
        inputs = read_inputs(upload.inputs, predictor.inputs)
        await in_store(check_filename, worklist.store, worklist.model, upload.filename or "")
        picture = await off_loop(lambda: Picture.of(upload.read(), rendering))
        return await in_store(worklist.add_picture, picture, upload.filename or "", inputs)


@router.put("/{worklist}", openapi_extra=_takes_worklist())
async def make_worklist(request: Request, worklist: NamedWorklist) -> WorklistSummary:
    """Make the list from the images that were added. It is safe to send again."""
    body = await bodies.read_json(request, WorklistRequest)
    for item in body.items:
        item.inputs = read_inputs(item.inputs, under_review(request, worklist.model).inputs)
    await in_store(partial(worklist.complete, everyone_reads_all=body.everyone_reads_all, blind=body.blind), body.items)
    return await in_store(summary, worklist)


@router.put("/{worklist}/place", openapi_extra=bodies.takes(PlaceRequest))
async def move_in_worklist(request: Request, readings: OwnReadings, worklist: NamedWorklist) -> Progress:
    """Go to an image, and remember it as the reviewer's place."""
    return await in_store(_move, readings, worklist.name, await bodies.read_json(request, PlaceRequest))


@router.get("/{worklist}/items")
async def list_items(readings: OwnReadings, worklist: NamedWorklist) -> list[ItemProgress]:
    """Each image of the list, in order, with its status for the reviewer."""
    return await in_store(lambda: Bookmark(readings, worklist.name).items())


@router.delete("/{worklist}")
async def delete_worklist(worklist: NamedWorklist) -> Deletion:
    """Remove the list, its images and the unsaved work on them. Saved reviews keep their own copies."""
    return Deletion(deleted=await in_store(worklist.delete))


def _move(readings: Readings, worklist: str, place: PlaceRequest) -> Progress:
    bookmark = Bookmark(readings, worklist)
    if place.position is not None:
        return bookmark.go_to(place.position)
    if place.image is not None:
        return bookmark.go_to_image(place.image)
    return bookmark.resume() if place.after is None else bookmark.go_on(place.after)
