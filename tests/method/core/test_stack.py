from dataclasses import replace

import pytest
import torch
from scipy.stats import kstest
from support.second_device import DEVICE, second_device
from support.tiny import SMALL, synthetic_problem

from dcbm.method.core.devices import seeded
from dcbm.method.core.draws import Streams, normal_like, uniform
from dcbm.method.core.logistic import minimise
from dcbm.method.core.stack import Stack, train_together
from dcbm.method.core.streamed import StreamedFeatures
from dcbm.method.core.trainer import Trainer
from dcbm.method.families import FAMILIES, family_of
from dcbm.training.run import TrainingRun, advance_together
from dcbm.training.settings import train_config

PROBLEM = synthetic_problem(rows=300)
KINDS = {
    **{method: {"method": method} for method in FAMILIES},
    "logits": {"head": "logits", "balance_classes": True, "balance_concepts": True, "threshold_concepts": True},
    "sgd with signs": {"head": "logits", "optimizer": "sgd", "schedule": "step", "signs": {"bar": {"a": "+"}}},
}
OTHERS = [
    {},
    {"alpha": 3, "beta": 0.05, "implicit_dim": 3},
    {"learning_rate": 0.01, "weight_decay": 1, "implicit_dim": 20, "seed": 5},
]
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    monkeypatch.setattr("dcbm.method.paper.family._MIN_STEPS", 3)
    monkeypatch.setattr("dcbm.method.dcbm.family._MIN_STEPS", 6)
    monkeypatch.setattr(minimise, "__defaults__", (1,))
    monkeypatch.setattr("dcbm.method.paper.decoupling._MAX_STEPS", 1)
    monkeypatch.setattr("dcbm.method.paper.decoupling._CRITIC_STEPS", 1)


def run(problem=PROBLEM, **settings):
    return TrainingRun(None, train_config(SMALL | {"epochs": 2} | settings), problem)


def in_folds(problem=PROBLEM):
    """Three, of uneven sizes, and with the colours as a scale."""
    rows = replace(problem.train, folds=(torch.arange(len(problem.train)) % 7).clamp(max=2))
    return replace(problem, train=rows, val=rows, scales=problem.groups)


def assert_alike(one, other):
    for first, second in zip(one.trainers, other.trainers, strict=True):
        torch.testing.assert_close(first.state(), second.state(), atol=2e-4, rtol=1e-3)


@pytest.mark.parametrize("shape", [(4, 8), (7, 5)])
def test_a_stream_gives_what_torch_gives_however_far_it_draws_ahead(shape):
    def draw():
        return [torch.cat([uniform(*shape, device=like.device), normal_like(like)]) for _ in range(3)]

    like, streams = torch.empty(shape), Streams([1, 2], torch.device("cpu"))
    streams.expected = 100
    with seeded(2):
        expected = draw()
    with streams.of(1):
        torch.testing.assert_close(draw(), expected)


def test_normal_draws_are_normal():
    with seeded(0):
        assert kstest(normal_like(torch.empty(20_000)), "norm").pvalue > 0.01


@every_kind
def test_each_member_ends_as_it_would_alone(kind):
    together = [run(**kind, **other) for other in OTHERS]
    advance_together(together, 2)
    for member, other in zip(together, OTHERS, strict=True):
        alone = run(**kind, **other)
        alone.advance()
        assert_alike(member, alone)


def test_folds_train_as_they_would_alone():
    together, alone = run(in_folds()), run(in_folds())
    together.advance()
    for trainer in alone.trainers:
        train_together([trainer], 2)
    assert len({len(trainer.rows) for trainer in alone.trainers}) > 1
    assert_alike(together, alone)


def test_members_that_diverge_or_leave_do_not_touch_the_others():
    kept, leaving, diverging, alone = run(), run(alpha=2), run(learning_rate=1e30), run()
    advance_together([diverging, kept, leaving], 1)
    advance_together([diverging, kept], 2)
    alone.advance()
    assert "diverged in epoch 1" in str(diverging.failure)
    assert (kept.failure, leaving.epoch) == (None, 1)
    assert_alike(kept, alone)


@pytest.mark.parametrize("settings", [{}, {"head": "logits", "refit": True}])
def test_features_on_disk_train_like_those_in_memory(settings, monkeypatch):
    monkeypatch.setattr("dcbm.method.core.streamed._MAX_READ_ROWS", 250)
    monkeypatch.setattr("dcbm.method.core.batches.ROWS_AT_ONCE", 100)
    source = torch.cat([PROBLEM.train.features, PROBLEM.val.features]).numpy()
    train, val = (
        replace(rows, features=StreamedFeatures(source, positions))
        for rows, positions in zip((PROBLEM.train, PROBLEM.val), torch.arange(300).split(200), strict=True)
    )
    on_disk = [run(replace(PROBLEM, train=train, val=val), seed=seed, components=0, **settings) for seed in (0, 1)]
    in_memory = run(seed=1, components=0, **settings)
    advance_together([*on_disk, in_memory], 2)
    assert not on_disk[1].trainers[0].scales_ahead
    assert_alike(on_disk[1], in_memory)


@every_kind
def test_every_family_trains_on_a_second_device_and_waits_for_it_once_an_epoch(kind):
    problem, settings = in_folds() if kind == KINDS["dcbm"] else PROBLEM, kind | {"epochs": 30, "batch_size": 64}
    at_home = run(problem, **settings)
    at_home.advance(1)
    with second_device() as device:
        away = run(problem.to(DEVICE), **settings)
        device.waits.clear()
        away.advance(1)
        assert len(device.waits) == len(family_of(away.config).candidates(away.config, problem)), device.waits
        assert away.scores() == pytest.approx(at_home.scores(), abs=0.02)
        if kind in (KINDS["dcbm"], KINDS["logits"]):  # the two ways to finish a model
            assert {value.device.type for value in away.fitted().state_dict().values()} == {"cpu"}


def test_the_second_device_notices_mixing_and_waiting():
    with second_device() as device:
        away = torch.ones(3).to(DEVICE, non_blocking=True)
        with pytest.raises(RuntimeError, match="two devices"):
            away + torch.ones(3)
        assert (away[away > 0].sum().item(), len(device.waits)) == (3, 2)


@pytest.mark.parametrize("kind", ["dcbm", "logits", "cbm-auc"])
def test_32_members_take_hardly_more_operations_than_one(kind):
    def operations(members):
        own = [{"seed": n, "alpha": n, "learning_rate": 1e-4 * n, "implicit_dim": n} for n in range(1, members + 1)]
        with second_device() as device:
            problem = PROBLEM.to(DEVICE)
            configs = [train_config(SMALL | KINDS[kind] | each | {"batch_size": 25}) for each in own]
            stack = Stack([Trainer(family_of(config), problem, config) for config in configs])
            device.launches.clear()
            stack.run_epoch()
        return len(device.launches)

    assert operations(32) <= 1.2 * operations(1)
