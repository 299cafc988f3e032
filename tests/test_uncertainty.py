import numpy as np
import pytest
from scipy.stats import binomtest
from support.simulations import interval_coverage

from dcbm.common.uncertainty import balanced_interval, ratios_interval, share_interval


@pytest.mark.parametrize(("subjects", "separation"), [(6, 1.5), (30, 1.5), (200, 1.5), (60, 4)])
def test_intervals_hold_the_truth(subjects, separation):
    coverage = interval_coverage(subjects, separation, runs=500)
    assert min(coverage.values()) >= 0.93, coverage


@pytest.mark.parametrize("count", [1, 2, 3, 4, 7, 98])
@pytest.mark.parametrize("copies", [1, 10])
def test_it_is_clopper_and_pearsons_for_the_subjects_however_often_each_is_copied(count, copies):
    subjects = np.arange(count).repeat(copies)
    for hits in range(count + 1):
        assert share_interval(subjects < hits, subjects) == pytest.approx(binomtest(hits, count).proportion_ci())


def test_three_of_four_rule_something_out_in_every_score():
    right, labels, subjects = np.array([1, 1, 1, 0], bool), np.array([0, 0, 1, 1]), np.arange(4)
    expected = pytest.approx((0.194, 0.994), abs=0.001)
    assert share_interval(right, subjects) == expected
    assert ratios_interval(1.0 * right[:, None], np.ones((4, 1)), np.ones(1), subjects) == expected
    assert 0.15 < balanced_interval(right, labels, subjects)[0] < 0.2


def test_weights_make_a_subject_with_many_images_one_trial():
    subjects = np.array([0] * 30 + [1, 2, 3])
    weights = 1 / np.bincount(subjects)[subjects]
    assert share_interval(subjects < 3, subjects, weights) == pytest.approx(binomtest(3, 4).proportion_ci())
