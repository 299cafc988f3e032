"""Experts' reviews in the workspace.

A review is a series of revisions. Each has its own copy of the image, so deleting one needs no count of who else uses
the picture, and cannot race with another review of it.
"""

import logging
import sys
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from dcbm.answers import Inputs, InputValue, Places
from dcbm.data.inputs import read_inputs
from dcbm.data.marks import check_place, check_region
from dcbm.errors import DamagedError, DCBMError, NotFoundError, StaleStateError, unknown_name
from dcbm.messages import Review, check_review_id
from dcbm.reviews.erased import unless_erased
from dcbm.reviews.files import PictureFile, images_at, picture_files, picture_key, pictures_folder, review_series
from dcbm.reviews.index import image_in, index_of
from dcbm.reviews.journal import journal_of
from dcbm.reviews.pictures import Picture, sketch, sketch_as_text
from dcbm.reviews.series import Series, numbered
from dcbm.reviews.vocabulary import Reviewed, check_reviewer, one_line, spelled_out
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import Record, read_record, write_record

logger = logging.getLogger(__name__)

_WHAT_WAS_SAID = {"label", "concepts", "unsure", "certain", "marks", "inputs", "reviewer", "case_id", "settles"}
_READERS = 8


class StoredReview(Review, Record):
    FORMAT = "dcbm.review"

    sketch: str | None  # to find copies without decoding the picture; without one, the picture is decoded


class Withdrawal(Record):
    """The revision that deletes a review. It keeps a save that arrives late from bringing the review back."""

    FORMAT = "dcbm.withdrawal"


class IdTakenError(DCBMError):
    """Another review has this id."""


class OutdatedError(StaleStateError):
    """The review has changed since the caller read it."""

    def __init__(self) -> None:
        super().__init__("The review has changed since it was read. Read it again, and send its new stamp.")


def draft_review(
    about: Reviewed,
    review_id: str,
    image: bytes | Picture,
    *,
    label: str,
    concepts: Mapping[str, bool | str],
    reviewer: str,
    case_id: str | None = None,
    unsure: Collection[str] = (),
    certain: Collection[str] = (),
    marks: Places | None = None,
    inputs: Inputs | None = None,
    filename: str = "",
    worklist: str | None = None,
) -> tuple[StoredReview, bytes]:
    """Check a review, and give it with the picture to store."""
    check_review_id(review_id)
    if label not in about.classes:
        raise DCBMError(unknown_name("label", label, about.classes))
    reviewer, said = check_reviewer(reviewer), spelled_out(concepts, about.concepts)
    case_id = one_line(case_id or "", "case id") or None
    for mark, names in (("unsure", unsure), ("certain", certain)):
        if blank := [name for name in names if name not in said]:
            raise DCBMError(f"{blank[0][:200]!r} is marked as {mark}, but has no answer. Give one, or drop the mark.")
    if both := sorted(set(unsure) & set(certain)):
        raise DCBMError(f"{both[0]!r} is marked as both unsure and certain. Drop one mark.")
    for region, place in (marks or {}).items():
        check_region(region, about.concepts)
        check_place(region, place)
    picture = image if isinstance(image, Picture) else Picture.of(image, about.rendering)
    review = StoredReview(
        id=review_id,
        model=about.model,
        version=about.version,
        label=label,
        concepts=said,
        unsure=sorted(set(unsure)),
        certain=sorted(set(certain)),
        marks=dict(marks or {}),
        inputs=read_inputs(inputs, about.inputs),
        reviewer=reviewer,
        case_id=case_id,
        time=datetime.now(UTC).isoformat(timespec="milliseconds"),
        image=picture.checksum,
        original=picture.original,
        filename=filename,
        worklist=worklist,
        sketch=sketch_as_text(sketch(picture.data)),
    )
    return review, picture.data


def says_the_same(one: Review, other: Review) -> bool:
    return one.model_dump(include=_WHAT_WAS_SAID) == other.model_dump(include=_WHAT_WAS_SAID)


def inputs_in(reviews: Iterable[Review]) -> dict[str, InputValue]:
    """Of the reviews of one image: each input that some give, and on which none differ."""
    given: dict[str, set[InputValue]] = {}
    for name, value in (pair for review in reviews for pair in review.inputs.items()):
        given.setdefault(name, set()).add(value)
    return {name: values.pop() for name, values in given.items() if len(values) == 1}


def save_review(store: Store, review: StoredReview, picture: bytes) -> tuple[StoredReview, bool]:
    """The review as stored under its id, and whether this call created it. Saving the same again changes nothing."""
    while True:
        head, first = read_head(store, review.model, review.id)
        if first:
            break
        review = review.model_copy(update={"revision": 0 if head is None else head + 1})
        if write_revision(store, review, picture):
            return review, True
    if not says_the_same(first, review) or first.original != review.original:
        raise IdTakenError(f"A different review has the id {review.id!r}. Choose a new id, or delete that one first.")
    return first, False


def write_revision(store: Store, review: StoredReview, picture: bytes) -> bool:
    """Make this the review, unless another writer has taken its revision number."""
    model, mine = review.model, PictureFile(review.image, review.id, review.revision)
    key, undo = (
        review_series(store, model).key(review.id, review.revision),
        partial(forget_review, store, model, review.id),
    )
    with unless_erased(store, model, (review.image, review.original), review.case_id, undo=undo):
        put_blob(store, pictures_folder(model), picture, f".{numbered(review.id, review.revision)}")
        created = write_record(store, key, review)
    if created:
        journal_of(store, model).announce("review", review.id, review.revision)
    head, current = read_head(store, model, review.id)
    if current is None or (current.image, current.revision) != (review.image, review.revision):
        store.delete(picture_key(model, mine))
    # A number can be created a second time once it has been tidied away, but is then below the head.
    if created and head is not None and head > review.revision:
        store.delete(key)
    if won := created and head == review.revision:
        _remove_all(store, _earlier_files(store, review))
    return won


def tidy(store: Store, review: Review) -> None:
    """Remove what a save that was cut short left of its earlier revisions."""
    if keys := _earlier_files(store, review):
        journal_of(store, review.model).announce("review", review.id, review.revision)
        _remove_all(store, keys)


def withdraw(store: Store, model: str, review_id: str, revision: int, only_image: str = "") -> bool:
    """Delete the review, unless it has moved past `revision`. If its id has had `only_image`, less is listed."""
    series, journal = review_series(store, model), journal_of(store, model)
    if revision:
        if not write_record(store, series.key(review_id, revision + 1), Withdrawal()):
            return False
        journal.announce("review", review_id, revision + 1)
    _remove_files(store, model, review_id, revision, only_image)
    if not revision:
        journal.announce("review", review_id, 0)
    return True


def note_withdrawn(store: Store, model: str, review_id: str) -> None:
    """Leave a withdrawal under an id that has no revision yet, to show that its reviewer has answered before."""
    if index_of(store, model).latest(review_id) is None:
        write_record(store, review_series(store, model).key(review_id, 1), Withdrawal())
        journal_of(store, model).announce("review", review_id, 1)


def delete_review(store: Store, model: str, review_id: str) -> bool:
    """Remove the review and its image, and say whether there was either."""
    series = review_series(store, model)
    check_review_id(review_id)
    while (head := series.head(review_id)) is not None and not _is_withdrawn(series, review_id, head):
        if withdraw(store, model, review_id, head):
            return True
    if strays := [picture_key(model, file) for file in picture_files(store, model) if file.id == review_id]:
        journal_of(store, model).announce("review", review_id, head or 0)  # the deletion may have got no further
        _remove_all(store, strays)
    if head:
        series.remove(review_id, up_to=head - 1)
    return bool(strays)


def forget_review(store: Store, model: str, review_id: str) -> None:
    """Remove every file of an id, its withdrawal too, since the id may itself name a patient."""
    journal = journal_of(store, model)
    journal.announce("review", review_id)  # if this is cut short, the next erasure then finds a journal to clear
    _remove_files(store, model, review_id, sys.maxsize)
    journal.start_afresh()


def read_head(
    store: Store, model: str, review_id: str, listed: int | None = None
) -> tuple[int | None, StoredReview | None]:
    """The highest revision of an id, if it has any, and the review unless that revision deleted it.

    `listed` is that number, if the caller has just listed it.
    """
    series, index = review_series(store, model), index_of(store, model)
    head = index.latest(check_review_id(review_id)) if listed is None else listed
    while head is not None:
        try:
            return head, read_record(store, series.key(review_id, head), StoredReview)
        except NotFoundError:  # replaced or deleted since it was listed
            latest = index.latest(review_id)
            head = index.look_up(review_id) if latest == head else latest
        except DamagedError:
            if _is_withdrawn(series, review_id, head):
                return head, None
            if store.exists(series.key(review_id, head)):  # or it was a withdrawal, and has just been replaced
                raise
    return None, None


def read_review(store: Store, model: str, review_id: str) -> StoredReview:
    if review := read_head(store, model, review_id)[1]:
        return review
    raise NotFoundError(f"{model} has no review {review_id!r}. See: dcbm feedback list {model}")


def read_reviews(store: Store, model: str, ids: Iterable[str] | None = None) -> list[StoredReview]:
    """By default all, from a listing. A damaged record is left out, with a warning."""
    if ids is not None:
        index_of(store, model).refresh()
        return read_indexed(store, model, ids)
    return _read_many(store, model, review_series(store, model).heads())


def read_indexed(store: Store, model: str, ids: Iterable[str]) -> list[StoredReview]:
    """Those of `ids` that the index had when it was last refreshed."""
    index = index_of(store, model)
    return _read_many(store, model, {name: head.revision for name in ids if (head := index.head(name))})


def read_picture(store: Store, review: Review) -> bytes:
    return read_picture_file(store, review.model, PictureFile(review.image, review.id, review.revision))


def read_picture_file(store: Store, model: str, file: PictureFile) -> bytes:
    return read_blob(store, picture_key(model, file))


def review_ids(store: Store, model: str) -> list[str]:
    """Damaged reviews included."""
    series = review_series(store, model)
    heads = series.heads()
    with_picture = images_at(store, model, heads)
    return [name for name, head in heads.items() if name in with_picture or not _is_withdrawn(series, name, head)]


def reviewed_models(store: Store) -> list[str]:
    return store.children("reviews")


def unfinished_ids(store: Store, model: str) -> list[str]:
    """Those with an image and no review: a save or a deletion was cut short, or is under way."""
    return sorted({file.id for file in picture_files(store, model)} - set(review_ids(store, model)))


def _is_withdrawn(series: Series, review_id: str, revision: int) -> bool:
    with suppress(DamagedError, NotFoundError):
        read_record(series.store, series.key(review_id, revision), Withdrawal)
        return True
    return False


def _read_many(store: Store, model: str, heads: dict[str, int]) -> list[StoredReview]:
    def read(review_id: str) -> StoredReview | None:
        try:
            return read_head(store, model, review_id, heads[review_id])[1]
        except DamagedError as error:
            logger.warning("%s Or remove it: dcbm feedback delete %s %s", error, model, review_id)
            return None

    if len(heads) < 2:
        return list(filter(None, map(read, heads)))
    with ThreadPoolExecutor(_READERS) as pool:
        return list(filter(None, pool.map(read, heads)))


def _earlier_files(store: Store, review: Review) -> list[str]:
    """In the order to remove them in: then whatever is left can be found again by counting down from the head."""
    series, keys = review_series(store, review.model), []
    with suppress(NotFoundError):
        for revision in reversed(range(review.revision)):
            image = image_in(store.read(series.key(review.id, revision))) or review.image
            keys += [
                series.key(review.id, revision),
                picture_key(review.model, PictureFile(image, review.id, revision)),
            ]
    return keys[::-1]


def _remove_files(store: Store, model: str, review_id: str, up_to: int, only_image: str = "") -> None:
    review_series(store, model).remove(review_id, up_to)
    own = (file for file in picture_files(store, model, only_image) if file.id == review_id)
    _remove_all(store, [picture_key(model, file) for file in own if file.revision <= up_to])


def _remove_all(store: Store, keys: list[str]) -> None:
    for key in keys:
        store.delete(key)
