"""The fitted default model: several members, whose mean is again such a model.

This file only routes rows. A row with a fold goes to the member that did not train on it, any other row to the mean,
and many rows go a few at a time. `inference.py` has the mathematics.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting

from dcbm.method.core.answers import Answer, Confirmation
from dcbm.method.core.fitted import Choices, FittedModel, Leakage, Policy, Split, Support
from dcbm.method.core.metrics import accuracy
from dcbm.method.core.population import fit_offsets
from dcbm.method.core.rows import NO_FOLD, UNKNOWN, Rows, TrainingData
from dcbm.method.core.streamed import gathered, in_parts, rows_of
from dcbm.method.dcbm.completion import MAX_FILLINGS, completed
from dcbm.method.dcbm.confirmation import DRAWS, EXPLAINED_CONFIRMATION, fixed_draws, settling_support
from dcbm.method.dcbm.gaps import find_splits
from dcbm.method.dcbm.inference import Inference, Outputs, Population, Sight
from dcbm.method.dcbm.inputs import InputEffects
from dcbm.method.dcbm.network import ValueNetwork
from dcbm.method.dcbm.posterior import CLASSES_FOR_QUESTIONS, value_shares
from dcbm.method.dcbm.support import Regression

_NUMBERS_AT_ONCE = 2**21

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class ValueChoices(Choices):
    policy: str = "information"
    hidden_dim: int
    evidence_weight: float = 1.0  # of an expert's answers on the label
    class_weight: float = 0.0  # of a class's usual concepts, once an expert gives that class
    near_mistakes: bool = False  # on a scale, an expert's wrong answer is likelier near the truth


class ValueModel(FittedModel[Sight]):
    rectifier = "exact"
    min_priority = 0.01  # nats; all the doubt in a label that is 99.9% sure is 0.008
    explained_confirmation = EXPLAINED_CONFIRMATION

    network: ValueNetwork
    choices: ValueChoices
    error_rates: Tensor
    base_logits: Tensor
    support_temperature: Tensor
    base_weight: Tensor
    evidence_slopes: Tensor
    evidence_biases: Tensor
    population: Tensor
    draws: Tensor
    inputs: InputEffects | None

    def __init__(
        self, members: Sequence[ValueNetwork], choices: ValueChoices, inputs: InputEffects | None = None
    ) -> None:
        super().__init__(members[0], choices)
        if choices.near_mistakes:
            self.attributes = self.attributes.with_near_mistakes()
        self.others = nn.ModuleList(members[1:])
        self.members = list(members)
        self.inputs, self.bare_limits = inputs, self.limits if inputs else None
        self.register_buffer("base_logits", torch.zeros_like(self.thresholds))
        self.register_buffer("support_temperature", torch.ones(()))
        self.register_buffer("error_rates", torch.zeros(self.attributes.count))
        self.register_buffer("base_weight", torch.zeros(()))
        self.register_buffer("evidence_slopes", torch.ones_like(self.concept_temperatures))
        self.register_buffer("evidence_biases", torch.zeros_like(self.concept_temperatures))
        self.register_buffer("population", torch.zeros(3, len(self.thresholds)))
        self.register_buffer("draws", fixed_draws(self.attributes.count), persistent=False)
        self.eval().requires_grad_(False)

    def __setattr__(self, name: str, value: Any) -> None:
        vars(self).pop("_inferences", None)  # they are derived from what is set
        super().__setattr__(name, value)

    def cpu(self) -> Self:
        vars(self).pop("_inferences", None)
        return super().cpu()

    def infer(self, compute: Callable[..., T], seen: Sight | Outputs, *others: Any, width: int = 0) -> T:
        """Apply a method of `Inference` to rows that share a member, few enough for its tables to fit.

        `width` is how many numbers it holds for a row, if that is more than an answer takes.
        """
        attributes, values = self.attributes.slots.shape
        width = max(width, attributes * max(len(self.thresholds), values * CLASSES_FOR_QUESTIONS))
        size = max(1, _NUMBERS_AT_ONCE // width)
        if is_exporting() or not (count := len(seen.evidence)) or (seen.folds is None and count <= size):
            return compute(self._inferences[NO_FOLD], seen, *others)
        positions = torch.arange(count, device=seen.evidence.device)
        folds = torch.full_like(positions, NO_FOLD) if seen.folds is None else seen.folds
        parts = ((fold, rows) for fold in folds.unique().tolist() for rows in positions[folds == fold].split(size))
        return gathered(
            count, ((rows, compute(self._inferences[fold], *rows_of(rows, seen, *others))) for fold, rows in parts)
        )

    def encode(self, features: Tensor, folds: Tensor | None = None) -> Sight:
        return self.infer(Inference.sight, in_parts(self._run_members, features, folds))

    def with_inputs(self, encoding: Sight, inputs: Tensor | None) -> Sight:
        return replace(encoding, inputs=None if inputs is None else inputs.float()) if self.inputs else encoding

    def input_pushes(self, encoding: Sight) -> Tensor | None:
        return None if encoding.inputs is None else self.infer(Inference.input_pushes, encoding)

    def input_ranges(self) -> list[tuple[float, float]]:
        return self.inputs.basis.ranges() if self.inputs else []

    def inputs_alone(self, encoding: Sight) -> Tensor | None:
        return None if encoding.inputs is None else self.infer(Inference.inputs_alone, encoding)

    def answer(self, encoding: Sight, told: Tensor | None = None, error_rates: Tensor | None = None) -> Answer:
        return self.infer(Inference.answer, encoding, *_for_each_row(encoding, told, error_rates))

    def confirm(self, encoding: Sight, answer: Answer) -> Confirmation:
        width = DRAWS * (self.attributes.slots.numel() + len(self.thresholds))
        return self.infer(Inference.confirm, encoding, answer, width=width)

    def settles(self, encoding: Sight, concepts: Tensor, labels: Tensor) -> Tensor:
        width = MAX_FILLINGS * (self.attributes.slots.numel() + len(self.thresholds))
        return self.infer(Inference.settles, encoding, concepts, labels, width=width * bool((concepts < 0).any()))

    def support(self, rows: Rows) -> Support:
        return self._support(rows, self.completed(rows))

    def completed(self, rows: Rows, source: Rows | None = None) -> Tensor:
        return completed(rows, self.attributes, len(self.thresholds), source)

    def rectify(
        self, encoding: Sight, labels: Tensor, told: Tensor | None = None, error_rates: Tensor | None = None
    ) -> Answer:
        return self.infer(Inference.rectify, encoding, labels, *_for_each_row(encoding, told, error_rates))

    def assume(self, shares: Tensor | None, val: Rows) -> None:
        self.population = torch.zeros_like(self.population)
        if shares is not None:
            sight, change = self.encode_rows(val), shares.log() - self.base_logits
            logits = (
                self.infer(Inference.label_logits, sight),
                self.infer(Inference.support_logits, sight, self.completed(val)),
            )
            self.population = torch.stack([*(fit_offsets(own, val.labels, shares, change) for own in logits), change])

    def population_offsets(self) -> Tensor:
        return self.population[0]

    def concept_probabilities(self, concept_logits: Tensor) -> Tensor:
        return self.attributes.probabilities(concept_logits)

    def contributions(self, encoding: Sight, answer: Answer) -> Tensor:
        return self.infer(Inference.contributions, encoding, answer.labels, answer.verdicts)

    def answer_logits(self, encoding: Sight, attribute: int) -> Tensor:
        return self._inferences[NO_FOLD].answer_logits(encoding, attribute)

    def implicit_logits(self, features: Tensor) -> Tensor | None:
        logits = in_parts(self._run_members, features, None).implicit_logits
        return logits / self.label_temperature if self.network.implicit_head.weight.numel() else None

    def out_of_sight(self, encoding: Sight) -> Tensor | None:
        return self._inferences[NO_FOLD].out_of_sight(encoding)

    @property
    def policies(self) -> dict[str, Policy[Sight]]:
        own: dict[str, Policy[Sight]] = {
            "information": partial(self.infer, Inference.information),
            "expected-change": partial(self.infer, Inference.expected_change),
        }
        return own | super().policies

    def leakage(self, data: TrainingData) -> Leakage:
        """Its explanation reads only plain values, so nothing leaks."""
        explanation = self.answer(self.encode_rows(data.val)).explanation
        assert explanation
        return Leakage(accuracy(explanation.labels, data.val.labels), 0.0)

    def gaps(self, rows: Rows) -> list[Split]:
        outputs = replace(in_parts(self._run_members, rows.features, rows.folds), inputs=rows.inputs)
        support = self._support(rows, values := self.completed(rows))
        logits = self.infer(Inference.logits_given, outputs, values)
        return find_splits(rows.labels, support.logits.softmax(1), logits, support.enough)

    def _support(self, rows: Rows, values: Tensor) -> Support:
        nothing = self.base_logits.new_zeros(len(rows), 0)
        logits = self.infer(Inference.support_logits, Outputs(nothing, nothing, None, rows.folds, rows.inputs), values)
        return Support(logits - self.population[1], settling_support(self.base_logits))

    def _run_members(self, features: Tensor, folds: Tensor | None) -> Outputs:
        hidden = self.regions.hidden(features) if self.regions.members else None
        if folds is None:
            seen = zip(*(member.see(features) for member in self.members), strict=True)
            evidence, logits = (sum(parts[1:], parts[0]) / len(parts) for parts in seen)
            return Outputs(evidence, logits, hidden, None)
        evidence = features.new_zeros(len(features), len(self.concept_temperatures))
        logits = features.new_zeros(len(features), len(self.thresholds))
        for fold, member in enumerate(self.members):
            rows = (folds == fold) | (folds == NO_FOLD)
            own_evidence, own_logits = member.see(features[rows])
            evidence[rows] += own_evidence
            logits[rows] += own_logits
        members = torch.where(folds == NO_FOLD, len(self.members), 1)[:, None]
        return Outputs(evidence / members, logits / members, hidden, folds)

    @cached_property
    def _inferences(self) -> list[Inference]:
        """Each member's, and last their mean, which NO_FOLD picks."""
        heads: list[tuple[Tensor, ...]] = [(member.explicit_head.weight, *member.support) for member in self.members]
        heads.append(tuple(torch.stack(each).mean(0) for each in zip(*heads, strict=True)))
        return [
            Inference(
                attributes=self.attributes,
                weight=weight,
                class_shares=value_shares(weight / self.concept_temperatures, self.attributes),
                support=Regression(support / self.support_temperature, bias / self.support_temperature, rates),
                base_logits=self.base_logits,
                population=Population(*self.population),
                label_temperature=self.label_temperature,
                base_weight=self.base_weight,
                concept_temperatures=self.concept_temperatures,
                evidence_slopes=self.evidence_slopes,
                evidence_biases=self.evidence_biases,
                usual_error_rates=self.error_rates,
                evidence_weight=self.choices.evidence_weight,
                class_weight=self.choices.class_weight,
                class_rates=self.class_rates,
                ordered=self.ordered,
                limits=self.limits,
                bare_limits=self.bare_limits,
                draws=self.draws,
                located=self.network.located if self.regions.members else None,
                effects=self.inputs.of(member, self.base_logits) if self.inputs else [],
            )
            for member, (weight, support, bias, rates) in zip([*range(len(self.members)), None], heads, strict=True)
        ]


def _for_each_row(sight: Sight, told: Tensor | None, error_rates: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """One row of either stands for all. Silence takes a quicker path, except in a traced graph."""
    if told is None or (not is_exporting() and (told == UNKNOWN).all()):
        return None, None
    rows = sight.evidence.shape[0]
    return told.expand(rows, -1), None if error_rates is None else error_rates.expand(rows, -1)
