import numpy as np
import pytest

from dcbm.evaluation.intervals import mean_interval


def width(interval):
    return interval[1] - interval[0]


@pytest.mark.parametrize("seed_spread", [0, 0.03])
def test_about_19_in_20_intervals_hold_the_truth(seed_spread):
    random, held = np.random.default_rng(0), 0
    for _ in range(400):
        chances = random.choice([0.3, 0.9], 300, p=[1 / 6, 5 / 6]) + random.normal(0, seed_spread, (3, 1))
        low, high = mean_interval((random.random((3, 300)) < chances).astype(float))
        held += low <= 0.8 <= high
    assert 0.92 <= held / 400 <= 0.98


def test_a_second_copy_of_each_subjects_image_adds_no_certainty():
    right = (np.random.default_rng(0).random((1, 200)) < 0.8).astype(float)
    doubled = np.repeat(right, 2, 1)
    assert mean_interval(doubled, [str(row // 2) for row in range(400)]) == pytest.approx(mean_interval(right))
    assert width(mean_interval(doubled)) < 0.8 * width(mean_interval(right))


def test_no_errors_in_100_rows_still_allows_about_three():
    assert mean_interval(np.ones((3, 100)))[0] == pytest.approx(0.97, abs=0.005)


def test_seeds_that_differ_widen_it():
    right = np.arange(1000) < np.array([[700], [800], [900]])
    assert width(mean_interval(right.astype(float))) > 5 * width(mean_interval(right[1:2].astype(float)))
