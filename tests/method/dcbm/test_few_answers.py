"""A concept that is known only in the rows that an expert was asked about."""

import itertools

import pytest
import torch

from dcbm.method.core.attributes import Attributes
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.fitted import Support
from dcbm.method.core.gain import draw_order, effect_of, usefulness
from dcbm.method.core.rows import UNKNOWN, Rows, TrainingData
from dcbm.method.dcbm.completion import fillings
from dcbm.method.dcbm.support import fit_regression

ROWS = 1500


def world(seed, strength):
    """One label in five is 1. A known concept goes with it, and so does a new one, by `strength` in log-odds."""
    with seeded(seed):
        known, new = torch.rand(2, ROWS) < 0.3
        logits = -3 + 2.5 * known + strength * (new.float() - 0.3)
        labels = torch.bernoulli(logits.sigmoid()).long()
    rates = torch.stack([labels[known == value].float().mean() for value in (False, True)])[known.long()]
    support = Support(torch.stack([1 - rates, rates], 1).log(), torch.tensor([0.9, 0.75]))
    return labels, known, new, support


def asked_about(labels, support, count, seed, subjects=None):
    subjects = torch.arange(ROWS) if subjects is None else subjects
    rates = usefulness(support, labels, subjects, [])
    return subjects, rates, draw_order(rates, labels, seed)[:count]


@pytest.mark.parametrize("kind", ["coin", "copy", "constant"])
def test_a_useless_concept_informs_of_nothing_though_surprising_rows_are_asked_first(kind):
    informs = []
    for seed in range(8):
        labels, known, new, support = world(seed, strength=0)
        subjects, rates, asked = asked_about(labels, support, 80, seed)
        assert labels[asked].float().mean() > 1.5 * labels.float().mean()
        values = {"coin": new, "copy": known, "constant": torch.zeros_like(new)}[kind].long()
        informs.append(effect_of(support, labels, subjects, rates, asked, values[asked]).informs)
    assert not any(informs)


def test_the_weights_undo_the_order_of_asking():
    labels, _, _, support = world(0, strength=0)
    subjects, rates, asked = asked_about(labels, support, 500, 0)
    effect = effect_of(support, labels, subjects, rates, asked, labels[asked])
    assert effect.informs
    assert abs(effect.weights @ labels[asked].double() / effect.weights.sum() - labels.float().mean()) < 0.03


def test_a_subject_with_many_rows_is_asked_about_no_more_than_others():
    labels, _, _, support = world(0, strength=0)
    subjects = torch.arange(ROWS).clamp(max=ROWS // 2)
    assert (subjects[asked_about(labels, support, 80, 0, subjects)[2]] == ROWS // 2).sum() <= 2


def test_the_support_from_few_chosen_rows_is_near_that_from_all():
    labels, known, new, support = world(0, strength=5)
    whole = torch.stack([known, new], 1).to(torch.int8)
    few = whole.clone()
    few[:, 1] = UNKNOWN
    asked = asked_about(labels, support, 300, 0)[2]
    few[asked] = whole[asked]

    def chances(concepts):
        rows = Rows(torch.zeros(ROWS, 1), labels, concepts)
        regression = fit_regression(TrainingData(rows, rows, ["a", "b"], ["known", "new"], []), TrainConfig(), 0.1)
        return regression(whole).softmax(1)[:, 1]

    assert (chances(few) - chances(whole)).abs().mean() < 0.03
    assert few[:, 1].eq(UNKNOWN).sum() == ROWS - 300


def test_fillings_are_all_the_values_that_a_row_leaves_open():
    rows = torch.tensor([[0, -1, -1, -1, 1], [1, 0, 0, 0, 1], [-1] * 5], dtype=torch.int8)
    ways, are_all = fillings(rows, Attributes(5, [[0, 1, 2]]))
    groups = [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
    every = {(*group, *others) for group in groups for others in itertools.product((0, 1), repeat=2)}
    for row, told in enumerate(rows.tolist()):
        fitting = {way for way in every if all(said in (UNKNOWN, own) for said, own in zip(told, way, strict=True))}
        assert set(map(tuple, ways[:, row].int().tolist())) == fitting
    assert are_all.all()
    assert not fillings(torch.full((1, 7), UNKNOWN, dtype=torch.int8), Attributes(7))[1].any()
