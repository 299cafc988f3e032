"""Adding a concept, and answering the worklists that ask about the dataset's own rows."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from dcbm.data.images import read_image
from dcbm.messages import WorklistSummary
from dcbm.reviews import new_concepts
from dcbm.reviews.cells import AddedConcept
from dcbm.reviews.new_concepts import ConceptGain
from dcbm.reviews.pictures import bare_picture
from dcbm.reviews.questions import QuestionList, Screen
from dcbm.serve.http import bodies
from dcbm.serve.http.reviewers import (
    FAILURES,
    NOT_CACHED,
    ImageChecksum,
    OwnReadings,
    TypedName,
    in_store,
    not_open_to_all,
    off_loop,
    reviewer_of,
)
from dcbm.serve.http.routes import backend_of, served_model
from dcbm.store.versions import check_name

router = APIRouter(
    prefix="/v1/models/{name}", tags=["questions"], responses=FAILURES, dependencies=[Depends(not_open_to_all)]
)

_CONCEPT = "The question's `concept`. Leave it out for the label."
_PNG: dict[int | str, Any] = {200: {"content": {"image/png": {}}}}


class ConceptRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    name: str
    values: list[str] = Field([], description="Leave them out for a yes/no concept.")
    ordered: bool = Field(False, description="The values are a scale, from lowest to highest.")
    gap: int | None = Field(None, description="One of the model's `gaps`, from 1, whose images are brought forward.")


class AnswerRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    concept: str | None = Field(None, description=_CONCEPT)
    value: str | None = Field(description="One of the question's `values`, or null if the reviewer cannot tell.")


async def _list(request: Request, response: Response, name: str, worklist: str) -> QuestionList:
    response.headers.update(NOT_CACHED)
    return QuestionList(backend_of(request).store, served_model(request, name).name, check_name(worklist))


NamedList = Annotated[QuestionList, Depends(_list)]


@router.post("/concepts", openapi_extra=bodies.takes(ConceptRequest))
async def add_concept(request: Request, name: str) -> WorklistSummary:
    """Name a new concept, and get the worklist that asks about it. It is safe to send again."""
    store, served = backend_of(request).store, served_model(request, name)
    body = await bodies.read_json(request, ConceptRequest)
    concept = AddedConcept(name=body.name, values=body.values, ordered=body.ordered)
    made = await in_store(new_concepts.add_concept, store, served.name, served.version, concept, body.gap, None)
    return await in_store(made.summary)


@router.get("/worklists/{worklist}/questions")
async def get_questions(
    worklist: NamedList,
    readings: OwnReadings,
    screen: Annotated[int | None, Query(ge=0, description="By default the first with an open question.")] = None,
) -> Screen:
    """One screen of questions, with the reviewer's own answers."""
    return await in_store(worklist.screen, readings.reviewer, screen, await in_store(readings.unread_blind))


@router.get("/worklists/{worklist}/questions/{image}/picture", response_class=Response, responses=_PNG)
async def get_question_picture(request: Request, worklist: NamedList, image: ImageChecksum) -> Response:
    """An image that the list asks about, as the model sees it and without its metadata."""
    await in_store(worklist.check_shows, image)
    file = await in_store(read_image, worklist.store, image)
    picture = await off_loop(bare_picture, file, served_model(request, worklist.model).rendering)
    return Response(picture, headers=NOT_CACHED, media_type="image/png")


@router.put("/worklists/{worklist}/questions/{image}", openapi_extra=bodies.takes(AnswerRequest))
async def answer_question(
    request: Request, worklist: NamedList, image: ImageChecksum, reviewer: TypedName = ""
) -> WorklistSummary:
    """Store the reviewer's answer, in place of their earlier one."""
    body = await bodies.read_json(request, AnswerRequest)
    await in_store(worklist.answer, reviewer_of(request, reviewer), (image, body.concept), body.value)
    return await in_store(worklist.summary)


@router.delete("/worklists/{worklist}/questions/{image}")
async def withdraw_answer(
    request: Request,
    worklist: NamedList,
    image: ImageChecksum,
    reviewer: TypedName = "",
    concept: Annotated[str | None, Query(description=_CONCEPT)] = None,
) -> WorklistSummary:
    """Delete the reviewer's answer."""
    await in_store(worklist.withdraw, reviewer_of(request, reviewer), (image, concept))
    return await in_store(worklist.summary)


@router.get("/worklists/{worklist}/gain")
async def get_gain(worklist: NamedList) -> ConceptGain:
    """What the answers about a new concept have gained so far."""
    return await in_store(new_concepts.gain_of, worklist)
