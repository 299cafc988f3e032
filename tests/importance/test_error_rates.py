"""Seeded, shorter runs of benchmarks/importance_validity.py."""

import numpy as np
import pytest
from scipy.stats import binom
from support.betting import curved_scores, gaussian_scores, sigmoid_model
from support.truths import CASES, false_discovery_rate, rejection_rate

from dcbm import concept_importance
from dcbm.importance.samplers import DensitySampler, GaussianSampler


@pytest.mark.slow
@pytest.mark.parametrize(("test", "sampler"), CASES)
def test_a_true_null_is_rarely_rejected_and_power_rises_with_the_effect(test, sampler):
    assert rejection_rate(test, sampler, 0, runs=60, rows=600) <= binom.ppf(0.99, 60, 0.05) / 60
    assert rejection_rate(test, sampler, 0.02, runs=10) <= 0.5
    assert rejection_rate(test, sampler, 4, runs=10) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("test", ["global", "conditional", "local"])
def test_the_false_discovery_rate_holds(test):
    rate, found, _ = false_discovery_rate(test, "gaussian", runs=12, rows=2000)
    assert rate <= 0.05
    assert found >= 0.5


def by_concept(*arguments, **options):
    return {finding.concept: finding for finding in concept_importance(*arguments, shuffles=20, **options)}


def test_a_bystander_matters_globally_and_not_conditionally():
    scores = gaussian_scores(np.random.default_rng(0), 1000, correlation=0.8)
    outcome = sigmoid_model(0, 0)(scores)
    assert [name for name, found in by_concept(outcome, scores=scores).items() if found.rejected] == ["2", "0"]
    conditional = by_concept(outcome, scores=scores, test="conditional")
    assert [name for name, found in conditional.items() if found.rejected] == ["2"]


def test_the_local_test_depends_on_the_image():
    """Z2 acts only through its product with Z3."""
    scores = gaussian_scores(np.random.default_rng(0), 1000)
    options = {"embeddings": scores, "bank": np.eye(3), "test": "local", "given": [2]}
    assert by_concept(sigmoid_model(1, 1), image=[1, 3, -1.5], **options)["1"].verdict == "important"
    assert by_concept(sigmoid_model(1, 1), image=[1, 3, 0], **options)["1"].verdict == "not_shown"


class IgnoresTheOthers(GaussianSampler):
    def redraw(self, reference_given, reference_scores, given, draws, rng):
        return rng.choice(reference_scores, (draws, len(given)))


@pytest.mark.parametrize(
    ("scores", "options"),
    [
        (gaussian_scores(np.random.default_rng(0), 1000, 0.8), {"test": "conditional", "sampler": IgnoresTheOthers()}),
        (
            curved_scores(np.random.default_rng(0), 1000),
            {"test": "local", "image": [3, 1.7, 3], "given": [1], "sampler": "gaussian"},
        ),
    ],
    ids=["a sampler that ignores the others", "a linear sampler on curved scores"],
)
def test_the_self_check_withholds_the_false_rejections_of_a_bad_sampler(scores, options, caplog):
    found = by_concept(lambda rows: rows[:, 2], embeddings=scores, bank=np.eye(3), **options)
    assert found["0"].rejection_rate > 0.5  # although its null is true
    assert {finding.verdict for finding in found.values()} == {"sampler_failed"}
    assert not any(finding.rejected for finding in found.values())
    assert "failed its self-check" in caplog.text


def test_the_self_check_notices_a_bank_whose_scores_cannot_be_held():
    embeddings = np.random.default_rng(0).normal(size=(1000, 2))

    def bank(rows):
        return np.column_stack([rows[:, 0] ** 2, rows[:, 0]])

    found = by_concept(
        lambda rows: bank(rows)[:, 0], embeddings=embeddings, bank=bank, test="local", image=[1.5, 0], given=[0]
    )
    assert found["1"].verdict == "sampler_failed"


def test_the_density_sampler_follows_a_curve_and_has_the_chosen_effective_size():
    rng = np.random.default_rng(0)
    scores, given = curved_scores(rng, 2000), np.array([[-1.5], [0.0], [1.0]])
    weights, _ = DensitySampler(50).weights(scores[:, 1:2], given)
    np.testing.assert_allclose(1 / (weights**2).sum(axis=1), 50, rtol=0.02)
    draws = DensitySampler(50).redraw(scores[:, 1:2], scores[:, 0], given, 500, rng)
    np.testing.assert_allclose(draws.mean(axis=0), given[:, 0] ** 2, atol=0.15)
    np.testing.assert_allclose(draws.std(axis=0), 0.3, atol=0.1)
