"""Which rows to ask about a new concept, and what the answers add to the concepts that a model has."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core.few_rows import FOLDS, fit_cautiously
from dcbm.method.core.fitted import Support
from dcbm.method.core.rows import UNKNOWN

_LEAST_USE = 0.1  # of a row that is settled already. Some must be asked about, to learn the concept's value there
_GAP_SHARE = 0.5  # what a named gap's rows get on top, against all rows together
_CLEAR = 2.5  # standard errors; more than usual, since the expert looks after every answer
_HALVINGS = 40


class Effect(NamedTuple):
    """For each row that was asked about."""

    settled: Tensor  # whether its label is settled with the new concept, as judged from other subjects' answers
    weights: Tensor  # how many rows it stands for
    informs: bool  # whether the concept clearly makes those rows' labels likelier


def usefulness(support: Support, labels: Tensor, subjects: Tensor, gap: list[int]) -> Tensor:
    """[rows, classes]: the rate at which each row is drawn, for each label that it might have had.

    It is high where the concepts give the label little, which also brings rare classes forward. A subject's rows
    share one row's rate.
    """
    rates = (_LEAST_USE + 1 - support.logits.double().softmax(1)) / subjects.bincount()[subjects, None]
    in_gap = torch.zeros(rates.shape[1], dtype=torch.bool)
    in_gap[gap] = True
    own = rates[torch.arange(len(labels)), labels]
    if (share := own[in_gap[labels]].sum() / own.sum()) > 0:
        rates = rates * (1 + in_gap * _GAP_SHARE / share)
    return rates


def draw_order(rates: Tensor, labels: Tensor, seed: int) -> Tensor:
    """The rows, the useful ones mostly first. The order is random, so that any start of it is a fair sample."""
    waits = torch.empty(len(labels), dtype=rates.dtype).exponential_(generator=torch.Generator().manual_seed(seed))
    return (waits / rates[torch.arange(len(labels)), labels]).argsort()


def effect_of(
    support: Support, labels: Tensor, subjects: Tensor, rates: Tensor, asked: Tensor, values: Tensor
) -> Effect:
    """`asked` are the first rows of `draw_order`, and `values` number their answers, or are UNKNOWN."""
    chances = _chances_of_being_asked(rates, labels, len(asked))[asked]
    before, own, subjects = support.logits[asked], labels[asked], subjects[asked].unique(return_inverse=True)[1]
    # Among rows that were drawn by their label, each label is commoner by its chance of being drawn.
    as_drawn = before + chances.log().float()
    answers = functional.one_hot(values - UNKNOWN)[:, 1:].float()
    added = fit_cautiously(answers, own, as_drawn, subjects % FOLDS, with_bias=False).held_out
    without, with_it = (functional.cross_entropy(as_drawn + more, own, reduction="none") for more in (0, added))
    saved = torch.zeros(int(subjects.max()) + 1).index_add(0, subjects, without - with_it)
    informs = len(saved) > 1 and bool(saved.mean() > _CLEAR * saved.std() / len(saved) ** 0.5)
    settled = Support(before + added, support.enough).settles(own)
    return Effect(settled, 1 / chances[torch.arange(len(own)), own], informs)


def _chances_of_being_asked(rates: Tensor, labels: Tensor, asked: int) -> Tensor:
    """[rows, classes]: that each row's wait has ended, at the time by which so many are expected to."""
    own = rates[torch.arange(len(labels)), labels]
    early, late = 0.0, 30 / own.min().item()
    for _ in range(_HALVINGS):
        time = (early + late) / 2
        early, late = (time, late) if -(-own * time).expm1().sum() < asked else (early, time)
    return -(-rates * late).expm1()
