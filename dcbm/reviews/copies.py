"""Which reviews are of one picture, whichever copy of it each reviewer had.

Pictures are in the order of their first reviews. Each is compared with the nearest earlier one that looks the same and
has its case, or like it has none. Unless the two differ in some spot, it is a copy of that one. Reviews may come and go
in any order: only the pictures that a change can bear on are compared again.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import Generic, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from dcbm.data.holdout import case_key
from dcbm.data.likeness import SAME_GAP, Sketch, contrast, gaps
from dcbm.errors import DamagedError, NotFoundError
from dcbm.messages import Review

T = TypeVar("T")

# The distance of two signatures estimates that of their sketches. It is this much too long once in ten billion times.
_WIDTH, _SLACK = 64, 1.6
_ROUNDING = 0.1  # more than float32 loses of a squared distance
_NEAREST = 8  # by signature, whose sketches are then compared
_BATCH = 64
_SEVERAL_CASES = -1  # no hash is


@dataclass(frozen=True, order=True, slots=True)
class Entry(Generic[T]):
    """What grouping needs of a review, and whatever the caller `holds` for it. They sort oldest first."""

    time: str
    model: str
    id: str
    revision: int
    image: str
    original: str
    case: str
    signature: bytes | None = field(compare=False)  # None if its picture cannot be read
    holds: T = field(compare=False)

    @classmethod
    def of(cls, review: Review, sketch: Sketch | None, holds: T) -> Self:
        about = review.time, review.model, review.id, review.revision, review.image, review.original
        return cls(*about, case_key(review.case_id), None if sketch is None else _signature(sketch), holds)


@dataclass(slots=True)
class _Picture(Generic[T]):
    entries: list[Entry[T]]
    copy_of: str | None = None
    compared_with: tuple[str, ...] | None = ()  # None if one could not be read

    @property
    def cases(self) -> set[str]:
        return {entry.case for entry in self.entries if entry.case}


class ImageGroups(Generic[T]):
    """`sketch` and `differ` look at whole pictures, which is slow, so they are asked only about the nearest."""

    def __init__(self, sketch: Callable[[Entry[T]], Sketch], differ: Callable[[Entry[T], Entry[T]], bool]) -> None:
        self._sketch, self._differ = sketch, differ
        self._by_original: dict[str, list[Entry[T]]] = {}
        self._pictures: dict[str, _Picture[T]] = {}
        self._copies: dict[str, set[str]] = {}
        self._signatures = _Signatures()
        self._to_compare: set[str] = set()
        self._changed: set[str] = set()

    def replace(self, gone: Iterable[Entry[T]], new: Iterable[Entry[T]]) -> None:
        """It reads nothing, and so cannot fail. `settle` before asking about groups."""
        members = self._members(gone, new)
        moved = {image for image, entries in members.items() if self._moves(image, entries)}
        self._to_compare.update(self._signatures.later_lookalikes(moved))
        for image, entries in members.items():
            if entries:
                picture = self._pictures.setdefault(image, _Picture(entries))
                picture.entries = entries
                if entries[0].signature is None:
                    self._join(image, None)
                    picture.compared_with = ()
                self._signatures.put(image, entries[0], picture.cases)
            elif image in self._pictures:
                self._join(image, None)
                self._signatures.remove(image)
                del self._pictures[image]
        self._changed.update(members)
        self._to_compare |= moved
        if not self._pictures.keys() <= moved:
            self._to_compare.update(self._signatures.later_lookalikes(moved))

    def settle(self) -> set[str]:
        """Gives pictures of every group that has changed, and those that are gone. After a failure, call it again."""
        for image, lookalikes in self._signatures.earlier_lookalikes(self._to_compare):
            picture = self._pictures[image]
            nearest = self._nearest(picture, lookalikes)
            if (names := tuple(entry.image for entry in nearest)) != picture.compared_with:
                self._compare(picture, nearest, names)
            self._to_compare.discard(image)
        changed, self._changed, self._to_compare = self._changed, set(), set()
        return changed

    def first_of(self, image: str) -> str | None:
        """The earliest picture of its group. None if no review is of it."""
        while (picture := self._pictures.get(image)) and picture.copy_of:
            image = picture.copy_of
        return image if picture else None

    def first_for(self, entry: Entry[T]) -> str | None:
        return self.first_of(self._by_original[entry.original][0].image)

    def firsts(self) -> list[str]:
        """Oldest first."""
        found = (image for image, picture in self._pictures.items() if not picture.copy_of)
        return sorted(found, key=lambda image: self._pictures[image].entries[0])

    def group(self, first: str) -> list[Entry[T]]:
        """Oldest first."""
        images = [first]
        for image in images:
            images.extend(self._copies.get(image, ()))
        return sorted(entry for image in images for entry in self._pictures[image].entries)

    def _members(self, gone: Iterable[Entry[T]], new: Iterable[Entry[T]]) -> dict[str, list[Entry[T]]]:
        """The reviews that each changed picture has now.

        Another version of Pillow may write the same pixels as other bytes. So the reviews of one file all count for
        the picture of the first.
        """
        files: dict[str, set[Entry[T]]] = {}
        for entries, change in ((gone, set.discard), (new, set.add)):
            for entry in entries:
                if entry.original not in files:
                    files[entry.original] = set(self._by_original.get(entry.original, ()))
                change(files[entry.original], entry)
        members: dict[str, list[Entry[T]]] = {}
        for original, now in files.items():
            before, after = self._by_original.pop(original, []), sorted(now)
            for image in {entry.image for entry in before[:1] + after[:1] if entry.image not in members}:
                known = self._pictures[image].entries if image in self._pictures else []
                members[image] = [entry for entry in known if entry.original not in files]
            if after:
                self._by_original[original] = after
                members[after[0].image] += after
        return {image: sorted(entries) for image, entries in members.items()}

    def _moves(self, image: str, entries: list[Entry[T]]) -> bool:
        """Whether it comes, goes, or gets another place in the order or other cases."""
        known = self._pictures.get(image)
        return not (known and entries and (known.entries[0], known.cases) == (entries[0], _Picture(entries).cases))

    def _nearest(self, picture: _Picture[T], lookalikes: Iterable[tuple[float, str]]) -> list[Entry[T]]:
        found: list[tuple[float, Entry[T]]] = []
        cases = picture.cases
        for distance, image in lookalikes:
            if len(found) >= _NEAREST and distance > found[-1][0]:
                break
            other = self._pictures[image]
            if other.entries[0] < picture.entries[0] and (cases == other.cases or cases & other.cases):
                found.append((distance, other.entries[0]))
        return sorted(entry for _, entry in sorted(found)[:_NEAREST])

    def _compare(self, picture: _Picture[T], nearest: list[Entry[T]], names: tuple[str, ...]) -> None:
        own, copy_of, compared = picture.entries[0], None, None
        try:
            if nearest:
                found = gaps([self._sketch(own)], list(map(self._sketch, nearest)))[0]
                if found.min() <= SAME_GAP:
                    copy_of = (other := nearest[found.argmin()]).image
                    copy_of = None if self._differ(other, own) else copy_of
            compared = names
        except (DamagedError, NotFoundError):  # if only a picture is, the sketches have decided
            pass
        self._join(own.image, copy_of)
        picture.compared_with = compared

    def _join(self, image: str, copy_of: str | None) -> None:
        picture = self._pictures[image]
        if picture.copy_of:
            self._copies[picture.copy_of].discard(image)
            if not self._copies[picture.copy_of]:
                del self._copies[picture.copy_of]
        if copy_of:
            self._copies.setdefault(copy_of, set()).add(image)
        self._changed.update(filter(None, (image, picture.copy_of, copy_of)))
        picture.copy_of = copy_of


class _Signatures:
    """One row for each picture, so that a single product finds the few that may look like it."""

    _ROW = np.dtype([("square", "f4"), ("reach", "f4"), ("case", "i8"), ("time", "S32")])

    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._images: list[str] = []
        self._values, self._facts = np.empty((0, _WIDTH), np.float32), np.empty(0, self._ROW)

    def put(self, image: str, first: Entry[T], cases: set[str]) -> None:
        if first.signature is None:
            self.remove(image)
            return
        if (row := self._rows.setdefault(image, len(self._images))) == len(self._images):
            self._images.append(image)
        if row == len(self._facts):
            size = row + row // 2 + _BATCH
            self._values, self._facts = np.resize(self._values, (size, _WIDTH)), np.resize(self._facts, size)
        signature = np.frombuffer(first.signature, np.float32)
        self._values[row] = values = signature[:-1]
        case = _SEVERAL_CASES if len(cases) > 1 else hash(min(cases, default=""))
        self._facts[row] = values @ values, signature[-1], case, first.time.encode()

    def remove(self, image: str) -> None:
        if (row := self._rows.pop(image, None)) is not None and (last := self._images.pop()) != image:
            end = len(self._images)
            self._images[row], self._rows[last] = last, row
            self._values[row], self._facts[row] = self._values[end], self._facts[end]

    def earlier_lookalikes(self, images: Collection[str]) -> Iterator[tuple[str, Iterator[tuple[float, str]]]]:
        """For each, the pictures that it may be a copy of, with their distances, the nearest first."""
        for row, others in self._within_reach(images, of_others=False):
            others = others[self._facts["time"][others] <= self._facts["time"][row]]
            distances = np.square(self._values[others] - self._values[row]).sum(1)
            order = (at for at in np.argsort(distances) if distances[at] <= self._facts["reach"][row])
            yield self._images[row], ((float(distances[at]), self._images[others[at]]) for at in order)

    def later_lookalikes(self, images: Collection[str]) -> set[str]:
        """The pictures that may be copies of one of these."""
        times, found = self._facts["time"], set[int]()
        for row, others in self._within_reach(images, of_others=True):
            found.update(others[times[others] >= times[row]].tolist())
        return {self._images[row] for row in found}

    def _within_reach(self, images: Collection[str], of_others: bool) -> Iterator[tuple[int, NDArray[np.intp]]]:
        rows, size = [self._rows[image] for image in images if image in self._rows], len(self._images)
        if not rows:
            return
        values, cases = self._values[:size], self._facts["case"]
        squares, reaches = self._facts["square"][:size], self._facts["reach"][:size] + _ROUNDING
        # |a - b|² <= reach, rearranged so that each pair takes one subtraction and one comparison.
        theirs, ours = ((squares - reaches) / 2, squares / 2) if of_others else (squares / 2, (squares - reaches) / 2)
        for start in range(0, len(rows), _BATCH):
            batch = rows[start : start + _BATCH]
            for row, products in zip(batch, values[batch] @ values.T, strict=True):
                others = np.flatnonzero(products - theirs >= ours[row])
                if cases[row] != _SEVERAL_CASES:
                    others = others[(cases[others] == cases[row]) | (cases[others] == _SEVERAL_CASES)]
                yield row, others


def _signature(sketch: Sketch) -> bytes:
    """Sums of its values with random signs, and last the squared distance within which it may be another's copy."""
    sums = _signs(sketch.size) @ (sketch.ravel().astype(np.float32) - 128)  # whole numbers, so exact on any machine
    reach = (_SLACK * SAME_GAP * contrast([sketch])[0, 0]) ** 2
    return np.append(sums / np.sqrt(_WIDTH * sketch.size), reach).astype(np.float32).tobytes()


@cache
def _signs(size: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (_WIDTH, size))
