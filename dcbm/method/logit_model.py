"""A fitted model whose explicit head reads the concepts' logits. A correction replaces a logit."""

import torch
from torch import Tensor

from dcbm.method.answer import Answer, Encoding, Explanation
from dcbm.method.corrections.decoupling import Decoupler
from dcbm.method.corrections.intervention import correct, fallback_values
from dcbm.method.corrections.questions import surprises
from dcbm.method.corrections.rectification import rectify
from dcbm.method.fitted import Choices, FittedModel
from dcbm.method.losses import js_divergence
from dcbm.method.network import DCBM
from dcbm.method.streamed import in_parts

EXPLAINED_JS = 0.1
_VALUES_AT_ONCE = 2**21


class LogitModel(FittedModel):
    POLICIES = ("expected-change", "least-certain", "random")

    values: Tensor  # [2, concepts], the logits that stand for false and true
    mean_reading: Tensor  # [concepts], what the explicit head reads on average

    def __init__(self, network: DCBM, choices: Choices) -> None:
        super().__init__(network, choices)
        concepts = network.explicit_head.in_features
        self.decoupler = None
        if choices.decoupler != "none":
            implicit_dim = network.implicit_layer.out_features
            self.decoupler = Decoupler(concepts, implicit_dim, nonlinear=choices.decoupler == "min-max")
        self.register_buffer("values", fallback_values(concepts))
        self.register_buffer("mean_reading", torch.zeros(concepts))
        self.eval().requires_grad_(False)

    def encode(self, features: Tensor, folds: Tensor | None = None) -> Encoding:
        return Encoding(*in_parts(lambda part, _: self.network.encode(self.network.scaler(part)), features))

    def answer(self, encoding: Encoding, told: Tensor | None = None, error_rates: Tensor | None = None) -> Answer:
        return self.answer_with(encoding, None if told is None else self.correct(encoding, told))

    def rectify(
        self, encoding: Encoding, labels: Tensor, told: Tensor | None = None, error_rates: Tensor | None = None
    ) -> Answer:
        return self.answer_with(encoding, rectify(self, encoding, labels, told) if self.attributes.count else None)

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
        implicit_concepts = encoding.implicit
        if concept_logits is None:
            concept_logits = encoding.concept_logits
        elif self.decoupler is not None:
            implicit_concepts = implicit_concepts + (
                self.decoupler(concept_logits) - self.decoupler(encoding.concept_logits)
            )
        logits, explicit_logits = self.network.classify(concept_logits, implicit_concepts)
        return logits / self.label_temperature, explicit_logits / self.label_temperature

    def concept_probabilities(self, concept_logits: Tensor) -> Tensor:
        return self.attributes.probabilities(concept_logits / self.concept_temperatures)

    def slopes(self, encoding: Encoding) -> Tensor:
        """[rows, classes, concepts]: how class logits move with what the head reads, through D's affine part too."""
        weights = self.network.concept_weights(encoding.implicit)
        if self.decoupler is not None:
            weights = weights + self.network.implicit_head.weight @ self.decoupler.slope.T
        return weights / self.label_temperature

    def contributions(self, encoding: Encoding, answer: Answer) -> Tensor:
        concept_logits, labels = answer.concept_logits, answer.labels
        if not self.decides_by_concepts:
            return torch.zeros_like(concept_logits)
        weights = self.network.concept_weights(encoding.implicit)
        centred = weights[torch.arange(len(labels)), labels] - weights.mean(1)
        return centred * (self.network.read(concept_logits) - self.mean_reading) / self.label_temperature

    def priorities(self, encoding: Encoding, answer: Answer, policy: str) -> Tensor:
        """By the expected change of the label."""
        rows = max(1, _VALUES_AT_ONCE // self.network.explicit_head.weight.numel())
        parts = [slice(start, start + rows) for start in range(0, len(encoding), rows)]
        change = [
            self._label_change(encoding[part], answer.concept_logits[part], answer.verdicts[part], answer.logits[part])
            for part in parts
        ]
        return self.attributes.total(surprises(self, answer) * (torch.cat(change) + 1e-6))

    def answer_logits(self, encoding: Encoding, attribute: int) -> Tensor:
        attributes, (false, true) = self.attributes, self.values
        members = attributes.of_concept == attribute
        logits = []
        for slot in attributes.slots[attribute][attributes.is_value[attribute, :, 0]]:
            given = torch.where(torch.arange(len(true)) == slot, true, false)
            logits.append(self.classify(encoding, torch.where(members, given, encoding.concept_logits))[0].mean(0))
        return torch.stack(logits)

    def _label_change(self, encoding: Encoding, concept_logits: Tensor, present: Tensor, logits: Tensor) -> Tensor:
        """[rows, concepts]: the total variation by which the label would move were that verdict reversed."""
        attributes, read = self.attributes, self.network.read
        reversed_logits = torch.where(present, self.values[0], self.values[1])
        reading = 2.0 * ~present - 1 if self.network.reads == "verdicts" else read(reversed_logits)
        shifts = self.slopes(encoding) * (reading - read(concept_logits))[:, None]
        if attributes.has_groups:  # choosing another value also withdraws the current one
            withdrawn = attributes.total((shifts * (present & attributes.grouped)[:, None]).flatten(0, 1))
            shifts = shifts + attributes.spread(withdrawn).view_as(shifts)
        return ((logits[:, :, None] + shifts).softmax(1) - logits.softmax(1)[:, :, None]).abs().sum(1) / 2
