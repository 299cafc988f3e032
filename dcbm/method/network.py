"""The Decoupling Concept Bottleneck Model (Zhang et al.)."""

import warnings
from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn

from dcbm.method.attributes import Attributes
from dcbm.method.draws import dropout_mask
from dcbm.method.losses import combine, concept_loss, js_divergence, label_loss
from dcbm.method.regions import RegionLayout
from dcbm.method.scaling import Scaler, Spread

Reading = Literal["logits", "probabilities", "verdicts"]


class Outputs(NamedTuple):
    logits: Tensor  # [rows, classes], the prediction
    explicit_logits: Tensor  # [rows, classes], from the concepts alone
    concept_logits: Tensor  # [rows, concepts]
    implicit_concepts: Tensor  # [rows, implicit_dim]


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


class DCBM(nn.Module):
    """Named concepts, an implicit channel for what they miss, and an affine head on each.

    >>> model = DCBM(features=16, concepts=4, classes=3)
    >>> outputs = model(torch.randn(8, 16))
    >>> outputs.logits.shape, outputs.concept_logits.shape
    (torch.Size([8, 3]), torch.Size([8, 4]))

    `groups` lists the positions of concepts of which exactly one is true. `reads` is what the explicit head is given.
    """

    regions = RegionLayout()  # those that it reads concepts from

    def __init__(
        self,
        features: int,
        concepts: int,
        classes: int,
        implicit_dim: int = 256,
        *,
        components: int = 0,
        hidden_dim: int = 0,
        dropout: float = 0.0,
        groups: Sequence[Sequence[int]] = (),
        reads: Reading = "logits",
    ) -> None:
        super().__init__()
        self.reads, self.hidden_dim = reads, hidden_dim
        self.attributes = Attributes(concepts, groups)
        self.scaler = Scaler(features, components)
        hidden = [_Hidden(self.scaler.width, hidden_dim), nn.GELU()] if hidden_dim else []
        self.trunk = nn.Sequential(*hidden, _Dropout(dropout))
        self.concept_layer = linear(hidden_dim or self.scaler.width, concepts)
        self.implicit_layer = linear(hidden_dim or self.scaler.width, implicit_dim)
        self.explicit_head = linear(concepts, classes)
        self.implicit_head = linear(implicit_dim, classes, bias=False)
        self.extend(concepts, classes, implicit_dim)

    def extend(self, concepts: int, classes: int, implicit_dim: int) -> None:
        """Where a subclass adds or replaces layers."""

    def read_from(self, regions: RegionLayout) -> None:
        """Most networks take what was pooled at the regions as features like any other."""

    def regulariser(self, scaled: Tensor) -> Tensor | float:
        """What a subclass adds to the label's loss."""
        return 0.0

    def own_buffers(self) -> dict[str, Tensor]:
        """Those that the loss reads, and that differ between the members of a stack."""
        return {}

    @property
    def decides_by_concepts(self) -> bool:
        return self.explicit_head.in_features > 0

    def forward(self, features: Tensor) -> Outputs:
        """`features` is [rows, features]."""
        concept_logits, implicit_concepts = self.encode(self.scaler(features))
        return Outputs(*self.classify(concept_logits, implicit_concepts), concept_logits, implicit_concepts)

    def loss(self, outputs: Outputs, labels: Tensor, concepts: Tensor, *, alpha: float, beta: float) -> Tensor:
        """The paper's loss. `labels` is [rows]; `concepts` is [rows, concepts] of 1, 0, or -1 for unknown."""
        return combine(
            label_loss(outputs.logits, labels),
            concept_loss(outputs.concept_logits, concepts),
            js_divergence(outputs.explicit_logits, outputs.logits).mean(),
            alpha=alpha,
            beta=beta,
            concepts=concepts.shape[1],
        )

    def encode(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        """The concept logits and the implicit concepts."""
        hidden = self.trunk(scaled)
        return self.concept_layer(hidden), self.implicit_layer(hidden)

    def classify(self, concept_logits: Tensor, implicit_concepts: Tensor) -> tuple[Tensor, Tensor]:
        """The class logits of the whole model, and of its explicit head."""
        explicit_logits = self.explicit_head(self.read(concept_logits))
        return explicit_logits + self.implicit_head(implicit_concepts), explicit_logits

    def read(self, concept_logits: Tensor) -> Tensor:
        if self.reads == "logits":
            return concept_logits
        soft = concept_logits.sigmoid()
        if self.reads == "probabilities":
            return soft
        # The verdicts go forward, and the sigmoid's gradient comes back.
        return 2 * (self.attributes.verdicts(concept_logits) + (soft - soft.detach())) - 1

    def concept_weights(self, implicit_concepts: Tensor) -> Tensor:
        """The explicit head's weights for each row: [rows, classes, concepts]."""
        return self.explicit_head.weight.expand(len(implicit_concepts), -1, -1)

    @torch.no_grad()
    def adapt(self, features: Tensor, concepts: Tensor, spread: Spread | None = None) -> None:
        """Before training, take the features' scale and the concepts' base rates from the training rows."""
        self.scaler.fit(features, spread)
        self.concept_layer.bias.copy_((((concepts == 1).sum(0) + 1) / ((concepts == 0).sum(0) + 1)).log())
