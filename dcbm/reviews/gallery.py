"""All reviews of a model by image, kept up to date for a service."""

import threading
import zlib
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from dcbm.data.likeness import Sketch
from dcbm.errors import NotFoundError
from dcbm.messages import Review
from dcbm.reviews.conflicts import entry_of, pictures_differ, sketch_of
from dcbm.reviews.copies import Entry, ImageGroups
from dcbm.reviews.index import ChangeLog, index_of
from dcbm.reviews.records import StoredReview, read_head, read_indexed
from dcbm.store.base import Store

_READ_AT_ONCE = 500


class Packed(NamedTuple):
    """A review without its sketch, in a tenth of the memory."""

    data: bytes
    is_settlement: bool

    @classmethod
    def of(cls, review: StoredReview) -> "Packed":
        return cls(zlib.compress(review.model_dump_json(exclude={"sketch"}).encode(), 1), bool(review.settles))

    def review(self) -> Review:
        return Review.model_validate_json(zlib.decompress(self.data))


Group = list[Entry[Packed]]  # the reviews of one image, oldest first


class Changes(NamedTuple):
    tick: int  # to ask with next
    groups: dict[str, Group]  # by first picture. An empty one is gone, or has become part of another
    is_everything: bool


class Gallery:
    """Each question first reads the reviews that have changed. The first question reads them all."""

    def __init__(self, store: Store, model: str) -> None:
        self._store, self._model, self._index = store, model, index_of(store, model)
        self._lock, self._changed = threading.Lock(), ChangeLog()
        self._tick: int | None = None
        self._entries: dict[str, Entry[Packed]] = {}
        self._groups = self._no_groups()

    def since(self, tick: int | None) -> Changes:
        with self._lock:
            self._update()
            tick, images = self._changed.since(tick)
            firsts = self._groups.firsts() if images is None else filter(None, set(map(self._groups.first_of, images)))
            groups = {first: self._groups.group(first) for first in firsts}
            return Changes(tick, {image: [] for image in images or ()} | groups, images is None)

    def group_of(self, image: str) -> Group:
        """Empty if no review is of it."""
        with self._lock:
            self._update()
            first = self._groups.first_for(own[0]) if (own := self._exactly(image)) else None
            return self._groups.group(first) if first else []

    def without_copies(self, images: Iterable[str]) -> dict[str, Group]:
        """The reviews of just these pictures."""
        with self._lock:
            self._update()
            return {image: self._exactly(image) for image in images}

    def _exactly(self, image: str) -> Group:
        return sorted(self._entries[name] for name in self._index.ids_of(image) if name in self._entries)

    def _update(self) -> None:
        tick, ids = self._index.refresh().changed_ids.since(self._tick)
        if ids is None:  # as after an erasure, of which nothing may stay here
            self._tick, self._entries, self._groups = None, {}, self._no_groups()
            self._changed.reset()
        if ids is None or ids:
            new = self._read(self._index.ids() if ids is None else ids)
            self._groups.replace([self._entries.pop(name) for name in ids or () if name in self._entries], new)
            self._entries.update((entry.id, entry) for entry in new)
        self._tick = tick
        self._changed.add(self._groups.settle())

    def _read(self, ids: Iterable[str]) -> Group:
        left, entries = iter(ids), []
        while some := list(islice(left, _READ_AT_ONCE)):
            entries += [
                entry_of(self._store, own, Packed.of(own)) for own in read_indexed(self._store, self._model, some)
            ]
        return entries

    def _no_groups(self) -> ImageGroups[Packed]:
        return ImageGroups(self._sketch, lambda one, other: pictures_differ(self._store, one, other))

    def _sketch(self, entry: Entry[Packed]) -> Sketch:
        review = read_head(self._store, self._model, entry.id, entry.revision)[1]
        if not review or review.image != entry.image:
            raise NotFoundError(f"The review {entry.id} was deleted.")
        return sketch_of(self._store, review)


def gallery_of(store: Store, model: str) -> Gallery:
    return store.shared(Gallery, model)


def reviews_in(group: Group) -> list[Review]:
    return [entry.holds.review() for entry in group]
