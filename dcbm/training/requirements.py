"""Whether a dataset has enough held-out cases for the recalls and the error level that are required."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted, joined
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import together
from dcbm.errors import DCBMError, unknown_name
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.thresholds import cases_needed


def cases_by_class(dataset: Dataset, rows: NDArray[np.intp]) -> list[int]:
    """A subject's rows of one class, like copies of one image, are one case."""
    labels = np.unique(np.stack([dataset.labels[rows], together(dataset)[rows]]), axis=1)[0]
    return np.bincount(labels, minlength=len(dataset.classes)).tolist()


def check_recalls(config: TrainConfig, classes: list[str], cases: list[int]) -> None:
    for name in config.min_recall:
        if name not in classes:
            raise DCBMError(unknown_name("class", str(name), classes))
        if not cases[classes.index(name)]:
            raise DCBMError(f"A recall is required of {name!r}, which has no validation rows. Give it some.")


def shortfalls(config: TrainConfig, classes: list[str], cases: list[int]) -> Iterator[str]:
    """Each promise that so few cases cannot back, and how many could."""
    confidence = config.recall_confidence
    for name, recall in config.min_recall.items():
        count = cases[classes.index(name)]
        rests = f"The recall of {name} rests on {counted(count, 'held-out case')}"
        if recall == 1:
            yield f"{rests}. No number of them can promise 100% on new cases; ask for less."
        elif count < (needed := cases_needed(recall, confidence)):
            surely = f"with {100 * confidence:g}% confidence" if confidence else "on average"
            yield f"{rests}, and it takes {needed:,} to promise {100 * recall:g}% {surely}."
    if config.error_level:
        needed = cases_needed(1 - config.error_level)
        if scarce := [name for name, count in zip(classes, cases, strict=True) if count < needed]:
            yield (
                f"At an error level of {100 * config.error_level:g}% it can never exclude {joined(scarce, 'or')}, "
                f"so it abstains on nearly everything. That level takes {needed:,} held-out cases of each class."
            )
