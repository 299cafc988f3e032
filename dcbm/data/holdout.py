"""Which rows stay together, and which a model has not seen."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dcbm.data.dataset import Dataset
from dcbm.data.importing.spelling import fold
from dcbm.errors import DCBMError


def together(dataset: Dataset) -> NDArray[np.intp]:
    """Rows that must share a split get one number: those of one subject, and copies of one image."""
    from scipy.sparse import coo_array  # slow to import, and predicting does without it
    from scipy.sparse.csgraph import connected_components

    images = _numbered(dataset.images)
    if dataset.subjects is None:
        return images
    subjects = _numbered(dataset.subjects) + len(images)
    links = coo_array((np.ones(len(images)), (images, subjects)), shape=(2 * len(images),) * 2)
    return connected_components(links, directed=False)[1][images]


def _numbered(names: Sequence[str]) -> NDArray[np.intp]:
    """As `np.unique` numbers them, without its several copies of the text. Made splits depend on the order."""
    numbers = {name: number for number, name in enumerate(sorted(set(names)))}
    return np.fromiter(map(numbers.__getitem__, names), np.intp, len(names))


def unseen(dataset: Dataset, trained_on: Dataset, splits: Sequence[str]) -> NDArray[np.bool_]:
    """The rows of `dataset` that do not belong together with any row in those splits of `trained_on`."""
    learnt = np.flatnonzero(np.isin(trained_on.splits, splits))
    images = {trained_on.images[row] for row in learnt}
    seen = np.array([image in images for image in dataset.images])
    # In a dataset of another name, the same id is another subject.
    if dataset.subjects and trained_on.subjects and dataset.name == trained_on.name:
        subjects = {fold(trained_on.subjects[row]) for row in learnt}
        seen |= np.array([fold(subject) in subjects for subject in dataset.subjects])
    units = together(dataset)
    return ~np.isin(units, units[seen])


def pooled_rows(dataset: Dataset) -> NDArray[np.intp]:
    """The train and val rows, which folds are cut from."""
    return np.flatnonzero(dataset.splits != "test")


def judging_rows(dataset: Dataset, cross_fitted: bool) -> NDArray[np.intp]:
    """The rows whose held-out answers make a model's choices."""
    return pooled_rows(dataset) if cross_fitted else dataset.rows_of("val")


def fold_splits(dataset: Dataset, folds: int | None, seed: int) -> list[NDArray[np.str_]]:
    """Each row's split in each fold. Train and val rows are pooled and stratified by label; test rows stay out."""
    if not folds:
        return []
    from sklearn.model_selection import StratifiedGroupKFold

    pooled = pooled_rows(dataset)
    _, first_rows, units = np.unique(together(dataset), return_index=True, return_inverse=True)
    # By name, not number: the splitter's choice depends on their order, and stored sweeps keep their folds.
    groups = np.array(dataset.subjects or dataset.images)[first_rows][units][pooled]
    labels = dataset.labels[pooled]
    if (most := min(len(set(groups)), np.bincount(labels).max())) < folds:
        raise DCBMError(f"{dataset.reference} has too few subjects for {folds} folds. It allows at most {most}.")
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=seed)
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a class with fewer rows than folds
        held_out = [pooled[rows] for _, rows in splitter.split(pooled, labels, groups)]
    if not all(map(len, held_out)):
        raise DCBMError(f"{dataset.reference} has too few subjects to fill {folds} folds. Ask for fewer.")
    everything = np.where(dataset.splits == "test", "test", "train")
    return [np.where(np.isin(np.arange(len(everything)), rows), "val", everything) for rows in held_out]
