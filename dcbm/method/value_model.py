"""A fitted model on the concepts' values: the mean of its members, which is again such a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.compiler import is_exporting  # a traced graph takes no shortcut that depends on its input
from torch.nn import functional

from dcbm.method.answer import Answer, Encoding, Explanation
from dcbm.method.corrections.posterior import CLASSES_FOR_QUESTIONS, Posterior, likelihoods, value_shares, value_sums
from dcbm.method.fitted import SEEN, Choices, FittedModel
from dcbm.method.losses import js_divergence
from dcbm.method.rows import NO_FOLD, UNKNOWN, Rows
from dcbm.method.streamed import in_parts
from dcbm.method.support import EXPLAINED_SUPPORT, Regression, centred
from dcbm.method.value_network import ValueNetwork

_NUMBERS_AT_ONCE = 2**21

Part = Callable[["_Head", Encoding, Tensor | slice], Sequence[Tensor]]


@dataclass(frozen=True)
class _Head:
    """One member's explicit head and support, or the mean of all."""

    weight: Tensor
    class_shares: Tensor
    support: Regression


@dataclass(frozen=True)
class _Informed(Answer):
    """Keeps what was heard, from which the next question follows, and the values that the explanation rests on."""

    heard: Tensor | None
    shown: Tensor  # the verdicts, but UNKNOWN where the model cannot see the attribute and nobody has spoken


class ValueModel(FittedModel):
    POLICIES = ("information", "expected-change", "least-certain", "random")
    MIN_PRIORITY = 0.01  # nats; all the doubt in a label that is 99.9% sure is 0.008

    base_logits: Tensor  # [classes], before any image is seen
    support_temperature: Tensor
    error_rates: Tensor  # [attributes]
    remembered_folds: Tensor

    def __init__(self, members: Sequence[ValueNetwork], choices: Choices) -> None:
        super().__init__(members[0], choices)
        self.others = nn.ModuleList(members[1:])
        self.members = list(members)
        self.register_buffer("base_logits", torch.zeros_like(self.thresholds))
        self.register_buffer("support_temperature", torch.ones(()))
        self.register_buffer("error_rates", torch.zeros(self.attributes.count))
        self.register_buffer("remembered_folds", torch.zeros(0, dtype=torch.long))
        self.eval().requires_grad_(False)

    def encode(self, features: Tensor, folds: Tensor | None = None) -> Encoding:
        """The image's evidence for each value, and its class logits with the values summed out."""
        seen = self._see(features, folds)
        (sums,) = self._in_parts(
            seen, lambda head, part, _: [value_sums(part.concept_logits, head.weight, self.attributes)]
        )
        return replace(seen, implicit=(seen.implicit + sums).log_softmax(1))

    def label_logits(self, encoding: Encoding) -> Tensor:
        """The temperature weighs what the image says. How common each class is does not depend on it."""
        return self.base_logits + (encoding.implicit - self.base_logits) / self.label_temperature

    def out_of_sight(self, hidden: Tensor) -> Tensor:
        """[rows, concepts]: those whose region is hidden."""
        return (hidden.float() @ self.members[0].located.float()) > 0

    def known_logits(self, rows: Rows) -> Tensor:
        """[rows, classes]: both heads, with the rows' true values. Among rows alike in those, only one varies."""
        seen = self._see(rows.features, rows.folds)

        def explicit(head: _Head, _: Encoding, own: Tensor | slice) -> list[Tensor]:
            return [(centred(rows.concepts[own], head.support.rates) + head.support.rates) @ head.weight.T]

        return seen.implicit + self._in_parts(seen, explicit)[0]

    def answer(self, encoding: Encoding, told: Tensor | None = None, error_rates: Tensor | None = None) -> Answer:
        return self._answer(encoding, self._heard(encoding, told, error_rates), None)

    def rectify(
        self, encoding: Encoding, labels: Tensor, told: Tensor | None = None, error_rates: Tensor | None = None
    ) -> Answer:
        heard = self._heard(encoding, told, error_rates)
        usual = (self.choices.class_weight or 0.0) * self.attributes.logits(self.class_rates[labels])
        leaning = replace(encoding, concept_logits=encoding.concept_logits + usual * self.concept_temperatures)
        given = self._answer(leaning, heard, labels)
        # The label that would follow, were these values certain.
        certain = self.answer(encoding, given.verdicts.to(torch.int8), given.logits.new_zeros(1, self.attributes.count))
        return replace(given, logits=certain.logits, labels=certain.labels, explanation=certain.explanation)

    def concept_probabilities(self, concept_logits: Tensor) -> Tensor:
        return self.attributes.probabilities(concept_logits)

    def contributions(self, encoding: Encoding, answer: Answer) -> Tensor:
        assert isinstance(answer, _Informed)

        def pushes(head: _Head, _: Encoding, rows: Tensor | slice) -> list[Tensor]:
            weight = head.support.weight
            return [(weight[answer.labels[rows]] - weight.mean(0)) * centred(answer.shown[rows], head.support.rates)]

        return self._in_parts(encoding, pushes)[0]

    def priorities(self, encoding: Encoding, answer: Answer, policy: str) -> Tensor:
        assert isinstance(answer, _Informed)

        def worth(head: _Head, part: Encoding, rows: Tensor | slice) -> list[Tensor]:
            posterior = self._posterior(head, part, None if answer.heard is None else answer.heard[:, :, rows])
            measure = posterior.information if policy == "information" else posterior.expected_change
            return [measure(answer.logits[rows], self.error_rates)]

        return self._in_parts(encoding, worth)[0]

    def answer_logits(self, encoding: Encoding, attribute: int) -> Tensor:
        is_value, errs = self.attributes.is_value[attribute, :, 0], self.error_rates[attribute]
        image = self._image_shares(encoding)[attribute, is_value]
        truth = image[:, :, None] * self._heads[NO_FOLD].class_shares[attribute, is_value, None]
        slips = errs / max(1, len(image) - 1)
        chances = truth / truth.sum(0) * (1 - errs - slips) + slips
        return (self.label_logits(encoding) + self._evidence_weight * chances.log()).mean(1)

    def given_label_logits(self, encoding: Encoding, labels: Tensor) -> Tensor:
        """[rows, concepts], uncalibrated."""
        return self._in_parts(encoding, lambda head, part, rows: [part.concept_logits + head.weight[labels[rows]]])[0]

    def support_logits(self, encoding: Encoding, values: Tensor) -> Tensor:
        """[rows, classes]: what these values alone say."""
        return self._in_parts(encoding, lambda head, _, rows: [head.support(values[rows])])[0]

    def neighbour_distance(self, features: Tensor, folds: Tensor | None = None) -> Tensor:
        if folds is None:
            return super().neighbour_distance(features)
        distances = self.familiar_limit.new_empty(len(features))
        for fold in folds.unique():
            rows, others = folds == fold, self.remembered_folds != fold
            distances[rows] = self._distance_to(others, features[rows])
        return distances

    def restore(self, state: dict[str, Tensor]) -> None:
        self.remembered_folds = state["remembered_folds"]
        super().restore(state)

    def keep_remembered(self, kept: Tensor) -> None:
        super().keep_remembered(kept)
        self.remembered_folds = self.remembered_folds[kept]

    def forget_heads(self) -> None:
        """Call it after changing a member or a temperature."""
        vars(self).pop("_heads", None)

    def cpu(self) -> "ValueModel":
        self.forget_heads()
        return super().cpu()

    def _remember_rows(self, rows: Rows) -> None:
        super()._remember_rows(rows)
        self.remembered_folds = torch.zeros_like(rows.labels) if rows.folds is None else rows.folds

    def _see(self, features: Tensor, folds: Tensor | None) -> Encoding:
        evidence, logits = in_parts(
            lambda part, rows: self._mean_of_members(part, None if folds is None else folds[rows]), features
        )
        hidden = in_parts(lambda part, _: [self.regions.hidden(part)], features)[0] if self.regions.members else None
        return Encoding(evidence, logits, folds, hidden)

    def _mean_of_members(self, features: Tensor, folds: Tensor | None) -> tuple[Tensor, Tensor]:
        if folds is None:
            seen = zip(*(member.see(features) for member in self.members), strict=True)
            evidence, logits = (sum(parts[1:], parts[0]) / len(parts) for parts in seen)
            return evidence, logits
        evidence = features.new_zeros(len(features), len(self.concept_temperatures))
        logits = features.new_zeros(len(features), len(self.thresholds))
        for fold, member in enumerate(self.members):
            rows = (folds == fold) | (folds == NO_FOLD)
            own_evidence, own_logits = member.see(features[rows])
            evidence[rows] += own_evidence
            logits[rows] += own_logits
        members = torch.where(folds == NO_FOLD, len(self.members), 1)[:, None]
        return evidence / members, logits / members

    def _answer(self, encoding: Encoding, heard: Tensor | None, given_labels: Tensor | None) -> Answer:
        attributes = self.attributes

        def infer(head: _Head, part: Encoding, rows: Tensor | slice) -> list[Tensor]:
            own = None if heard is None else heard[:, :, rows]
            posterior = self._posterior(head, part, own)
            logits = posterior.logits
            labels = (
                logits.softmax(1) if given_labels is None else functional.one_hot(given_labels[rows], logits.shape[1])
            )
            log_shares = posterior.values(labels).clamp(min=1e-30).log()
            # Where an expert spoke, their word is what is shown, even if the image still outweighs it.
            ranked = log_shares if own is None else log_shares.masked_fill(own < own.amax(1, keepdim=True), -torch.inf)
            verdicts = attributes.chosen(ranked)
            shown = self._shown(verdicts, part, own)
            alone, concept_logits = head.support(shown), attributes.by_concept(log_shares - log_shares[:, :1])
            return [logits, concept_logits, verdicts, shown, alone, js_divergence(alone, logits)]

        logits, concept_logits, verdicts, shown, alone, js = self._in_parts(encoding, infer)
        labels, alone_labels = self.decide(logits), self.decide(alone)
        support = alone.softmax(1).gather(1, labels[:, None])[:, 0]
        explained = (alone_labels == labels) & (support > EXPLAINED_SUPPORT)
        explanation = Explanation(alone, alone_labels, js, explained, support)
        return _Informed(logits, labels, concept_logits, verdicts, explanation, heard, shown)

    def _shown(self, verdicts: Tensor, encoding: Encoding, heard: Tensor | None) -> Tensor:
        """A value that was guessed, or read off the label, would explain that label with itself."""
        unseen = (self.unseen != SEEN)[None]
        if encoding.hidden is not None:
            unseen = unseen | (self.attributes.total(self.out_of_sight(encoding.hidden)) > 0)
        if not is_exporting() and not unseen.any():
            return verdicts.to(torch.int8)
        if heard is not None:
            unseen = unseen & (heard == 1).all(1).T
        return verdicts.int().masked_fill(self.attributes.spread(unseen), UNKNOWN).to(torch.int8)  # as ONNX needs

    def _heard(self, encoding: Encoding, told: Tensor | None, error_rates: Tensor | None) -> Tensor | None:
        if told is None or (not is_exporting() and (told == UNKNOWN).all()):
            return None
        rates = self.error_rates[None] if error_rates is None else error_rates
        return likelihoods(told, rates, self.attributes).expand(-1, -1, encoding.implicit.shape[0])

    def _posterior(self, head: _Head, encoding: Encoding, heard: Tensor | None) -> Posterior:
        logits, image = self.label_logits(encoding), self._image_shares(encoding)
        return Posterior(self.attributes, logits, image, head.class_shares, heard, self._evidence_weight)

    def _image_shares(self, encoding: Encoding) -> Tensor:
        return value_shares(encoding.concept_logits / self.concept_temperatures, self.attributes)

    @property
    def _evidence_weight(self) -> float:
        return self.choices.evidence_weight or 1.0

    @cached_property
    def _heads(self) -> list[_Head]:
        """Each member's, and last their mean, which NO_FOLD picks."""
        parts: list[tuple[Tensor, ...]] = [(member.explicit_head.weight, *member.support) for member in self.members]
        parts.append(tuple(torch.stack(each).mean(0) for each in zip(*parts, strict=True)))
        return [
            _Head(
                weight,
                value_shares(weight / self.concept_temperatures, self.attributes),
                Regression(support / self.support_temperature, bias / self.support_temperature, rates),
            )
            for weight, support, bias, rates in parts
        ]

    def _in_parts(self, encoding: Encoding, compute: Part) -> Sequence[Tensor]:
        """Apply `compute` to rows that share a head, few enough for its tables to fit, and join the results."""
        attributes, values = self.attributes.slots.shape
        size = max(1, _NUMBERS_AT_ONCE // (attributes * max(len(self.thresholds), values * CLASSES_FOR_QUESTIONS)))
        if is_exporting() or not len(encoding) or (encoding.folds is None and len(encoding) <= size):
            return compute(self._heads[NO_FOLD], encoding, slice(None))
        positions = torch.arange(len(encoding), device=encoding.implicit.device)
        folds = torch.full_like(positions, NO_FOLD) if encoding.folds is None else encoding.folds
        parts = [(fold, rows) for fold in folds.unique().tolist() for rows in positions[folds == fold].split(size)]
        # Filled in place: small results, kept between each part's large tables, would fragment gigabytes of the heap.
        columns: list[Tensor] = []
        for fold, rows in parts:
            results = compute(self._heads[fold], encoding[rows], rows)
            columns = columns or [result.new_empty(len(encoding), *result.shape[1:]) for result in results]
            for column, result in zip(columns, results, strict=True):
                column[rows] = result
        return columns
