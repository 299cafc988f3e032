"""Making the splits that the user did not give: seeded, stratified, and stable from one version to the next."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dcbm.data.dataset import SPLITS, Dataset, EarlierSplits
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.given_splits import OPEN, TEST, TRAIN, VAL, Splits
from dcbm.data.importing.options import ImportOptions
from dcbm.data.importing.spelling import counted, fold


def complete_splits(
    dataset: Dataset, given: Splits, earlier: EarlierSplits, options: ImportOptions, findings: Findings
) -> NDArray[np.str_]:
    """Choose for the OPEN rows. If no validation rows are given, take them from the training rows."""
    splits = given.copy()
    units = _units(dataset)
    before = _earlier(dataset, earlier)
    shares = np.array([1 - options.val_share - options.test_share, options.val_share, options.test_share])
    if (given == TRAIN).all():
        splits[:] = OPEN
        findings.notes.append("All rows were marked for training, so validation and test rows were taken from them.")
    elif (given != OPEN).any() and not (given == VAL).any():
        splits[given == TRAIN] = OPEN
        findings.notes.append("No validation rows were given, so they were taken from the training rows.")
    if (given == TEST).any() and not (given == VAL).any():
        shares = np.array([1 - options.val_share, options.val_share, 0.0])
    _follow(splits, units, np.where(shares[splits] > 0, splits, OPEN))
    _follow(splits, units, np.where(given == OPEN, OPEN, splits), only=given == OPEN)
    _follow(splits, units, np.where(shares[before] > 0, before, OPEN))
    _deal(splits, units, dataset, shares, options.split_seed)
    if moved := int(((before != OPEN) & (before != splits)).sum()):
        findings.warnings.append(
            f"{counted(moved, 'row')} changed split since an earlier version, to follow the given splits or to stay "
            "with their subject. Models of earlier versions may have trained on rows that are now held out."
        )
    return np.array(SPLITS)[splits]


def _units(dataset: Dataset) -> NDArray[np.intp]:
    """Rows that must share a split get one number: those of one subject, and copies of one image."""
    images = np.unique(dataset.images, return_inverse=True)[1]
    if dataset.subjects is None:
        return images
    subjects = np.unique(dataset.subjects, return_inverse=True)[1] + len(images)
    links = coo_array((np.ones(len(images)), (images, subjects)), shape=(2 * len(images),) * 2)
    return connected_components(links, directed=False)[1][images]


def _earlier(dataset: Dataset, earlier: EarlierSplits) -> Splits:
    """By content first, so that a renamed file keeps its split; then by subject; then by path, for an edited file."""
    by_subject = {fold(subject): split for subject, split in earlier.subjects.items()}
    subjects: Sequence[str] = dataset.subjects or [""] * len(dataset.images)
    splits = (
        earlier.images.get(image) or by_subject.get(fold(subject)) or earlier.paths.get(path)
        for image, subject, path in zip(dataset.images, subjects, dataset.paths, strict=True)
    )
    return np.array([OPEN if split is None else SPLITS.index(split) for split in splits], dtype=np.int8)


def _follow(splits: Splits, units: NDArray[np.intp], known: Splits, only: NDArray[np.bool_] | bool = True) -> None:
    """Open rows join their unit's known split. Of several, training wins: what was trained on cannot be held out."""
    of_unit = np.full(units.max() + 1, len(SPLITS), dtype=np.int8)
    np.minimum.at(of_unit, units[known != OPEN], known[known != OPEN])
    joining = (splits == OPEN) & (of_unit[units] < len(SPLITS)) & only
    splits[joining] = of_unit[units[joining]]


def _deal(splits: Splits, units: NDArray[np.intp], dataset: Dataset, shares: NDArray[np.float64], seed: int) -> None:
    """Each open unit goes where its classes are furthest below their share, in an order set by image content."""
    members: dict[int, list[int]] = {}
    for row, unit in zip(np.flatnonzero(splits == OPEN).tolist(), units[splits == OPEN].tolist(), strict=True):
        members.setdefault(unit, []).append(row)
    settled = np.zeros((len(dataset.classes), len(SPLITS)), dtype=np.int64)
    np.add.at(settled, (dataset.labels[splits != OPEN], splits[splits != OPEN]), 1)
    counts, labels, wanted = settled.tolist(), dataset.labels.tolist(), shares.tolist()
    usable = [split for split in (TRAIN, VAL, TEST) if wanted[split]]

    def shuffled(rows: list[int]) -> bytes:
        return hashlib.sha256(f"{seed}:{min(dataset.images[row] for row in rows)}".encode()).digest()

    def need(split: int, sizes: Counter[int]) -> tuple[bool, float]:
        lacking = any(counts[label][split] == 0 for label in sizes)
        if lacking:
            return True, -split
        totals = {label: sum(counts[label][other] for other in usable) + size for label, size in sizes.items()}
        return False, sum(size * (wanted[split] - counts[c][split] / totals[c]) for c, size in sizes.items())

    for rows in sorted(members.values(), key=shuffled):
        sizes = Counter(labels[row] for row in rows)
        chosen = max((need(split, sizes), split) for split in usable)[1]
        splits[rows] = chosen
        for label, size in sizes.items():
            counts[label][chosen] += size
