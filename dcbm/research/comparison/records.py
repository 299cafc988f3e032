"""Methods side by side on test rows: what is stored of them."""

from typing import Any

from pydantic import BaseModel, Field

from dcbm.research.results import read_results, save_result
from dcbm.store.base import Store
from dcbm.store.records import Record
from dcbm.tune.records import Params, Scores

Interval = tuple[float, float]


class Tested(BaseModel):
    """One run on the test rows."""

    scores: Scores
    wrong_rows: list[int]
    curve: list[tuple[int, float]]


class MethodScores(BaseModel):
    """Fractions, on test rows, as means over the seeds. None where the method has no such part."""

    method: str
    label_accuracy: float
    label_interval: Interval = Field(description="95%, over test rows and seeds.")
    difference: float | None = Field(description="Its label accuracy less DCBM's.")
    difference_interval: Interval | None = Field(description="95%, paired by row.")
    balanced_accuracy: float
    kappa: float | None = Field(None, description="Of an ordered label.")
    explicit_accuracy: float | None
    concept_accuracy: float | None
    attribute_accuracy: float | None
    js: float | None
    corrected_accuracy: float | None = Field(description="With every concept corrected.")
    curve: list[tuple[int, float]] = Field(description="Label accuracy after that many questions, least certain first.")
    rows: int
    errors: list[int] = Field(description="Misclassified rows, for each seed.")
    seeds: list[Scores]
    params: Params = Field(description="The searched settings, as chosen on validation rows.")
    trials: int
    sweep: str

    @property
    def verdict(self) -> str:
        if self.difference_interval is None:
            return ""
        low, high = self.difference_interval
        return "above DCBM" if low > 0 else "below DCBM" if high < 0 else "no clear difference"


class Comparison(Record):
    FORMAT = "dcbm.comparison"

    dataset: str  # NAME@N
    backbone: str
    concepts: list[str]
    settings: dict[str, Any]  # those that all methods shared, where they differ from the defaults
    folds: int = 0  # in which every method was cross-fitted
    methods: list[MethodScores]


def save_comparison(store: Store, comparison: Comparison) -> None:
    """Store it, unless it only repeats part of one that stands."""
    for stored in read_comparisons(store, comparison.dataset):
        if _replaces(stored, comparison) and all(row in stored.methods for row in comparison.methods):
            return
    save_result(store, comparison.dataset, comparison)


def read_comparisons(store: Store, dataset: str) -> list[Comparison]:
    """Those of a dataset version, newest first, without any that a newer one has replaced."""
    current: list[Comparison] = []
    for comparison in read_results(store, dataset, Comparison):
        if not any(_replaces(newer, comparison) for newer in current):
            current.append(comparison)
    return current


def _replaces(newer: Comparison, older: Comparison) -> bool:
    alike = (newer.backbone, newer.concepts, newer.settings) == (older.backbone, older.concepts, older.settings)
    return alike and {row.method for row in newer.methods} >= {row.method for row in older.methods}
