"""What there is to learn from, as tensors."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dcbm.method.core.regions import RegionLayout

UNKNOWN = -1
NO_FOLD = -1  # a row that no member of a model has trained on


@dataclass(frozen=True)
class Readings:
    """What single readers said of some rows. The labels and concepts are a whole dataset's, and are never cut."""

    spans: Tensor  # [rows, 2]: where each row's readings start, and how many it has
    labels: Tensor  # [readings]
    concepts: Tensor  # [readings, concepts]


@dataclass(frozen=True)
class Rows:
    features: Tensor  # [rows, features]
    labels: Tensor  # [rows], positions among the classes
    concepts: Tensor  # [rows, concepts]: 1, 0 or UNKNOWN
    folds: Tensor | None = None  # [rows]: the member of a cross-fitted model that did not train on each, or NO_FOLD
    readings: Readings | None = None  # `labels` and `concepts` are then their consensus
    inputs: Tensor | None = None  # [rows, inputs]: a number, the position of a category, or NaN

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Tensor | slice | tuple[slice, slice] | None) -> "Rows":
        folds = None if self.folds is None else self.folds[index]
        readings = self.readings and replace(self.readings, spans=self.readings.spans[index])
        inputs = None if self.inputs is None else self.inputs[index]
        return Rows(self.features[index], self.labels[index], self.concepts[index], folds, readings, inputs)

    def in_epoch(self, epoch: int) -> "Rows":
        """With each row's readings taking turns, so that any loss sees their shares and no image counts twice."""
        if not (said := self.readings):
            return self
        starts, counts = said.spans.T
        turns, is_read = (starts + (starts + epoch) % counts.clamp(min=1)) * (counts > 0), counts > 0
        concepts = said.concepts[turns, : self.concepts.shape[1]]
        return replace(
            self,
            labels=torch.where(is_read, said.labels[turns], self.labels),
            concepts=torch.where(is_read[:, None] & (concepts != UNKNOWN), concepts, self.concepts),
            readings=None,
        )

    def at_most(self, count: int) -> "Rows":
        """Evenly spaced ones, where more would not change an estimate."""
        return self if len(self) <= count else self[:: 1 + len(self) // count]

    def __add__(self, other: "Rows") -> "Rows":
        own, theirs = self.readings, other.readings
        return Rows(
            torch.cat([self.features, other.features]),
            torch.cat([self.labels, other.labels]),
            torch.cat([self.concepts, other.concepts]),
            readings=own and theirs and replace(own, spans=torch.cat([own.spans, theirs.spans])),
        )

    def to(self, device: torch.device | str) -> "Rows":
        if self.features.device == torch.device(device):
            return self
        folds = None if self.folds is None else self.folds.to(device)
        readings = self.readings and Readings(*(part.to(device) for part in vars(self.readings).values()))
        inputs = None if self.inputs is None else self.inputs.to(device)
        return Rows(self.features.to(device), self.labels.to(device), self.concepts.to(device), folds, readings, inputs)


def class_rates(rows: Rows, classes: int) -> Tensor:
    """[classes, concepts]: how often each concept is true in each class, never quite 0 or 1."""
    empty = torch.zeros(classes, rows.concepts.shape[1], device=rows.concepts.device)
    true, known = (
        empty.index_add(0, rows.labels, counted.float()) for counted in (rows.concepts == 1, rows.concepts >= 0)
    )
    return (true + 0.5) / (known + 1)


@dataclass(frozen=True)
class Shape:
    """All that a network must know of the data before it sees any."""

    features: int
    concepts: int
    classes: int
    groups: list[list[int]] = field(default_factory=list)
    regions: RegionLayout = field(default_factory=RegionLayout)
    scales: list[list[int]] = field(default_factory=list)
    ordered: bool = False
    inputs: list[int] = field(default_factory=list)  # how many values each has; 0 for a number


@dataclass(frozen=True)
class TrainingData:
    """When it is cross-fitted, `train` and `val` are the same rows, and have `folds`."""

    train: Rows
    val: Rows
    classes: list[str]
    concepts: list[str]
    groups: list[list[int]]  # positions of the concepts of which exactly one is true
    attribute_names: list[str] | None = None  # each concept's column, if not the concept itself
    scales: list[list[int]] = field(default_factory=list)  # those groups whose values are in order
    val_subjects: Tensor | None = None  # [val rows]: a number that the rows of one subject share
    regions: RegionLayout = field(default_factory=RegionLayout)
    feature_weights: Tensor | None = None  # [members, features]: see `measure_spread`
    overview: list[int] | None = None  # the features that describe an image as a whole, if only some do
    is_local: bool = False  # `val` is only a new site's part of the cross-fitted rows
    epoch_rows: int | None = None  # how many a member takes in an epoch, where that is not just its own
    ordered: bool = False  # the classes are grades, from lowest to highest
    error_rates: dict[str, float] = field(default_factory=dict)  # by attribute, where its readings show them
    inputs: list[int] = field(default_factory=list)  # as for `Shape`
    memo: dict[str, Any] = field(default_factory=dict, init=False, repr=False)  # fits that trials share

    @property
    def shape(self) -> Shape:
        sizes = self.train.features.shape[1], len(self.concepts), len(self.classes)
        return Shape(*sizes, self.groups, self.regions, self.scales, self.ordered)

    @cached_property
    def members(self) -> list["TrainingData"]:
        """What each member of the model trains on, and is judged on."""
        rows, folds = replace(self.train, folds=None), self.train.folds
        if folds is None:
            return [self]
        sizes = folds.bincount().tolist()
        shared = replace(self, epoch_rows=len(rows) - min(sizes), val_subjects=None)
        weights = [None] * len(sizes) if self.feature_weights is None else self.feature_weights.split(1)
        return [
            replace(shared, train=rows[folds != fold], val=rows[folds == fold], feature_weights=own)
            for fold, own in enumerate(weights)
        ]

    def to(self, device: torch.device | str) -> "TrainingData":
        train = self.train.to(device)
        val = train if self.val is self.train else self.val.to(device)
        subjects, weights = (
            None if own is None else own.to(device) for own in (self.val_subjects, self.feature_weights)
        )
        return replace(self, train=train, val=val, val_subjects=subjects, feature_weights=weights)

    def without_concepts(self) -> "TrainingData":
        if "without concepts" not in self.memo:
            train, val = (replace(rows, concepts=rows.concepts[:, :0]) for rows in (self.train, self.val))
            self.memo["without concepts"] = replace(self, train=train, val=val, concepts=[], groups=[], scales=[])
        return self.memo["without concepts"]
