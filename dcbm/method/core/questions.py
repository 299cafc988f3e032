"""A simulated expert, who answers one question after another and now and then errs."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dcbm.method.core.answers import Answer, Encoding
from dcbm.method.core.attributes import Attributes
from dcbm.method.core.draws import uniform
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.rows import UNKNOWN

_SINGLE_QUESTIONS = 12


def reveal(concepts: Tensor, asked: Tensor, attributes: Attributes) -> Tensor:
    """What an expert who knows `concepts` says when asked about the attributes in `asked`, [rows, attributes]."""
    return concepts.masked_fill(~attributes.spread(asked), UNKNOWN)


def with_mistakes(concepts: Tensor, share: float | Tensor, attributes: Attributes) -> Tensor:
    """The true concepts with a share of the attributes answered wrongly: the other side, or another value.

    With near mistakes, that is more often a near one of a scale.
    """
    mistaken = attributes.spread(uniform(len(concepts), attributes.count, device=concepts.device) < share)
    lots = uniform(*concepts.shape, device=concepts.device)
    if attributes.nearness.numel():  # the largest of these is drawn in proportion to its nearness
        nearness = attributes.by_concept(attributes.of_others(attributes.by_value((concepts == 1).float(), padding=0)))
        lots = lots ** (1 / torch.where(nearness > 0, nearness, 1))
    other = attributes.verdicts(torch.where(concepts == 1, -1, 1 + lots))
    return torch.where(mistaken & (concepts >= 0), other.to(concepts.dtype), concepts)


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
            ranking = model.policies[policy](encoding, answer).masked_fill(asked, -1)
            asked = asked.scatter(1, ranking.topk(count - previous).indices, True)
            answer = model.answer(encoding, reveal(answers, asked, model.attributes))
        previous = count
        yield count, asked, answer
