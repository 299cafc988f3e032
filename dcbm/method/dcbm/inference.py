"""The default model's answers for one batch, as plain mathematics. `model.py` deals with folds and with many rows."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.compiler import is_exporting  # a traced graph takes no shortcut that depends on its input
from torch.nn import functional

from dcbm.method.core.answers import Answer, Encoding, Explanation
from dcbm.method.core.attributes import Attributes
from dcbm.method.core.losses import js_divergence
from dcbm.method.core.rows import UNKNOWN
from dcbm.method.core.thresholds import decide
from dcbm.method.dcbm.posterior import Posterior, likelihoods, value_shares, value_sums
from dcbm.method.dcbm.support import EXPLAINED_SUPPORT, Regression, centred


@dataclass(frozen=True)
class Sight(Encoding):
    """What the default model saw."""

    evidence: Tensor  # [rows, concepts]: the image's, for each value, whatever the class
    label_logits: Tensor  # [rows, classes], with the values summed out; uncalibrated
    hidden: Tensor | None = None  # [rows, regions]: those that are not in the picture
    folds: Tensor | None = None  # as for `Rows`


@dataclass(frozen=True)
class Outputs:
    """The network's output, before the explicit head has had its say."""

    evidence: Tensor
    implicit_logits: Tensor  # [rows, classes]: all that does not depend on the values
    hidden: Tensor | None
    folds: Tensor | None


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
    label_temperature: Tensor
    concept_temperatures: Tensor
    usual_error_rates: Tensor  # [attributes]
    evidence_weight: float  # of an expert's answers on the label
    class_weight: float  # of a class's usual concepts, once an expert gives that class
    class_rates: Tensor
    thresholds: Tensor
    unseen: Tensor  # [attributes]: those that it cannot be shown to see
    located: Tensor | None  # [regions, concepts]

    def sight(self, outputs: Outputs) -> Sight:
        logits = outputs.implicit_logits + value_sums(outputs.evidence, self.weight, self.attributes)
        return Sight(outputs.evidence, logits.log_softmax(1), outputs.hidden, outputs.folds)

    def label_logits(self, sight: Sight) -> Tensor:
        """The temperature weighs what the image says. How common each class is does not depend on it."""
        return self.base_logits + (sight.label_logits - self.base_logits) / self.label_temperature

    def answer(
        self, sight: Sight, told: Tensor | None, error_rates: Tensor | None, given_labels: Tensor | None = None
    ) -> Answer:
        """With `given_labels`, the concepts are those that go with these labels."""
        posterior = self._posterior(sight, told, error_rates)
        logits, heard = posterior.logits, posterior.heard
        chances = logits.softmax(1) if given_labels is None else functional.one_hot(given_labels, logits.shape[1])
        log_shares = posterior.values(chances).clamp(min=1e-30).log()
        # Where an expert spoke, their word is what is shown, even if the image still outweighs it.
        ranked = log_shares if heard is None else log_shares.masked_fill(heard < heard.amax(1, True), -torch.inf)
        verdicts, labels = self.attributes.chosen(ranked), decide(logits.softmax(1), self.thresholds)
        explanation = self._explain(logits, labels, self._shown(verdicts, sight, heard))
        return Answer(logits, labels, self.attributes.by_concept(log_shares - log_shares[:, :1]), verdicts, explanation)

    def rectify(self, sight: Sight, labels: Tensor, told: Tensor | None, error_rates: Tensor | None) -> Answer:
        usual = self.class_weight * self.attributes.logits(self.class_rates[labels])
        leaning = replace(sight, evidence=sight.evidence + usual * self.concept_temperatures)
        given = self.answer(leaning, told, error_rates, labels)
        # The label that would follow, were these values certain.
        certain = self.answer(sight, given.verdicts.to(torch.int8), given.logits.new_zeros(1, self.attributes.count))
        return replace(certain, concept_logits=given.concept_logits, verdicts=given.verdicts)

    def contributions(self, sight: Sight, labels: Tensor, values: Tensor) -> Tensor:
        weight = self.support.weight
        return (weight[labels] - weight.mean(0)) * centred(values, self.support.rates)

    def information(self, sight: Sight, told: Tensor | None, error_rates: Tensor | None, logits: Tensor) -> Tensor:
        return self._posterior(sight, told, error_rates).information(logits, self.usual_error_rates)

    def expected_change(self, sight: Sight, told: Tensor | None, error_rates: Tensor | None, logits: Tensor) -> Tensor:
        return self._posterior(sight, told, error_rates).expected_change(logits, self.usual_error_rates)

    def answer_logits(self, sight: Sight, attribute: int) -> Tensor:
        is_value, errs = self.attributes.is_value[attribute, :, 0], self.usual_error_rates[attribute]
        truth = self._image_shares(sight)[attribute, is_value, :, None] * self.class_shares[attribute, is_value, None]
        slips = errs / max(1, len(truth) - 1)
        chances = truth / truth.sum(0) * (1 - errs - slips) + slips
        return (self.label_logits(sight) + self.evidence_weight * chances.log()).mean(1)

    def evidence_given(self, sight: Sight, labels: Tensor) -> Tensor:
        """[rows, concepts]: the values' logits once the label is known; uncalibrated."""
        return sight.evidence + self.weight[labels]

    def support_logits(self, seen: Sight | Outputs, values: Tensor) -> Tensor:
        """[rows, classes]: what these values alone say."""
        return self.support(values)

    def logits_given(self, outputs: Outputs, values: Tensor) -> Tensor:
        """[rows, classes]: both heads, were these the true values."""
        return outputs.implicit_logits + (centred(values, self.support.rates) + self.support.rates) @ self.weight.T

    def out_of_sight(self, sight: Sight) -> Tensor | None:
        if sight.hidden is None or self.located is None:
            return None
        return (sight.hidden.float() @ self.located.float()) > 0

    def _posterior(self, sight: Sight, told: Tensor | None, error_rates: Tensor | None) -> Posterior:
        rates = self.usual_error_rates[None] if error_rates is None else error_rates
        heard = None if told is None else likelihoods(told, rates, self.attributes)
        logits, image = self.label_logits(sight), self._image_shares(sight)
        return Posterior(self.attributes, logits, image, self.class_shares, heard, self.evidence_weight)

    def _image_shares(self, sight: Sight) -> Tensor:
        return value_shares(sight.evidence / self.concept_temperatures, self.attributes)

    def _shown(self, verdicts: Tensor, sight: Sight, heard: Tensor | None) -> Tensor:
        """The verdicts, but UNKNOWN where the model cannot see the attribute and nobody has spoken.

        A value that was guessed, or read off the label, would explain that label with itself.
        """
        unseen = self.unseen[None]
        if (out_of_sight := self.out_of_sight(sight)) is not None:
            unseen = unseen | (self.attributes.total(out_of_sight) > 0)
        if not is_exporting() and not unseen.any():
            return verdicts.to(torch.int8)
        if heard is not None:
            unseen = unseen & (heard == 1).all(1).T
        return verdicts.int().masked_fill(self.attributes.spread(unseen), UNKNOWN).to(torch.int8)  # as ONNX needs

    def _explain(self, logits: Tensor, labels: Tensor, values: Tensor) -> Explanation:
        alone = self.support(values)
        chances = alone.softmax(1)
        own_labels, support = decide(chances, self.thresholds), chances.gather(1, labels[:, None])[:, 0]
        explained = (own_labels == labels) & (support > EXPLAINED_SUPPORT)
        return Explanation(alone, own_labels, js_divergence(alone, logits), explained, support, values)
