"""Making the splits that the user did not give: seeded, stratified, and stable from one version to the next."""

import hashlib
from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.dataset import SPLITS, Dataset, EarlierSplits
from dcbm.data.holdout import case_key, together
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.given_splits import OPEN, TEST, TRAIN, VAL, Splits
from dcbm.options.importing import ImportOptions


def complete_splits(
    dataset: Dataset, given: Splits, earlier: EarlierSplits, options: ImportOptions, findings: Findings
) -> NDArray[np.str_]:
    """Choose for the OPEN rows. If no validation rows are given, take them from the training rows."""
    has_val, has_test = (given == VAL).any(), (given == TEST).any()
    val, test = options.val_share * (not has_val), options.test_share * (not has_test)
    shares = np.array([1 - val - test, val, test])
    splits = np.where((given == TRAIN) & ~has_val, OPEN, given).astype(np.int8)
    if (splits != given).any():
        made = "validation and test" if test else "validation"
        findings.notes.append(f"No {made} rows were given, so they were taken from the training rows.")
    units, before = together(dataset), _earlier(dataset, earlier)
    _follow(splits, units, splits, only=given == OPEN)
    _follow(splits, units, np.where((given == OPEN) | (shares[before] > 0), before, OPEN))
    _deal(splits, units, dataset, shares, options.split_seed)
    names = np.array(SPLITS)[splits]
    now = set(zip(dataset.images, names.tolist(), strict=True))
    if moved := sum((image, earlier.images[image]) not in now for image in earlier.images.keys() & dataset.images):
        findings.warnings.append(
            f"{counted(moved, 'image')} changed split since an earlier version, to follow the given splits or to stay "
            "with a subject. Models of earlier versions may have trained on rows that are now held out."
        )
    return names


def _earlier(dataset: Dataset, earlier: EarlierSplits) -> Splits:
    """By content first, so that a renamed file keeps its split; then by subject; then by path, for an edited file."""
    by_subject = {case_key(subject): split for subject, split in earlier.subjects.items()}
    subjects: Sequence[str] = dataset.subjects or [""] * len(dataset.images)
    splits = (
        earlier.images.get(image) or by_subject.get(case_key(subject)) or earlier.paths.get(path)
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
