"""Rows without a label: which to ask about first, and which reviews may label them.

Each has had its split since the import. Held-out ones are taken at random and read blind, so that they judge fairly.
"""

import warnings
from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray

from dcbm.backbones.features import features_of
from dcbm.backbones.fetching import backbone_for
from dcbm.data.concepts import UNKNOWN
from dcbm.data.dataset import SPLITS, Dataset
from dcbm.data.holdout import Seen
from dcbm.models.untrained import NO_MODEL
from dcbm.reviews.placing import ReviewedImage
from dcbm.reviews.records import StoredReview
from dcbm.store.base import Store

_MIN_POOL, _POOL_PER_PICK = 2000, 4  # of the images that varied ones are chosen from
_FIRST_CLUSTERS = 10
_COMPONENTS = 64


def open_rows(dataset: Dataset, reviewed: Collection[str]) -> list[int]:
    """Of a whole dataset: a row for each image that still waits, in a random order that is the same every time."""
    done = {*reviewed, *(dataset.images[row] for row in np.flatnonzero(dataset.labels != UNKNOWN))}
    rows = {dataset.images[row]: row for row in np.flatnonzero(dataset.labels == UNKNOWN).tolist()}
    return [rows[checksum] for checksum in sorted(rows.keys() - done)]


def in_turns(dataset: Dataset, rows: list[int], count: int, choose: Callable[[list[int], int], list[int]]) -> list[int]:
    """`count` of the `open_rows`, such that every start of the list has each split's share of them.

    `choose` gives so many of the training rows, the most useful first. The others stay in their random order.
    """
    by_split = {split: [row for row in rows if dataset.splits[row] == split] for split in SPLITS}
    # Every split comes up at once, since a model needs validation rows.
    turns = sorted((at / len(own), -len(own), split) for split, own in by_split.items() for at in range(len(own)))
    splits = [split for _, _, split in turns[:count]]
    if wanted := splits.count("train"):
        by_split["train"] = choose(by_split["train"], wanted)
    queues = {split: iter(own) for split, own in by_split.items()}
    return [next(queues[split]) for split in splits]


def varied_rows(store: Store, dataset: Dataset, backbone: str | None, rows: list[int], count: int) -> list[int]:
    """Of training rows in a random order. They differ from each other, and from those that are labelled."""
    most = max(_MIN_POOL, _POOL_PER_PICK * count)
    done = np.setdiff1d(dataset.rows_of("train"), rows)[:most].tolist()
    pool = done + rows[:most]
    features = features_of(store, backbone_for(store, backbone, dataset.rendering), [dataset.images[r] for r in pool])
    return [pool[pick] for pick in varied(features, len(done), count)]


def varied(features: NDArray[np.float32], done: int, count: int) -> list[int]:
    """Rows that each stand for many others: the middles of ever finer clusters that have no label yet.

    The first `done` rows have theirs.
    """
    from sklearn.cluster import KMeans  # slow to import
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    points, picks = normalize(features), list[int]()
    clusters = 0
    with warnings.catch_warnings(action="ignore"):  # of equal rows
        if min(points.shape) > _COMPONENTS:
            points = PCA(_COMPONENTS, random_state=0).fit_transform(points)
        while len(picks) < count and clusters < len(points):
            clusters = min(max(_FIRST_CLUSTERS, 2 * clusters), len(points))
            means = KMeans(clusters, n_init=1, random_state=0).fit(points)
            members, sizes = means.labels_, np.bincount(means.labels_)
            distances = np.linalg.norm(points - means.cluster_centers_[members], axis=1)
            covered = {*members[:done], *members[picks]}
            for cluster in np.argsort(-sizes, kind="stable"):
                if sizes[cluster] and cluster not in covered:
                    picks.append(int(np.where(members == cluster, distances, np.inf).argmin()))
    return list(dict.fromkeys([*picks, *range(done, len(points))]))[:count]


def place_waiting(base: Dataset, images: list[ReviewedImage]) -> list[ReviewedImage]:
    """Give the images of a whole dataset's waiting rows their `rows`. Reviews that may not count there come apart."""
    waiting: dict[str, list[int]] = {}
    for row in np.flatnonzero(base.labels == UNKNOWN).tolist():
        waiting.setdefault(base.images[row], []).append(row)
    if not waiting:
        return images
    labelled = {base.images[row] for row in np.flatnonzero(base.labels != UNKNOWN)}
    held, placed = Seen.of(base, ["val", "test"]), list(images)
    for image in (image for image in images if image.merged and labelled.isdisjoint(image.checksums)):
        if not (rows := sorted(row for checksum in image.checksums for row in waiting.get(checksum, ()))):
            continue
        cases = [*image.cases, *(base.subjects[row] for row in rows if base.subjects)]
        if "train" in base.splits[rows]:
            if split := held.split_of(sorted(image.checksums), cases):
                image.leave_out("held_out", f"Its case is in the {split} split.")
            else:
                image.rows = rows
            continue
        reason = f"The image is in the {base.splits[rows[0]]} split, where only a blind reading counts."
        if not (unaided := _unaided(image.reviews)):
            image.leave_out("held_out", reason)
            continue
        if aided := [review for review in image.reviews if review.id not in {own.id for own in unaided}]:
            placed.append(ReviewedImage(aided, "held_out", reason))
        image.reviews, image.rows = unaided, rows
    return placed


def _unaided(reviews: list[StoredReview]) -> list[StoredReview]:
    """Each as it was before its reviewer saw a model, with the settlements that chose among those."""
    said = [review for review in reviews if review.version == NO_MODEL]
    later = [review for review in reviews if review.version != NO_MODEL]
    for review in later:
        if review.blind:  # which does not say where the marks then were
            said.append(review.model_copy(update=dict(review.blind, marks={} if review.revision > 1 else review.marks)))
    labels, answers = {own.label for own in said}, {pair for own in said for pair in own.concepts.items()}
    return said + [
        review.model_copy(update={"concepts": dict(pair for pair in review.concepts.items() if pair in answers)})
        for review in later
        if review.settles and review.label in labels
    ]
