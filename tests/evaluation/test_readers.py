"""Kappa, its intervals, and the model beside a reader."""

from statistics import median

import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score
from support.grades import SHARES

from dcbm.common.kappa import kappa_influences
from dcbm.common.uncertainty import distance_interval, kappa_interval
from dcbm.data.dataset import Dataset
from dcbm.data.readings import Readings, median_of_others
from dcbm.evaluation.readers import compare_with_readers


def panel(random, patients, noise=0.6):
    """Images of a patient are alike. Gives their dataset, and the answers of one more reader of the same skill."""
    owners = np.arange(patients).repeat(random.choice([1, 1, 2, 6], patients))
    traits, count = random.normal(size=patients)[owners], len(owners)
    rows = np.arange(count).repeat(random.integers(1, 5, count))
    said = np.searchsorted(SHARES, random.normal(traits[rows], noise))
    names = list(map(str, range(count)))
    dataset = Dataset(
        "panel",
        list("12345"),
        [],
        names,
        names,
        np.searchsorted(SHARES, traits),
        np.empty((count, 0), np.int8),
        np.full(count, "test"),
        subjects=list(map(str, owners)),
        readings=Readings(rows, [None] * len(rows), said, np.empty((len(rows), 0), np.int8)),
    )
    return dataset, np.searchsorted(SHARES, random.normal(traits, noise))


def compare(dataset, answers, ordered):
    return compare_with_readers(dataset, dataset.classes, ordered, np.arange(len(answers)), answers)


@pytest.mark.parametrize("ordered", [True, False])
def test_kappa_is_cohens_and_an_influence_is_what_a_row_moves_it(ordered):
    dataset, answers = panel(np.random.default_rng(0), 200)
    weights = np.random.default_rng(1).random(len(answers))
    kappa, influences = kappa_influences(answers, dataset.labels, weights, ordered)
    costs = "quadratic" if ordered else None
    assert kappa == pytest.approx(cohen_kappa_score(answers, dataset.labels, weights=costs, sample_weight=weights))
    weights[7] *= 1.001
    moved = kappa_influences(answers, dataset.labels, weights, ordered)[0] - kappa
    assert 1000 * moved == pytest.approx(influences[7], rel=1e-3)
    assert kappa_influences(np.ones(3, int), np.ones(3, int), ordered=ordered) is None


def test_each_reading_is_held_against_the_others_only():
    dataset, answers = panel(np.random.default_rng(0), 40)
    rows, said = dataset.readings.rows, dataset.readings.labels
    several = np.flatnonzero(np.bincount(rows)[rows] > 1)
    others = [[said[j] for j in np.flatnonzero(rows == rows[i]) if j != i] for i in several]
    assert median_of_others(rows[several], said[several]).tolist() == list(map(median, others))
    pairs = [(i, other, 1 / len(own) / (len(own) + 1)) for i, own in zip(several, others, strict=True) for other in own]
    left_out, other, weights = map(np.array, zip(*pairs, strict=True))
    found = compare(dataset, answers, ordered=False)
    assert found.reader == pytest.approx(cohen_kappa_score(said[left_out], other, sample_weight=weights))
    assert found.model == pytest.approx(cohen_kappa_score(answers[rows[left_out]], other, sample_weight=weights))
    assert (found.rows, found.readings) == (len(set(rows[several])), len(several))


@pytest.mark.parametrize("ordered", [True, False])
def test_a_model_that_is_one_more_reader_is_seldom_told_from_them(ordered):
    random = np.random.default_rng(0)
    intervals = [compare(*panel(random, 40), ordered).difference_interval for _ in range(300)]
    assert np.mean([low < 0 < high for low, high in intervals]) > 0.91
    dataset, answers = panel(random, 400)
    assert " better than one reader" in compare(dataset, dataset.labels, ordered).in_words
    assert "less well than" in compare(dataset, random.permutation(answers), ordered).in_words


@pytest.mark.parametrize(("patients", "noise"), [(20, 0.6), (20, 0.1), (150, 0.6)])
def test_the_intervals_of_kappa_and_mean_error_cover(patients, noise):
    random = np.random.default_rng(0)
    everyone, answers = panel(random, 50_000, noise)
    true = kappa_influences(answers, everyone.labels)[0], np.abs(answers - everyone.labels).mean()
    intervals = []
    for dataset, said in (panel(random, patients, noise) for _ in range(300)):
        subjects = np.array(dataset.subjects, dtype=int)
        of_kappa = kappa_interval(*kappa_influences(said, dataset.labels), subjects)
        intervals.append([of_kappa, distance_interval(np.abs(said - dataset.labels), 4, subjects)])
    low, high = np.array(intervals).transpose(2, 0, 1)
    assert ((low < true) & (true < high)).mean(0).min() > 0.92
    assert patients < 100 or (high - low).mean(0).max() < 0.17
