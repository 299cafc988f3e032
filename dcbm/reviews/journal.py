"""The latest changes to a model's reviews and worklists, so that nobody need list them all to learn what is new.

An entry only says where to look. The records stay the truth, and whoever has lost the thread lists them again.
Entries are numbered without gaps and removed lowest first. So while the last one that a reader saw is still there,
every later one is too.
"""

import secrets
from contextlib import suppress
from itertools import count
from typing import Literal, NamedTuple

from dcbm.errors import DamagedError, NotFoundError
from dcbm.store.base import Store
from dcbm.store.records import Record, parse_record, write_record
from dcbm.store.versions import check_name

KEPT = 800  # with those that await trimming, one page of a bucket's listing
TRIMMED_AT_ONCE = 100

Kind = Literal["review", "worklist", "erasure"]


class Change(Record):
    FORMAT = "dcbm.change"

    kind: Kind
    name: str  # a review's id, or a worklist's name
    revision: int
    token: str  # tells it from another entry under its number, as in a workspace that was restored


class Position(NamedTuple):
    """The last entry that a reader saw. Number 0 stands for an empty journal."""

    number: int
    entry: bytes


class Journal:
    def __init__(self, store: Store, model: str) -> None:
        self._store, self._folder = store, f"reviews/{check_name(model)}/changes"
        self._last_seen = 0

    def announce(self, kind: Kind, name: str = "", revision: int = 0) -> int:
        """Call it after the change. Gives the entry's number."""
        change, number = Change(kind=kind, name=name, revision=revision, token=secrets.token_hex(8)), self._last_seen
        while True:
            number = (number or max(self._numbers(), default=0)) + 1
            if not write_record(self._store, self._key(number), change):
                continue
            if self._store.exists(self._key(number - 1)):
                break
            self._remove_below(number)  # as in a journal that was restored: no reader may be left waiting below a gap
            if [number] == self._numbers()[-1:]:
                break
            self._store.delete(self._key(number))  # the number was free because it had been trimmed
            number = 0
        self._last_seen = number
        if number % TRIMMED_AT_ONCE == 0:
            self._remove_below(number - KEPT)
        return number

    def start_afresh(self) -> None:
        """After an erasure. An id may name a patient, so no entry stays, and every reader drops what it knew."""
        self._remove_below(self.announce("erasure"))

    def names_anything(self) -> bool:
        numbers = self._numbers()
        with suppress(DamagedError, NotFoundError):
            return bool(numbers) and (len(numbers) > 1 or self._parsed(self._at(numbers[0])).kind != "erasure")
        return True

    def end(self) -> Position:
        while numbers := self._numbers():
            with suppress(NotFoundError):
                self._last_seen = numbers[-1]
                return self._at(numbers[-1])
        return Position(0, b"")

    def after(self, start: Position) -> tuple[list[Change], Position] | None:
        """The later changes, and the position after them. None if some may be missing."""
        if not start.number:
            return None if self._numbers() else ([], start)
        read = [start]
        with suppress(NotFoundError):
            for number in count(start.number + 1):
                read.append(self._at(number))
        with suppress(DamagedError, NotFoundError):
            changes = list(map(self._parsed, read[1:]))
            if self._at(start.number) == start and all(change.kind != "erasure" for change in changes):
                self._last_seen = read[-1].number
                return changes, read[-1]
        return None

    def _remove_below(self, limit: int) -> None:
        for number in self._numbers():
            if number < limit:
                self._store.delete(self._key(number))

    def _numbers(self) -> list[int]:
        return sorted(int(name.partition(".")[0]) for name in self._store.children(self._folder))

    def _at(self, number: int) -> Position:
        return Position(number, self._store.read(self._key(number)))

    def _parsed(self, position: Position) -> Change:
        return parse_record(position.entry, Change, f"{self._key(position.number)} in the workspace {self._store.uri}")

    def _key(self, number: int) -> str:
        return f"{self._folder}/{number}.change"


def journal_of(store: Store, model: str) -> Journal:
    return store.shared(Journal, model)


def announce_worklist(store: Store, model: str, name: str) -> None:
    """Call it after a list's manifest was written or removed."""
    journal_of(store, model).announce("worklist", name)
