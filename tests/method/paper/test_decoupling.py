import math

import pytest
import torch

from dcbm.method.core.devices import seeded
from dcbm.method.paper.decoupling import least_squares, min_max
from dcbm.method.paper.information import mutual_information


def information(one, other):
    return mutual_information((one[:4000], other[:4000]), (one[4000:], other[4000:]))


@pytest.mark.parametrize(("rho", "dimensions"), [(0.0, 2), (0.5, 1), (0.8, 2)])
def test_information_matches_the_gaussian_formula(rho, dimensions):
    with seeded(0):
        one, noise = torch.randn(2, 8000, dimensions)
        estimate = information(one, 50 * (rho * one + math.sqrt(1 - rho**2) * noise))
    assert estimate == pytest.approx(-dimensions * math.log(1 - rho**2) / 2, rel=0.12, abs=0.02)


def test_least_squares_finds_a_linear_map():
    with seeded(0):
        concepts, slope = 3 * torch.randn(5000, 4) + 1, torch.randn(4, 3)
        decoupler = least_squares(concepts, concepts @ slope + 0.1 * torch.randn(5000, 3) + 7)
    assert torch.allclose(decoupler.slope, slope, atol=0.01)


@pytest.mark.slow
def test_the_min_max_removes_what_least_squares_cannot():
    with seeded(0):
        concepts = torch.randn(8000, 1)
        implicit = 0.5 * concepts.abs() + 0.15 * torch.randn(8000, 1)

        def spread(decoupler):
            return 100 * (implicit - decoupler(concepts))[:4000].var().item()

        linear = information(concepts, implicit - least_squares(concepts, implicit)(concepts))
        played = information(concepts, implicit - min_max(concepts[:4000], implicit[:4000], spread)(concepts))
    assert linear > 0.5
    assert played < linear / 4
