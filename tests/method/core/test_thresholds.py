import numpy as np
import pytest
import torch
from support.simulations import abstention, true_recalls

from dcbm.method.core.thresholds import Recalls, cases_needed, decide, recall_thresholds, safe_rank


@pytest.mark.parametrize("cases", [13, 49, 80])
def test_a_recall_is_met_on_average_and_no_more_than_it_must(cases):
    assert 0.895 <= true_recalls(cases, 0.9, 0, runs=600).mean() <= 0.9 + 1 / cases


@pytest.mark.parametrize(("cases", "confidence"), [(22, 0.9), (80, 0.9), (80, 0.75)])
def test_a_confident_threshold_holds_as_often_as_it_claims(cases, confidence):
    held = np.mean(true_recalls(cases, 0.9, confidence, runs=1000) >= 0.9)
    assert confidence - 0.02 <= held < 0.99


@pytest.mark.parametrize(("recall", "confidence", "cases"), [(0.9, 0, 9), (0.9, 0.9, 22), (0.95, 0.95, 59)])
def test_the_cases_that_it_would_take_are_the_fewest_that_do(recall, confidence, cases):
    assert cases_needed(recall, confidence) == cases
    assert [safe_rank(count, recall, confidence) for count in (cases - 1, cases)] == [0, 1]


def test_two_required_recalls_are_both_met():
    labels = torch.arange(600) % 3
    noise = torch.randn(600, 3, generator=torch.Generator().manual_seed(0))
    probabilities = (1.5 * torch.eye(3)[labels] + noise + torch.tensor([1.0, 0, 0])).softmax(1)
    required, usual = Recalls({1: 0.8, 2: 0.8}), torch.full((3,), torch.inf)
    decided = decide(probabilities, recall_thresholds(probabilities, labels, torch.ones(600), required, usual))
    for label in (1, 2):
        assert (probabilities.argmax(1) == label)[labels == label].double().mean() < 0.7
        assert (decided == label)[labels == label].double().mean() >= 0.8


def test_abstention_keeps_its_level_for_each_class():
    errors, without, handed_over = abstention([300, 60, 25], 0.05, runs=300)
    assert max(errors) <= 0.05 < min(without)
    assert handed_over < 0.8
