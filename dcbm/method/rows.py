"""What there is to learn from, as tensors."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from dcbm.method.scaling import Spread, measure_spread

UNKNOWN = -1


@dataclass(frozen=True)
class Rows:
    features: Tensor  # [rows, features]
    labels: Tensor  # [rows], positions among the classes
    concepts: Tensor  # [rows, concepts]: 1, 0 or UNKNOWN

    @cached_property
    def spread(self) -> Spread:
        return measure_spread(self.features)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: Tensor | slice) -> "Rows":
        return Rows(self.features[index], self.labels[index], self.concepts[index])

    def __add__(self, other: "Rows") -> "Rows":
        return Rows(
            torch.cat([self.features, other.features]),
            torch.cat([self.labels, other.labels]),
            torch.cat([self.concepts, other.concepts]),
        )

    def to(self, device: torch.device | str) -> "Rows":
        if self.features.device == torch.device(device):
            return self
        return Rows(self.features.to(device), self.labels.to(device), self.concepts.to(device))


@dataclass(frozen=True)
class TrainingData:
    train: Rows
    val: Rows
    classes: list[str]
    concepts: list[str]
    groups: list[list[int]]  # positions of the concepts of which exactly one is true

    def to(self, device: torch.device | str) -> "TrainingData":
        return replace(self, train=self.train.to(device), val=self.val.to(device))

    def without_concepts(self) -> "TrainingData":
        train, val = (replace(rows, concepts=rows.concepts[:, :0]) for rows in (self.train, self.val))
        return replace(self, train=train, val=val, concepts=[], groups=[])
