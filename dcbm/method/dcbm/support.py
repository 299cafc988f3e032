"""What the concepts' values alone say of the label: a logistic regression on the true values."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core.attributes import Attributes
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.logistic import minimise
from dcbm.method.core.rows import UNKNOWN, TrainingData
from dcbm.method.core.signs import sign_matrix, with_signs
from dcbm.method.dcbm.completion import completed

_MAX_ROWS = 100_000
_BIAS_PENALTY = 1e-2  # keeps a class without rows finite


class Regression(NamedTuple):
    weight: Tensor  # [classes, concepts]
    bias: Tensor  # [classes]
    rates: Tensor  # [concepts], how often each is true

    def __call__(self, values: Tensor) -> Tensor:
        """Class logits from [rows, concepts] of 1, 0 or UNKNOWN."""
        return functional.linear(centred(values, self.rates), self.weight, self.bias)


def centred(values: Tensor, rates: Tensor) -> Tensor:
    """An unknown value counts as an average one."""
    values = values.to(rates.dtype)
    return (values - rates) * (values != UNKNOWN)


def fit_regression(data: TrainingData, config: TrainConfig, penalty: float) -> Regression:
    """On the training rows. `penalty` is the precision of a Gaussian prior on the weights."""
    key = repr(("regression", penalty, config.signs, config.refit))
    if key not in data.memo:
        data.memo[key] = _fit(data, config, penalty)
    return data.memo[key]


def as_steps(weight: Tensor, scales: Sequence[Sequence[int]]) -> Tensor:
    """[classes, concepts], with each scale's weights as their mean, and the steps from one value to the next.

    A prior that keeps these small lets a rare value lean on its neighbours, not on the average value.
    """
    steps = weight.clone() if scales else weight
    for scale in scales:
        own = weight[:, list(scale)]
        steps[:, list(scale)] = torch.cat([own.mean(1, keepdim=True), own.diff(dim=1)], 1)
    return steps


def _table(data: TrainingData, config: TrainConfig) -> tuple[Tensor, Tensor]:
    """The labels and the values to learn from."""
    if (key := f"table {config.refit}") not in data.memo:
        rows = data.train + data.val if config.refit else data.train
        attributes = Attributes(len(data.concepts), data.groups).to(rows.labels.device)
        some = rows.at_most(_MAX_ROWS)
        data.memo[key] = some.labels, completed(some, attributes, len(data.classes), rows)
    return data.memo[key]


@torch.enable_grad()
def _fit(data: TrainingData, config: TrainConfig, penalty: float) -> Regression:
    labels, values = _table(data, config)
    rates = ((values == 1).sum(0) + 0.5) / ((values != UNKNOWN).sum(0) + 1)
    # Many rows are alike, and each kind is worked out once.
    kinds, counts = torch.cat([labels[:, None], values], 1).unique(dim=0, return_counts=True)
    labels, inputs = kinds[:, 0], centred(kinds[:, 1:], rates)
    signs = sign_matrix(config.signs, data.classes, data.concepts, data.groups).to(inputs.device)
    free, bias = torch.zeros_like(signs, requires_grad=True), signs.new_zeros(len(signs), requires_grad=True)

    def weight() -> Tensor:
        return with_signs(free, signs) if config.signs else free

    def loss() -> Tensor:
        errors = functional.cross_entropy(functional.linear(inputs, weight(), bias), labels, reduction="none")
        size = as_steps(free, data.scales).square().sum()
        return (errors * counts).sum() + (penalty * size + _BIAS_PENALTY * bias.square().sum()) / 2

    minimise([free, bias], loss)
    return Regression(weight().detach(), bias.detach(), rates)
