"""What reviews say of a list of concepts, and where reviews of one image disagree."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.concepts import FALSE, TRUE, UNKNOWN, Concept, CorrectionReader, attributes
from dcbm.data.decoding import decode_image
from dcbm.data.likeness import Sketch, differs_in_a_spot
from dcbm.errors import DamagedError, DCBMError, NotFoundError
from dcbm.messages import BlindAnswer, Review
from dcbm.reviews.copies import Entry, ImageGroups
from dcbm.reviews.files import PictureFile
from dcbm.reviews.pictures import sketch, sketch_from_text
from dcbm.reviews.records import StoredReview, read_picture, read_picture_file
from dcbm.store.base import Store

R = TypeVar("R", bound=Review)
T = TypeVar("T")

_MAX_RIVALS_NAMED = 5


class ReviewReader:
    """Reads reviews against concepts that may have changed since. `unplaced` gathers the names that no longer fit."""

    def __init__(self, concepts: Sequence[Concept]) -> None:
        self._concepts, self._reader = concepts, CorrectionReader(concepts)
        self.attributes = attributes(concepts)
        self.unplaced: set[str] = set()

    def values(self, review: Review | BlindAnswer) -> NDArray[np.int8]:
        """UNKNOWN wherever the reviewer said nothing, or was unsure."""
        said = {name: value for name, value in review.concepts.items() if name not in review.unsure}
        with suppress(DCBMError):
            return self._reader.read(said)
        fitting: dict[str, bool | str] = {}
        for name, value in said.items():
            try:
                self._reader.read(fitting | {name: value})
                fitting[name] = value
            except DCBMError:
                self.unplaced.add(name)
        return self._reader.read(fitting)

    def in_words(self, review: Review, attribute: str) -> str | None:
        if (value := review.concepts.get(attribute)) is None:
            members = (self._concepts[member] for member in self.attributes[attribute])
            return ", ".join(f"not {each.value}" for each in members if each.name in review.concepts) or None
        word = value if isinstance(value, str) else "yes" if value else "no"
        return f"{word} (unsure)" if attribute in review.unsure else word

    def disputed(self, same_image: Sequence[Review]) -> list[str]:
        """The attributes on which some two of the reviews contradict each other."""
        return self._contradictions(np.array([self.values(review) for review in same_image]))

    def disagree(self, same_image: Sequence[Review]) -> bool:
        """Whether a disagreement is left that no settlement covers."""
        reviews = standing(same_image)
        return len({review.label for review in reviews}) > 1 or bool(self.disputed(reviews))

    def joined(self, same_image: Sequence[Review]) -> NDArray[np.int8]:
        """All that reviews say together. Overruled ones count where they agree and the others are silent."""
        told = np.max([self.values(review) for review in standing(same_image)], axis=0)
        by_anyone = np.max([self.values(review) for review in same_image], axis=0)
        disputed = set(self.disputed(same_image))
        for attribute, members in self.attributes.items():
            if attribute not in disputed:
                told[members] = by_anyone[members]
        return told

    def conflicts(self, same_image: Sequence[Review]) -> list[list[str]]:
        """For each review, a sentence on each of the first few that contradict it, and one that counts the rest."""
        reviews = standing(same_image)
        values = np.array([self.values(review) for review in reviews])
        found = {}
        for one, rivals in enumerate(_rivals([review.label for review in reviews], values)):
            sentences: list[str] = []
            while rivals and len(sentences) < _MAX_RIVALS_NAMED:
                other = (rivals & -rivals).bit_length() - 1
                rivals &= rivals - 1
                rival = reviews[other]
                topics = ["the label"] * (reviews[one].label != rival.label)
                topics += map(repr, self._contradictions(values[[one, other]]))
                sentences.append(f"Review {rival.id}, by {rival.reviewer}, differs on {', '.join(topics)}.")
            if rivals:
                sentences.append(f"It also conflicts with {counted(rivals.bit_count(), 'more review')}.")
            found[reviews[one].model, reviews[one].id] = sentences
        return [found.get((review.model, review.id), []) for review in same_image]

    def _contradictions(self, values: NDArray[np.int8]) -> list[str]:
        opposed = (values == TRUE).any(0) & (values == FALSE).any(0)
        return list(dict.fromkeys(self._concepts[position].attribute for position in np.flatnonzero(opposed).tolist()))


def standing(same_image: Sequence[R]) -> list[R]:
    """Those that no settlement overrules. A review that was changed after the settlement stands again."""
    overruled = {(review.model, stamp) for review in same_image for stamp in review.settles}
    return [review for review in same_image if (review.model, review.stamp) not in overruled]


def by_image(store: Store, reviews: Iterable[StoredReview]) -> list[list[StoredReview]]:
    """Reviews of one picture share a list, oldest first, whichever copy of it each reviewer had."""
    groups = ImageGroups[StoredReview](lambda entry: sketch_of(store, entry.holds), partial(pictures_differ, store))
    groups.replace((), (entry_of(store, review, review) for review in reviews))
    groups.settle()
    return [[entry.holds for entry in groups.group(first)] for first in groups.firsts()]


def entry_of(store: Store, review: StoredReview, holds: T) -> Entry[T]:
    with suppress(DamagedError, NotFoundError):
        return Entry.of(review, sketch_of(store, review), holds)
    return Entry.of(review, None, holds)


def pictures_differ(store: Store, *pair: Entry[T]) -> bool:
    files = (read_picture_file(store, own.model, PictureFile(own.image, own.id, own.revision)) for own in pair)
    return differs_in_a_spot(*map(decode_image, files))


def sketch_of(store: Store, review: StoredReview) -> Sketch:
    return sketch_from_text(review.sketch) if review.sketch else sketch(read_picture(store, review))


def _rivals(labels: list[str], values: NDArray[np.int8]) -> list[int]:
    """For each review, those that contradict it, as the bits of a number. No pair of reviews is compared."""
    everyone = (1 << len(labels)) - 1
    with_label: dict[str, int] = {}
    saying: dict[tuple[int, int], int] = {}
    answers = [[(int(at), int(row[at])) for at in np.flatnonzero(row != UNKNOWN)] for row in values]
    for review, (label, said) in enumerate(zip(labels, answers, strict=True)):
        with_label[label] = with_label.get(label, 0) | 1 << review
        for answer in said:
            saying[answer] = saying.get(answer, 0) | 1 << review
    found = []
    for label, said in zip(labels, answers, strict=True):
        rivals = everyone ^ with_label[label]
        for concept, value in said:
            rivals |= saying.get((concept, 1 - value), 0)
        found.append(rivals)
    return found
