"""One reviewer's work by image: their review, their unsaved answers, and the pictures that are kept for them."""

from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from dcbm.answers import Prediction
from dcbm.data.inputs import that_fit
from dcbm.errors import DCBMError
from dcbm.messages import PredictRequest
from dcbm.reviews.erased import check_not_erased
from dcbm.reviews.pictures import Picture, thumbnail
from dcbm.reviews.readings import Reading, Readings
from dcbm.reviews.records import draft_review
from dcbm.reviews.shelf import shelf_of
from dcbm.reviews.unsaved import Answers
from dcbm.reviews.vocabulary import vocabulary
from dcbm.serve.http import bodies
from dcbm.serve.http.reviewers import (
    FAILURES,
    NOT_CACHED,
    ImageChecksum,
    InWorklist,
    OwnReadings,
    in_store,
    off_loop,
)
from dcbm.serve.http.routes import Regions, backend_of, served_model, under_review
from dcbm.serve.replica.upload import Upload

router = APIRouter(prefix="/v1/models/{name}/readings", tags=["reviews"], responses=FAILURES)

_STAMP = "The reading's `stamp`, as it was last read."
_SEEN = "The reading's `unsaved_stamp`, as it was last read. Without it, any unsaved answers are replaced."
_IMAGE: dict[int | str, Any] = {200: {"content": {"image/png": {}, "image/jpeg": {}}}}

Seen = Annotated[str | None, Query(description=_SEEN)]


class ChangeForm(BaseModel):
    model_config = ConfigDict(extra="forbid")

    answers: str = Field(
        description="As JSON: `label`, `concepts`, `unsure`, `certain`, `marks`, `inputs` and `case_id`."
    )
    stamp: str = Field(description=_STAMP)
    seen: str | None = Field(None, description=_SEEN)
    filename: str = Field("", max_length=200, description="The name of the image's file, to find the work by.")

    def read_answers(self) -> Answers:
        try:
            return Answers.model_validate_json(self.answers)
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(["answers", *(str(part)[:200] for part in first["loc"])])
            raise DCBMError(f"{place}: {first['msg']}. See /docs for what this route takes.") from None


class SaveForm(ChangeForm):
    version: int | None = Field(
        None, ge=0, description="The version that was reviewed (0: none); by default the served."
    )
    blind: bool = Field(False, description="The reviewer has not been shown the model. It counts only the first time.")


class OpenedReading(Reading):
    blind: bool = Field(description="The reviewer has still to read it blind, so show them nobody's answer.")


@router.get("")
async def list_readings(readings: OwnReadings) -> list[Reading]:
    """The reviewer's unsaved work, and then their reviews, the latest first."""
    return await in_store(readings.read_all)


@router.post("", openapi_extra=bodies.takes(PredictRequest, image=False))
async def find_reading(request: Request, readings: OwnReadings) -> OpenedReading:
    """What the reviewer has on an image file. The image is not kept."""
    rendering = under_review(request, readings.model).rendering
    with backend_of(request).admit():
        upload = await bodies.read_image(request, rendering)
        picture = await off_loop(lambda: Picture.of(upload.read(), rendering))
    return await in_store(_opened, readings, picture.checksum)


@router.get("/{image}")
async def get_reading(readings: OwnReadings, image: ImageChecksum) -> OpenedReading:
    """What the reviewer has on an image."""
    return await in_store(_opened, readings, image)


@router.get("/{image}/picture", response_class=Response, responses=_IMAGE)
async def get_picture(
    readings: OwnReadings, image: ImageChecksum, worklist: InWorklist, small: bool = False
) -> Response:
    """An image that a worklist, a review or the reviewer's unsaved work keeps, as a PNG or a `small` JPEG."""
    picture = await in_store(readings.picture, image, worklist)
    if small:
        return Response(await off_loop(thumbnail, picture.data), headers=NOT_CACHED, media_type="image/jpeg")
    return Response(picture.data, headers=NOT_CACHED, media_type="image/png")


@router.get("/{image}/prediction")
async def predict_picture(
    request: Request, readings: OwnReadings, image: ImageChecksum, worklist: InWorklist, regions: Regions = False
) -> Prediction:
    """As predict, for an image that is kept, with any inputs that the worklist has for it."""
    backend, predictor = backend_of(request), served_model(request, readings.model)
    with backend.admit():
        picture = await in_store(readings.picture, image, worklist)
        item = await in_store(shelf_of(readings.store, readings.model).item, worklist, image) if worklist else None
        upload = Upload(picture.data, inputs=that_fit(item.inputs if item else {}, predictor.inputs))
        return await backend.predict(predictor, upload, "predict_picture", {} if regions else None, is_live=False)


@router.put("/{image}/review", openapi_extra=bodies.takes_form(SaveForm, needs_image=False))
async def replace_review(
    request: Request, readings: OwnReadings, image: ImageChecksum, worklist: InWorklist
) -> Reading:
    """Store the reviewer's review in place of their earlier one. Send the image unless it is kept already."""
    served = under_review(request, readings.model).version
    with backend_of(request).admit():
        form, file = await bodies.read_fields(request, SaveForm)
        answers = form.read_answers()
        if answers.label is None:
            raise DCBMError("The review has no label. Give the right one, even if the model has it.")
        version = served if form.version is None else form.version
        about = await in_store(vocabulary, readings.store, readings.model, version)
        draft = partial(
            draft_review,
            label=answers.label,
            concepts=answers.concepts,
            unsure=answers.unsure,
            certain=answers.certain,
            marks=answers.marks,
            inputs=answers.inputs,
            case_id=answers.case_id,
            reviewer=readings.reviewer,
            filename=form.filename,
            worklist=worklist,
        )
        picture = await _picture(request, readings, image, worklist, file)
        review, data = await off_loop(draft, about, readings.first_id(image), picture)
        return await in_store(partial(readings.save, blind=form.blind, seen=form.seen), review, data, form.stamp)


@router.delete("/{image}/review")
async def withdraw_review(
    readings: OwnReadings, image: ImageChecksum, stamp: Annotated[str, Query(description=_STAMP)], seen: Seen = None
) -> Reading:
    """Delete the reviewer's review and unsaved work, with their copies of the image."""
    return await in_store(readings.delete, image, stamp, seen)


@router.put("/{image}/unsaved", openapi_extra=bodies.takes_form(ChangeForm, needs_image=False))
async def keep_unsaved(request: Request, readings: OwnReadings, image: ImageChecksum, worklist: InWorklist) -> Reading:
    """Keep answers that are not yet a review, with the image. Send the image unless it is kept already."""
    form, file = await bodies.read_fields(request, ChangeForm)
    answers, picture = form.read_answers(), await _picture(request, readings, image, worklist, file)
    return await in_store(readings.keep, picture, answers, form.stamp, worklist, form.filename, form.seen)


@router.delete("/{image}/unsaved")
async def discard_unsaved(readings: OwnReadings, image: ImageChecksum, seen: Seen = None) -> Reading:
    """Delete the unsaved answers, with their copy of the image. The review stays."""
    return await in_store(readings.discard, image, seen)


def _opened(readings: Readings, image: str) -> OpenedReading:
    reading = readings.read(image)
    return OpenedReading(**dict(reading), blind=not reading.review and readings.unread_blind()(image))


async def _picture(
    request: Request, readings: Readings, image: str, worklist: str | None, file: bytes | None
) -> Picture:
    if file is None:
        return await in_store(readings.picture, image, worklist)
    picture = await off_loop(Picture.of, file, under_review(request, readings.model).rendering)
    if picture.checksum != image:
        raise DCBMError("The file is another image than the one that the path names. Look the file up first.")
    await in_store(check_not_erased, readings.store, readings.model, picture.checksums)
    return picture
