"""Which attribute to ask an expert about next, and what asking gains."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dcbm.method.answer import Answer, Encoding
from dcbm.method.corrections.intervention import reveal
from dcbm.method.fitted import FittedModel

POLICIES = ("expected-change", "least-certain", "random")

_SINGLE_QUESTIONS = 12
_VALUES_AT_ONCE = 2**21


def priorities(model: FittedModel, encoding: Encoding, answer: Answer, policy: str) -> Tensor:
    """[rows, attributes], the highest first, given the current answer. None is negative."""
    attributes, logits, concept_logits = model.attributes, answer.logits, answer.concept_logits
    if policy == "random":
        return torch.rand(len(logits), attributes.count, device=logits.device)
    present, probabilities = answer.verdicts, model.concept_probabilities(concept_logits)
    # The chance of each answer that would contradict the model: the other side, or another value of the group.
    surprise = torch.where(present, (1 - probabilities) * ~attributes.grouped, probabilities)
    if policy == "expected-change":
        rows = max(1, _VALUES_AT_ONCE // (logits.shape[1] * concept_logits.shape[1]))
        parts = [slice(start, start + rows) for start in range(0, len(logits), rows)]
        change = [
            _label_change(model, encoding[part], concept_logits[part], present[part], logits[part]) for part in parts
        ]
        surprise = surprise * (torch.cat(change) + 1e-6)
    return attributes.total(surprise)


def _label_change(
    model: FittedModel, encoding: Encoding, concept_logits: Tensor, present: Tensor, logits: Tensor
) -> Tensor:
    """[rows, concepts]: the total variation by which the label would move if that concept's verdict were reversed."""
    attributes, read = model.attributes, model.network.read
    reversed_logits = torch.where(present, model.values[0], model.values[1])
    reading = 2.0 * ~present - 1 if model.network.reads == "verdicts" else read(reversed_logits)
    shifts = model.slopes(encoding) * (reading - read(concept_logits))[:, None]
    if attributes.has_groups:  # choosing another value also withdraws the current one
        withdrawn = attributes.total((shifts * (present & attributes.grouped)[:, None]).flatten(0, 1))
        shifts = shifts + attributes.spread(withdrawn).view_as(shifts)
    return ((logits[:, :, None] + shifts).softmax(1) - logits.softmax(1)[:, :, None]).abs().sum(1) / 2


def question_counts(attributes: int) -> list[int]:
    """Every count up to 12, then half as many again each time, up to all."""
    counts = list(range(min(attributes, _SINGLE_QUESTIONS) + 1))
    while counts[-1] < attributes:
        counts.append(min(attributes, counts[-1] * 3 // 2))
    return counts


def interview(
    model: FittedModel, encoding: Encoding, answers: Tensor, policy: str
) -> Iterator[tuple[int, Tensor, Answer]]:
    """Simulate an expert who gives `answers`. Yields the question count, the attributes asked and the answer."""
    asked = torch.zeros(len(encoding), model.attributes.count, dtype=torch.bool, device=answers.device)
    answer, previous = model.answer(encoding), 0
    for count in question_counts(model.attributes.count):
        if count:
            ranking = priorities(model, encoding, answer, policy).masked_fill(asked, -1)
            asked = asked.scatter(1, ranking.topk(count - previous).indices, True)
            answer = model.answer(encoding, reveal(answers, asked, model.attributes))
        previous = count
        yield count, asked, answer
