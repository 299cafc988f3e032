"""Where reviewers disagree, how often, and settling it."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field

from dcbm.messages import Deletion, Review
from dcbm.reviews.conflicts import ReviewReader
from dcbm.reviews.disagreements import (
    Agreement,
    Disagreement,
    attribute_agreement,
    compared_images,
    disagreements,
    draft_settlement,
    label_agreement,
    reviews_of_image,
    save_settlement,
)
from dcbm.reviews.readings import Readings
from dcbm.reviews.records import OutdatedError, delete_review, says_the_same
from dcbm.reviews.vocabulary import vocabulary
from dcbm.serve.http import bodies
from dcbm.serve.http.reviewers import FAILURES, ImageChecksum, OwnReadings, in_store, off_loop
from dcbm.serve.http.routes import under_review

router = APIRouter(prefix="/v1/models/{name}/disagreements", tags=["reviews"], responses=FAILURES)

# The first question about images' reviews reads them all. Steps and saves must not run out of workers meanwhile.
_gallery_worker = ThreadPoolExecutor(1, "gallery")


class DisagreementReport(BaseModel):
    disagreements: list[Disagreement]
    withheld: int = Field(description="Left out, since the reviewer has still to read those images blind.")
    label: Agreement
    attributes: dict[str, Agreement]


class SettlementRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    label: str
    concepts: dict[str, bool | str] = Field({}, description="A disputed attribute that is left out stays unknown.")
    stamps: list[str] = Field(description="ID.REVISION of each review that was seen, and of any earlier settlement.")


@router.get("")
async def list_disagreements(readings: OwnReadings) -> DisagreementReport:
    """Images whose reviews contradict each other, the open ones first, and agreement by attribute."""
    return await in_store(_report, readings, workers=_gallery_worker)


@router.put("/{image}", openapi_extra=bodies.takes(SettlementRequest))
async def settle(request: Request, readings: OwnReadings, image: ImageChecksum) -> Review:
    """Overrule the reviews of an image, which stay as they are."""
    store, model = readings.store, readings.model
    body = await bodies.read_json(request, SettlementRequest)
    about = await in_store(vocabulary, store, model, under_review(request, model).version)
    reviews = await in_store(reviews_of_image, store, model, image, workers=_gallery_worker)
    draft = partial(draft_settlement, label=body.label, concepts=body.concepts, reviewer=readings.reviewer)
    settlement, picture = await off_loop(draft, store, about, reviews)
    if repeated := next((review for review in reviews if says_the_same(review, settlement)), None):
        return repeated
    if set(body.stamps) != {review.stamp for review in reviews}:
        raise OutdatedError
    return await in_store(save_settlement, store, settlement, picture)


@router.delete("/{image}")
async def reopen(readings: OwnReadings, image: ImageChecksum) -> Deletion:
    """Delete the settlement of an image."""
    reviews = await in_store(reviews_of_image, readings.store, readings.model, image, workers=_gallery_worker)
    settlements = [review for review in reviews if review.settles]
    for settlement in settlements:
        await in_store(delete_review, readings.store, readings.model, settlement.id)
    return Deletion(deleted=bool(settlements))


def _report(readings: Readings) -> DisagreementReport:
    store, model = readings.store, readings.model
    concepts, images = vocabulary(store, model).concepts, list(compared_images(store, model))
    found, is_unread = disagreements(images, ReviewReader(concepts)), readings.unread_blind()
    shown = [each for each in found if not any(is_unread(review.image) for review in each.reviews)]
    return DisagreementReport(
        disagreements=shown,
        withheld=len(found) - len(shown),
        label=label_agreement(images),
        attributes=attribute_agreement(images, concepts),
    )
