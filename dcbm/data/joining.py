"""A model's own rows together with those of a new site."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dcbm.data.dataset import Dataset
from dcbm.data.holdout import pooled_rows
from dcbm.data.readings import Readings
from dcbm.data.spelling import listing
from dcbm.errors import DCBMError


def with_site(name: str, home: Dataset, site: Dataset, other_subjects: bool = False) -> Dataset:
    """Home's train and val rows are its training rows, and the site's are its validation rows.

    The site's test rows stay test rows, unless it has no others. Home's say nothing of the site, and are left out.
    With `other_subjects`, home's ids get its name before them. The site's stay as its reviewers will type them.
    """
    if strangers := sorted(set(site.classes) - set(home.classes)):
        raise DCBMError(
            f"{site.reference} has classes that the model does not know: {listing(strangers)}. "
            "Import it with a --label-map that merges or drops them."
        )
    if other_subjects and home.subjects:
        home = replace(home, subjects=[_prefix(home) + subject for subject in home.subjects])
    site = _in_terms_of(home, site)
    theirs, known = pooled_rows(home), set(home.images)
    if not len(own := np.flatnonzero([image not in known for image in site.images])):
        raise DCBMError(f"Every image of {site.reference} is in {home.reference} already. Name the new site's dataset.")
    is_test = (site.splits[own] == "test") & (site.splits[own] != "test").any()
    parts = (home, theirs), (site, own)
    shift = 1 + max(home.copies.values(), default=0)

    def cells(at_home: list[Any] | None, at_site: list[Any] | None, blank: object = None) -> list[Any]:
        return [
            column[row] if column else blank for column, rows in ((at_home, theirs), (at_site, own)) for row in rows
        ]

    images, subjects = cells(home.images, site.images), cells(home.subjects, site.subjects)
    return replace(
        home,
        name=name,
        version=0,
        images=images,
        paths=cells(home.paths, site.paths),
        labels=np.concatenate([part.labels[rows] for part, rows in parts]),
        concept_values=np.concatenate([part.concept_values[rows] for part, rows in parts]),
        splits=np.concatenate([np.full(len(theirs), "train"), np.where(is_test, "test", "val")]),
        subjects=[subject or f"image {image[:16]}" for subject, image in zip(subjects, images, strict=True)]
        if any(subjects)
        else None,
        metadata={key: cells(home.metadata.get(key), site.metadata.get(key)) for key in home.metadata | site.metadata},
        marks=cells(home.marks, site.marks, ()) if home.marks else None,
        readings=_joined_readings(parts),
        copies=home.copies | {image: group + shift for image, group in site.copies.items()},
        inputs={key: cells(column, site.inputs[key]) for key, column in home.inputs.items()},
        # Which rows were read again, but not by which answers: it is no merge of an earlier version of its own.
        answered={image: [] for image in home.answered | site.answered},
        corrected=home.corrected | site.corrected,
        is_local=True,
        waiting=None,
    )


def keeps_ids_apart(joined: Dataset, home: Dataset) -> bool:
    """Whether it was joined from `home` with `other_subjects`, so that its plain ids name none of home's subjects."""
    return joined.is_local and any(subject.startswith(_prefix(home)) for subject in joined.subjects or ())


def _prefix(home: Dataset) -> str:
    return f"{home.name}: "


def _in_terms_of(home: Dataset, site: Dataset) -> Dataset:
    site = site.with_concepts(home.concepts).with_inputs(list(home.inputs))
    places = np.array([home.classes.index(label) for label in site.classes])
    readings = site.readings and replace(site.readings, labels=places[site.readings.labels])
    return replace(site, classes=home.classes, labels=places[site.labels], readings=readings)


def _joined_readings(parts: tuple[tuple[Dataset, NDArray[np.intp]], ...]) -> Readings | None:
    kept, start = [], 0
    for dataset, rows in parts:
        if dataset.readings:
            own = dataset.readings.of_rows(rows)
            kept.append(replace(own, rows=start + np.searchsorted(rows, own.rows)))
        start += len(rows)
    if not kept:
        return None
    names = ("rows", "labels", "concept_values")
    arrays = {name: np.concatenate([getattr(own, name) for own in kept]) for name in names}
    return Readings(readers=[reader for own in kept for reader in own.readers], **arrays)
