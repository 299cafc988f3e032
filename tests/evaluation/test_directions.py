import numpy as np
import pytest
import torch

from dcbm.data.concepts import Concept
from dcbm.evaluation.directions import Directions, DirectionTable, pushes
from dcbm.method.paper.model import LogitChoices, LogitModel
from dcbm.method.paper.network import DCBM


def model_with(weights, decoupler="none"):
    """Two classes, a group of two concepts and a yes/no one. True is a logit of 3, and false of -3."""
    model = LogitModel(DCBM(4, 3, 2, 1, groups=[[0, 1]]), LogitChoices(decoupler=decoupler))
    model.network.explicit_head.weight.copy_(torch.tensor(weights))
    return model


def test_a_push_is_against_the_other_classes_and_the_groups_other_values():
    found = pushes(model_with([[2.0, 1, 5], [0, 0, 7]]), torch.randn(5, 4))
    assert found.flatten().tolist() == pytest.approx([3, -3, -6, -3, 3, 6], abs=1e-4)


def test_a_decoupler_that_reverses_a_concept_shows():
    model = model_with([[0.0, 0, 1], [0, 0, -1]], "least-squares")
    model.network.implicit_head.weight.copy_(torch.tensor([[1.0], [-1]]))
    model.decoupler.slope[2] = -3
    assert pushes(model, torch.randn(5, 4))[0, 2].item() == pytest.approx(-12, abs=1e-4)


def test_agreement_is_counted_for_strong_pushes_apart():
    by_seed = np.array([[[4.0, -2, 0.1, 0.1]], [[3, -1, -0.1, 0.2]], [[5, 1, -0.2, -0.1]]])
    table = DirectionTable(Directions(by_seed), ["class"], [Concept(name) for name in "abcd"])
    assert (table.strong_pairs, table.strong_agreement, table.agreement) == (2, 0.5, 0.25)
    ((_, rising, falling),) = table.strongest()
    assert (rising[0].concept.name, rising[0].agreed) == ("a", True)
    assert [(push.concept.name, push.agreed) for push in falling] == [("b", False)]
