"""How often two reviewers of one image give different answers, where they do, and settling it.

A settlement is a review of its own that overrules the others. They stay as they are, so that agreement can be measured.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from pydantic import BaseModel, Field

from dcbm.data.concepts import Concept
from dcbm.data.holdout import case_key, case_keys
from dcbm.data.readings import Agreement, attribute_agreements
from dcbm.errors import DamagedError, NotFoundError
from dcbm.messages import BlindAnswer, Review
from dcbm.reviews import records
from dcbm.reviews.conflicts import ReviewReader
from dcbm.reviews.gallery import gallery_of, reviews_in
from dcbm.reviews.index import index_of
from dcbm.reviews.pictures import Picture
from dcbm.reviews.records import OutdatedError, StoredReview
from dcbm.reviews.vocabulary import Reviewed, person
from dcbm.store.base import Store


def attribute_agreement(images: Iterable[Sequence[Review]], concepts: Sequence[Concept]) -> dict[str, Agreement]:
    """For each attribute that two reviewers both answered. `images` has the reviews of each, oldest first."""
    reader, by_case = ReviewReader(concepts), _independent(images)
    cases = np.arange(len(by_case)).repeat([len(readings) for readings in by_case])
    values = np.array([reader.values(reading) for readings in by_case for reading in readings], dtype=np.int8)
    return attribute_agreements(cases, values.reshape(len(cases), len(concepts)), concepts)


def label_agreement(images: Iterable[Sequence[Review]]) -> Agreement:
    return Agreement.of_words([reading.label for reading in readings] for readings in _independent(images))


def _independent(images: Iterable[Sequence[Review]]) -> list[list[Review | BlindAnswer]]:
    """One reading for each reviewer: the blind one if there is one, and never a settlement, which saw the others."""
    latest = [{person(r.reviewer): r.blind or r for r in reviews if not r.settles} for reviews in images]
    return [list(readings.values()) for readings in latest if len(readings) > 1]


class Disagreement(BaseModel):
    image: str = Field(description="The SHA-256 of the picture of its first review.")
    reviews: list[Review] = Field(description="Oldest first, without the settlement.")
    attributes: list[str] = Field(description="The concepts and groups on which they contradict each other.")
    settlement: Review | None
    settled: bool = Field(description="False also if a review that came after the settlement contradicts it.")


def disagreements(images: Iterable[Sequence[Review]], reader: ReviewReader) -> list[Disagreement]:
    """Of the reviews of each image, those that disagree or have been settled. The open ones come first."""
    found = []
    for reviews in images:
        settlement = _settlement(reviews)
        is_open = len(reviews) > 1 and reader.disagree(reviews)
        if is_open or settlement:
            found.append(
                Disagreement(
                    image=reviews[0].image,
                    reviews=[review for review in reviews if review is not settlement],
                    attributes=reader.disputed(reviews),
                    settlement=settlement,
                    settled=not is_open,
                )
            )
    return sorted(found, key=lambda disagreement: disagreement.settled)


def compared_images(store: Store, model: str) -> Iterator[list[Review]]:
    """The reviews of each image that has several, or a settlement. No other can bear on agreement."""
    groups = gallery_of(store, model).since(None).groups.values()
    return (reviews_in(group) for group in groups if len(group) > 1 or group[0].holds.is_settlement)


def reviews_of_image(store: Store, model: str, image: str) -> list[Review]:
    """With those of its copies."""
    if group := gallery_of(store, model).group_of(image):
        return reviews_in(group)
    raise NotFoundError(f"{model} has no review of that image. See: dcbm feedback list {model}")


def draft_settlement(
    store: Store,
    about: Reviewed,
    reviews: Sequence[Review],
    *,
    label: str,
    concepts: Mapping[str, bool | str],
    reviewer: str,
) -> tuple[StoredReview, bytes]:
    """`reviews` are all those of one image. A disputed attribute that `concepts` leaves out stays unknown."""
    first, earlier = reviews[0], _settlement(reviews)
    settlement, picture = records.draft_review(
        about,
        earlier.id if earlier else f"settled-{first.image[:16]}",
        Picture(records.read_picture(store, first), first.original),
        label=label,
        concepts=concepts,
        reviewer=reviewer,
        case_id=_case_of(reviews),
        filename=next((review.filename for review in reviews if review.filename), ""),
    )
    overruled = sorted(review.stamp for review in reviews if review is not earlier)
    if not overruled:
        raise NotFoundError("The reviews of that image are deleted, so there is nothing to settle.")
    revision = earlier.revision if earlier else _withdrawn_revision(store, settlement)
    inputs = records.inputs_in([review for review in reviews if review is not earlier])
    return settlement.model_copy(update={"settles": overruled, "revision": revision + 1, "inputs": inputs}), picture


def save_settlement(store: Store, settlement: StoredReview, picture: bytes) -> StoredReview:
    if not records.write_revision(store, settlement, picture):
        raise OutdatedError
    return settlement


def _settlement(reviews: Sequence[Review]) -> Review | None:
    return next((review for review in reversed(reviews) if review.settles), None)


def _case_of(reviews: Sequence[Review]) -> str | None:
    """A settlement may outlive the reviews, and must still say whose image it is. None if they name several cases."""
    named = [review.case_id for review in reviews if case_key(review.case_id)]
    return named[0] if len(case_keys(named)) == 1 else None


def _withdrawn_revision(store: Store, settlement: Review) -> int:
    try:
        head, rival = records.read_head(store, settlement.model, settlement.id)
    except DamagedError:
        return index_of(store, settlement.model).latest(settlement.id) or 0
    if rival:  # settled since the reviews were read
        raise OutdatedError
    return head or 0
