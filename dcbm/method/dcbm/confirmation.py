"""Whether an expert who checked the concepts would confirm an answer.

Values *settle* a label if they alone give it over 75%, and at least twice the odds that it has with nothing known. The
true values are unknown, so some are drawn from what the model believes. The *confirmation* is the share that settle it.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from dcbm.method.core.answers import ELSEWHERE, NOT_SEPARATED, UNSURE, Confirmation
from dcbm.method.dcbm.posterior import Posterior
from dcbm.method.dcbm.support import Regression

SETTLING_SUPPORT = 0.75
EXPLAINED_CONFIRMATION = 0.8
DRAWS = 100

_CLEAR_GAIN = math.log(2)  # in log-odds
_FAIR_CHANCE = 0.2  # from this confirmation on, the values may well settle the label, and only doubt is in the way
_CLOSE = 2 / 3  # a class with this much of another's support fits about as well
_LEAST_DEPENDENCE = 0.005  # of a variance, which is at most a quarter


def fixed_draws(attributes: int) -> Tensor:
    """[1 + attributes, DRAWS]: for the label and for each attribute, evenly spaced shares in a fixed random order."""
    ranks = torch.rand(1 + attributes, DRAWS, generator=torch.Generator().manual_seed(0)).argsort(1)
    return (ranks + 0.5) / DRAWS


def settling_support(base_logits: Tensor) -> Tensor:
    """[classes]: what values must give each class. A common class would otherwise explain itself."""
    return (base_logits.softmax(0).logit() + _CLEAR_GAIN).sigmoid().clamp(min=SETTLING_SUPPORT)


def settles(support_logits: Tensor, labels: Tensor, base_logits: Tensor) -> Tensor:
    """Whether values with these logits, [..., classes], settle the labels, [...]."""
    return support_logits.softmax(-1).gather(-1, labels[..., None])[..., 0] > settling_support(base_logits)[labels]


def confirm(
    posterior: Posterior,
    support: Regression,
    base_logits: Tensor,
    draws: Tensor,
    labels: Tensor,
    shown_logits: Tensor,
    adjust: Callable[[Tensor], Tensor],
) -> Confirmation:
    """`shown_logits` are the support of the values that are shown. `adjust` adds what else counts in a support."""
    drawn = posterior.draw(draws)
    values = posterior.attributes.by_concept(drawn.flatten(2)).reshape(-1, DRAWS, support.weight.shape[1])
    logits = values @ support.weight.T + (support.bias - support.weight @ support.rates)
    logits = adjust(logits.transpose(0, 1)).transpose(0, 1)
    settled = settles(logits, labels[:, None].expand(-1, DRAWS), base_logits).to(drawn.dtype)
    count = settled.sum(1)
    chance, shown_settle = count / DRAWS, settles(shown_logits, labels, base_logits)
    return Confirmation(
        explained=count > EXPLAINED_CONFIRMATION * DRAWS - 0.5,
        chance=chance,
        hangs_on=_hangs_on(drawn, settled, chance),
        obstacle=torch.where(
            shown_settle | (chance >= _FAIR_CHANCE), UNSURE, _obstacle(shown_logits, labels, base_logits)
        ),
        base_rate=base_logits.softmax(0)[labels],
        shown_settle=shown_settle,
    )


def _hangs_on(drawn: Tensor, settled: Tensor, chance: Tensor) -> Tensor:
    """[rows]: the attribute between whose values the confirmation varies most, or -1."""
    counts = drawn.sum(3)
    surplus = (drawn * settled).sum(3) - counts * chance  # from whole numbers, so that ties fall alike everywhere
    between = (surplus.square() / counts.clamp(min=1)).sum(1)
    by_luck = (counts.clamp(max=1).sum(1) - 1) * chance * (1 - chance)  # which would favour those with many values
    dependence, attribute = ((between - by_luck) / DRAWS).max(0)
    return torch.where(dependence >= _LEAST_DEPENDENCE, attribute, -1)


def _obstacle(shown_logits: Tensor, labels: Tensor, base_logits: Tensor) -> Tensor:
    """[rows]: why the values that are shown do not settle the label."""
    highest, rival = shown_logits.max(1)
    lead = highest - shown_logits.gather(1, labels[:, None])[:, 0]
    # A rival that leads only because it is commoner is not what the concepts point to.
    elsewhere = (lead > -math.log(_CLOSE)) & (lead - (base_logits[rival] - base_logits[labels]) >= _CLEAR_GAIN)
    return torch.where(elsewhere, ELSEWHERE, NOT_SEPARATED)
