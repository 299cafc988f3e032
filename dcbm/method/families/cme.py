"""CME (Kazhdan et al.): probes on the layers of a Standard network, and a label head on what they read."""

import torch
from torch import Tensor

from dcbm.method.families.base import Family
from dcbm.method.fit.second_stage import fit_label_head, fit_probe, readings
from dcbm.method.network import DCBM, linear
from dcbm.method.rows import TrainingData


class ExtractedConcepts(DCBM):
    def extend(self, concepts: int, classes: int, implicit_dim: int) -> None:
        self.concept_layer = linear(self.scaler.width + self.implicit_layer.in_features + implicit_dim, concepts)

    def layers(self, scaled: Tensor) -> list[Tensor]:
        hidden = self.trunk(scaled)
        return [scaled, hidden, self.implicit_layer(hidden)]

    def encode(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        layers = self.layers(scaled)
        return self.concept_layer(torch.cat(layers, 1)), layers[-1]

    def classify(self, concept_logits: Tensor, implicit_concepts: Tensor) -> tuple[Tensor, Tensor]:
        explicit_logits = self.explicit_head(self.read(concept_logits))
        # What trains is the Standard network; what answers is the model extracted from it.
        return self.implicit_head(implicit_concepts) if self.training else explicit_logits, explicit_logits


class CME(Family):
    title = "CME"
    has_second_stage = True
    ignores = ("alpha", "beta")
    network = ExtractedConcepts
    reads = "probabilities"
    label_from_implicit = True

    def fit_second_stage(self, network: DCBM, data: TrainingData) -> None:
        assert isinstance(network, ExtractedConcepts)
        fit_probe(network.concept_layer, data, lambda features: network.layers(network.scaler(features)))
        fit_label_head(network, data, readings(network, data.train))
