"""What inputs do to the default model, on simulated patients whose true odds are known."""

from dataclasses import replace
from functools import cache

import pytest
import torch
from support import lesions
from torch.nn import functional

from dcbm.method.core.devices import seeded
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.method.core.visibility import find_unseen
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config

SIZE, AGE, SITE = range(3)
KINDS = [0, 0, 3]


def patients(count, seed, *, matter=1.0, base=0.0, useless=0):
    """The image shows two signs and a rough size, and never the third sign. The very young and the old are at risk."""
    with seeded(seed):
        size, age, site = torch.randn(count), 100 * torch.rand(count), torch.randint(3, (count,))
        signs = torch.rand(count, 3) < 0.5
        signs[:, 2] = size + torch.randn(count) / 2 > 0
        of_inputs = 1.5 * size + (age - 50).abs() / 10 - 2.5 + 1.5 * (site == 2) - 0.5
        odds = base + 2 * signs[:, 0] + signs[:, 1] - 1.5 + matter * of_inputs
        labels = (torch.rand(count) < odds.sigmoid()).long()
        features = signs[:, :2] + torch.randn(count, 2) / 2
        inputs = torch.column_stack([size, age, site, torch.randn(count, useless)])
    return Rows(features, labels, signs.to(torch.int8), inputs=inputs)


def data_of(rows, folds=3):
    kinds = [] if rows.inputs is None else KINDS + [0] * (rows.inputs.shape[1] - len(KINDS))
    train = val = replace(rows, folds=torch.arange(len(rows)) % folds if folds else None)
    if not folds:
        train, val = rows[: len(rows) * 3 // 4], rows[len(rows) * 3 // 4 :]
    return TrainingData(train, val, ["mole", "melanoma"], list("abc"), [], inputs=kinds)


def trained(rows, folds=3, **settings):
    run = TrainingRun(None, train_config(lesions.SETTINGS | settings), data_of(rows, folds))
    run.advance()
    return run.fitted()


@cache
def usual():
    return trained(patients(600, 0))


def logits(model, rows, told=None):
    return model.answer(model.encode_rows(rows), told).logits.log_softmax(1)


def loss(model, rows):
    return functional.nll_loss(logits(model, rows), rows.labels).item()


def without(rows, share=1.0):
    with seeded(0):
        return replace(rows, inputs=rows.inputs.masked_fill(torch.rand(rows.inputs.shape) < share, torch.nan))


NEW = patients(4000, 99)


def test_with_none_given_it_is_the_model_that_never_had_them():
    rows, required = patients(600, 0), lesions.RECALL | {"error_level": 0.1}
    models = [trained(own, **required) for own in (rows, replace(rows, inputs=None))]
    for told in (None, NEW.concepts):
        answers = [model.answer(model.encode_rows(without(NEW)), told) for model in models]
        familiar, corrected = torch.zeros(len(NEW), dtype=torch.bool), told is not None
        left = [m.candidates(own, familiar, corrected=corrected) for m, own in zip(models, answers, strict=True)]
        assert torch.allclose(answers[0].logits, answers[1].logits, atol=1e-5)
        assert answers[0].labels.equal(answers[1].labels)
        assert left[0].equal(left[1])
    assert find_unseen(usual(), data_of(patients(600, 0))).tolist() == [False, False, True]


@pytest.mark.parametrize("how", [{}, {"folds": 0}, {"folds": 0, "refit": True}], ids=["folds", "split", "refit"])
def test_each_further_input_helps_and_probabilities_come_true(how):
    model = trained(patients(600, 0), **how) if how else usual()
    losses = [loss(model, without(NEW, share)) for share in (1, 0.5, 0)]
    assert losses[0] - 0.05 > losses[1] > losses[2] + 0.05
    for rows in (without(NEW, 0.5), NEW):
        assert lesions.calibration_error(logits(model, rows)[:, 1].exp(), NEW.labels) < 0.06


def test_an_effect_need_not_be_straight():
    rows = replace(NEW[:3], inputs=torch.tensor([[0.0, 5, 0], [0, 50, 1], [0, 95, 2]]))
    pushes = usual().input_pushes(usual().encode_rows(rows))[..., 1]
    young, middle, old = pushes[:, AGE].tolist()
    assert min(young, old) > 0 > middle
    assert pushes[:, SITE].argmax() == 2


def test_the_pushes_account_for_what_the_explanation_says():
    rows = NEW[:50]
    sight = usual().encode_rows(rows)
    answer = replace(usual().answer(sight), labels=torch.ones_like(rows.labels))
    pushes = usual().contributions(sight, answer).sum(1) + usual().input_pushes(sight)[..., 1].sum(1)
    said = answer.explanation.logits
    assert pushes.std() > 0.3
    assert (said[:, 1] - said.mean(1) - pushes).std() < 1e-4


@pytest.mark.parametrize("base", [0.0, -3.0], ids=["even", "rare"])
def test_twenty_useless_inputs_cost_a_small_dataset_little(base):
    world = {"matter": 0.0, "base": base, "useless": 17}
    new, models = patients(4000, 99, **world), [trained(patients(200, seed, **world)) for seed in range(3)]
    assert sum(loss(model, new) - loss(model, without(new)) for model in models) / len(models) < 0.015


def test_a_stray_measurement_spoils_neither_training_nor_an_answer():
    rows = patients(600, 0)
    rows.inputs[0, SIZE] = 1e9
    model = trained(rows)
    assert loss(model, NEW) == pytest.approx(loss(usual(), NEW), abs=0.01)
    far = replace(NEW[[0, 0]], inputs=torch.tensor([[10.0, 50, 0], [1e12, 50, 0]]))
    assert torch.allclose(*logits(model, far))


def test_inputs_that_are_constant_or_never_given_do_no_harm():
    rows = patients(300, 0)
    rows.inputs[:, AGE], rows.inputs[:, SIZE] = 61, torch.nan
    model = trained(rows)
    assert loss(model, NEW) < loss(model, without(NEW)) + 0.01


@pytest.mark.parametrize("lacking", [0, 2], ids=["complete", "half of the rows have none"])
def test_a_required_recall_holds_with_all_some_or_no_inputs_and_they_spare_false_alarms(lacking):
    model, new, recalls = trained(patients(600, 0, base=-2.0)), patients(4000, 99, base=-2.0), []
    cases = [without(new, share) for share in (0, 0.5, 1)]
    for seed in range(1, 13):
        held_out = patients(400, seed, base=-2.0)
        held_out.inputs[: lacking * 100] = torch.nan
        lesions.require(model, data_of(held_out), **lesions.RECALL)
        recalls.append(lesions.recalls([model.answer(model.encode_rows(rows)) for rows in cases], new))
    moles, melanomas = torch.stack(recalls).mean(0).T
    assert 0.885 < melanomas.min() <= melanomas.max() < 0.97
    assert moles[0] > moles[2] + 0.2
