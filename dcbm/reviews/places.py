"""Where each reviewer is in a worklist, how far it has got, and which image comes next."""

from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel, Field

from dcbm.answers import InputValue
from dcbm.errors import DamagedError, NotFoundError
from dcbm.messages import WorklistSummary
from dcbm.reviews.index import index_of
from dcbm.reviews.questions import question_summaries
from dcbm.reviews.readings import Readings
from dcbm.reviews.series import Series
from dcbm.reviews.shelf import shelf_of
from dcbm.reviews.worklists import Worklist, WorklistManifest, worklists
from dcbm.store.base import Store
from dcbm.store.records import Record, now

HOLD = timedelta(minutes=30)  # for so long, an image that someone opened in a shared list is not handed to another

Status = Literal["open", "unsaved", "saved", "reviewed_by_another", "held_by_another"]

_TO_DO = ("open", "unsaved")


class Place(Record):
    FORMAT = "dcbm.place"

    position: int
    time: str


class ItemProgress(BaseModel):
    filename: str
    image: str
    status: Status
    done: bool
    done_by_another: bool = Field(description="Always false if everyone reads all.")


class Progress(WorklistSummary):
    position: int | None = Field(description="The reviewer's image, from 0. Null if none is left for them to do.")
    item: ItemProgress | None = Field(description="The image at `position`.")
    inputs: dict[str, InputValue] = Field(description="Those that the list has for the image at `position`.")


def summaries(store: Store, model: str, reviewer: str | None = None) -> list[WorklistSummary]:
    return [summary(worklist, reviewer) for worklist in worklists(store, model)] + question_summaries(store, model)


def summary(worklist: Worklist, reviewer: str | None = None) -> WorklistSummary:
    try:
        shelved = shelf_of(worklist.store, worklist.model).get(worklist.name)
    except (NotFoundError, DamagedError):  # listed all the same, so that its images can be deleted
        return WorklistSummary(name=worklist.name, total=0, done=0, everyone_reads_all=False, blind=False, created=None)
    if reviewer and shelved.manifest.everyone_reads_all:
        done = Readings(worklist.store, worklist.model, reviewer).reviewed_in(shelved)[0]
    else:
        done = set(filter(index_of(worklist.store, worklist.model).ids_of, shelved.positions))
    return _summary(worklist, shelved.manifest, len(done))


class Bookmark:
    """One reviewer's way through one worklist, from the state that it is in now."""

    def __init__(self, readings: Readings, name: str) -> None:
        self._worklist, self._key = Worklist(readings.store, readings.model, name), readings.key
        if not self._worklist.is_complete():  # a deletion is announced only once it has ended
            raise self._worklist.unknown()
        shelved = shelf_of(readings.store, readings.model).get(name)
        self._places = Series(readings.store, self._worklist.places)
        self._manifest, self._images = shelved.manifest, list(shelved.positions)
        # Places come first: a colleague saves and then moves on, so one of the two is seen.
        self._held = self._held_by_others()
        self._saved, by_others = readings.reviewed_in(shelved)
        self._done_by_others = set() if self._manifest.everyone_reads_all else by_others
        self._done = self._saved | self._done_by_others
        self._unsaved = set(readings.unsaved.images())

    def resume(self) -> Progress:
        """Where the reviewer was, unless a colleague has taken that image in the meantime."""
        found = self._places.latest(self._key, Place)
        position = found[1].position if found and found[1].position < len(self._images) else None
        if position is not None and self._status(position) in ("saved", *_TO_DO):
            return self.go_to(position)
        progress = self.go_on(-1 if position is None else position)
        return self._progress(position or 0) if progress.position is None else progress

    def go_to(self, position: int) -> Progress:
        if not 0 <= position < len(self._images):
            raise NotFoundError(f"The list has no such image. Positions go from 0 to {len(self._images) - 1}.")
        self._mark(position)
        return self._progress(position)

    def go_to_image(self, image: str) -> Progress:
        if image not in self._images:
            raise NotFoundError(f"The worklist {self._worklist.name!r} has no such image.")
        return self.go_to(self._images.index(image))

    def go_on(self, after: int) -> Progress:
        """To the next image that waits for this reviewer, starting over at the end."""
        count = len(self._images)
        for position in ((after + step) % count for step in range(1, count + 1)):
            if self._status(position) in _TO_DO:
                # Mark, then look: of two who take one image at the same moment, at least one sees the other.
                self._mark(position)
                self._held = self._held_by_others()
                if self._status(position) in _TO_DO:
                    return self._progress(position)
        if 0 <= after < count:
            self._mark(after)  # lets go of any image that was tried
        return self._progress(None)

    def items(self) -> list[ItemProgress]:
        return list(map(self._item, range(len(self._images))))

    def _mark(self, position: int) -> None:
        self._places.append(self._key, Place(position=position, time=now()))

    def _held_by_others(self) -> set[int]:
        if self._manifest.everyone_reads_all:
            return set()
        others = (
            self._places.latest(key, Place, head) for key, head in self._places.heads().items() if key != self._key
        )
        places = [found[1] for found in others if found]
        return {place.position for place in places if datetime.now(UTC) - datetime.fromisoformat(place.time) < HOLD}

    def _status(self, position: int) -> Status:
        image = self._images[position]
        if image in self._unsaved:
            return "unsaved"
        if image in self._saved:
            return "saved"
        if image in self._done:
            return "reviewed_by_another"
        return "held_by_another" if position in self._held else "open"

    def _item(self, position: int) -> ItemProgress:
        item = self._manifest.items[position]
        return ItemProgress(
            filename=item.filename,
            image=item.image,
            status=self._status(position),
            done=item.image in self._done,
            done_by_another=item.image in self._done_by_others,
        )

    def _progress(self, position: int | None) -> Progress:
        return Progress(
            **dict(_summary(self._worklist, self._manifest, len(self._done))),
            position=position,
            item=None if position is None else self._item(position),
            inputs={} if position is None else self._manifest.items[position].inputs,
        )


def _summary(worklist: Worklist, manifest: WorklistManifest, done: int) -> WorklistSummary:
    return WorklistSummary(
        name=worklist.name,
        total=len(manifest.items),
        done=done,
        everyone_reads_all=manifest.everyone_reads_all,
        blind=manifest.blind,
        created=manifest.created,
    )
