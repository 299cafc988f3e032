"""A reading is what one reviewer has on one image: their review, and their unsaved changes to it."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial

from pydantic import BaseModel, Field, computed_field

from dcbm.errors import DamagedError, NotFoundError
from dcbm.messages import BlindAnswer, Review
from dcbm.reviews import records
from dcbm.reviews.erased import ErasedError, check_filename, unless_erased
from dcbm.reviews.index import index_of
from dcbm.reviews.pictures import Picture
from dcbm.reviews.records import OutdatedError, StoredReview
from dcbm.reviews.shelf import Shelved, shelf_of
from dcbm.reviews.unsaved import Answers, UnsavedFolder, UnsavedWork, check_seen, reviewer_key, unsaved_stamp
from dcbm.reviews.worklists import Worklist
from dcbm.store.base import Store
from dcbm.store.blobs import sha256
from dcbm.store.records import now

_HASH_IN_ID = 16  # digits
_REMEMBERED_READERS = 50  # of one list


class Reading(BaseModel):
    image: str = Field(description="The SHA-256 of the picture as it is stored.")
    stamp: str = Field(description="Send it with any change, which is refused if the review has changed meanwhile.")
    review: Review | None
    unsaved: UnsavedWork | None

    @computed_field(description="Send it as `seen`, and a change is refused if another window has kept other answers.")  # type: ignore[prop-decorator]
    @property
    def unsaved_stamp(self) -> str:
        return unsaved_stamp(self.unsaved)


class Readings:
    """One reviewer's. A first review gets an id made from the image and the reviewer, so two saves cannot make two."""

    def __init__(self, store: Store, model: str, reviewer: str) -> None:
        self.store, self.model, self.reviewer = store, model, reviewer
        self.key = reviewer_key(reviewer)
        self.unsaved = UnsavedFolder(store, model, self.key)
        self._index, self._shelf = index_of(store, model), shelf_of(store, model)

    def read(self, image: str) -> Reading:
        found = self.unsaved.read(image)  # first, so that work on a newer review is never taken for void
        own, vacant = self._own_reviews(image)
        stamp = own[-1].stamp if own else vacant
        if found and found[1].stamp != stamp:
            self.unsaved.remove(image, up_to=found[0])
            found = None
        return Reading(image=image, stamp=stamp, review=own[-1] if own else None, unsaved=found[1] if found else None)

    def read_all(self) -> list[Reading]:
        """Those with unsaved work first, and then the latest review first."""
        with_work = [self.read(image) for image in self.unsaved.images()]
        with_work = [reading for reading in with_work if reading.unsaved]
        listed = {reading.stamp for reading in with_work}
        reviews = self._mine([name for image in self._index.refresh().images() for name in self._own_ids(image)])
        return with_work + [
            Reading(image=review.image, stamp=review.stamp, review=review, unsaved=None)
            for review in reversed(reviews)
            if review.stamp not in listed
        ]

    def reviewed_in(self, shelved: Shelved) -> tuple[set[str], set[str]]:
        """As `reviewed`, for a list. Only the images whose reviews have changed since the last call are looked at."""
        tick, mine, others = shelved.reviewed.get(self.key, (None, set(), set()))
        tick, changed = self._index.refresh().changed_images.since(tick)
        images = set(shelved.positions) if changed is None else set(filter(shelved.positions.__contains__, changed))
        now_mine, now_others = self.reviewed(images)
        mine, others = (mine - images) | now_mine, (others - images) | now_others
        if len(shelved.reviewed) > _REMEMBERED_READERS:
            shelved.reviewed.clear()
        shelved.reviewed[self.key] = tick, mine, others
        return mine, others

    def reviewed(self, images: Iterable[str]) -> tuple[set[str], set[str]]:
        """Those of `images` that this reviewer has reviewed, and those that others have, as the index stands."""
        mine, others = set(), set()
        for image in images:
            if ids := self._index.ids_of(image):
                own = len(self._own_ids(image))
                if own:
                    mine.add(image)
                if own < len(ids):
                    others.add(image)
        return mine, others

    def unread_blind(self, only_open: bool = False) -> Callable[[str], bool]:
        """A test of a picture's or a file's checksum: is it in a blind list, and has the reviewer never reviewed it?

        The page shows them nobody's answer to these. Anyone may yet start a list, so this holds for every reviewer.
        With `only_open`, an image of a shared list no longer counts once a colleague has read it.
        """
        lists = [shelved for shelved in self._shelf.all() if shelved.manifest.blind]

        def is_unread(checksum: str, shelved: Shelved) -> bool:
            image = checksum if checksum in shelved.positions else shelved.originals.get(checksum)
            if not image or (only_open and not shelved.manifest.everyone_reads_all and self._index.ids_of(image)):
                return False
            # A deleted review keeps its id in the index.
            return not (self._index.head(self.first_id(image)) or self._own_ids(image))

        return lambda checksum: any(is_unread(checksum, shelved) for shelved in lists)

    def first_id(self, image: str) -> str:
        return f"{sha256((self.key + image).encode())[:_HASH_IN_ID]}-{image[:8]}"

    def save(
        self, review: StoredReview, picture: bytes, stamp: str, *, blind: bool = False, seen: str | None = None
    ) -> Reading:
        """Replace the review that `stamp` names. Sending the same again changes nothing.

        Only a reviewer's very first answer can be `blind`: saving it shows them the model, which no deletion undoes.
        """
        before = self.read(review.image)
        if before.review and records.says_the_same(before.review, review):
            records.tidy(self.store, before.review)  # the first attempt may have been cut short
        else:
            if before.stamp != stamp:
                raise OutdatedError
            check_seen(before.unsaved, seen)
            review_id, revision = _split(stamp)
            if before.review:
                first_answer = before.review.blind
            else:
                is_blind = blind and revision == 0
                first_answer = BlindAnswer.model_validate(review, from_attributes=True) if is_blind else None
            review = review.model_copy(update={"id": review_id, "revision": revision + 1, "blind": first_answer})
            try:
                records.write_revision(self.store, self._with_source(review, before), picture)
            except ErasedError:
                self.unsaved.remove(review.image)  # it was kept before the case id said whose it is
                raise
        after = self.read(review.image)
        if not (after.review and records.says_the_same(after.review, review)):  # a rival took the revision
            raise OutdatedError
        self._delete_all_but(after.review.id, review.image)
        return after

    def delete(self, image: str, stamp: str, seen: str | None = None) -> Reading:
        """The review that `stamp` names, and the unsaved work."""
        before = self.read(image)
        if before.unsaved:  # or a request that is sent again would be refused for what it did the first time
            check_seen(before.unsaved, seen)
        if before.review:
            if before.stamp != stamp:
                raise OutdatedError
            self._delete_all_but(before.review.id, image)
            if not (is_first := before.review.id == self.first_id(image)):
                records.note_withdrawn(self.store, self.model, self.first_id(image))
            records.withdraw(self.store, self.model, *_split(stamp), only_image=image if is_first else "")
            if self.read(image).review:
                raise OutdatedError
        return self.discard(image)

    def keep(
        self,
        picture: Picture,
        answers: Answers,
        stamp: str,
        worklist: str | None,
        filename: str,
        seen: str | None = None,
    ) -> Reading:
        """Store unsaved work."""
        image = picture.checksum
        before = self.read(image)
        if before.stamp != stamp:
            raise OutdatedError
        if worklist and not self._shelf.item(worklist, image):
            worklist = None
        work = UnsavedWork(
            answers=answers, stamp=stamp, worklist=worklist, filename=filename, original=picture.original, time=now()
        )
        is_held = worklist or before.review or self.unsaved.holds_picture(image)
        if not answers.case_id.strip():
            check_filename(self.store, self.model, filename)
        undo = partial(self.unsaved.remove, image)
        with unless_erased(self.store, self.model, picture.checksums, answers.case_id, undo=undo):
            self.unsaved.write(image, work, None if is_held else picture.data, seen)
        return before.model_copy(update={"unsaved": work})

    def discard(self, image: str, seen: str | None = None) -> Reading:
        """The unsaved work. The review stays."""
        if seen is not None and (unsaved := self.read(image).unsaved):
            check_seen(unsaved, seen)
        self.unsaved.remove(image)
        return self.read(image)

    def picture(self, image: str, worklist: str | None = None) -> Picture:
        """From the worklist, the reviewer's unsaved work, or anyone's review."""
        if worklist and (picture := self._listed_picture(image, worklist)):
            return picture
        if found := self.unsaved.read(image):
            work = found[1]
            if work.worklist and (picture := self._listed_picture(image, work.worklist)):
                return picture
            with suppress(NotFoundError):
                return Picture(self.unsaved.picture(image), work.original)
        for name in self._index.refresh().ids_of(image):
            for review in records.read_indexed(self.store, self.model, [name]):
                with suppress(NotFoundError, DamagedError):
                    return Picture(records.read_picture(self.store, review), review.original)
        raise NotFoundError("The service does not keep this image. Open its file again.")

    def _with_source(self, review: StoredReview, before: Reading) -> StoredReview:
        """A review keeps the first file name and the first list that it is given. A list's name for a file leads."""
        earlier, unsaved = before.review, before.unsaved
        name = review.worklist or (unsaved.worklist if unsaved else None)
        item = self._shelf.item(name, review.image) if name else None
        filename = (earlier.filename if earlier else "") or (item.filename if item else "")
        if not filename:
            filename = review.filename or (unsaved.filename if unsaved else "")
            if not review.case_id:
                check_filename(self.store, self.model, filename)
        worklist = (earlier.worklist if earlier else None) or (name if item else None)
        return review.model_copy(update={"filename": filename, "worklist": worklist})

    def _listed_picture(self, image: str, name: str) -> Picture | None:
        with suppress(NotFoundError):  # the list is being deleted
            if item := self._shelf.item(name, image):
                return Picture(Worklist(self.store, self.model, name).picture(image), item.original)
        return None

    def _own_reviews(self, image: str) -> tuple[list[StoredReview], str]:
        """With the stamp for a first one. There are several only if a program saved them under ids of its own."""
        review_id = self.first_id(image)
        try:
            head, first = records.read_head(self.store, self.model, review_id)
        except DamagedError:
            head, first = self._index.latest(review_id), None
        chosen_ids = [name for name in self._own_ids(image) if name != review_id]
        own = self._mine(chosen_ids) + ([first] if first and _reader_of(first) == self.key else [])
        return sorted(own, key=lambda review: review.time), f"{review_id}.{(head or 0) - bool(first)}"

    def _own_ids(self, image: str) -> list[str]:
        """Only the record says whose a review with a program's id is. The index remembers it."""
        ids, first_id = self._index.ids_of(image), self.first_id(image)
        own = [first_id] if first_id in ids else []
        for name in _chosen(ids, image):
            if head := self._index.head(name):
                if head.reader is None:
                    head.reader = "".join(map(_reader_of, records.read_indexed(self.store, self.model, [name])))
                if head.reader == self.key:
                    own.append(name)
        return own

    def _mine(self, ids: list[str]) -> list[StoredReview]:
        reviews = records.read_indexed(self.store, self.model, ids)
        return sorted((review for review in reviews if _reader_of(review) == self.key), key=lambda review: review.time)

    def _delete_all_but(self, review_id: str, image: str) -> None:
        for name in self._own_ids(image):
            if name != review_id:
                records.delete_review(self.store, self.model, name)


def _chosen(ids: Iterable[str], image: str) -> list[str]:
    """Those that are nobody's first id for the image."""
    end = f"-{image[:8]}"
    return [name for name in ids if name[_HASH_IN_ID:] != end]


def _reader_of(review: Review) -> str:
    """A settlement is nobody's reading."""
    return "" if review.settles else reviewer_key(review.reviewer)


def _split(stamp: str) -> tuple[str, int]:
    review_id, _, revision = stamp.rpartition(".")
    return review_id, int(revision)
