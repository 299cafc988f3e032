import pytest
import torch

from dcbm.method.core.devices import seeded
from dcbm.method.core.familiarity import Familiarity, representatives
from dcbm.method.core.rows import Rows, TrainingData

WIDTH = 64


def images(count, kind=0, seed=0):
    """Features of one kind of image: they share a mean, and vary along a few axes."""
    with seeded(kind):
        mean, axes = torch.randn(WIDTH), torch.randn(6, WIDTH)
    with seeded(100 + seed):
        return mean + 0.4 * torch.randn(count, 6) @ axes + 0.2 * torch.randn(count, WIDTH)


def fitted(features, labels=None):
    positions = torch.arange(len(features))
    rows = Rows(
        features, positions % 2 if labels is None else labels, torch.zeros(len(features), 0), positions // 31 % 5
    )
    familiarity = Familiarity()
    with seeded(0):
        familiarity.fit(TrainingData(rows, rows, [], [], []))
    return familiarity


def flagged(familiarity, features):
    return (familiarity(features) > 1).double().mean().item()


def test_the_distances_are_those_to_the_nearest_row():
    known, new = images(300), images(20, seed=1)
    familiarity = fitted(known)
    known = familiarity.remembered * familiarity.scale + familiarity.mean
    spaces = familiarity.standardise, torch.nn.functional.normalize
    expected = [torch.cdist(space(new), space(known)).amin(1).square() for space in spaces]
    torch.testing.assert_close(familiarity.distances(new), torch.stack(expected, 1), atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("rows", "strays"), [(200, 0), (200, 1), (1000, 10)])
def test_another_kind_of_image_is_unfamiliar_although_some_strayed_into_training(rows, strays):
    familiarity = fitted(torch.cat([images(rows - strays), images(strays, kind=1)]))
    assert flagged(familiarity, images(2000, seed=1)) <= 0.02
    assert flagged(familiarity, images(200, kind=1, seed=1)) == flagged(familiarity, images(200, kind=2)) == 1


def test_a_bland_image_is_unfamiliar_although_it_lies_near_the_middle():
    with seeded(0):
        centres = 3 * torch.randn(30, WIDTH).relu()
        known = centres.repeat(20, 1) + 0.8 * torch.randn(600, WIDTH)
    familiarity, bland = fitted(known, torch.arange(600) % 30), 0.05 * known[:1].flip(1)
    assert flagged(familiarity, bland) == 1


def test_a_rare_class_with_a_look_of_its_own_is_no_stray():
    order = torch.arange(1000) * 37 % 1000
    familiarity = fitted(torch.cat([images(988), images(12, kind=1)])[order], (order >= 988).long())
    assert flagged(familiarity, images(200, kind=1, seed=1)) < 0.5


def test_a_rare_class_is_remembered_whole():
    labels = (torch.arange(9000) < 10).long()
    remembered = labels[representatives(labels)]
    assert (len(remembered), remembered.sum()) == (2048, 10)
