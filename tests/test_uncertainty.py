import numpy as np
import pytest
from scipy.stats import binomtest
from support.simulations import interval_coverage

from dcbm.common.uncertainty import share_interval


@pytest.mark.parametrize(("subjects", "separation"), [(30, 1.5), (200, 1.5), (60, 4)])
def test_intervals_hold_the_truth(subjects, separation):
    coverage = interval_coverage(subjects, separation, runs=500)
    assert min(coverage.values()) >= 0.93, coverage


@pytest.mark.parametrize("hits", [0, 70, 98])
def test_with_one_image_a_subject_it_is_clopper_and_pearsons(hits):
    expected = binomtest(hits, 98).proportion_ci()
    assert share_interval(np.arange(98) < hits, np.arange(98)) == pytest.approx(expected, abs=0.003)


def test_copies_of_a_subject_do_not_narrow_it():
    hits, subjects = np.arange(40) < 30, np.arange(40)
    assert share_interval(hits.repeat(5), subjects.repeat(5)) == pytest.approx(share_interval(hits, subjects))
