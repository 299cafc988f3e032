"""What reviews say of a list of concepts, and where reviews of one image disagree."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from dcbm.data.concepts import UNKNOWN, Concept, CorrectionReader
from dcbm.errors import DCBMError
from dcbm.messages import Review


class ReviewReader:
    """Reads reviews against concepts that may have changed since. `unplaced` gathers the names that no longer fit."""

    def __init__(self, concepts: Sequence[Concept]) -> None:
        self._concepts, self._reader = concepts, CorrectionReader(concepts)
        self.unplaced: set[str] = set()

    def values(self, review: Review) -> NDArray[np.int8]:
        """UNKNOWN wherever the reviewer said nothing."""
        with suppress(DCBMError):
            return self._reader.read(review.concepts)
        fitting: dict[str, bool | str] = {}
        for name, value in review.concepts.items():
            try:
                self._reader.read(fitting | {name: value})
                fitting[name] = value
            except DCBMError:
                self.unplaced.add(name)
        return self._reader.read(fitting)

    def conflicts(self, same_image: Sequence[Review]) -> list[list[str]]:
        """For each review, a sentence on each other one that contradicts it."""
        values = [self.values(review) for review in same_image]
        found: list[list[str]] = [[] for _ in same_image]
        for one, other in permutations(range(len(same_image)), 2):
            opposed = (values[one] != values[other]) & (np.minimum(values[one], values[other]) != UNKNOWN)
            topics = ["the label"] * (same_image[one].label != same_image[other].label)
            topics += dict.fromkeys(
                repr(self._concepts[position].attribute) for position in np.flatnonzero(opposed).tolist()
            )
            if topics:
                rival = same_image[other]
                found[one].append(f"Review {rival.id}, by {rival.reviewer}, differs on {', '.join(topics)}.")
        return found


def oldest_first(reviews: Iterable[Review]) -> list[Review]:
    return sorted(reviews, key=lambda review: (review.time, review.model, review.id))


def by_image(reviews: Iterable[Review]) -> list[list[Review]]:
    """Reviews of one file, or of files that differ only in their metadata, share a list."""
    stored_as: dict[str, str] = {}  # another version of Pillow may write the same pixels as other bytes
    groups: dict[str, list[Review]] = {}
    for review in oldest_first(reviews):
        groups.setdefault(stored_as.setdefault(review.original, review.image), []).append(review)
    return list(groups.values())
