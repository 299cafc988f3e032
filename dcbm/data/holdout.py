"""Cross-validation folds that never split a subject."""

import warnings

import numpy as np
from numpy.typing import NDArray

from dcbm.data.dataset import Dataset
from dcbm.errors import DCBMError


def fold_splits(dataset: Dataset, folds: int | None, seed: int) -> list[NDArray[np.str_]]:
    """Each row's split in each fold. Train and val rows are pooled and stratified by label; test rows stay out."""
    if not folds:
        return []
    from sklearn.model_selection import StratifiedGroupKFold

    pooled = np.flatnonzero(dataset.splits != "test")
    groups = np.array(dataset.subjects or dataset.images)[pooled]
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
