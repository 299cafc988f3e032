"""A fitted model whose explicit head reads the concepts' logits. A correction replaces a logit."""

import copy
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core.answers import Answer, Confirmation, Explanation
from dcbm.method.core.devices import seeded
from dcbm.method.core.fitted import Choices, FittedModel, Leakage, Policy
from dcbm.method.core.logistic import fit_linear
from dcbm.method.core.losses import js_divergence
from dcbm.method.core.metrics import accuracy
from dcbm.method.core.rows import TrainingData
from dcbm.method.core.streamed import in_parts
from dcbm.method.core.thresholds import after_corrections, decide
from dcbm.method.paper.decoupling import Decoupler
from dcbm.method.paper.information import mutual_information
from dcbm.method.paper.intervention import correct, fallback_values
from dcbm.method.paper.network import DCBM, Concepts
from dcbm.method.paper.rectification import rectify

_EXPLAINED_JS = 0.1
_VALUES_AT_ONCE = 2**21
_ROWS_FOR_LEAKAGE, _ROWS_FOR_INFORMATION = 100_000, 20_000


@dataclass(frozen=True, kw_only=True)
class LogitChoices(Choices):
    policy: str = "expected-change"
    decoupler: str = "none"
    intervention_values: str = "percentiles"
    rectifier: str = "adam"
    rectifier_strength: float = 0.01  # lambda for the solvers, the size of the update for Bayes


class LogitModel(FittedModel[Concepts]):
    can_leak = True
    error_rates = None
    explained_js = _EXPLAINED_JS

    network: DCBM
    choices: LogitChoices
    values: Tensor  # [2, concepts], the logits that stand for false and true
    mean_reading: Tensor  # [concepts], what the explicit head reads on average

    def __init__(self, network: DCBM, choices: LogitChoices, decouples: bool = False) -> None:
        super().__init__(network, choices)
        self.decides_by_concepts = network.decides_by_concepts
        self.decouples = decouples and network.implicit_layer.out_features > 0
        concepts = network.explicit_head.in_features
        self.decoupler = None
        if choices.decoupler != "none":
            implicit_dim = network.implicit_layer.out_features
            self.decoupler = Decoupler(concepts, implicit_dim, nonlinear=choices.decoupler == "min-max")
        self.register_buffer("values", fallback_values(concepts))
        self.register_buffer("mean_reading", torch.zeros(concepts))
        self.eval().requires_grad_(False)

    @property
    def rectifier(self) -> str:
        return self.choices.rectifier

    @property
    def policies(self) -> dict[str, Policy[Concepts]]:
        return {"expected-change": self._expected_change, **super().policies}

    def encode(self, features: Tensor, folds: Tensor | None = None) -> Concepts:
        return in_parts(lambda part: Concepts(*self.network.encode(self.network.scaler(part))), features)

    def answer(self, encoding: Concepts, told: Tensor | None = None, error_rates: Tensor | None = None) -> Answer:
        return self.answer_with(encoding, None if told is None else self.correct(encoding, told))

    def rectify(
        self, encoding: Concepts, labels: Tensor, told: Tensor | None = None, error_rates: Tensor | None = None
    ) -> Answer:
        if not self.attributes.count:
            return self.answer(encoding)
        concept_logits = rectify(self, encoding, labels, told, self.rectifier, self.choices.rectifier_strength)
        return self.answer_with(encoding, concept_logits)

    def answer_with(self, encoding: Concepts, concept_logits: Tensor | None) -> Answer:
        logits, explicit_logits = self.classify(encoding, concept_logits)
        corrected = concept_logits is not None
        concept_logits = encoding.logits if concept_logits is None else concept_logits
        thresholds = self.thresholds.expand_as(logits)
        if corrected:
            first_labels, changed = self.decide(self.classify(encoding)[0]), (concept_logits != encoding.logits).any(1)
            thresholds = after_corrections(
                first_labels, changed, self.thresholds, self.release_thresholds, self.ordered
            )
        labels, explanation = decide(logits.softmax(1), thresholds, self.ordered), None
        if self.decides_by_concepts:
            alone = decide(explicit_logits.softmax(1), thresholds, self.ordered)
            explanation = Explanation(explicit_logits, alone, js_divergence(explicit_logits, logits))
        own, verdicts = thresholds.gather(1, labels[:, None])[:, 0], self.attributes.verdicts(concept_logits)
        return Answer(logits, labels, own, concept_logits, verdicts, explanation)

    def confirm(self, encoding: Concepts, answer: Answer) -> Confirmation:
        if not (alone := answer.explanation):
            return Confirmation(torch.zeros_like(answer.labels, dtype=torch.bool))
        return Confirmation((alone.js <= _EXPLAINED_JS) & (alone.labels == answer.labels))

    def correct(self, encoding: Concepts, told: Tensor) -> Tensor:
        """The concept logits after an expert's corrections, [rows, concepts] of 1, 0 or UNKNOWN."""
        return correct(encoding.logits, told, self.values, self.attributes)

    def classify(self, encoding: Concepts, concept_logits: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Calibrated class logits, whole and explicit, with the concept logits changed to those given."""
        implicit_concepts = encoding.implicit
        if concept_logits is None:
            concept_logits = encoding.logits
        elif self.decoupler is not None:
            implicit_concepts = implicit_concepts + (self.decoupler(concept_logits) - self.decoupler(encoding.logits))
        logits, explicit_logits = self.network.classify(concept_logits, implicit_concepts)
        return logits / self.label_temperature, explicit_logits / self.label_temperature

    def implicit_logits(self, features: Tensor) -> Tensor | None:
        logits, explicit_logits = self.classify(self.encode(features))
        if not self.decides_by_concepts:
            return logits
        return None if logits.equal(explicit_logits) else logits - explicit_logits

    def concept_probabilities(self, concept_logits: Tensor) -> Tensor:
        return self.attributes.probabilities(concept_logits / self.concept_temperatures)

    def slopes(self, encoding: Concepts) -> Tensor:
        """[rows, classes, concepts]: how class logits move with what the head reads, through D's affine part too."""
        weights = self.network.concept_weights(encoding.implicit)
        if self.decoupler is not None:
            weights = weights + self.network.implicit_head.weight @ self.decoupler.slope.T
        return weights / self.label_temperature

    def contributions(self, encoding: Concepts, answer: Answer) -> Tensor:
        concept_logits, labels = answer.concept_logits, answer.labels
        if not self.decides_by_concepts:
            return torch.zeros_like(concept_logits)
        weights = self.network.concept_weights(encoding.implicit)
        centred = weights[torch.arange(len(labels)), labels] - weights.mean(1)
        return centred * (self.network.read(concept_logits) - self.mean_reading) / self.label_temperature

    def answer_logits(self, encoding: Concepts, attribute: int) -> Tensor:
        attributes, (false, true) = self.attributes, self.values
        members = attributes.of_concept == attribute
        logits = []
        for slot in attributes.slots[attribute][attributes.is_value[attribute, :, 0]]:
            given = torch.where(torch.arange(len(true)) == slot, true, false)
            logits.append(self.classify(encoding, torch.where(members, given, encoding.logits))[0].mean(0))
        return torch.stack(logits)

    def leakage(self, data: TrainingData) -> Leakage:
        """Against a head that is refitted on the training rows' verdicts."""
        train, val = data.train.at_most(_ROWS_FOR_LEAKAGE), self.predict(data.val.features)
        assert val.explanation
        learnt, inputs = self.predict(train.features).verdicts.float(), val.verdicts.float()
        head = fit_linear((learnt, train.labels), (inputs, data.val.labels), len(data.classes))
        thresholded = accuracy(self.decide(functional.linear(inputs, *head)), data.val.labels)
        return Leakage(thresholded, accuracy(val.explanation.labels, data.val.labels) - thresholded)

    @torch.no_grad()
    def shared_information(self, data: TrainingData) -> tuple[float, float] | None:
        if not self.decouples:
            return None
        encodings = [self.encode(rows.features[:_ROWS_FOR_INFORMATION]) for rows in (data.train, data.val)]

        def estimate(decoupler: Decoupler | None) -> float:
            fit, held_out = (
                (part.logits, part.implicit - (decoupler(part.logits) if decoupler else 0)) for part in encodings
            )
            with torch.enable_grad(), seeded(0, fit[0].device):
                return mutual_information(fit, held_out)

        before = estimate(None)
        return before, estimate(self.decoupler) if self.decoupler else before

    def without_decoupler(self) -> Self:
        coupled = copy.deepcopy(self)
        coupled.decoupler = None
        return coupled

    def decoupled_explicit_logits(self, encoding: Concepts) -> Tensor:
        """[rows, classes]: the explicit head's, with the part of the implicit head's that the concepts determine."""
        logits = self.network.explicit_head(self.network.read(encoding.logits))
        return logits + self.network.implicit_head(self.decoupler(encoding.logits)) if self.decoupler else logits

    def _expected_change(self, encoding: Concepts, answer: Answer) -> Tensor:
        rows = max(1, _VALUES_AT_ONCE // self.network.explicit_head.weight.numel())
        parts = [slice(start, start + rows) for start in range(0, len(encoding), rows)]
        change = [
            self._label_change(encoding[part], answer.concept_logits[part], answer.verdicts[part], answer.logits[part])
            for part in parts
        ]
        return self.attributes.total(self.surprises(answer) * (torch.cat(change) + 1e-6))

    def _label_change(self, encoding: Concepts, concept_logits: Tensor, present: Tensor, logits: Tensor) -> Tensor:
        """[rows, concepts]: the total variation by which the label would move were that verdict reversed."""
        attributes, read = self.attributes, self.network.read
        reversed_logits = torch.where(present, self.values[0], self.values[1])
        reading = 2.0 * ~present - 1 if self.network.reads == "verdicts" else read(reversed_logits)
        shifts = self.slopes(encoding) * (reading - read(concept_logits))[:, None]
        if attributes.has_groups:  # choosing another value also withdraws the current one
            withdrawn = attributes.total((shifts * (present & attributes.grouped)[:, None]).flatten(0, 1))
            shifts = shifts + attributes.spread(withdrawn).view_as(shifts)
        return ((logits[:, :, None] + shifts).softmax(1) - logits.softmax(1)[:, :, None]).abs().sum(1) / 2
