"""Ordered labels, and the readings that take turns in training."""

from dataclasses import replace

import pytest
import torch
from support.grades import graded_data, graded_rows

from dcbm.method.core.attributes import Attributes
from dcbm.method.core.decisions import set_decisions
from dcbm.method.core.devices import seeded
from dcbm.method.core.losses import label_loss
from dcbm.method.core.metrics import kappa
from dcbm.method.core.questions import interview, with_mistakes
from dcbm.method.core.rows import Readings, Rows
from dcbm.method.dcbm.posterior import answer_chances, likelihoods
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config

SETTINGS = {"hidden_dim": 0, "implicit_dim": 4, "components": 0, "epochs": 6}
NEW = graded_rows(6000, seed=1000)


def trained(data, **settings):
    run = TrainingRun(None, train_config(SETTINGS | settings), data)
    run.advance()
    return run.fitted()


@pytest.fixture(scope="module")
def model():
    return trained(graded_data())


def test_a_far_miss_costs_more_than_a_near_one_and_the_loss_is_least_at_the_true_shares():
    costs = [label_loss(5 * torch.eye(4)[[said]], torch.tensor([0]), 0.05, ordered=True) for said in range(4)]
    assert costs[0] < costs[1] < costs[2] < costs[3]
    logits = torch.tensor([0.25, 0.5, 0.25]).log().requires_grad_()
    label_loss(logits.expand(4, -1), torch.tensor([0, 1, 1, 2]), ordered=True).backward()
    assert logits.grad.abs().max() < 1e-6


def test_no_grade_is_starved_and_far_misses_are_rarer(model):
    unordered = trained(graded_data(ordered=False))
    said, plain = (each.predict(NEW.features).labels for each in (model, unordered))
    assert (said.bincount() / NEW.labels.bincount()).min() > 0.65 > (plain.bincount() / NEW.labels.bincount()).min()
    assert kappa(said, NEW.labels) > kappa(plain, NEW.labels)
    assert kappa(model.predict(NEW.features, NEW.concepts).labels, NEW.labels) > kappa(said, NEW.labels) + 0.05
    assert model.choices.near_mistakes and not unordered.choices.near_mistakes


@pytest.mark.parametrize("method", ["dcbm", "joint", "standard"])
def test_the_papers_models_give_grades_too(method):
    said = trained(graded_data(), method=method, head="logits", epochs=20).predict(NEW.features).labels
    assert len(said.unique()) == 5 and kappa(said, NEW.labels) > 0.6


def test_recalls_of_a_grade_or_more_hold_on_new_cases_and_through_corrections(model):
    data, found = graded_data(), []
    config = train_config(SETTINGS | {"min_recall": {"4 or more": 0.95, "5": 0.8}})
    encoding = model.encode(NEW.features)
    for seed in range(12):
        set_decisions(model, replace(data, val=graded_rows(300, 50 + seed)), config)
        answers = [answer.labels for _, _, answer in interview(model, encoding, NEW.concepts, "random")]
        found.append([[(said[NEW.labels >= low] >= low).double().mean() for low in (3, 4)] for said in answers])
    set_decisions(model, data, train_config(SETTINGS))
    means = torch.tensor(found).mean(0)
    assert (means > torch.tensor([0.935, 0.76])).all() and (means[0] < torch.tensor([0.975, 0.88])).all()


def test_on_a_scale_a_near_answer_is_likelier_and_the_simulated_expert_errs_as_the_model_believes():
    attributes = Attributes(9, [[0, 1, 2, 3, 4], [5, 6, 7]], [[0, 1, 2, 3, 4]]).with_near_mistakes()
    told, rates = torch.tensor([[0, 1, 0, 0, 0, 1, 0, 0, 1]], dtype=torch.int8), torch.full((3,), 0.3)
    scale, group, _ = likelihoods(told, rates[None], attributes)[..., 0]
    assert scale[1] > scale[2] > scale[3] > scale[4] and group[1] == group[2]
    truth = attributes.by_value(told.float(), padding=0)[..., None]
    expected = attributes.by_concept(answer_chances(truth, rates, attributes)[..., 0])[0]
    with seeded(0):
        drawn = with_mistakes(told.expand(20000, -1), rates, attributes).float().mean(0)
    assert drawn.tolist() == pytest.approx(expected.tolist(), abs=0.015)


def test_over_the_epochs_a_row_has_each_reading_as_often():
    labels, concepts = torch.tensor([0, 0, 2, 1, 3]), torch.tensor([[1], [0], [-1], [0], [0]], dtype=torch.int8)
    readings = Readings(torch.tensor([[0, 3], [3, 2], [5, 0]]), labels, concepts)
    rows = Rows(torch.zeros(3, 1), torch.tensor([0, 3, 4]), torch.ones(3, 1, dtype=torch.int8), readings=readings)
    epochs = [rows[torch.tensor([2, 0, 1])].in_epoch(epoch) for epoch in range(6)]
    seen = torch.stack([each.labels for each in epochs]).T.sort().values
    assert seen.tolist() == [[4] * 6, [0, 0, 0, 0, 2, 2], [1, 1, 1, 3, 3, 3]]
    assert sum(each.concepts[:, 0] for each in epochs).tolist() == [6, 4, 0]


def test_training_learns_a_grade_that_only_a_minority_of_readers_gives():
    data = graded_data()
    train, count = data.train, len(data.train)
    dissent = torch.stack([train.labels.clamp(max=3)] * 2 + [train.labels], 1).flatten()
    spans = torch.stack([3 * torch.arange(count), torch.full((count,), 3)], 1)
    joined = replace(train, labels=train.labels.clamp(max=3))
    read = replace(joined, readings=Readings(spans, dissent, train.concepts.repeat_interleave(3, 0)))
    chances = []
    for rows in (joined, read):
        run = TrainingRun(
            None, train_config(SETTINGS | {"method": "standard", "epochs": 30}), replace(data, train=rows)
        )
        run.advance()
        chances.append(run.fitted().predict(NEW.features[NEW.labels == 4]).logits.softmax(1)[:, 4].mean())
    assert chances[1] > 2 * chances[0]
