"""Losses at a fixed seed. A change that is meant to leave training alone must leave these alone."""

from dataclasses import replace

import pytest
import torch
from support.tiny import synthetic_problem

from dcbm.method.core.devices import seeded
from dcbm.method.core.metrics import score
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config

# The first step's loss, and the validation loss after two epochs.
LOSSES = {
    ("dcbm", "values"): (1.446055, 0.12892),
    ("dcbm", "logits"): (1.094807, 0.82905),
    ("independent", "logits"): (3.392517, 1.36686),
    ("sequential", "logits"): (3.392517, 0.57042),
    ("joint", "logits"): (1.138366, 1.32020),
    ("standard", "logits"): (3.155126, 0.80825),
    ("standard-bottleneck", "logits"): (3.305057, 1.36142),
    ("multitask", "logits"): (1.077626, 0.82363),
    ("cme", "logits"): (3.265348, 0.34094),
    ("cbm-auc", "logits"): (1.264777, 0.76180),
}


def start(problem, **settings):
    # Without principal components, whose signs differ between processors.
    return TrainingRun(None, train_config({"epochs": 2, "components": 0, "hidden_dim": 16, **settings}), problem)


def losses(method, head):
    run = start(synthetic_problem(), method=method, head=head)
    trainer = run.trainers[0]
    with seeded(0):
        first = trainer.objective(trainer.rows[:64])[0].item()
    run.advance()
    return first, run.scores()["label_loss"]


@pytest.mark.parametrize(("method", "head"), LOSSES)
def test_each_method_has_its_loss(method, head):
    first, last = losses(method, head)
    assert first == pytest.approx(LOSSES[method, head][0], rel=1e-5)
    assert last == pytest.approx(LOSSES[method, head][1], rel=2e-3)


def finished_losses():
    problem = synthetic_problem()
    pooled = replace(problem.train, folds=torch.arange(len(problem.train)) % 3)
    run, new = start(replace(problem, train=pooled, val=pooled)), problem.val
    run.advance()
    model = run.fitted()
    answers = (model.predict(new.features, told) for told in (None, new.concepts))
    return [score(new, answer, model.attributes).label_loss for answer in answers]


def test_the_cross_fitted_and_calibrated_default_model_has_its_losses_before_and_after_corrections():
    assert finished_losses() == pytest.approx([0.16875, 0.06008], rel=2e-3)
