"""How much an expert's look at an image would help."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from dcbm.method.core.fitted import FittedModel

_WORTH_NAMING = 0.5


@dataclass(frozen=True)
class Needs:
    """Each is [rows], from 0 to 1, and at least a half where the image deserves that name."""

    uncertain: Tensor
    unexplained: Tensor
    drifting: Tensor

    @property
    def priority(self) -> Tensor:
        """High when any of the three is, and higher when several are."""
        return 1 - (1 - self.uncertain) * (1 - self.unexplained) * (1 - self.drifting)

    def reasons(self, row: int) -> list[str]:
        return [name for name, need in vars(self).items() if need[row] >= _WORTH_NAMING]


@torch.no_grad()
def needs_of(model: FittedModel, features: Tensor, inputs: Tensor | None = None) -> Needs:
    encoding, strangeness = model.with_inputs(model.encode(features), inputs), model.strangeness(features).double()
    answer = model.answer(encoding)
    first, second = answer.logits.double().softmax(1).topk(2).values.T
    unexplained = torch.zeros_like(first)
    if alone := answer.explanation:
        found = model.confirm(encoding, answer)
        doubt = (alone.js / math.log(2) if found.chance is None else 1 - found.chance).double().clamp(0, 1)
        unexplained = torch.where(found.explained & (strangeness <= 1), doubt, (1 + doubt) / 2)
    return Needs(1 - (first - second), unexplained, torch.where(strangeness > 1, 1 - 0.5 / strangeness, 0))
