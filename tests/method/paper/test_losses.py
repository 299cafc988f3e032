import doctest
import math

import numpy as np
import pytest
import torch
from scipy.spatial.distance import jensenshannon
from scipy.special import expit, softmax

from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.losses import concept_loss, js_divergence
from dcbm.method.core.rows import Rows
from dcbm.method.paper import network
from dcbm.method.paper.family import PLAIN
from dcbm.method.paper.network import DCBM, LogitObjective


@pytest.mark.parametrize(("classes", "scale"), [(2, 1), (5, 4), (200, 10)])
def test_js_matches_scipy(classes, scale):
    one, other = scale * np.random.default_rng(0).normal(size=(2, 20, classes))
    expected = jensenshannon(softmax(one, 1), softmax(other, 1), axis=1) ** 2
    assert js_divergence(torch.tensor(one), torch.tensor(other)).numpy() == pytest.approx(expected, abs=1e-12)


def test_js_of_opposite_certainties_is_ln_2_with_a_finite_gradient():
    logits = torch.tensor([[500.0, -500.0]], requires_grad=True)
    js = js_divergence(logits, -logits)
    js.backward()
    assert js.item() == pytest.approx(math.log(2))
    assert logits.grad.isfinite().all()


@pytest.fixture
def case():
    with seeded(0):
        model = DCBM(6, 4, 3, 2).double()
        return model, torch.randn(5, 6).double(), torch.randint(3, (5,)), torch.randint(-1, 2, (5, 4))


def training_loss(model, features, labels, concepts, **settings):
    """What a training step minimises. It draws the same noise on every call."""
    rows = Rows(features, labels, concepts)
    objective = LogitObjective(model, TrainConfig(**{"head": "logits", **settings}), rows)
    objective.values = objective.values.double()
    with seeded(0):
        return objective(rows)[0]


def test_loss_matches_the_formula(case):
    model, features, labels, concepts = case
    weights = {name: value.numpy() for name, value in model.state_dict().items()}
    h, t = features.numpy(), concepts.numpy()
    c = h @ weights["concept_layer.weight"].T + weights["concept_layer.bias"]
    z = h @ weights["implicit_layer.weight"].T + weights["implicit_layer.bias"]
    e = c @ weights["explicit_head.weight"].T + weights["explicit_head.bias"]
    s = e + z @ weights["implicit_head.weight"].T
    cross_entropy = -np.log(softmax(s, 1)[np.arange(5), labels])
    binary = -(np.log(np.where(t == 1, expit(c), 1 - expit(c))) * (t >= 0)).sum(1)
    js = jensenshannon(softmax(e, 1), softmax(s, 1), axis=1) ** 2
    expected = ((cross_entropy + 0.3 * binary) / (1 + 0.3 * 4) + 2 * js).mean()
    assert model.loss(model(features), labels, concepts, alpha=0.3, beta=2).item() == pytest.approx(expected)
    assert training_loss(*case, **PLAIN, alpha=0.3, beta=2).item() == pytest.approx(expected)


@pytest.mark.parametrize("settings", [PLAIN, {}], ids=["plain", "with our additions"])
def test_gradients_match_finite_differences_so_none_is_stopped(case, settings):
    # gradcheck nudges the tensors that it is given in place, and those are the model's own.
    assert torch.autograd.gradcheck(lambda *_: training_loss(*case, **settings), tuple(case[0].parameters()))


def test_an_unknown_concept_gets_no_gradient_and_a_rare_one_its_weight():
    logits = torch.zeros(1, 3, requires_grad=True)
    concept_loss(logits, torch.tensor([[1, 0, -1]]), positive_weights=torch.full((3,), 4.0)).backward()
    assert logits.grad.tolist() == [[-2.0, 0.5, 0.0]]


def test_the_example_in_the_docstring_runs():
    result = doctest.testmod(network)
    assert result.attempted
    assert not result.failed
