import numpy as np
import pytest

from dcbm.sequential.shares import cases_to_rule_out, rules_out, running_interval


@pytest.mark.parametrize("share", [0.02, 0.1, 0.5])
def test_the_truth_is_seldom_ruled_out_though_it_is_tested_after_every_case(share):
    hits = (np.random.default_rng(0).random((1000, 1000)) < share).cumsum(1)
    assert 0 < rules_out(share, hits, np.arange(1, 1001)).any(1).mean() <= 0.05


def test_an_interval_holds_just_what_is_not_ruled_out():
    low, high = running_interval(20, 100)
    assert rules_out([low, low + 0.001, high - 0.001, high], 20, 100).tolist() == [True, False, False, True]
    assert running_interval(0, 0) == (0, 1)


def test_the_forecast_is_the_first_count_that_decides():
    more = cases_to_rule_out(0.1, 4, 20)
    assert rules_out(0.1, 0.2 * (20 + more), 20 + more)
    assert not rules_out(0.1, 0.2 * (19 + more), 19 + more)
    assert cases_to_rule_out(0.1, 2, 20) is None
