"""Things that change, in a store that can only create and delete.

Each change is a new file NAME.N.json, and the highest N counts. Creating that file is the one step that makes the
change, and only one writer can take it. Removing the lower numbers is tidying, which may be cut short at no cost.
"""

import re
from dataclasses import dataclass
from typing import TypeVar

from dcbm.errors import DamagedError, NotFoundError
from dcbm.store.base import Store
from dcbm.store.records import Record, read_record, write_record

R = TypeVar("R", bound=Record)

_FILE = re.compile(r"([A-Za-z0-9][A-Za-z0-9_-]*)(?:\.([0-9]+))?\.json")


def numbered(name: str, number: int) -> str:
    """Number 0 is the bare name."""
    return f"{name}.{number}" if number else name


@dataclass(frozen=True)
class Series:
    store: Store
    folder: str

    def key(self, name: str, number: int) -> str:
        return f"{self.folder}/{numbered(name, number)}.json"

    def heads(self) -> dict[str, int]:
        """The highest number of each name."""
        return dict(sorted(self._files()))

    def head(self, name: str) -> int | None:
        return max(self._numbers(name), default=None)

    def latest(self, name: str, kind: type[R], listed: int | None = None) -> tuple[int, R] | None:
        """`listed` is its highest number, if the caller has just listed it."""
        number = self.head(name) if listed is None else listed
        while number is not None:
            try:
                return number, read_record(self.store, self.key(name, number), kind)
            except NotFoundError:  # replaced since it was listed
                number = self.head(name)
            except DamagedError:
                break
        return None

    def append(self, name: str, record: Record) -> None:
        """For what the last writer may simply overwrite."""
        number = (self.head(name) or 0) + 1
        while not write_record(self.store, self.key(name, number), record):
            number += 1
        self.remove(name, up_to=number - 1)

    def remove(self, name: str, up_to: int) -> None:
        """The lowest first, so that an interruption brings no earlier state back."""
        for number in self._numbers(name):
            if number <= up_to:
                self.store.delete(self.key(name, number))

    def _numbers(self, name: str) -> list[int]:
        return sorted(number for found, number in self._files(f"{name}.") if found == name)

    def _files(self, start: str = "") -> list[tuple[str, int]]:
        matches = map(_FILE.fullmatch, self.store.starting_with(self.folder, start))
        return [(match[1], int(match[2] or 0)) for match in matches if match]
