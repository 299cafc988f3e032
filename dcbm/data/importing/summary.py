"""What the user should know about a dataset before training on it. Figures use no test rows."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.concepts import FALSE, TRUE, UNKNOWN, attributes
from dcbm.data.dataset import SPLITS, Dataset
from dcbm.data.holdout import case_numbers, picture_numbers
from dcbm.data.spelling import listing

_RARE_ROWS, _RARE_SHARE = 5, 0.005
_LEAK = 0.98
_MAX_COMPARED = 5000, 1000  # training and validation rows


@dataclass(frozen=True)
class AttributeSummary:
    name: str
    values: list[str] | None  # None for a yes/no column
    model_labelled: bool
    known: float  # the share of rows where it is given
    association: float | None  # Cramér's V with the label: 0 for none, 1 if one fixes the other
    label_accuracy: float | None  # of the best guess from this column alone
    ordered: bool = False  # `values` run from lowest to highest


@dataclass(frozen=True)
class Sufficiency:
    """How far the true concepts alone determine the label."""

    ceiling: float  # no rule on them does better on the training rows
    validation_accuracy: float | None  # what a simple rule on them reaches on the validation rows
    commonest: float  # always guessing the commonest class, on the training rows


def summarise_attributes(dataset: Dataset) -> list[AttributeSummary]:
    train = dataset.rows_of("train")
    by_concept, labels = np.ascontiguousarray(dataset.concept_values.T), dataset.labels[train]
    summaries = []
    for name, members in attributes(dataset.concepts).items():
        is_group = dataset.concepts[members[0]].group is not None
        codes = (by_concept[members].argmax(axis=0) if is_group else by_concept[members[0]])[train].astype(np.int64)
        known = by_concept[members[0]] != UNKNOWN
        cells = (codes * len(dataset.classes) + labels)[known[train]]
        counts = np.bincount(cells, minlength=max(2, len(members)) * len(dataset.classes))
        counts = counts.reshape(-1, len(dataset.classes))
        summaries.append(
            AttributeSummary(
                name=name,
                values=[str(dataset.concepts[member].value) for member in members] if is_group else None,
                model_labelled=dataset.concepts[members[0]].model_labelled,
                known=float(known.mean()) if len(known) else 0.0,
                association=_cramers_v(counts),
                label_accuracy=float(counts.max(axis=1).sum() / len(cells)) if len(cells) else None,
                ordered=dataset.concepts[members[0]].ordered,
            )
        )
    return summaries


def _cramers_v(counts: NDArray[np.intp]) -> float | None:
    from scipy.stats.contingency import association  # slow to load, and a refused import does not need it

    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    return min(1.0, float(association(counts))) if min(counts.shape) > 1 else None


def sufficiency(dataset: Dataset) -> Sufficiency | None:
    if not dataset.concepts or not len(train := dataset.rows_of("train")):
        return None
    labels, classes = dataset.labels[train], len(dataset.classes)
    numbers: dict[bytes, int] = {}
    patterns = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in dataset.concept_values[train]])
    pairs, counts = np.unique(patterns * classes + labels, return_counts=True)
    best = np.zeros(len(numbers), dtype=np.int64)
    np.maximum.at(best, pairs // classes, counts)
    return Sufficiency(
        float(best.sum() / len(train)), _held_out(dataset), float(np.bincount(labels).max() / len(train))
    )


def _held_out(dataset: Dataset) -> float | None:
    """The better of two rules: the vote of the nearest training rows, and the nearest class mean."""
    random = np.random.default_rng(0)
    train, val = (random.permutation(dataset.rows_of(s))[:most] for s, most in zip(SPLITS, _MAX_COMPARED, strict=False))
    if not len(val):
        return None
    signs = np.array([-1, 1, 0], dtype=np.float32)  # by FALSE, TRUE and UNKNOWN
    seen, asked = signs[dataset.concept_values[train]], signs[dataset.concept_values[val]]
    present, labels = np.unique(dataset.labels[train], return_inverse=True)
    votes = [np.bincount(labels[row == row.max()]).argmax() for row in asked @ seen.T]
    means = np.stack([seen[labels == label].mean(axis=0) for label in range(len(present))])
    nearest = (asked @ means.T - np.abs(asked) @ (means**2).T / 2).argmax(axis=1)
    return max(float((present[guess] == dataset.labels[val]).mean()) for guess in (np.array(votes), nearest))


def dataset_warnings(dataset: Dataset, summaries: Sequence[AttributeSummary]) -> list[str]:
    shortcut = [str(dataset.shortcut)] if dataset.shortcut else []
    if "train" not in dataset.splits:
        return list(_about_overlap(dataset))
    return [*_about_concepts(dataset, summaries), *_about_classes(dataset), *_about_overlap(dataset), *shortcut]


def _about_concepts(dataset: Dataset, summaries: Sequence[AttributeSummary]) -> Iterator[str]:
    values = dataset.concept_values[dataset.rows_of("train")]
    names = np.array([concept.name for concept in dataset.concepts])
    fewer = np.minimum((values == TRUE).sum(axis=0), (values == FALSE).sum(axis=0))
    if dataset.readings:  # a value that never wins a majority is still trained on
        said = dataset.readings.of_rows(dataset.rows_of("train")).concept_values
        fewer = np.maximum(fewer, (said == TRUE).any(axis=0) & (said == FALSE).any(axis=0))
    if len(constant := names[fewer == 0]):
        yield f"Constant in the training rows, so nothing can be learned about them: {listing(constant)}."
    enough = max(_RARE_ROWS, min(_RARE_SHARE * len(values), 50))
    if len(rare := names[(fewer > 0) & (fewer < enough)]):
        yield f"Very rare, being true (or false) in under {enough:.0f} training rows: {listing(rare)}."
    if leaks := [
        summary.name for summary in summaries if (summary.label_accuracy or 0) >= _LEAK and summary.association
    ]:
        yield (
            f"The label can be read from {listing(leaks)} alone. A column that follows from the label, such as the "
            "treatment given, leaks it: add such a column to --ignore or --metadata."
        )


def _about_classes(dataset: Dataset) -> Iterator[str]:
    names = np.array(dataset.classes)
    missing = np.zeros(len(names), dtype=bool)
    for split in ("val", "test"):
        if len(rows := dataset.rows_of(split)):
            missing |= np.bincount(dataset.labels[rows], minlength=len(names)) == 0
        else:
            yield f"There are no {split} rows, so no model can be {'chosen' if split == 'val' else 'tested'}."
    if missing.any():
        yield (
            f"Too small to split, or else missing from the validation or test rows: {listing(names[missing])}. "
            "Add images, or merge or drop these classes with --label-map."
        )


def _about_overlap(dataset: Dataset) -> Iterator[str]:
    splits, pictures = dataset.splits.tolist(), picture_numbers(dataset).tolist()
    unscored = "Evaluation leaves out the held-out rows that belong with a training row."
    if rows := _disagreeing(pictures, splits):
        yield (
            f"The same image is in two splits, itself or as a copy ({counted(len(rows), 'image')}): "
            f"{listing((dataset.paths[row] for row in rows), 4)}. {unscored}"
        )
    elif repeats := len(dataset.images) - len(set(dataset.images)):
        yield f"Several files hold the same image ({counted(repeats, 'extra row')}), so it counts more than once."
    if rows := _disagreeing(pictures, dataset.labels.tolist()):
        yield f"The same image has two labels: {listing((dataset.paths[row] for row in rows), 4)}."
    if dataset.subjects and (rows := _disagreeing(case_numbers(dataset.subjects).tolist(), splits)):
        yield (
            f"A subject crosses splits ({counted(len(rows), 'subject')}): "
            f"{listing(dataset.subjects[row] for row in rows)}. {unscored}"
        )


def _disagreeing(keys: Sequence[Hashable], values: Sequence[object]) -> list[int]:
    """One row for each key that comes with more than one value."""
    first: dict[Hashable, object] = {}
    pairs = enumerate(zip(keys, values, strict=True))
    return list({key: row for row, (key, value) in pairs if first.setdefault(key, value) != value}.values())
