"""Experts' reviews in the workspace.

Each review has its own copy of its image, so deleting one needs no count of who else uses the picture, and cannot
race with another review of it.
"""

import io
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from dcbm.data.concepts import TRUE, UNKNOWN, Concept, CorrectionReader, attributes
from dcbm.data.decoding import decode_image, storable
from dcbm.data.scans import AS_STORED, Rendering
from dcbm.errors import DCBMError, NotFoundError, unknown_name
from dcbm.messages import REVIEW_ID, Review, check_review_id
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob, sha256
from dcbm.store.records import Record, read_record, write_record
from dcbm.store.versions import check_name

MAX_CHARACTERS = 200

_WHAT_WAS_SAID = {"label", "concepts", "reviewer", "case_id", "original"}


class StoredReview(Review, Record):
    FORMAT = "dcbm.review"


class IdTakenError(DCBMError):
    """Another review has this id."""


@dataclass(frozen=True)
class Reviewed:
    """The model version that a review speaks of."""

    model: str
    version: int
    classes: Sequence[str]
    concepts: Sequence[Concept]
    rendering: Rendering = AS_STORED


def bare_picture(data: bytes, rendering: Rendering = AS_STORED) -> bytes:
    """Exactly the pixels that a model is given, as a PNG. No EXIF, XMP, comment or embedded thumbnail survives."""
    file = io.BytesIO()
    decode_image(data, rendering=rendering).save(file, "PNG", compress_level=3)
    return file.getvalue()


def draft_review(
    about: Reviewed,
    review_id: str,
    image: bytes,
    *,
    label: str,
    concepts: Mapping[str, bool | str],
    reviewer: str,
    case_id: str | None = None,
) -> tuple[StoredReview, bytes]:
    """Check a review, and give it with the picture to store."""
    check_review_id(review_id)
    if label not in about.classes:
        raise DCBMError(unknown_name("label", label, about.classes))
    if not (reviewer := _one_line(reviewer, "reviewer")):
        raise DCBMError("The review has no reviewer. Give the name of whoever made it.")
    said, case_id = _spelled_out(concepts, about.concepts), _one_line(case_id or "", "case id") or None
    picture = bare_picture(image, about.rendering)
    review = StoredReview(
        id=review_id,
        model=about.model,
        version=about.version,
        label=label,
        concepts=said,
        reviewer=reviewer,
        case_id=case_id,
        time=datetime.now(UTC).isoformat(timespec="milliseconds"),
        image=sha256(picture),
        original=sha256(storable(image)),  # as a dataset knows it
    )
    return review, picture


def save_review(store: Store, review: StoredReview, picture: bytes) -> tuple[StoredReview, bool]:
    """The review as stored, and whether this call created it. Saving the same again changes nothing."""
    key = _key(review.model, review.id)
    if not store.exists(key):
        put_blob(store, _pictures(review.model), picture, f".{review.id}")
        if write_record(store, key, review):
            return review, True
    first = read_review(store, review.model, review.id)
    if first.image != review.image:
        store.delete(_picture_key(review))  # if it lost a race for the id
    if first.model_dump(include=_WHAT_WAS_SAID) != review.model_dump(include=_WHAT_WAS_SAID):
        raise IdTakenError(f"A different review has the id {review.id!r}. Choose a new id, or delete that one first.")
    return first, False


def read_review(store: Store, model: str, review_id: str) -> StoredReview:
    try:
        return read_record(store, _key(model, review_id), StoredReview)
    except NotFoundError:
        raise NotFoundError(f"{model} has no review {review_id!r}. See: dcbm feedback list {model}") from None


def read_picture(store: Store, review: Review) -> bytes:
    return read_blob(store, _picture_key(review))


def review_ids(store: Store, model: str) -> list[str]:
    names = (name.removesuffix(".json") for name in store.children(_folder(model)) if name.endswith(".json"))
    return sorted(name for name in names if REVIEW_ID.fullmatch(name))


def read_reviews(store: Store, model: str, ids: Sequence[str] | None = None) -> list[StoredReview]:
    reviews = []
    for review_id in review_ids(store, model) if ids is None else ids:
        with suppress(NotFoundError):  # deleted since it was listed
            reviews.append(read_review(store, model, review_id))
    return reviews


def reviewed_models(store: Store) -> list[str]:
    return store.children("reviews")


def unfinished_ids(store: Store, model: str) -> list[str]:
    """Those with an image and no record: a save or a deletion was cut short, or is under way."""
    with_picture = {name.partition(".")[2] for name in store.children(_pictures(model))}
    return sorted(with_picture - set(review_ids(store, model)))


def delete_review(store: Store, model: str, review_id: str) -> bool:
    """Remove the review and its image, and say whether there was either."""
    key, folder = _key(model, review_id), _pictures(model)
    keys = [key] if store.exists(key) else []
    keys += [f"{folder}/{name}" for name in store.children(folder) if name.partition(".")[2] == review_id]
    for each in keys:
        store.delete(each)
    return bool(keys)


def _one_line(text: str, what: str) -> str:
    text = unicodedata.normalize("NFC", text).strip()
    if len(text) > MAX_CHARACTERS or any(unicodedata.category(sign) in ("Cc", "Cs") for sign in text):
        raise DCBMError(f"The {what} must be one line of plain text, of at most {MAX_CHARACTERS} characters.")
    return text


def _spelled_out(corrections: Mapping[str, bool | str], concepts: Sequence[Concept]) -> dict[str, bool | str]:
    """One spelling for one meaning: a settled group with its value, and any other concept with true or false."""
    values = CorrectionReader(concepts).read(corrections)
    said: dict[str, bool | str] = {}
    for attribute, members in attributes(concepts).items():
        chosen = next((concepts[member].value for member in members if values[member] == TRUE), None)
        if chosen is not None:
            said[attribute] = chosen
        else:
            said |= {concepts[member].name: bool(values[member]) for member in members if values[member] != UNKNOWN}
    return said


def _folder(model: str) -> str:
    return f"reviews/{check_name(model)}"


def _key(model: str, review_id: str) -> str:
    return f"{_folder(model)}/{check_review_id(review_id)}.json"


def _pictures(model: str) -> str:
    return f"{_folder(model)}/images"


def _picture_key(review: Review) -> str:
    return f"{_pictures(review.model)}/{review.image}.{review.id}"
