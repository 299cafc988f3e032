"""Which attribute to ask an expert about next, and what asking gains."""

from collections.abc import Iterator

import torch
from torch import Tensor

from dcbm.method.answer import Answer, Encoding
from dcbm.method.corrections.intervention import reveal
from dcbm.method.fitted import FittedModel

_SINGLE_QUESTIONS = 12


def priorities(model: FittedModel, encoding: Encoding, answer: Answer, policy: str) -> Tensor:
    """[rows, attributes], the highest first. Every model can ask at random, or about what it is least sure of."""
    if policy == "random":
        return torch.rand(len(encoding), model.attributes.count, device=answer.logits.device)
    if policy == "least-certain":
        return model.attributes.total(surprises(model, answer))
    return model.priorities(encoding, answer, policy)


def surprises(model: FittedModel, answer: Answer) -> Tensor:
    """[rows, concepts]: the chance of each answer that would contradict the model: the other side, or another value."""
    probabilities = model.concept_probabilities(answer.concept_logits)
    return torch.where(answer.verdicts, (1 - probabilities) * ~model.attributes.grouped, probabilities)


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
