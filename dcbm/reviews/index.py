"""Which reviews a model has, and of which images. It is listed once, and then follows the journal.

A writer creates a revision, announces it, and only then removes the earlier ones. So after a `refresh` the index knows
of every change that was acknowledged, by whichever process.
"""

import json
import threading
import time
from collections import Counter, deque
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Self

from dcbm.errors import DCBMError, NotFoundError, StoreError
from dcbm.reviews.files import images_at, review_series
from dcbm.reviews.journal import Change, Position, journal_of
from dcbm.store.base import Store

CHECK_SECONDS = 3600.0  # between two listings, which find what nobody announced, such as files that were copied in

_LOGGED = 100_000
_MOST_LOOKED_UP = 100  # with more differences from a listing, starting afresh is quicker


class ChangeLog:
    """Names that have changed, for followers who each remember the last `tick` that they saw."""

    def __init__(self) -> None:
        self._tick, self._names, self._lock = 0, deque[str](maxlen=_LOGGED), threading.Lock()

    def add(self, names: Iterable[str]) -> None:
        with self._lock:
            for name in names:
                self._names.append(name)
                self._tick += 1

    def reset(self) -> None:
        with self._lock:
            self._names.clear()
            self._tick += 1

    def since(self, tick: int | None) -> tuple[int, set[str] | None]:
        """The tick to ask with next, and the names; or None for them if anything may have changed."""
        with self._lock:
            if tick is None or self._tick - tick > len(self._names):
                return self._tick, None
            return self._tick, set(islice(reversed(self._names), self._tick - tick))


@dataclass(slots=True)
class Head:
    """The highest revision of an id."""

    revision: int
    image: str | None  # None for a withdrawal
    reader: str | None = None  # whose reading it is, once someone has had to read the record for that


class ReviewIndex:
    def __init__(self, store: Store, model: str) -> None:
        self.changed_ids, self.changed_images = ChangeLog(), ChangeLog()
        self._store, self._model = store, model
        self._journal, self._series = journal_of(store, model), review_series(store, model)
        self._lock = threading.RLock()
        self._position: Position | None = None
        self._heads: dict[str, Head] = {}
        self._ids: dict[str, tuple[str, ...]] = {}  # by image
        self._listings, self._listed_at = 0, time.monotonic()
        self._list_changes = Counter[str]()

    def refresh(self) -> Self:
        """Two requests to the store, and two more for each change."""
        start = self._position
        news = self._journal.after(start) if start else None
        with self._lock:
            while True:
                if self._position is not start:  # another thread went ahead, or this one has listed
                    start = self._position
                    news = self._journal.after(start) if start else None
                if news:
                    break
                self._list()
            self._follow(news[0])
            self._position = news[1]
            if time.monotonic() - self._listed_at > CHECK_SECONDS:
                self._listed_at = time.monotonic()
                threading.Thread(target=self.check, daemon=True).start()
        return self

    def head(self, review_id: str) -> Head | None:
        with self._lock:
            return self._heads.get(review_id)

    def ids(self) -> list[str]:
        """Withdrawn ones included."""
        with self._lock:
            return list(self._heads)

    def images(self) -> list[str]:
        with self._lock:
            return list(self._ids)

    def ids_of(self, image: str) -> tuple[str, ...]:
        with self._lock:
            return self._ids.get(image, ())

    def worklist_state(self, name: str) -> tuple[int, int]:
        """While this stays the same, so does the list's manifest."""
        with self._lock:
            return self._listings, self._list_changes[name]

    def latest(self, review_id: str) -> int | None:
        """An id's highest revision, also if its writer was killed before it could announce it."""
        head = self.refresh().head(review_id)
        following = (head.revision + 1,) if head else (0, 1)
        if any(self._store.exists(self._series.key(review_id, revision)) for revision in following):
            return self.look_up(review_id)
        return head.revision if head else None

    def look_up(self, review_id: str) -> int | None:
        """The same from a listing, where the index has proved wrong. Other processes are told."""
        with self._lock:
            known = self.refresh().head(review_id)
            found = self._list_one(review_id)
        revision = found.revision if found else None
        if (either := found or known) and revision != (known.revision if known else None):
            with suppress(StoreError):  # a workspace that is full can still be read
                self._journal.announce("review", review_id, either.revision)
        return revision

    def check(self) -> None:
        """Compare with a listing. No request waits for it, and a store that fails is reported by the requests."""
        with suppress(DCBMError):
            listed = self._series.heads()
            with self._lock:
                self._listings += 1
                known = {name: head.revision for name, head in self._heads.items()}
                differing = {name for name, _ in listed.items() ^ known.items()}
                if len(differing) > _MOST_LOOKED_UP:
                    self._position = None
                    return
            for review_id in differing:
                self.look_up(review_id)

    def _list(self) -> None:
        self._position, position = None, self._journal.end()  # first, so that what changes meanwhile comes after it
        heads = self._series.heads()
        images = images_at(self._store, self._model, heads)
        self._heads, self._ids = {}, {}
        for review_id, revision in heads.items():
            self._set(review_id, Head(revision, images.get(review_id)))
        self.changed_ids.reset()
        self.changed_images.reset()
        self._list_changes.clear()
        self._position, self._listings, self._listed_at = position, self._listings + 1, time.monotonic()

    def _follow(self, changes: list[Change]) -> None:
        """Writers may announce in another order than they wrote, so the record decides."""
        self._list_changes.update(change.name for change in changes if change.kind == "worklist")
        highest = dict(sorted((change.name, change.revision) for change in changes if change.kind == "review"))
        for review_id, revision in highest.items():
            if (known := self._heads.get(review_id)) and known.revision > revision:
                continue
            if (head := self._read(review_id, revision)) or not revision:
                self._change(review_id, head)
            else:
                self._list_one(review_id)

    def _list_one(self, review_id: str) -> Head | None:
        head = None
        while not head and (revision := self._series.head(review_id)) is not None:
            head = self._read(review_id, revision)
        self._change(review_id, head)
        return head

    def _read(self, review_id: str, revision: int) -> Head | None:
        try:
            return Head(revision, image_in(self._store.read(self._series.key(review_id, revision))))
        except NotFoundError:
            return None

    def _change(self, review_id: str, head: Head | None) -> None:
        before = self._set(review_id, head)
        self.changed_ids.add([review_id])
        self.changed_images.add({each.image for each in (before, head) if each and each.image})

    def _set(self, review_id: str, head: Head | None) -> Head | None:
        """Gives what it replaces."""
        if (before := self._heads.pop(review_id, None)) and before.image:
            others = tuple(name for name in self._ids.pop(before.image) if name != review_id)
            if others:
                self._ids[before.image] = others
        if head:
            self._heads[review_id] = head
            if head.image:
                self._ids[head.image] = (*self._ids.get(head.image, ()), review_id)
        return before


def index_of(store: Store, model: str) -> ReviewIndex:
    """The one that all users of this store share. `refresh` it before asking."""
    return store.shared(ReviewIndex, model)


def image_in(record: bytes) -> str | None:
    """None for a withdrawal, and for a record that is too damaged to say."""
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        if isinstance(image := json.loads(record)["body"]["image"], str) and len(bytes.fromhex(image)) == 32:
            return image
    return None
