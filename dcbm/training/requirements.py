"""Whether a dataset has enough held-out cases for the recalls and the error level that are required."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted, joined
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import together
from dcbm.errors import DCBMError, unknown_name
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.thresholds import cases_needed, finds, or_more_name, recall_names


def cases_by_class(dataset: Dataset, rows: NDArray[np.intp]) -> list[int]:
    """A subject's rows of one class, like copies of one image, are one case."""
    labels = np.unique(np.stack([dataset.labels[rows], together(dataset)[rows]]), axis=1)[0]
    return np.bincount(labels, minlength=len(dataset.classes)).tolist()


def recalled_class(name: str, classes: list[str], ordered: bool) -> int:
    """The class that a recall of this name is required of or, among grades, the lowest that it takes in."""
    if (label := (known := recall_names(classes, ordered)).get(name)) is not None:
        return label
    if ordered:
        raise DCBMError(
            f"The classes are grades, so a recall is of one and all above it, and not of {name!r}. "
            f"Name {joined([repr(or_more_name(grade)) for grade in classes[1:]], 'or', most=12)}."
        )
    raise DCBMError(unknown_name("class", str(name), known))


def check_recalls(config: TrainConfig, dataset: Dataset, judging: NDArray[np.intp]) -> None:
    for name in config.prevalence.keys() - set(dataset.classes):
        raise DCBMError(unknown_name("class", name, dataset.classes))
    total = sum(config.prevalence.values())
    if config.prevalence and (len(config.prevalence) == len(dataset.classes)) != (total > 0.995):
        raise DCBMError(
            f"The prevalences add up to {total:.1%}. Give all, to 100%, or leave some for the other classes."
        )
    for name, count in _cases_of_recalls(config, dataset, judging).items():
        if not count:
            raise DCBMError(f"A recall is required of {name!r}, which has no validation rows. Give it some.")


def _cases_of_recalls(config: TrainConfig, dataset: Dataset, judging: NDArray[np.intp]) -> dict[str, int]:
    labels = {name: recalled_class(name, dataset.classes, dataset.ordered) for name in config.min_recall}
    own, subjects = dataset.labels[judging], together(dataset)[judging]
    return {name: len(set(subjects[finds(own, label, dataset.ordered)])) for name, label in labels.items()}


def shortfalls(config: TrainConfig, dataset: Dataset, judging: NDArray[np.intp]) -> Iterator[str]:
    """Each promise that the few cases among those rows cannot back, and how many could."""
    confidence = config.recall_confidence
    for name, count in _cases_of_recalls(config, dataset, judging).items():
        recall = config.min_recall[name]
        rests = f"The recall of {name} rests on {counted(count, 'held-out case')}"
        if recall == 1:
            yield f"{rests}. No number of them can promise 100% on new cases; ask for less."
        elif count < (needed := cases_needed(recall, confidence)):
            surely = f"with {100 * confidence:g}% confidence" if confidence else "on average"
            yield f"{rests}, and it takes {needed:,} to promise {100 * recall:g}% {surely}."
    if config.error_level:
        needed, cases = cases_needed(1 - config.error_level), cases_by_class(dataset, judging)
        if scarce := [name for name, count in zip(dataset.classes, cases, strict=True) if count < needed]:
            yield (
                f"At an error level of {100 * config.error_level:g}% it can never exclude {joined(scarce, 'or')}, "
                f"so it abstains on nearly everything. That level takes {needed:,} held-out cases of each class."
            )
