import pytest
import torch

from dcbm.method.core.attributes import Attributes
from dcbm.method.core.devices import seeded
from dcbm.method.core.questions import with_mistakes
from dcbm.method.paper.intervention import correct, intervention_values

ATTRIBUTES = Attributes(4, [[1, 2, 3]])
VALUES = torch.tensor([[-7.0] * 4, [7.0] * 4])


@pytest.mark.parametrize(
    ("logits", "told", "expected"),
    [
        ([1, 2, -1, -3], [0, -1, -1, -1], [-7, 2, -1, -3]),
        ([1, 2, -1, -3], [-1, 0, 1, 0], [1, -7, 7, -3]),
        ([1, 2, 1, -3], [-1, 0, 1, 0], [1, -7, 1, -3]),
        ([1, 2, -3, -1], [-1, 0, -1, -1], [1, -7, -3, 7]),
        ([1, 2, 1, -1], [-1, -1, 0, -1], [1, 2, 1, -1]),
    ],
    ids=["a flag", "another value", "a value already positive", "the choice denied", "a loser denied"],
)
def test_only_contradicted_logits_are_replaced(logits, told, expected):
    assert correct(torch.tensor([logits]).float(), torch.tensor([told]), VALUES, ATTRIBUTES).tolist() == [expected]


def test_confirming_changes_nothing_and_any_answer_is_obeyed():
    with seeded(0):
        logits, others = torch.randn(2, 500, 4)
    assert correct(logits, ATTRIBUTES.verdicts(logits).long(), VALUES, ATTRIBUTES).equal(logits)
    told = ATTRIBUTES.verdicts(others)
    assert ATTRIBUTES.verdicts(correct(logits, told.long(), VALUES, ATTRIBUTES)).equal(told)


def test_values_are_percentiles_unless_those_lie_on_the_wrong_side():
    ordinary, rare, hopeless = torch.linspace(-10, 10, 101), torch.full((101,), -5.0), torch.full((101,), -5.0)
    rare[-3:] = torch.tensor([1.0, 2, 4])
    concepts = torch.stack([ordinary > 0, rare > 0, rare > 0], 1).long()
    values = intervention_values(torch.stack([ordinary, rare, hopeless], 1), concepts)
    assert torch.allclose(values, torch.tensor([[-9.0, -5, -5], [9, 2, 3]]))


def test_a_tenth_of_the_answers_go_wrong_and_groups_stay_whole():
    concepts = torch.tensor([[1, 0, 1, 0]], dtype=torch.int8).repeat(4000, 1)
    with seeded(0):
        answers = with_mistakes(concepts, 0.1, ATTRIBUTES)
    assert (answers != concepts).float().mean(0)[[0, 2]].tolist() == pytest.approx([0.1, 0.1], abs=0.015)
    assert (answers[:, 1:].sum(1) == 1).all()
