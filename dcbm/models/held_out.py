"""A cross-fitted model's answer for each of its train and val rows, from the member that did not train on it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.rows import Rows


@dataclass(frozen=True)
class HeldOut:
    """One entry for each of the dataset's train and val rows."""

    images: Tensor  # [rows, 32], the bytes of their checksums
    folds: Tensor
    probabilities: Tensor  # [rows, classes], calibrated
    labels: Tensor
    corrected_labels: Tensor  # once an expert has given every concept

    @classmethod
    def of(cls, model: FittedModel, rows: Rows, images: Sequence[str]) -> Self:
        assert rows.folds is not None
        encoding = model.encode_rows(rows)
        answer = model.answer(encoding)
        checksums = torch.tensor([list(bytes.fromhex(image)) for image in images], dtype=torch.uint8)
        corrected = model.answer(encoding, rows.concepts).labels
        return cls(checksums, rows.folds, answer.logits.softmax(1), answer.labels, corrected)

    @property
    def checksums(self) -> list[str]:
        return [row.tobytes().hex() for row in self.images.numpy()]

    def take(self, rows: list[int]) -> Self:
        return type(self)(**{name: values[rows] for name, values in vars(self).items()})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls(**safetensors.torch.load(data))

    def to_bytes(self) -> bytes:
        return safetensors.torch.save(vars(self))
