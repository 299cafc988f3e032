"""The last imported version of a dataset, with reviews added to its training rows, and experts' answers written in.

A merge always starts from the import, never from an earlier merge, so a review that was deleted or has since been
contradicted leaves the next version.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from dcbm.common.progress import progress
from dcbm.common.words import counted
from dcbm.data.concepts import TRUE, UNKNOWN, attributes
from dcbm.data.dataset import REVIEW_SCHEME, Dataset, OvertakenError, load_dataset, save_dataset
from dcbm.data.erasures import Erased, read_erased
from dcbm.data.holdout import case_key
from dcbm.data.images import put_image
from dcbm.data.inputs import that_fit
from dcbm.data.marks import Mark, Marks
from dcbm.data.spelling import listing
from dcbm.reviews.cells import added_concepts, read_answers
from dcbm.reviews.conflicts import ReviewReader, by_image
from dcbm.reviews.merge_answers import AnsweredCell, with_added_concepts, with_answers
from dcbm.reviews.placing import ReviewedImage, find_training_rows, leave_out_held, source_of
from dcbm.reviews.records import StoredReview, inputs_in, read_picture, read_reviews
from dcbm.reviews.waiting import place_waiting
from dcbm.store.base import Store
from dcbm.store.claims import adding
from dcbm.store.versions import VersionIndex


@dataclass(frozen=True)
class Merge:
    newest: int  # the dataset's version when this was planned
    base: Dataset
    dataset: Dataset  # not stored yet
    images: list[ReviewedImage]
    cells: list[AnsweredCell]
    added: list[str]  # the concepts that it has beyond the import's
    warnings: list[str]


def plan_merge(store: Store, name: str, model: str | None, only: Collection[str] = ()) -> Merge:
    """Takes the reviews and answers of `model`, and of any other whose are in the dataset. Writes nothing.

    With `only`, which names reviews as MODEL/ID, it takes just their images, with all that reviews now say of those.
    Of the answers that it names, it likewise takes the cells.
    """
    newest = load_dataset(store, name)
    imported, models = last_import(store, newest)
    base = imported.whole()
    models |= {model} if model else _models_of(only)
    groups = by_image(store, [review for each in models for review in read_reviews(store, each)])
    images = [ReviewedImage(group) for group in groups]
    base = with_added_concepts(base, [own for each in sorted(models) for own in added_concepts(store, each)])
    reader = ReviewReader(base.concepts)
    _leave_out_erased(read_erased(store), name, images)
    images = place_waiting(base, images)
    leave_out_held(store, base, [image for image in images if image.merged and not image.rows])
    _leave_out_stray_settlements(images)
    images = [image for image in images if not only or any(source_of(review) in only for review in image.reviews)]
    find_training_rows(store, base, [image for image in images if image.merged and not image.rows])
    images = _joined_by_row(images)
    for image in (image for image in images if image.merged):
        _judge(base, reader, image)
    merged = [image for image in images if image.merged]
    answers = [own for each in sorted(models) for own in read_answers(store, each)]
    wanted = {own.cell for own in answers if not only or own.source in only}
    answers = [own for own in answers if own.cell in wanted]
    reviews = {base.images[own.rows[0]] if own.rows else own.reviews[0].image: own.reviews for own in merged}
    added = [name for name in attributes(base.concepts) if name not in attributes(imported.concepts)]
    dataset, cells = with_answers(_with_reviews(base, reader, merged).parted(), added, answers, reviews)
    kept, warnings = attributes(dataset.concepts), _warnings(base, reader, merged)
    if waiting := [name for name in added if name not in kept and not only]:
        warnings.append(
            f"{listing(waiting)} is left out until the answers about training images show two of its values."
        )
    return Merge(newest.version, imported, dataset, images, cells, [name for name in added if name in kept], warnings)


def store_merge(store: Store, name: str, model: str | None, only: Collection[str] = ()) -> tuple[Merge, Dataset]:
    """A merge is planned against the version that it follows, and planned again if another came between."""
    with adding(store, "images", name, f"a merge into {name}"):
        while True:
            merge = plan_merge(store, name, model, only)
            added = [image for image in merge.images if image.fate == "added" and not image.rows]
            for image in progress("Storing images", added, unit="image"):
                put_image(store, read_picture(store, image.reviews[0]))
            with suppress(OvertakenError):
                return merge, save_dataset(store, merge.dataset, after=merge.newest)


def last_import(store: Store, newest: Dataset) -> tuple[Dataset, set[str]]:
    """With the models whose reviews were merged after it."""
    dataset, models, versions = newest, set(), VersionIndex(store, "dataset").versions(newest.name)
    while (sources := dataset.merged_reviews()) and dataset.version != versions[0]:
        models |= _models_of(sources)
        dataset = load_dataset(store, f"{dataset.name}@{versions[versions.index(dataset.version) - 1]}")
    return dataset, models


def table_paths(store: Store, dataset: Dataset) -> dict[str, str]:
    """Each image's path, as the table had it before any review took its place."""
    paths = dict(zip(dataset.images, dataset.paths, strict=True))
    if any(path.startswith(REVIEW_SCHEME) for path in dataset.paths):
        imported = last_import(store, dataset)[0].whole()
        paths.update(zip(imported.images, imported.paths, strict=True))
    return paths


def _models_of(sources: Collection[str]) -> set[str]:
    return {source.partition("/")[0] for source in sources}


def _leave_out_erased(erased: Erased, name: str, images: list[ReviewedImage]) -> None:
    for image in images:
        if erased.has(*image.checksums) or any(erased.has_subject(name, case) for case in image.cases):
            image.leave_out(
                "unusable", "Its subject was erased. Run that `dcbm erase` again, to remove this review too."
            )


def _leave_out_stray_settlements(images: list[ReviewedImage]) -> None:
    """A settlement is stored with one picture. If it also covers another, its ruling may be about that one."""
    places = {(review.model, review.stamp): image for image in images for review in image.reviews}
    for image in images:
        for review in image.reviews:
            if image.merged and any(places.get((review.model, stamp), image) is not image for stamp in review.settles):
                image.leave_out(
                    "unusable",
                    "Its settlement also covers a picture that only looks like it. "
                    f"Delete that: dcbm feedback delete {review.model} {review.id}",
                )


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
    elif image.rows and base.labels[image.rows[0]] != UNKNOWN:
        before = base.classes[base.labels[image.rows[0]]]
        image.fate, image.reason = "updated", None if before == label else f"Its label was {before!r}."
    elif base.subjects and not (image.rows or image.cases) and all(review.settles for review in image.reviews):
        image.leave_out(
            "unusable",
            "The reviews that it settled are deleted, and with them any case id, so it may be of a held-out subject. "
            "Review the image again.",
        )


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
        inputs={own: cells + [None] * len(new) for own, cells in base.inputs.items()},
        marks=marks,
        version=0,
    )
    new_rows, columns = iter(range(len(base.images), len(dataset.images))), list(attributes(base.concepts).values())
    for image in images:
        told = reader.joined(image.reviews)
        for row in image.rows or [next(new_rows)]:
            dataset.paths[row], dataset.labels[row] = image.path, base.classes.index(image.label)
            marks[row] = _with_marks(marks[row], image.reviews)
            given = that_fit(inputs_in(image.reviews), base.inputs)
            for own, cells in dataset.inputs.items():
                cells[row] = given.get(own.name, cells[row])
            values = dataset.concept_values[row]
            for members in columns:
                # A group whose true value is only denied is open again.
                if ((told[members] != UNKNOWN) & (values[members] == TRUE)).any():
                    values[members] = UNKNOWN
            np.copyto(values, told, where=told != UNKNOWN)
    # A review corrects its row, and training would never see that if it went on taking the row's readings.
    unreviewed = np.setdiff1d(np.arange(len(base.images)), [row for image in images for row in image.rows])
    return replace(dataset, readings=base.readings and base.readings.of_rows(unreviewed))


def _with_marks(imported: Marks, reviews: Sequence[StoredReview]) -> Marks:
    """Reviewers' marks of a region replace the imported ones. Each reviewer's counts, since places seldom agree."""
    said = [Mark(region, *(place or ())) for review in reviews for region, place in review.marks.items()]
    return (*(mark for mark in imported if all(mark.region != own.region for own in said)), *dict.fromkeys(said))


def _subjects(known: list[str], images: Sequence[ReviewedImage]) -> list[str]:
    """A case keeps the dataset's spelling, and an image without one is its own subject, as in an import."""
    spellings = {case_key(subject): subject for subject in known}
    names = [image.cases[0] if image.cases else f"image {image.reviews[0].image[:16]}" for image in images]
    return [spellings.setdefault(case_key(name), name) for name in names]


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
    if lost := {
        name
        for image in merged
        for review in image.reviews
        for name in review.inputs.keys() - that_fit(inputs_in(image.reviews), base.inputs).keys()
    }:
        warnings.append(
            f"Some reviews' inputs {listing(sorted(lost))} are left out: they differ between the reviews of one image, "
            f"or do not fit {base.reference}."
        )
    if reader.unplaced:
        warnings.append(f"What reviews say of {listing(sorted(reader.unplaced))} does not fit {base.reference}.")
    return warnings
