from dataclasses import replace

import pytest
import torch
from support.tiny import QUICK, synthetic_problem

from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.optimiser import learning_rate
from dcbm.method.core.rows import Rows
from dcbm.method.core.trainer import DivergedError
from dcbm.method.paper.family import PLAIN
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config

PROBLEM = synthetic_problem()


def trained(problem=PROBLEM, **settings):
    run = TrainingRun(None, train_config(QUICK | settings), problem)
    run.advance()
    return run


def test_the_implicit_channel_carries_what_the_concepts_miss():
    scores = trained(**PLAIN | {"beta": 0, "epochs": 15, "learning_rate": 0.02}).scores()
    assert scores["label_accuracy"] > scores["explicit_accuracy"] + 0.1


def test_beta_makes_the_heads_agree():
    free, bound = (trained(beta=beta).scores()["js"] for beta in (0, 3))
    assert bound < free / 3


def test_thresholded_concepts_do_not_leak():
    def leakage(**settings):
        return trained(method="joint", alpha=0.1, epochs=15, **settings).fitted().leakage(PROBLEM).leakage

    assert leakage() > 0.05
    assert abs(leakage(threshold_concepts=True)) < 0.03


def test_a_restored_run_ends_like_an_unbroken_one_and_seeds_differ():
    whole = trained(epochs=3)
    first, second = (TrainingRun(None, whole.config, PROBLEM) for _ in range(2))
    first.advance(1)
    second.restore(first.checkpoint())
    second.advance()
    assert second.checkpoint() == whole.checkpoint() != trained(epochs=3, seed=1).checkpoint()


def test_training_leaves_the_callers_random_numbers_alone():
    before = torch.get_rng_state()
    trained(epochs=1)
    assert torch.get_rng_state().equal(before)


def test_seeding_the_cpu_does_not_seed_gpus_that_it_would_not_restore(monkeypatch):
    seeds = []
    for name in ("manual_seed", "manual_seed_all"):
        monkeypatch.setattr(torch.cuda, name, seeds.append)
    with seeded(3):
        assert torch.initial_seed() == 3
    assert seeds == []


def test_declared_signs_hold_against_the_data():
    model = trained(signs={"bar": {"a": "+"}, "colour=blue": {"e": "-"}}, decoupler="auto").fitted()
    encoding = model.encode(PROBLEM.val.features)

    def probabilities(*told):
        return model.classify(encoding, model.correct(encoding, torch.tensor([told])))[0].softmax(1)

    assert (probabilities(-1, -1, -1, 1, -1)[:, 0] >= probabilities(-1, -1, -1, 0, -1)[:, 0] - 1e-5).all()
    assert (probabilities(0, 0, 1, -1, -1)[:, 4] <= probabilities(1, 0, 0, -1, -1)[:, 4] + 1e-5).all()


def test_balancing_lifts_a_rare_class():
    hard = synthetic_problem(rows=1500, noise=3)
    rare = hard.train[(hard.train.labels != 3) | (torch.arange(len(hard.train)) % 12 == 0)]
    rows = hard.val[hard.val.labels == 3]
    plain, balanced = (
        trained(replace(hard, train=rare[::2], val=rare[1::2]), balance_classes=balance).fitted().predict(rows.features)
        for balance in (False, True)
    )
    assert (balanced.labels == 3).double().mean() > (plain.labels == 3).double().mean() + 0.2


def test_constant_features_and_a_concept_never_known_do_no_harm():
    def spoil(rows):
        concepts = rows.concepts.index_fill(1, torch.tensor([4]), -1)
        return Rows(torch.cat([rows.features, torch.ones(len(rows), 3)], 1), rows.labels, concepts)

    problem = replace(PROBLEM, train=spoil(PROBLEM.train), val=spoil(PROBLEM.val))
    run = trained(problem)
    assert run.scores()["label_accuracy"] > 0.88
    assert not any(value.isnan().any() for value in run.fitted().state_dict().values())


def test_divergence_is_an_error():
    with pytest.raises(DivergedError, match="Lower learning_rate"):
        trained(optimizer="sgd", learning_rate=1e9)


def test_the_step_schedule_stops_at_its_floor():
    config = TrainConfig(schedule="step", step_epochs=10, learning_rate=0.01, epochs=50)
    assert [learning_rate(config, epoch) for epoch in (0, 9.9, 10, 20, 45)] == pytest.approx(
        [1e-2, 1e-2, 1e-3, 1e-4, 1e-4]
    )
