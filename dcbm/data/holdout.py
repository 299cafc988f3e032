"""When two ids name one case, which rows stay together, and which a model has not seen."""

import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from dcbm.data.dataset import Dataset
from dcbm.data.spelling import UNKNOWN_WORDS, clean, fold
from dcbm.errors import DCBMError

# Of the last number only, so that no two ids of one width become equal; and not of decimals, since 1.05 is not 1.5.
_LEADING_ZEROS = re.compile(r"(?<![0-9])(?<![0-9][.,])(?=[0-9]++[^0-9]*+$)0+(?=[0-9])")


def case_key(case_id: str | None) -> str:
    """Equal for the ids of one subject, such as P017 and p17. Empty for what names nobody, such as "n/a"."""
    folded = fold(clean(case_id or ""))
    return "" if folded in UNKNOWN_WORDS else _LEADING_ZEROS.sub("", folded)


def case_keys(case_ids: Iterable[str | None]) -> set[str]:
    return set(map(case_key, case_ids)) - {""}


@dataclass(frozen=True)
class Seen:
    """The images and the cases of some rows. Whatever shares either with them is not new to them."""

    images: dict[str, str]  # each checksum's split
    cases: dict[str, str]  # each case key's split

    @classmethod
    def of(cls, dataset: Dataset, splits: Sequence[str]) -> Self:
        seen = cls({}, {})
        for split in splits:
            rows = dataset.rows_of(split).tolist()
            subjects = {dataset.subjects[row] for row in rows} if dataset.subjects else set()
            seen.add(split, (dataset.images[row] for row in rows), subjects)
        return seen

    def add(self, split: str, images: Iterable[str] = (), case_ids: Iterable[str | None] = ()) -> None:
        self.images.update((image, split) for image in images)
        self.cases.update((case, split) for case in case_keys(case_ids))

    def split_of(self, images: Iterable[str] = (), case_ids: Iterable[str | None] = ()) -> str | None:
        """The split that holds one of the images or, failing that, one of the cases."""
        for known, keys in ((self.images, images), (self.cases, map(case_key, case_ids))):
            for key in keys:
                if key in known:
                    return known[key]
        return None


def together(dataset: Dataset) -> NDArray[np.intp]:
    """Rows that must share a split get one number: those of one subject, and copies of one image."""
    from scipy.sparse import coo_array  # slow to import, and predicting does without it
    from scipy.sparse.csgraph import connected_components

    images = picture_numbers(dataset)
    if dataset.subjects is None:
        return images
    subjects = case_numbers(dataset.subjects) + len(images)
    links = coo_array((np.ones(len(images)), (images, subjects)), shape=(2 * len(images),) * 2)
    return connected_components(links, directed=False)[1][images]


def picture_numbers(dataset: Dataset) -> NDArray[np.intp]:
    """Numbers from 0 that the copies of one picture share."""
    first = {group: image for image, group in sorted(dataset.copies.items(), reverse=True)}
    stand_ins = {image: first[group] for image, group in dataset.copies.items()}
    return _numbered([stand_ins.get(image, image) for image in dataset.images])


def case_numbers(case_ids: Sequence[str]) -> NDArray[np.intp]:
    """Numbers from 0 that the ids of one subject share."""
    keys = {case_id: case_key(case_id) or case_id for case_id in set(case_ids)}
    return _numbered([keys[case_id] for case_id in case_ids])


def _numbered(names: Sequence[str]) -> NDArray[np.intp]:
    """As `np.unique` numbers them, without its several copies of the text. Made splits depend on the order."""
    numbers = {name: number for number, name in enumerate(sorted(set(names)))}
    return np.fromiter(map(numbers.__getitem__, names), np.intp, len(names))


def unseen(
    dataset: Dataset, trained_on: Dataset, splits: Sequence[str], other_subjects: bool = False
) -> NDArray[np.bool_]:
    """The rows of `dataset` that do not belong together with any row in those splits of `trained_on`.

    An id names the same subject in both, whatever the datasets are called, unless `other_subjects` says otherwise.
    """
    learnt = Seen.of(trained_on, splits)
    seen = np.array([image in learnt.images for image in dataset.images])
    if dataset.subjects and not other_subjects:
        known = {subject for subject in set(dataset.subjects) if learnt.split_of(case_ids=[subject])}
        seen |= np.array([subject in known for subject in dataset.subjects])
    units = together(dataset)
    return ~np.isin(units, units[seen])


def fair_test_rows(dataset: Dataset) -> NDArray[np.bool_]:
    """[test rows]: those that share no picture or subject with another split. If none is left so, all."""
    fair = unseen(dataset, dataset, ["train", "val"])[dataset.rows_of("test")]
    return fair if fair.any() else ~fair


def pooled_rows(dataset: Dataset) -> NDArray[np.intp]:
    """The train and val rows, which folds are cut from."""
    return np.flatnonzero(dataset.splits != "test")


def judging_rows(dataset: Dataset, cross_fitted: bool) -> NDArray[np.intp]:
    """The rows whose held-out answers make a model's choices."""
    return pooled_rows(dataset) if cross_fitted and not dataset.is_local else dataset.rows_of("val")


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
