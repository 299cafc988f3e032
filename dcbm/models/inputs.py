"""A case's inputs on their way to a stored model, and their effects in words on the way back."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dcbm.answers import InputValue
from dcbm.data.inputs import Input, as_numbers, in_words

Given = Mapping[str, InputValue]  # as `read_inputs` gives them

_FAINT = 0.2  # in logits, between the class that an input favours most and the one that it favours least


def as_tensor(inputs: Sequence[Input], cases: Sequence[Given]) -> Tensor | None:
    """[cases, inputs], if there are any."""
    columns = [as_numbers(own, (case.get(own.name) for case in cases)) for own in inputs]
    return torch.from_numpy(np.stack(columns, axis=1)) if columns else None


def describe_inputs(
    inputs: Sequence[Input],
    ranges: Sequence[tuple[float, float]],
    classes: Sequence[str],
    given: Given,
    pushes: Tensor,
    label: int,
) -> list[dict[str, Any]]:
    """The fields of each `InputAnswer`. `pushes` are [inputs, classes]."""
    described = []
    for own, (low, high), push in zip(inputs, ranges, pushes.tolist(), strict=True):
        if (value := given.get(own.name)) is None:
            effect = f"{own.name}: not given"
        else:
            is_faint = max(push) - min(push) < _FAINT
            way = "adds little to the concepts" if is_faint else f"towards {classes[push.index(max(push))]}"
            effect = f"{own.name} {in_words(value)}: {way}"
            if not isinstance(value, str) and not low <= np.float32(value) <= high:
                effect += f" (taken as {min(max(value, low), high):.6g}, since few training cases lie beyond that)"
        described.append({"name": own.name, "value": value, "contribution": push[label], "effect": effect})
    return described
