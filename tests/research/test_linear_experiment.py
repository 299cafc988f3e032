import pytest
import torch

from dcbm.research.paper.linear_experiment import error_floor, linear_experiment


def test_the_floor_is_the_part_of_the_labels_that_the_concepts_and_a_constant_cannot_reach():
    given = torch.tensor([[1.0], [1], [-1], [-1]])
    hidden = torch.tensor([[1.0], [-1], [1], [-1]])
    assert error_floor(given, 2 * given + 4 * hidden + 4) == pytest.approx(4 / 6)
    assert error_floor(given, 2 * given + 4) == pytest.approx(0, abs=1e-6)


def test_joint_gets_under_the_floor_only_by_distorting_concepts_and_dcbm_needs_neither():
    floor, *joint, dcbm = linear_experiment(shares=(0.5,))
    assert floor.label_error > 0.5
    assert joint[0].label_error < 0.2 * floor.label_error
    for fit in joint:
        assert fit.concept_error > 0.5 * (floor.label_error - fit.label_error) > 0
    assert [fit.concept_error for fit in joint] == sorted((fit.concept_error for fit in joint), reverse=True)
    assert dcbm.method == "dcbm"
    assert max(dcbm.label_error, dcbm.concept_error) < 0.01
