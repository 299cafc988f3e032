"""The last imported version of a dataset, with reviews added to its training rows.

A merge always starts from the import, never from an earlier merge, so a review that was deleted or has since been
contradicted leaves the next version.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from dcbm.data.concepts import TRUE, UNKNOWN, attributes
from dcbm.data.dataset import Dataset, OvertakenError, earlier_splits, load_dataset, save_dataset
from dcbm.data.erasures import Erased, read_erased
from dcbm.data.images import put_image
from dcbm.data.importing.spelling import UNKNOWN_WORDS, fold, listing
from dcbm.data.marks import Mark, Marks
from dcbm.data.scans import Rendering
from dcbm.errors import DamagedError, NotFoundError
from dcbm.progress import progress
from dcbm.reviews.conflicts import ReviewReader, by_image, standing
from dcbm.reviews.copies import SAME_GAP, SUSPECT_GAP, Sketch, find_copies, sketch
from dcbm.reviews.records import StoredReview, read_picture, read_reviews
from dcbm.store.base import Store
from dcbm.store.claims import adding
from dcbm.store.versions import VersionIndex
from dcbm.words import counted

Fate = Literal["added", "updated", "held_out", "conflict", "unusable"]

_SCHEME = "review://"  # no imported path holds two slashes in a row


@dataclass
class ReviewedImage:
    reviews: list[StoredReview]
    fate: Fate = "added"
    reason: str | None = None
    rows: list[int] = field(default_factory=list)  # the training rows that hold it already
    sketch: Sketch | None = None

    @property
    def merged(self) -> bool:
        return self.fate in ("added", "updated")

    @property
    def label(self) -> str:
        return standing(self.reviews)[0].label

    @property
    def checksums(self) -> set[str]:
        return {checksum for review in self.reviews for checksum in (review.image, review.original)}

    @property
    def cases(self) -> list[str]:
        return [r.case_id for r in self.reviews if r.case_id and fold(r.case_id) not in UNKNOWN_WORDS]

    @property
    def path(self) -> str:
        return " ".join(f"{_SCHEME}{review.model}/{review.id}" for review in self.reviews)

    def leave_out(self, fate: Fate, reason: str) -> None:
        self.fate, self.reason = fate, reason


@dataclass(frozen=True)
class Merge:
    newest: int  # the dataset's version when this was planned
    base: Dataset
    dataset: Dataset  # not stored yet
    images: list[ReviewedImage]
    warnings: list[str]


def plan_merge(store: Store, name: str, model: str) -> Merge:
    """Takes the reviews of `model`, and of any other model whose reviews are in the dataset. Writes nothing."""
    newest = load_dataset(store, name)
    base, models = _last_import(store, newest)
    reviews = [review for each in {model, *models} for review in read_reviews(store, each)]
    images = [ReviewedImage(group) for group in by_image(store, reviews)]
    reader = ReviewReader(base.concepts)
    _leave_out_erased(read_erased(store), name, images)
    _leave_out_held(store, base, [image for image in images if image.merged])
    _find_training_rows(store, base, [image for image in images if image.merged])
    images = _joined_by_row(images)
    for image in (image for image in images if image.merged):
        _judge(base, reader, image)
    merged = [image for image in images if image.merged]
    return Merge(newest.version, base, _with_reviews(base, reader, merged), images, _warnings(base, reader, merged))


def store_merge(store: Store, name: str, model: str) -> tuple[Merge, Dataset]:
    """A merge is planned against the version that it follows, and planned again if another came between."""
    with adding(store, "images", name, f"a merge into {name}"):
        while True:
            merge = plan_merge(store, name, model)
            added = [image for image in merge.images if image.fate == "added"]
            for image in progress("Storing images", added, unit="image"):
                put_image(store, read_picture(store, image.reviews[0]))
            with suppress(OvertakenError):
                return merge, save_dataset(store, merge.dataset, after=merge.newest)


def is_merged(dataset: Dataset) -> bool:
    return any(path.startswith(_SCHEME) for path in dataset.paths)


def _last_import(store: Store, newest: Dataset) -> tuple[Dataset, set[str]]:
    """With the models whose reviews were merged after it."""
    dataset, models, versions = newest, set(), VersionIndex(store, "dataset").versions(newest.name)
    while sources := [source for path in dataset.paths if path.startswith(_SCHEME) for source in path.split()]:
        models |= {source.removeprefix(_SCHEME).partition("/")[0] for source in sources}
        dataset = load_dataset(store, f"{dataset.name}@{versions[versions.index(dataset.version) - 1]}")
    return dataset, models


def _leave_out_erased(erased: Erased, name: str, images: list[ReviewedImage]) -> None:
    for image in images:
        if erased.has(*image.checksums) or any(erased.has_subject(name, case) for case in image.cases):
            image.leave_out(
                "unusable", "Its subject was erased. Run that `dcbm erase` again, to remove this review too."
            )


def _leave_out_held(store: Store, base: Dataset, images: list[ReviewedImage]) -> None:
    """Rows that an earlier version held out count too, since they return to their split when imported again."""
    earlier, rows = earlier_splits(store, base.name), np.flatnonzero(base.splits != "train").tolist()
    held = {image: split for image, split in earlier.images.items() if split != "train"}
    held |= {base.images[row]: str(base.splits[row]) for row in rows}
    cases = {fold(subject): split for subject, split in earlier.subjects.items() if split != "train"}
    cases |= {fold(base.subjects[row]): str(base.splits[row]) for row in rows} if base.subjects else {}
    for image, checksum in _held_twins(store, images, held, base.rendering):
        image.leave_out("held_out", f"The image is in the {held[checksum]} split.")
        cases = {fold(case): held[checksum] for case in image.cases} | cases
    for image in images:
        if image.merged and (case := next((case for case in image.cases if fold(case) in cases), None)):
            image.leave_out("held_out", f"The case {case!r} is in the {cases[fold(case)]} split.")


def _held_twins(
    store: Store, images: list[ReviewedImage], held: dict[str, str], rendering: Rendering
) -> list[tuple[ReviewedImage, str]]:
    twins = []
    for image in progress("Reading reviews", images, unit="image"):
        if same := image.checksums & held.keys():
            twins.append((image, min(same)))
            continue
        try:
            image.sketch = sketch(read_picture(store, image.reviews[0]))
        except (DamagedError, NotFoundError) as error:
            image.leave_out("unusable", str(error))
    return twins + _copies(store, images, list(held), rendering, SUSPECT_GAP)


def _find_training_rows(store: Store, base: Dataset, images: list[ReviewedImage]) -> None:
    training: dict[str, list[int]] = {}
    for row in base.rows_of("train").tolist():
        training.setdefault(base.images[row], []).append(row)
    for image in images:
        image.rows = sorted(row for checksum in image.checksums for row in training.get(checksum, ()))
    unplaced = [image for image in images if not image.rows]
    for image, checksum in _copies(store, unplaced, list(training), base.rendering, SAME_GAP):
        image.rows = training[checksum]


def _copies(
    store: Store, images: list[ReviewedImage], stored: list[str], rendering: Rendering, max_gap: float
) -> list[tuple[ReviewedImage, str]]:
    sketched = [(image, image.sketch) for image in images if image.sketch is not None]
    found = find_copies(store, [pixels for _, pixels in sketched], stored, rendering, max_gap)
    return [(image, copy) for (image, _), copy in zip(sketched, found, strict=True) if copy]


def _joined_by_row(images: list[ReviewedImage]) -> list[ReviewedImage]:
    """Two copies may each be near enough to one training row, and not to each other."""
    joined: list[ReviewedImage] = []
    by_row: dict[int, ReviewedImage] = {}
    for image in images:
        if image.rows and (first := by_row.setdefault(image.rows[0], image)) is not image:
            first.reviews += image.reviews
        else:
            joined.append(image)
    return joined


def _judge(base: Dataset, reader: ReviewReader, image: ReviewedImage) -> None:
    label = image.label
    if reader.disagree(image.reviews):
        ids = listing(review.id for review in image.reviews)
        image.leave_out("conflict", f"The reviews of this image disagree ({ids}). See: dcbm feedback list --conflicts")
    elif label not in base.classes:
        image.leave_out("unusable", f"{base.reference} has no class {label!r}.")
    elif image.rows:
        before = base.classes[base.labels[image.rows[0]]]
        image.fate, image.reason = "updated", None if before == label else f"Its label was {before!r}."


def _with_reviews(base: Dataset, reader: ReviewReader, images: Sequence[ReviewedImage]) -> Dataset:
    new = [image for image in images if not image.rows]
    checksums = [image.reviews[0].image for image in new]
    marks: list[Marks] = [*(base.marks or [()] * len(base.images)), *[()] * len(new)]
    dataset = replace(
        base,
        images=base.images + checksums,
        paths=base.paths + [""] * len(new),
        labels=np.pad(base.labels, (0, len(new))),
        concept_values=np.pad(base.concept_values, ((0, len(new)), (0, 0)), constant_values=UNKNOWN),
        splits=np.array([*base.splits.tolist(), *["train"] * len(new)]),
        subjects=base.subjects and base.subjects + _subjects(base.subjects, new),
        metadata={column: cells + [None] * len(new) for column, cells in base.metadata.items()},
        marks=marks,
        version=0,
    )
    new_rows, columns = iter(range(len(base.images), len(dataset.images))), list(attributes(base.concepts).values())
    for image in images:
        told = reader.joined(image.reviews)
        for row in image.rows or [next(new_rows)]:
            dataset.paths[row], dataset.labels[row] = image.path, base.classes.index(image.label)
            marks[row] = _with_marks(marks[row], image.reviews)
            values = dataset.concept_values[row]
            for members in columns:
                # A group whose true value is only denied is open again.
                if ((told[members] != UNKNOWN) & (values[members] == TRUE)).any():
                    values[members] = UNKNOWN
            np.copyto(values, told, where=told != UNKNOWN)
    return dataset


def _with_marks(imported: Marks, reviews: Sequence[StoredReview]) -> Marks:
    """Reviewers' marks of a region replace the imported ones. Each reviewer's counts, since places seldom agree."""
    said = [Mark(region, *(place or ())) for review in reviews for region, place in review.marks.items()]
    return (*(mark for mark in imported if all(mark.region != own.region for own in said)), *dict.fromkeys(said))


def _subjects(known: list[str], images: Sequence[ReviewedImage]) -> list[str]:
    """A case keeps the dataset's spelling, and an image without one is its own subject, as in an import."""
    spellings = {fold(subject): subject for subject in known}
    names = [image.cases[0] if image.cases else f"image {image.reviews[0].image[:16]}" for image in images]
    return [spellings.setdefault(fold(name), name) for name in names]


def _warnings(base: Dataset, reader: ReviewReader, merged: Sequence[ReviewedImage]) -> list[str]:
    new, warnings = [image for image in merged if not image.rows], []
    if base.subjects and (nameless := sum(not image.cases for image in new)):
        warnings.append(
            f"Without a case id, {counted(nameless, 'new image')} could not be checked against the held-out subjects."
        )
    if not base.subjects and any(image.cases for image in new):
        warnings.append(
            f"{base.reference} has no subject column, so the case ids could not be checked against its held-out rows. "
            "Import it with --subject-column."
        )
    if reader.unplaced:
        warnings.append(f"What reviews say of {listing(sorted(reader.unplaced))} does not fit {base.reference}.")
    return warnings
