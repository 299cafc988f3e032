"""The blocked computations give the wealth of the plain loops, round for round."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from support.betting import conditional_loop, global_loop, kernel, local_loop, play

from dcbm.importance.cskit import ConditionalWitness
from dcbm.importance.evidence import log_wealth
from dcbm.importance.kernels import Scale, kernel_features, pair_differences
from dcbm.importance.skit import Witness
from dcbm.importance.xskit import two_sample_payoffs


def awkward_data(rows):
    """An outcome, and scores that are Gaussian, mostly tied, and heavy-tailed."""
    rng = np.random.default_rng(rows)
    scores = np.column_stack([rng.normal(size=rows), rng.random(rows) < 0.2, rng.standard_cauchy(rows)])
    return rng, np.tanh(scores[:, 0] + 2 * scores[:, 1] + rng.normal(size=rows)), scores


@given(st.lists(st.sampled_from([-1.0, 0.0, 0.0, 1e-6, 0.5]) | st.floats(-2, 2), min_size=1, max_size=60))
def test_the_game(payoffs):
    games = np.column_stack([payoffs, payoffs[::-1]])
    np.testing.assert_allclose(log_wealth(games).T, [play(game) for game in games.T], atol=1e-9)


@pytest.mark.parametrize("rows", [4, 33, 250])
def test_the_global_test(rows):
    rng, outcome, scores = awkward_data(rows)
    outcome, scores, order = Scale.of(outcome)(outcome), Scale.of(scores)(scores), rng.permutation(rows)
    looped = [global_loop(outcome[order], score[order]) for score in scores.T]
    np.testing.assert_allclose(log_wealth(Witness(outcome, scores).payoffs(order)).T, looped, atol=1e-7)


@pytest.mark.parametrize("rows", [3, 200])
def test_the_conditional_test(rows):
    rng, outcome, scores = awkward_data(rows)
    outcomes = np.stack([Scale.of(values)(values) for values in (outcome, scores[:, 0])])
    redrawn, concepts, scale = rng.permutation(scores), np.array([2, 1]), Scale.of(scores)
    orders = np.stack([rng.permutation(rows) for _ in range(2)])
    witness = ConditionalWitness(scores, scores, concepts)
    payoffs = witness.payoffs(np.repeat(outcomes[:, :, None], 2, axis=2), redrawn[:, concepts], orders)
    for kind, shuffle, position in [(0, 0, 0), (0, 1, 1), (1, 1, 0)]:
        order, concept = orders[shuffle], concepts[position]
        others = np.delete(scores, concept, axis=1)
        others /= np.quantile(np.linalg.norm(pair_differences(others), axis=1), 0.9)
        columns = outcomes[kind], scale(scores)[:, concept], scale(redrawn)[:, concept], others
        looped = conditional_loop(*(column[order] for column in columns))
        np.testing.assert_allclose(log_wealth(payoffs[kind, :, shuffle])[:, position], looped, atol=1e-7)


def test_the_local_test():
    rng, _, scores = awkward_data(200)
    real = Scale.of(scores)(scores).T
    null = 0.5 * rng.permutation(real, axis=1)
    looped = list(map(local_loop, real, null))
    np.testing.assert_allclose(log_wealth(two_sample_payoffs(real, null)).T, looped, atol=1e-7)


def test_features_match_the_kernel_over_the_whole_reach_of_scaled_values():
    values = Scale(np.zeros(1), np.ones(1))(np.linspace(-30, 30, 1500))
    (features,) = kernel_features(values[None])
    np.testing.assert_allclose(features.T @ features, kernel(values[:, None], values), atol=1e-12, rtol=0)


def test_the_bandwidth_is_the_upper_decile_of_distances_unless_those_tie():
    smooth, rare = np.random.default_rng(0).normal(size=400), 3.0 * (np.arange(400) < 4)
    widths = Scale.of(np.column_stack([smooth, rare, np.ones(400)])).width
    np.testing.assert_allclose(widths, [np.quantile(pdist(smooth[:, None]), 0.9), 3, 1], rtol=0.03)
