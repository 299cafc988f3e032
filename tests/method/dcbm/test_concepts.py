"""Each concept is called as well as its evidence allows, and is marked as unseen only if it has none."""

from dataclasses import replace

import pytest
import torch
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from dcbm.method.core.devices import seeded
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.method.core.visibility import find_unseen
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config

COINS = 20
SCALE = [0, 1, 2, 3, 4]


def cross_fitted(rows, subjects=None, scales=()):
    subjects = torch.arange(len(rows)) if subjects is None else subjects
    rows, names = replace(rows, folds=subjects % 5), list(map(str, range(rows.concepts.shape[1])))
    data = TrainingData(rows, rows, ["a", "b"], names, list(scales), scales=list(scales), val_subjects=subjects)
    run = TrainingRun(None, train_config({"hidden_dim": 0, "implicit_dim": 4}), data)
    run.advance()
    return run.fitted(), data


def test_a_concept_that_goes_little_with_the_label_is_found_as_often_as_by_a_probe():
    """Three concepts follow the label. The fourth is rare, and only the image tells of it."""
    with seeded(0):
        labels = torch.randint(2, (3250,))
        concepts = torch.rand(3250, 4) < torch.tensor([[0.1, 0.1, 0.1, 0.15], [0.9, 0.9, 0.9, 0.15]])[labels]
        features = concepts.float() @ (0.4 * torch.randn(4, 60)) + torch.randn(3250, 60)
    rows = Rows(features, labels, concepts.to(torch.int8))
    known, new = rows[:250], rows[250:]
    model, truth = cross_fitted(known)[0], new.concepts[:, 3] == 1
    probe = LogisticRegressionCV(scoring="neg_log_loss").fit(known.features, known.concepts[:, 3])
    ours, theirs = model.predict(new.features).verdicts[:, 3], torch.from_numpy(probe.predict(new.features)) == 1
    assert ours[truth].double().mean() > theirs[truth].double().mean() - 0.05 > 0.5
    assert (ours == truth).double().mean() > (theirs == truth).double().mean() - 0.01


def graded(subjects, copies=1):
    """A scale of five grades that a feature ranks loosely, and coin flips. A subject's images are nearly alike."""
    with seeded(1):
        level, features = torch.randn(subjects), torch.randn(subjects, 8)
        features[:, 0] = 0.56 * level + 0.83 * features[:, 0]
        grades = functional.one_hot(torch.bucketize(level, torch.tensor([-1.3, -0.6, 0.6, 1.3])), 5)
        concepts = torch.cat([grades, torch.randint(2, (subjects, COINS))], 1).to(torch.int8)
        owners = torch.arange(subjects).repeat_interleave(copies)
        rows = Rows(features, torch.randint(2, (subjects,)), concepts)[owners]
        return replace(rows, features=rows.features + 0.01 * torch.randn(len(rows), 8)), owners


@pytest.mark.parametrize("copies", [1, 10])
def test_a_scale_with_an_auroc_of_three_quarters_is_seen_and_coin_flips_are_not(copies):
    rows, owners = graded(150, copies)
    assert roc_auc_score(rows.concepts[:, 3:5].any(1), rows.features[:, 0]) == pytest.approx(0.76, abs=0.05)
    unseen = find_unseen(*cross_fitted(rows, owners, [SCALE]))
    assert not unseen[0]
    assert unseen[1:].sum() >= COINS - 2  # each has one chance in 20 to pass


def test_a_concept_that_follows_from_the_class_is_seen():
    with seeded(0):
        labels = torch.randint(2, (100,))
        rows = Rows(torch.randn(100, 4) + labels[:, None], labels, labels[:, None].to(torch.int8))
    assert not find_unseen(*cross_fitted(rows)).any()
