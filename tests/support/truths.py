"""Error rates of the betting tests over independent datasets, for the tests and the benchmark."""

import numpy as np
from support.betting import gaussian_scores, sigmoid_model

from dcbm.api.importance import concept_importance

CASES = [
    ("global", "gaussian"),
    ("conditional", "gaussian"),
    ("conditional", "density"),
    ("local", "gaussian"),
    ("local", "density"),
]


def one_run(test, sampler, effect, seed, rows, spare=0, shuffles=1):
    """Findings by column. With no effect Z1 is null, although in the last two tests it is correlated with Z3."""
    scores = gaussian_scores(np.random.default_rng(seed), rows, 0 if test == "global" else 0.5, spare)
    local = {"image": np.array([2.0, 1.5, -0.5, *[1.0] * spare]), "given": [2]} if test == "local" else {}
    findings = concept_importance(
        sigmoid_model(effect, 1),
        embeddings=scores,
        bank=np.eye(3 + spare),
        test=test,
        sampler=sampler,
        shuffles=shuffles,
        seed=seed,
        **local,
    )
    return sorted(findings, key=lambda finding: int(finding.concept))


def rejection_rate(test, sampler, effect, runs, rows=1000):
    """How often the wealth against Z1 reaches 1 / level. The self-check plays no part."""
    return np.mean([one_run(test, sampler, effect, seed, rows)[0].rejection_rate for seed in range(runs)])


def false_discovery_rate(test, sampler, runs, rows=1000):
    """With five null concepts beside Z1 to Z3: that rate, how often Z1 is found, and how often a self-check fails."""
    figures = []
    for seed in range(runs):
        findings = one_run(test, sampler, 4, seed, rows, spare=5, shuffles=10)
        rejected = [finding.rejected for finding in findings]
        failed = np.mean([finding.verdict == "sampler_failed" for finding in findings])
        figures.append((sum(rejected[3:]) / max(1, sum(rejected)), rejected[0], failed))
    return np.mean(figures, axis=0)
