"""A cross-fitted model's answer for each of its train and val rows, from the member that did not train on it."""

from dataclasses import dataclass
from typing import Self

import safetensors.torch
from torch import Tensor

from dcbm.method.fitted import FittedModel
from dcbm.method.rows import Rows


@dataclass(frozen=True)
class HeldOut:
    """In the order of the dataset's train and val rows."""

    folds: Tensor
    probabilities: Tensor  # [rows, classes], calibrated
    labels: Tensor
    corrected_labels: Tensor  # once an expert has given every concept

    @classmethod
    def of(cls, model: FittedModel, rows: Rows) -> Self:
        assert rows.folds is not None
        encoding = model.encode_rows(rows)
        answer = model.answer(encoding)
        return cls(rows.folds, answer.logits.softmax(1), answer.labels, model.answer(encoding, rows.concepts).labels)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**safetensors.torch.load(data))

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(vars(self))
