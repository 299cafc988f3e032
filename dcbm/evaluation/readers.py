"""The model beside one of the dataset's readers, on equal terms.

Each reading is left out in turn. It and the model's answer are then both held against the other readings of that image.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dcbm.common.kappa import kappa_influences
from dcbm.common.uncertainty import Interval, difference_interval, kappa_interval
from dcbm.common.words import counted
from dcbm.data.concepts import UNKNOWN
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import together
from dcbm.data.readings import median_of_others, votes_of_others
from dcbm.models.samples import class_positions


@dataclass(frozen=True)
class ReaderComparison:
    """Kappas: of an ordered label with the other readers' median, and otherwise with each of them."""

    rows: int  # those with several readings, each of which counts once
    readings: int
    model: float
    reader: float
    difference: float  # the model's less the reader's
    model_interval: Interval
    reader_interval: Interval
    difference_interval: Interval | None

    @property
    def in_words(self) -> str:
        low, high = self.difference_interval or (-2, 2)
        verdict = "better than" if low > 0 else "less well than" if high < 0 else "not clearly better or worse than"
        return (
            f"On {counted(self.rows, 'image')} with several readings, the model agrees with the other readers "
            f"{verdict} one reader does: kappa {self.model:z.3f} against {self.reader:z.3f}"
            + (f" (a difference of {low:+z.3f} to {high:+z.3f})." if self.difference_interval else ".")
        )


def compare_with_readers(
    dataset: Dataset, classes: list[str], ordered: bool, positions: NDArray[np.intp], labels: NDArray[np.int64]
) -> ReaderComparison | None:
    """`labels` are the model's answers for those rows, among its `classes`. None if no row has several readings."""
    if not dataset.readings:
        return None
    answers = np.full(len(dataset.images), UNKNOWN)
    answers[positions] = labels
    rows, said = dataset.readings.rows, class_positions(dataset.classes, classes)[dataset.readings.labels]
    kept = (answers[rows] != UNKNOWN) & (said >= 0)
    sizes = np.bincount(rows[kept], minlength=len(answers))
    rows, said = (part[kept & (sizes[rows] > 1)] for part in (rows, said))
    if not len(rows):
        return None
    left_out: NDArray[np.integer]
    others: NDArray[np.number]
    if ordered:
        left_out, others, votes = np.arange(len(rows)), median_of_others(rows, said), sizes[rows] - 1
    else:
        left_out, others, votes = votes_of_others(rows, said)
    cases = rows[left_out]
    weights, subjects = votes / (sizes * (sizes - 1))[cases], together(dataset)[cases]
    model, reader = (kappa_influences(own, others, weights, ordered) for own in (answers[cases], said[left_out]))
    if not model or not reader:
        return None
    return ReaderComparison(
        rows=int((sizes > 1).sum()),
        readings=len(rows),
        model=model[0],
        reader=reader[0],
        difference=model[0] - reader[0],
        model_interval=kappa_interval(*model, subjects),
        reader_interval=kappa_interval(*reader, subjects),
        difference_interval=difference_interval(model[0] - reader[0], model[1] - reader[1], subjects),
    )
