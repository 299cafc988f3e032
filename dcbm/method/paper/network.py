"""The Decoupling Concept Bottleneck Model as Zhang et al. define it, and the loss that trains it here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from dcbm.method.core.answers import Encoding
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.draws import uniform
from dcbm.method.core.losses import combine, concept_loss, js_divergence, label_loss
from dcbm.method.core.network import Network
from dcbm.method.core.objective import Objective
from dcbm.method.core.questions import reveal, with_mistakes
from dcbm.method.core.rows import Rows
from dcbm.method.paper.intervention import correct, fallback_values, intervention_values

_ROWS_FOR_VALUES = 1024

Reading = Literal["logits", "probabilities", "verdicts"]


class Outputs(NamedTuple):
    logits: Tensor  # [rows, classes], the prediction
    explicit_logits: Tensor  # [rows, classes], from the concepts alone
    concept_logits: Tensor  # [rows, concepts]
    implicit_concepts: Tensor  # [rows, implicit_dim]


@dataclass(frozen=True)
class Concepts(Encoding):
    """What this network saw."""

    logits: Tensor  # [rows, concepts]
    implicit: Tensor  # [rows, implicit_dim]


class DCBM(Network):
    """Named concepts, an implicit channel for what they miss, and an affine head on each.

    >>> model = DCBM(features=16, concepts=4, classes=3)
    >>> outputs = model(torch.randn(8, 16))
    >>> outputs.logits.shape, outputs.concept_logits.shape
    (torch.Size([8, 3]), torch.Size([8, 4]))

    `groups` lists the positions of concepts of which exactly one is true. `reads` is what the explicit head is given.
    """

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
        super().__init__(
            features,
            concepts,
            classes,
            implicit_dim,
            components=components,
            hidden_dim=hidden_dim,
            dropout=dropout,
            groups=groups,
        )
        self.reads = reads
        self.extend(concepts, classes, implicit_dim)

    def extend(self, concepts: int, classes: int, implicit_dim: int) -> None:
        """Where a subclass adds or replaces layers."""

    def regulariser(self, scaled: Tensor) -> Tensor | float:
        """What a subclass adds to the label's loss."""
        return 0.0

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


class LogitObjective(Objective):
    """The paper's loss and, unless `correction_weight` is 0, the label's loss on a partly corrected view."""

    OWN = (*Objective.OWN, "positive_weights", "values")
    ESTIMATED = ("values",)

    network: DCBM

    def __init__(self, network: DCBM, config: TrainConfig, rows: Rows, learns_label: bool = True) -> None:
        super().__init__(network, config, rows)
        self.learns_label = learns_label
        self.values = fallback_values(rows.concepts.shape[1], rows.concepts.device)
        self.rows_to_estimate = _ROWS_FOR_VALUES if config.correction_weight else 0
        self.positive_weights = None
        if config.balance_concepts:
            self.positive_weights = ((rows.concepts == 0).sum(0) + 1) / ((rows.concepts == 1).sum(0) + 1)

    def __call__(self, batch: Rows) -> tuple[Tensor, Tensor]:
        network, config, size = self.network, self.config, len(batch)
        views = [batch.features, self.confusing_view(batch.features)] if config.correction_weight else [batch.features]
        concept_logits, implicit_concepts = self.encode(torch.cat(views))
        clean_logits = concept_logits[:size]
        truth = batch.concepts.repeat(len(views), 1)
        concept = concept_loss(concept_logits, truth, self.positive_weights, config.concept_smoothing)
        if not self.learns_label:
            return concept, clean_logits
        if config.correction_weight:
            concept_logits = torch.cat([clean_logits, self._partly_correct(concept_logits[size:], batch)])
        logits, explicit_logits = network.classify(concept_logits, implicit_concepts)
        label = self._label_loss(logits[:size], batch)
        if config.correction_weight:
            label = label + config.correction_weight * self._label_loss(logits[size:], batch)
        label = label + network.regulariser(batch.features)
        js = js_divergence(explicit_logits[:size], logits[:size]).mean()
        return combine(label, concept, js, alpha=self.alpha, beta=self.beta, concepts=truth.shape[1]), clean_logits

    def estimate(self, outputs: Tensor, concepts: Tensor) -> dict[str, Tensor]:
        # Concepts do not affect each other's values, so the members' stand side by side.
        values = intervention_values(outputs.transpose(0, 1).flatten(1), concepts.transpose(0, 1).flatten(1))
        return {"values": values.view(2, *outputs.shape[::2]).transpose(0, 1)}

    def _label_loss(self, logits: Tensor, batch: Rows) -> Tensor:
        return label_loss(logits, batch.labels, self.config.label_smoothing, self.network.ordered)

    def _partly_correct(self, concept_logits: Tensor, batch: Rows) -> Tensor:
        attributes, device = self.network.attributes, concept_logits.device
        asked = uniform(len(batch), attributes.count, device=device) < uniform(len(batch), 1, device=device)
        answers = with_mistakes(batch.concepts, self.config.correction_mistakes, attributes)
        return correct(concept_logits, reveal(answers, asked, attributes), self.values, attributes)
