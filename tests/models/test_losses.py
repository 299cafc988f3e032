import numpy as np
import pytest
from scipy.stats import binomtest
from support.replacements import refusal_rate

from dcbm.models.losses import Change, clear_losses


def test_with_a_row_for_each_case_it_is_mcnemars_test():
    for lost in range(16):
        for gained in range(8):
            before = np.array([True] * lost + [False] * gained + [True])
            after, rows = np.append(~before[:-1], True), np.arange(len(before))
            expected = lost > 0 and binomtest(lost, lost + gained, alternative="greater").pvalue < 0.05
            assert bool(clear_losses(Change(before, after, rows), [rows])) == expected


def test_many_images_of_one_patient_are_one_chance():
    rows = np.arange(100)
    assert not clear_losses(Change(rows >= 0, rows >= 50, np.maximum(rows, 49)), [rows])


def test_classes_that_barely_change_do_not_hide_a_rare_one():
    rows = np.arange(17 + 200 * 10)
    labels = np.where(rows < 17, 0, 1 + (rows - 17) // 10)
    before, after = np.where(rows < 17, rows < 12, rows % 10 != 0), np.where(rows < 17, rows < 6, rows % 10 != 1)
    assert clear_losses(Change(before, after, rows), [rows[labels == label] for label in range(201)], 0.05) == [0]


@pytest.mark.parametrize(("cases", "images", "runs"), [([30, 300], 1, 300), ([30, 100], 40, 200), ([60] * 200, 1, 40)])
def test_a_halved_recall_is_usually_refused_and_an_equal_one_rarely(cases, images, runs):
    assert refusal_rate(cases, images, runs=runs) <= 0.08
    assert refusal_rate(cases, images, fallen=0.35, runs=runs // 4) >= 0.8
