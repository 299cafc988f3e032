"""Error rates and power of the betting tests, over independent datasets whose truth is known.

python benchmarks/importance_validity.py [--runs 500] [--power-runs 100]
python benchmarks/importance_validity.py --model MODEL --workspace WORKSPACE [--runs 500]

The predictor is sigmoid(b1 Z1 + Z2 Z3 + Z3). Each run draws 1,000 new rows and plays one shuffle.
With a model, the concept scores are its own on its test rows, and only the predictor is made up.
"""

import argparse
import logging
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.truths import CASES, false_discovery_rate, rejection_rate

from dcbm.backbones.features import features_of
from dcbm.data.dataset import load_dataset
from dcbm.importance.banks import model_bank
from dcbm.importance.inputs import Inputs, Question, examine
from dcbm.importance.settings import Settings
from dcbm.importance.targets import Target, held_out_images
from dcbm.models.bundles import load_bundle
from dcbm.store.workspace import open_workspace


def on_a_models_scores(workspace: str, model: str, runs: int) -> None:
    """The predictor reads one concept, so every other attribute is null in the conditional test.

    In the global test it reads that concept from another image, so all are null.
    """
    store = open_workspace(workspace)
    bundle = load_bundle(store, model)
    _, images = held_out_images(store, Target(bundle, load_dataset(store, bundle.manifest.dataset)), seed=0)
    bank = model_bank(bundle, None)
    scores = bank.score(features_of(store, bank.backbone, images))
    attributes = np.array([concept.attribute for concept in bank.concepts])
    print(f"{len(scores)} rows, {len(attributes)} concepts")
    for test in ("global", "conditional"):
        figures = []
        for seed in range(runs):
            random, used = np.random.default_rng(seed), seed % len(attributes)
            read = scores[:, used] if test == "conditional" else random.permutation(scores[:, used])
            outcome = np.tanh((read - read.mean()) / read.std()) + 0.2 * random.normal(size=len(read))
            inputs = Inputs(outcome, scores=scores, attributes=attributes.tolist())
            found = examine(inputs, Question(test), Settings(shuffles=10, seed=seed))
            found.sort(key=lambda finding: int(finding.concept))
            is_null = (attributes != attributes[used]) | (test == "global")
            rates, rejected = np.array([(one.rejection_rate, one.rejected) for one in found], dtype=float).T
            failed = np.mean([one.verdict == "sampler_failed" for one in found])
            false_share = rejected[is_null].sum() / max(1, rejected.sum())
            figures.append((np.nanmean(rates[is_null]), false_share, rejected[used], failed))
        names = "true null rejected", "false discovery rate", "the concept found", "self-check failed"
        print(test, *(f"{name}: {mean:.3f}" for name, mean in zip(names, np.mean(figures, 0), strict=True)), sep="; ")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=500)
    parser.add_argument("--power-runs", type=int, default=100)
    parser.add_argument("--tests", nargs="+", default=["global", "conditional", "local"])
    parser.add_argument("--model")
    parser.add_argument("--workspace")
    options = parser.parse_args()
    logging.disable(logging.WARNING)
    if options.model:
        on_a_models_scores(options.workspace, options.model, options.runs)
        return
    for test, sampler in [case for case in CASES if case[0] in options.tests]:
        print(f"{test} test, {sampler} sampler", flush=True)
        print(f"  true null rejected: {rejection_rate(test, sampler, 0, options.runs):.3f}", flush=True)
        for effect in (0.1, 1, 2, 4):
            print(f"  power at b1 = {effect}: {rejection_rate(test, sampler, effect, options.power_runs):.3f}")
        rate, found, failed = false_discovery_rate(test, sampler, options.runs)
        print(f"  false discovery rate: {rate:.3f}; Z1 found: {found:.3f}; self-check failed: {failed:.3f}", flush=True)


if __name__ == "__main__":
    main()
