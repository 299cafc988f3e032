"""Exact answers of a model of the label and the concepts' values together.

Given the label y, the attributes are independent, and attribute j has the value v with a probability proportional to
exp(evidence[j, v] + weight[y, j, v]). So every question is a sum over classes and values.
Tables here are [attributes, values, rows or classes].
"""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from dcbm.method.core.attributes import Attributes

_FLOOR = 1e-15  # the product of two is still a float32
_MAX_JOINED_VALUES = 16
CLASSES_FOR_QUESTIONS = 10  # the likeliest; the rest would cost much, and change no ranking


def value_shares(logits: Tensor, attributes: Attributes) -> Tensor:
    """[rows, concepts] of logits as a table that sums to 1 over each attribute's values."""
    return attributes.by_value(logits).softmax(1) + _FLOOR


def value_sums(evidence: Tensor, weights: Tensor, attributes: Attributes) -> Tensor:
    """[rows, classes]: the sum over attributes of logsumexp(evidence + weights), less a constant for each row."""
    overlaps = value_shares(evidence, attributes).mT @ value_shares(weights, attributes)
    return overlaps.log().sum(0) + attributes.by_value(weights).logsumexp(1).sum(0)


def quick_value_sums(evidence: Tensor, weights: Tensor, attributes: Attributes) -> Tensor:
    """`value_sums` for training. Attributes are joined into fewer with more values, which need fewer logarithms.

    It differs only where those joined tell against a class by more than 30 nats.
    """
    image, classes = value_shares(evidence, attributes), value_shares(weights, attributes)
    while len(image) > 1 and image.shape[1] ** 2 <= min(_MAX_JOINED_VALUES, len(weights) // 4):
        image, classes = _joined(image), _joined(classes)
    return (image.mT @ classes).log().sum(0) + attributes.by_value(weights).logsumexp(1).sum(0)


def _joined(shares: Tensor) -> Tensor:
    """Each pair of attributes as one. An odd one's partner has all values alike, and so says nothing."""
    if len(shares) % 2:
        shares = torch.cat([shares, torch.ones_like(shares[:1])])
    first, second = shares.unflatten(0, (2, -1))
    return (first[:, :, None] * second[:, None]).flatten(1, 2) + _FLOOR


def likelihoods(told: Tensor, error_rates: Tensor, attributes: Attributes) -> Tensor:
    """For each true value, the chance of what the expert said. A mistake is any other value, a near one on a scale.

    `told` is [rows, concepts] of 1, 0 or UNKNOWN, and `error_rates` [rows, attributes]. Silence has the chance 1.
    """
    allowed, values = attributes.allowed(told), attributes.is_value.sum(1, keepdim=True)
    count, errs = allowed.sum(1, keepdim=True), error_rates.T[:, None]
    slips = errs * attributes.of_others(allowed.to(errs.dtype)) / _ways_to_err(attributes, errs.dtype)
    # However unsure, an answer is no worse than a guess, and so never counts against itself.
    chances = torch.where(allowed, 1 - errs, slips.minimum(1 - errs))
    return torch.where((count == values) | (count == 0) | (errs >= 1 - 1 / values), 1, chances)


def answer_chances(truth: Tensor, error_rates: Tensor, attributes: Attributes, which: slice = slice(None)) -> Tensor:
    """The chance of each answer, from that of each true value, [attributes, values, rows, classes]."""
    errs, flat = error_rates[which, None, None], truth.flatten(2)
    slips = attributes.of_others(flat / _ways_to_err(attributes, flat.dtype)[which], which)
    return (((1 - errs) * flat + errs * slips) * attributes.is_value[which]).view_as(truth)


def _ways_to_err(attributes: Attributes, dtype: torch.dtype) -> Tensor:
    """[attributes, values, 1]: what the mistakes for each true value weigh together."""
    return attributes.of_others(attributes.is_value.to(dtype)).clamp(min=1)


@dataclass(frozen=True, eq=False)
class Posterior:
    """The label and the values of some rows, given their images and what an expert said."""

    attributes: Attributes
    image_logits: Tensor  # [rows, classes], before any answer
    image_shares: Tensor  # value_shares of the rows' evidence
    class_shares: Tensor  # value_shares of the classes' weights
    heard: Tensor | None = None  # likelihoods of the expert's answers
    weight: float | Tensor = 1.0  # of those answers on the label: attributes are seldom quite independent

    @cached_property
    def logits(self) -> Tensor:
        if self.heard is None:
            return self.image_logits
        chances = self._overlaps / (self.image_shares.mT @ self.class_shares)
        return self.image_logits + self.weight * chances.log().sum(0)

    @property
    def evidence(self) -> Tensor:
        """[rows, concepts]: the logits of the image's shares and the expert's word together."""
        log_shares = self._shares.clamp(min=_FLOOR**2).log()
        return self.attributes.by_concept(log_shares - log_shares[:, :1])

    def values(self, labels: Tensor) -> Tensor:
        """The probability of each value, averaged over the labels' probabilities, [rows, classes]."""
        return self._shares * (self.class_shares @ (labels / self._overlaps).mT)

    def draw(self, shares: Tensor) -> Tensor:
        """[attributes, values, rows, draws], with a 1 at each value that is drawn.

        `shares`, [1 + attributes, draws] from 0 to 1, pick a label, and then each attribute's value given that label.
        """
        below = self.logits.softmax(1).cumsum(1)[:, None, :-1] < shares[0, :, None]
        totals = (self._shares[..., None] * self.class_shares[:, :, below.long().sum(2)]).cumsum(1)
        reached = (totals >= shares[1:, None, None] * totals[:, -1:]).to(totals.dtype)
        return torch.cat([reached[:, :1], reached[:, 1:] - reached[:, :-1]], 1)

    def information(self, logits: Tensor, error_rates: Tensor) -> Tensor:
        """[rows, attributes]: the nats that an expert's answer is expected to give about the label."""
        chances, labels = self._answers_by_label(logits, error_rates)
        expected = (chances * labels).sum(3, keepdim=True)
        return (labels * chances * (chances / expected).log()).sum((1, 3)).T.clamp(min=0)

    def expected_change(self, logits: Tensor, error_rates: Tensor) -> Tensor:
        """[rows, attributes]: the total variation by which an answer is expected to move the label."""
        chances, labels = self._answers_by_label(logits, error_rates)
        expected = (chances * labels).sum(3, keepdim=True)
        return (labels * (chances - expected).abs()).sum((1, 3)).T / 2

    def _answers_by_label(self, logits: Tensor, error_rates: Tensor) -> tuple[Tensor, Tensor]:
        """The chance of each answer given each likely label, [attributes, values, rows, labels]; and those labels'."""
        logits, likeliest = logits.topk(min(CLASSES_FOR_QUESTIONS, logits.shape[1]))
        truth = self._shares[..., None] * self.class_shares[:, :, likeliest]
        chances = answer_chances(truth / truth.sum(1, keepdim=True), error_rates, self.attributes)
        return chances + _FLOOR, logits.softmax(1)

    @cached_property
    def _shares(self) -> Tensor:
        return self.image_shares if self.heard is None else self.image_shares * self.heard

    @cached_property
    def _overlaps(self) -> Tensor:
        """[attributes, rows, classes]"""
        return self._shares.mT @ self.class_shares
