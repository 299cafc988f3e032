from dataclasses import replace

import numpy as np
import pytest
import torch

from dcbm.data.concepts import Concept
from dcbm.data.dataset import Dataset
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.method.dcbm.network import threshold_loss
from dcbm.method.dcbm.support import fit_regression
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config
from dcbm.training.tasks import Task


@pytest.mark.parametrize(
    ("allowed", "chance"),
    [
        ([1, 0, 0, 0], 0.5 * 0.8),
        ([0, 1, 0, 0], 0.5 * 0.8),
        ([0, 0, 1, 0], 0.5 * 0.2),
        ([0, 1, 1, 0], 0.5),
        ([1, 0, 1, 0], 1),
        ([0, 0, 0, 0], 1),
    ],
)
def test_the_loss_counts_each_threshold_that_the_truth_settles(allowed, chance):
    shares = torch.tensor([0.5, 0.3, 0.2, 0.0]).view(1, 4, 1)  # the last is padding
    loss = threshold_loss(shares, torch.tensor(allowed, dtype=torch.bool).view(1, 4, 1))
    assert loss.item() == pytest.approx(-np.log(chance), abs=1e-6)


def test_a_rare_value_leans_on_its_neighbours():
    levels = torch.tensor([0] * 30 + [1] * 30 + [2] * 30 + [3] + [4] * 30)
    labels = (levels > 1).long().index_fill(0, torch.tensor(90), 0)  # the only row of level 3 goes against the trend
    rows = Rows(torch.zeros(len(levels), 1), labels, torch.eye(5, dtype=torch.int8)[levels])
    plain = TrainingData(rows, rows, [*"ab"], [*"01234"], [[0, 1, 2, 3, 4]])
    alone, leaning = (
        fit_regression(data, TrainConfig(), 1.0)(rows.concepts[90:91]).softmax(1)[0, 1]
        for data in (plain, replace(plain, scales=plain.groups))
    )
    assert alone < 0.5 < 0.8 < leaning


def far_misses(ordered):
    """The share of new rows that a model puts two or more of six grades off."""
    random = np.random.default_rng(0)
    severity = random.normal(size=2200)
    grades = np.digitize(severity, np.linspace(-1.5, 1.5, 5))
    causes = np.column_stack([severity, random.normal(size=(2200, 20))])
    features = causes @ random.normal(size=(21, 96)) + random.normal(0, 2.5, (2200, 96))
    dataset = Dataset(
        name="graded",
        classes=["low", "high"],
        concepts=[Concept(f"grade={grade}", "grade", str(grade), ordered=ordered) for grade in range(6)],
        images=[str(row) for row in range(2200)],
        paths=[""] * 2200,
        labels=(severity + random.logistic(size=2200) > 0).astype(np.int64),
        concept_values=np.eye(6, dtype=np.int8)[grades],
        splits=np.array(["train"] * 160 + ["val"] * 40 + ["test"] * 2000),
    )
    task = Task(None, dataset, None, features.astype(np.float32))
    run = TrainingRun(task, train_config({"cross_fit": 0, "hidden_dim": 0}))
    run.advance()
    verdicts = run.fitted().predict(task.rows("test").features).verdicts
    return np.mean(abs(verdicts.int().argmax(1).numpy() - grades[200:]) > 1)


def test_a_model_that_knows_the_order_is_less_often_far_off():
    assert far_misses(ordered=True) < 0.9 * far_misses(ordered=False)
