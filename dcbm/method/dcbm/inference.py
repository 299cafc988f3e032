"""The default model's answers for one batch, as plain mathematics. `model.py` deals with folds and with many rows."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core.answers import Answer, Confirmation, Encoding, Explanation
from dcbm.method.core.attributes import Attributes
from dcbm.method.core.losses import js_divergence
from dcbm.method.core.rows import UNKNOWN
from dcbm.method.core.thresholds import after_corrections, decide, limits_by_row
from dcbm.method.dcbm.completion import fillings
from dcbm.method.dcbm.confirmation import confirm, settles
from dcbm.method.dcbm.inputs import CONCEPTS, IMAGE, NOTHING, Effect, Shift
from dcbm.method.dcbm.posterior import Posterior, answer_chances, likelihoods, value_shares, value_sums
from dcbm.method.dcbm.support import Regression, centred


@dataclass(frozen=True)
class Sight(Encoding):
    """What the default model saw."""

    evidence: Tensor  # [rows, concepts]: the image's, for each value, whatever the class
    label_logits: Tensor  # [rows, classes], with the values summed out; uncalibrated
    hidden: Tensor | None = None  # [rows, regions]: those that are not in the picture
    folds: Tensor | None = None  # as for `Rows`
    inputs: Tensor | None = None  # likewise

    def with_folds(self, folds: Tensor | None) -> Self:
        return replace(self, folds=folds)


@dataclass(frozen=True)
class Outputs:
    """The network's output, before the explicit head has had its say."""

    evidence: Tensor
    implicit_logits: Tensor  # [rows, classes]: all that does not depend on the values
    hidden: Tensor | None
    folds: Tensor | None
    inputs: Tensor | None = None


class Population(NamedTuple):
    """[classes] each: what another mix of classes adds to three kinds of logits."""

    label: Tensor
    support: Tensor
    base: Tensor


@dataclass(frozen=True, eq=False)
class Inference:
    """One explicit head, with all that was chosen on held-out rows.

    `told` is an expert's word, [rows, concepts], and `error_rates` are [rows, attributes]. Both are None in silence.
    """

    attributes: Attributes
    weight: Tensor  # [classes, concepts]
    class_shares: Tensor  # `value_shares` of that weight, calibrated
    support: Regression  # what the values alone say
    base_logits: Tensor  # [classes], before any image is seen
    population: Population
    label_temperature: Tensor
    base_weight: Tensor  # more or less of the base logits, since smoothing and noise flatter rare classes
    concept_temperatures: Tensor
    evidence_slopes: Tensor  # [concepts]: these two calibrate each attribute's evidence
    evidence_biases: Tensor
    usual_error_rates: Tensor  # [attributes]
    evidence_weight: float  # of an expert's answers on the label
    class_weight: float  # of a class's usual concepts, once an expert gives that class
    class_rates: Tensor
    ordered: bool
    limits: Tensor  # these two are as for `FittedModel`
    bare_limits: Tensor | None
    draws: Tensor  # see `fixed_draws`
    located: Tensor | None  # [regions, concepts]
    effects: list[Effect]  # of the inputs, by their use; none if it takes none

    def sight(self, outputs: Outputs) -> Sight:
        logits = outputs.implicit_logits + value_sums(outputs.evidence, self.weight, self.attributes)
        return Sight(outputs.evidence, logits.log_softmax(1), outputs.hidden, outputs.folds)

    def label_logits(self, sight: Sight) -> Tensor:
        """The temperature weighs what the image says. How common each class is does not depend on it."""
        of_image = (sight.label_logits - self.base_logits) / self.label_temperature
        logits = self._with_inputs(IMAGE, sight, (1 + self.base_weight) * self.base_logits + of_image)
        return logits + self.population.label

    def answer(
        self, sight: Sight, told: Tensor | None, error_rates: Tensor | None, given_labels: Tensor | None = None
    ) -> Answer:
        """With `given_labels`, the concepts are those that go with these labels."""
        posterior = self._posterior(sight, told, error_rates)
        bare = self._bare(sight)
        at_first, released = limits_by_row(self.limits, self.bare_limits, bare)[:2].unbind()
        logits, thresholds = posterior.logits, at_first.expand_as(posterior.logits)
        probabilities = logits.softmax(1)
        chances = probabilities if given_labels is None else functional.one_hot(given_labels, logits.shape[1])
        log_shares = ranked = posterior.values(chances).clamp(min=1e-30).log()
        if told is not None:
            # An expert's word is what is shown, however unsure they are, and even if the image outweighs it.
            allowed = self.attributes.allowed(told)
            ranked = log_shares.masked_fill(~allowed & allowed.any(1, keepdim=True), -torch.inf)
            first_labels = decide(posterior.image_logits.softmax(1), at_first, self.ordered)
            thresholds = after_corrections(first_labels, (told != UNKNOWN).any(1), at_first, released, self.ordered)
        labels, verdicts = decide(probabilities, thresholds, self.ordered), self.attributes.chosen(ranked)
        alone = self.support_logits(sight, verdicts)
        its_labels = decide(alone.softmax(1), thresholds, self.ordered)
        return Answer(
            logits=logits,
            labels=labels,
            thresholds=thresholds.gather(1, labels[:, None])[:, 0],
            concept_logits=self.attributes.by_concept(log_shares - log_shares[:, :1]),
            verdicts=verdicts,
            explanation=Explanation(alone, its_labels, js_divergence(alone, logits)),
            evidence=None if told is None else posterior.evidence,
            bare=bare,
        )

    def confirm(self, sight: Sight, answer: Answer) -> Confirmation:
        assert answer.explanation
        posterior = self._behind(sight, answer)
        shown, adjust = answer.explanation.logits, partial(self._in_context, sight)
        return confirm(posterior, self.support, self._expected_logits, self.draws, answer.labels, shown, adjust)

    def settles(self, sight: Sight, values: Tensor, labels: Tensor) -> Tensor:
        """A row with unknown values counts only if the explanation that is shown does not rest on them.

        Counting each row whose verdict is certain would count mostly failures, which one known value can prove.
        """
        is_unknown = values == UNKNOWN
        if not is_unknown.any():
            return settles(self.support_logits(sight, values), labels, self._expected_logits).to(torch.int8)

        def settles_anyway(known: Tensor) -> Tensor:
            ways, are_all = fillings(known, self.attributes)
            logits = self.support_logits(sight, ways)
            return are_all & settles(logits, labels.expand(len(ways), -1), self._expected_logits).all(0)

        shown = self.answer(sight, None, None).verdicts.to(values.dtype).masked_fill(is_unknown, UNKNOWN)
        counts = ~is_unknown.any(1) | settles_anyway(shown)
        return torch.where(counts, settles_anyway(values).to(torch.int8), UNKNOWN)

    def rectify(self, sight: Sight, labels: Tensor, told: Tensor | None, error_rates: Tensor | None) -> Answer:
        usual = self.class_weight * self.attributes.logits(self.class_rates[labels])
        leaning = replace(sight, evidence=sight.evidence + usual * self.concept_temperatures / self.evidence_slopes)
        given = self.answer(leaning, told, error_rates, labels)
        # The label that would follow, were these values certain.
        certain = self.answer(sight, given.verdicts.to(torch.int8), given.logits.new_zeros(1, self.attributes.count))
        return replace(certain, concept_logits=given.concept_logits, verdicts=given.verdicts)

    def contributions(self, sight: Sight, labels: Tensor, values: Tensor) -> Tensor:
        weight, shift = self.support.weight, self._shift(CONCEPTS, sight)
        return (weight[labels] - weight.mean(0)) * centred(values, self.support.rates) * (shift.trust if shift else 1)

    def input_pushes(self, sight: Sight) -> Tensor:
        assert sight.inputs is not None
        return self.effects[CONCEPTS].pushes(sight.inputs)

    def inputs_alone(self, sight: Sight) -> Tensor:
        return self._with_inputs(NOTHING, sight, self.base_logits) + self.population.base

    def information(self, sight: Sight, answer: Answer) -> Tensor:
        return self._behind(sight, answer).information(answer.logits, self.usual_error_rates)

    def expected_change(self, sight: Sight, answer: Answer) -> Tensor:
        return self._behind(sight, answer).expected_change(answer.logits, self.usual_error_rates)

    def answer_logits(self, sight: Sight, attribute: int) -> Tensor:
        which = slice(attribute, attribute + 1)
        truth = self._image_shares(sight)[which, :, :, None] * self.class_shares[which, :, None]
        chances = answer_chances(truth / truth.sum(1, keepdim=True), self.usual_error_rates, self.attributes, which)
        chances = chances[self.attributes.is_value[which, :, 0]]
        return (self.label_logits(sight) + self.evidence_weight * chances.log()).mean(1)

    def pushes(self, sight: Sight, labels: Tensor) -> Tensor:
        """[rows, concepts]: what each label adds to the values' evidence; uncalibrated."""
        return self.weight[labels]

    def evidence_given(self, sight: Sight, labels: Tensor) -> Tensor:
        """[rows, concepts]: the values' logits once the label is known."""
        return self._evidence(sight) + self.weight[labels] / self.concept_temperatures

    def support_logits(self, seen: Sight | Outputs, values: Tensor) -> Tensor:
        """[rows, classes]: what these values and the inputs say, without the image."""
        return self._in_context(seen, self.support(values))

    def logits_given(self, outputs: Outputs, values: Tensor) -> Tensor:
        """[rows, classes]: both heads, were these the true values."""
        return outputs.implicit_logits + (centred(values, self.support.rates) + self.support.rates) @ self.weight.T

    def out_of_sight(self, sight: Sight) -> Tensor | None:
        if sight.hidden is None or self.located is None:
            return None
        return (sight.hidden.float() @ self.located.float()) > 0

    @property
    def _expected_logits(self) -> Tensor:
        return self.base_logits + self.population.base

    def _in_context(self, seen: Sight | Outputs, support_logits: Tensor) -> Tensor:
        return self._with_inputs(CONCEPTS, seen, support_logits) + self.population.support

    def _posterior(self, sight: Sight, told: Tensor | None, error_rates: Tensor | None) -> Posterior:
        rates = self.usual_error_rates[None] if error_rates is None else error_rates
        heard = None if told is None else likelihoods(told, rates, self.attributes)
        logits, image = self.label_logits(sight), self._image_shares(sight)
        weight = self.evidence_weight * (shift.trust if (shift := self._shift(IMAGE, sight)) else 1)
        return Posterior(self.attributes, logits, image, self.class_shares, heard, weight)

    def _bare(self, sight: Sight) -> Tensor | None:
        if not self.effects:
            return None
        if sight.inputs is None:
            return torch.ones_like(sight.label_logits[:, 0], dtype=torch.bool)
        return sight.inputs.isnan().all(1)

    def _shift(self, use: int, seen: Sight | Outputs) -> Shift | None:
        return self.effects[use].shift(seen.inputs) if self.effects and seen.inputs is not None else None

    def _with_inputs(self, use: int, seen: Sight | Outputs, logits: Tensor) -> Tensor:
        return shift(logits) if (shift := self._shift(use, seen)) else logits

    def _behind(self, sight: Sight, answer: Answer) -> Posterior:
        """The posterior that gave this answer, without weighing the expert's word again."""
        evidence = self._evidence(sight) if answer.evidence is None else answer.evidence
        return Posterior(self.attributes, answer.logits, value_shares(evidence, self.attributes), self.class_shares)

    def _image_shares(self, sight: Sight) -> Tensor:
        return value_shares(self._evidence(sight), self.attributes)

    def _evidence(self, sight: Sight) -> Tensor:
        return self.evidence_slopes * sight.evidence / self.concept_temperatures + self.evidence_biases
