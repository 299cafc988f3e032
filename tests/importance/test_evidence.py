from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import false_discovery_control
from support.betting import play

from dcbm import DCBMError, compare_importance
from dcbm.importance.evidence import Evidence, Tally, curve_rounds, e_bh, judge


@given(st.lists(st.floats(0.5, 400).filter(lambda value: value != round(value)), min_size=1, max_size=12))
def test_e_bh_is_benjamini_hochberg_on_reciprocals(e_values):
    expected = false_discovery_control(np.minimum(1, 1 / np.array(e_values))) <= 0.05
    assert e_bh(np.array(e_values), 0.05).tolist() == expected.tolist()


def test_each_wealth_counts_at_its_own_stop_and_never_at_its_peak():
    rising, relapsing = np.ones(40), np.repeat([1.0, -1.0], [12, 28])
    tally = Tally(concepts=1, rounds=40, family=10, level=0.05)
    tally.add(np.column_stack([rising, relapsing, np.zeros(40)])[:, :, None])
    (evidence,) = tally.evidence()
    risen, relapsed = np.exp(play(rising)), np.exp(play(relapsing))
    assert 20 < relapsed.max() < 200
    assert evidence.wealth[-1] == pytest.approx((risen[risen >= 200][0] + relapsed[-1] + 1) / 3)
    assert evidence.rate == pytest.approx(2 / 3)
    assert evidence.time == pytest.approx((2 * (np.argmax(risen >= 20) + 1) / 40 + 1) / 3)
    assert len(evidence.wealth) == len(curve_rounds(40))


def findings_of(times, checks=None, label="cat"):
    checks = checks or [None] * len(times)
    results = [Evidence(1, time, [1, 1e4 if time < 1 else 1], check) for time, check in zip(times, checks, strict=True)]
    return judge(label, list("abcde")[: len(times)], results, rounds=100, needed=50, level=0.05)


def test_one_failed_self_check_withholds_its_concept_and_many_withhold_all():
    one = findings_of([0.1, 0.2, 1], checks=[0.2, 0, 0])
    assert [(found.concept, found.verdict) for found in one] == [
        ("b", "important"),
        ("c", "not_shown"),
        ("a", "sampler_failed"),
    ]
    assert {found.verdict for found in findings_of([0.1, 0.2, 1], checks=[0.2, 0.2, 0])} == {"sampler_failed"}


def tau(first, second):
    (agreement,) = compare_importance(findings_of(first), findings_of(second))
    return agreement.rank_agreement


def test_rank_agreement_is_symmetric_and_weighs_the_top_most():
    times = [0.1, 0.2, 0.3, 0.4, 0.5]
    assert (tau(times, times), tau(times, times[::-1])) == pytest.approx((1, -1))
    assert tau(times, [0.2, 0.1, 0.3, 0.4, 0.5]) < tau(times, [0.1, 0.2, 0.3, 0.5, 0.4]) < 1
    assert tau(times, [0.3, 0.1, 1, 0.2, 1]) == pytest.approx(tau([0.3, 0.1, 1, 0.2, 1], times))
    assert tau([0.1], [0.1]) is None
    assert tau([1, 1], [0.1, 0.2]) is None


def test_verdicts_are_compared_where_both_have_one():
    first, second = findings_of([0.1, 0.2, 1, 1]), findings_of([0.1, 1, 1, 0.3])
    second = [replace(found, verdict="too_few_rows") if found.concept == "c" else found for found in second]
    (agreement,) = compare_importance(first, second)
    assert (agreement.concepts, agreement.verdict_agreement) == (3, pytest.approx(1 / 3))
    assert (agreement.only_first, agreement.only_second) == (["b"], ["d"])
    with pytest.raises(DCBMError, match="no class and concept in common"):
        compare_importance(first, findings_of([0.1], label="dog"))
