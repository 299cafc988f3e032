"""The layers that every family has: named concepts, an implicit channel, and an affine head on each."""

import warnings
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

from dcbm.method.core.attributes import Attributes
from dcbm.method.core.draws import dropout_mask
from dcbm.method.core.regions import RegionLayout
from dcbm.method.core.rows import Shape
from dcbm.method.core.scaling import Scaler, Spread


def linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    """A layer that may be empty: a model without concepts, or without an implicit channel, needs no special case."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return nn.Linear(inputs, outputs, bias)


class _Hidden(nn.Linear):
    """Under `torch.vmap` and autocast, torch's own adds its bias in float32, and all that follows is widened."""

    def forward(self, input: Tensor) -> Tensor:
        if not self.training:
            return super().forward(input)
        product = input @ self.weight.T
        return product + self.bias.to(product.dtype)


class _Dropout(nn.Dropout):
    """Torch's own cannot give each member of a stack its own mask."""

    def forward(self, input: Tensor) -> Tensor:
        return input * dropout_mask(input, self.p) if self.training and self.p else input


class Network(nn.Module):
    """A family's own network says what its layers mean, and how they give a label.

    `groups` lists the positions of concepts of which exactly one is true.
    """

    regions = RegionLayout()  # those that it reads concepts from; to most networks they are features like any other
    ordered = False  # its classes are grades, from lowest to highest

    def __init__(
        self,
        features: int,
        concepts: int,
        classes: int,
        implicit_dim: int,
        *,
        components: int = 0,
        hidden_dim: int = 0,
        dropout: float = 0.0,
        groups: Sequence[Sequence[int]] = (),
    ) -> None:
        super().__init__()
        self.hidden_dim = hidden_dim
        self.attributes = Attributes(concepts, groups)
        self.scaler = Scaler(features, components)
        hidden = [_Hidden(self.scaler.width, hidden_dim), nn.GELU()] if hidden_dim else []
        self.trunk = nn.Sequential(*hidden, _Dropout(dropout))
        self.concept_layer = linear(hidden_dim or self.scaler.width, concepts)
        self.implicit_layer = linear(hidden_dim or self.scaler.width, implicit_dim)
        self.explicit_head = linear(concepts, classes)
        self.implicit_head = linear(implicit_dim, classes, bias=False)

    def with_order(self, shape: Shape) -> Self:
        """Tell it which classes and values are in order. No weight depends on that."""
        self.ordered, self.attributes = shape.ordered, Attributes(shape.concepts, shape.groups, shape.scales)
        return self

    def encode(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        """The concept layer's output, [rows, concepts], and the implicit concepts, [rows, implicit_dim]."""
        hidden = self.trunk(scaled)
        return self.concept_layer(hidden), self.implicit_layer(hidden)

    def own_buffers(self) -> dict[str, Tensor]:
        """Those that the loss reads, and that differ between the members of a stack."""
        return {}

    @torch.no_grad()
    def adapt(self, spread: Spread, concepts: Tensor) -> None:
        """Before training, take the features' scale and the concepts' base rates from the training rows."""
        self.scaler.fit(spread)
        self.concept_layer.bias.copy_((((concepts == 1).sum(0) + 1) / ((concepts == 0).sum(0) + 1)).log())
