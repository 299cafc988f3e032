"""A trained network together with all that was chosen for it afterwards."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dcbm.method.answer import Answer, Encoding, Explanation
from dcbm.method.calibration import decide
from dcbm.method.corrections.decoupling import Decoupler
from dcbm.method.corrections.intervention import correct, fallback_values
from dcbm.method.familiarity import neighbour_distance
from dcbm.method.losses import js_divergence
from dcbm.method.network import DCBM
from dcbm.method.rows import Rows

EXPLAINED_JS = 0.1


@dataclass(frozen=True)
class Choices:
    """What was chosen on validation rows, or fixed by the configuration."""

    decoupler: str = "none"
    intervention_values: str = "percentiles"
    rectifier: str = "adam"
    rectifier_strength: float = 0.01  # lambda for the solvers, the size of the update for Bayes
    policy: str = "expected-change"


class FittedModel(nn.Module):
    values: Tensor  # [2, concepts], the logits that stand for false and true
    mean_reading: Tensor  # [concepts], what the explicit head reads on average
    label_temperature: Tensor
    concept_temperatures: Tensor  # [concepts]
    thresholds: Tensor  # [classes]
    class_rates: Tensor  # [classes, concepts], how often each concept is true in each class
    remembered: Tensor  # [rows, features], standardised
    remembered_lengths: Tensor  # [rows], their squared norms
    familiar_limit: Tensor

    def __init__(self, network: DCBM, choices: Choices) -> None:
        super().__init__()
        self.network = network
        self.attributes = network.attributes
        self.choices = choices
        self.decides_by_concepts = network.decides_by_concepts
        classes, concepts = network.explicit_head.weight.shape
        self.decoupler = None
        if choices.decoupler != "none":
            implicit_dim = network.implicit_layer.out_features
            self.decoupler = Decoupler(concepts, implicit_dim, nonlinear=choices.decoupler == "min-max")
        self.register_buffer("values", fallback_values(concepts))
        self.register_buffer("mean_reading", torch.zeros(concepts))
        self.register_buffer("label_temperature", torch.ones(()))
        self.register_buffer("concept_temperatures", torch.ones(concepts))
        self.register_buffer("thresholds", torch.full((classes,), torch.inf))
        self.register_buffer("class_rates", torch.full((classes, concepts), 0.5))
        self.register_buffer("remembered", torch.zeros(0, len(network.scaler.mean)))
        self.register_buffer("remembered_lengths", torch.zeros(0), persistent=False)
        self.register_buffer("familiar_limit", torch.tensor(torch.inf))
        self.eval().requires_grad_(False)

    def encode(self, features: Tensor) -> Encoding:
        return Encoding(*self.network.encode(self.network.scaler(features)))

    def remember(self, standardised: Tensor) -> None:
        self.remembered, self.remembered_lengths = standardised, standardised.square().sum(1)

    def neighbour_distance(self, features: Tensor) -> Tensor:
        return neighbour_distance(self.network.scaler.rescale(features), self.remembered, self.remembered_lengths)

    def unfamiliar(self, features: Tensor) -> Tensor:
        return self.neighbour_distance(features) > self.familiar_limit

    def predict(self, features: Tensor, told: Tensor | None = None) -> Answer:
        return self.answer(self.encode(features), told)

    def answer(self, encoding: Encoding, told: Tensor | None = None) -> Answer:
        """`told` is an expert's word, [rows, concepts] of 1, 0 or UNKNOWN."""
        return self.answer_with(encoding, None if told is None else self.correct(encoding, told))

    def answer_with(self, encoding: Encoding, concept_logits: Tensor | None) -> Answer:
        logits, explicit_logits = self.classify(encoding, concept_logits)
        concept_logits = encoding.concept_logits if concept_logits is None else concept_logits
        labels, explanation = self.decide(logits), None
        if self.decides_by_concepts:
            alone, js = self.decide(explicit_logits), js_divergence(explicit_logits, logits)
            explanation = Explanation(explicit_logits, alone, js, (js <= EXPLAINED_JS) & (alone == labels))
        return Answer(logits, labels, concept_logits, self.attributes.verdicts(concept_logits), explanation)

    def correct(self, encoding: Encoding, told: Tensor) -> Tensor:
        """The concept logits after an expert's corrections, [rows, concepts] of 1, 0 or UNKNOWN."""
        return correct(encoding.concept_logits, told, self.values, self.attributes)

    def classify(self, encoding: Encoding, concept_logits: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Calibrated class logits, whole and explicit, with the concept logits changed to those given."""
        implicit_concepts = encoding.implicit_concepts
        if concept_logits is None:
            concept_logits = encoding.concept_logits
        elif self.decoupler is not None:
            implicit_concepts = implicit_concepts + (
                self.decoupler(concept_logits) - self.decoupler(encoding.concept_logits)
            )
        logits, explicit_logits = self.network.classify(concept_logits, implicit_concepts)
        return logits / self.label_temperature, explicit_logits / self.label_temperature

    def decide(self, logits: Tensor) -> Tensor:
        return decide(logits.softmax(1), self.thresholds)

    def misclassified(self, rows: Rows) -> Rows:
        return rows[self.predict(rows.features).labels != rows.labels]

    def concept_probabilities(self, concept_logits: Tensor) -> Tensor:
        return self.attributes.probabilities(concept_logits / self.concept_temperatures)

    def slopes(self, encoding: Encoding) -> Tensor:
        """[rows, classes, concepts]: how class logits move with what the head reads, through D's affine part too."""
        weights = self.network.concept_weights(encoding.implicit_concepts)
        if self.decoupler is not None:
            weights = weights + self.network.implicit_head.weight @ self.decoupler.slope.T
        return weights / self.label_temperature

    def contributions(self, encoding: Encoding, answer: Answer) -> Tensor:
        """[rows, concepts]: each concept's push for the row's label, against other classes and an average image."""
        concept_logits, labels = answer.concept_logits, answer.labels
        if not self.decides_by_concepts:
            return torch.zeros_like(concept_logits)
        weights = self.network.concept_weights(encoding.implicit_concepts)
        centred = weights[torch.arange(len(labels)), labels] - weights.mean(1)
        return centred * (self.network.read(concept_logits) - self.mean_reading) / self.label_temperature
