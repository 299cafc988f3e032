"""The time that decoupling takes, and each rectifier's speed and accuracy against the paper's loop.

python benchmarks/corrections.py MODEL --workspace WORKSPACE

Train the model with `--setting head=logits`: the default one has neither a decoupler nor a solver.
"""

import argparse
import sys
import time
from dataclasses import replace

from dcbm.backbones.features import features_of
from dcbm.cli.common import percent, print_table
from dcbm.data.dataset import load_dataset
from dcbm.evaluation.corrections import score_rectification
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.rows import Rows
from dcbm.models.bundles import load_bundle
from dcbm.store.workspace import open_workspace
from dcbm.training.tasks import Task

TIMED_ROWS = 20


def milliseconds_a_row(model: FittedModel, rows: Rows) -> float:
    """One row at a time, as the service does."""
    encoding, start = model.encode(rows.features), time.perf_counter()
    for row in range(len(rows)):
        model.rectify(encoding[row : row + 1], rows.labels[row : row + 1])
    return 1000 * (time.perf_counter() - start) / len(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--workspace")
    given = parser.parse_args()
    store = open_workspace(given.workspace)
    bundle = load_bundle(store, given.model)
    manifest, config = bundle.manifest, bundle.manifest.train_config
    dataset = load_dataset(store, manifest.dataset).with_concepts(manifest.concepts)
    task = Task(store, dataset, manifest.backbone, features_of(store, manifest.backbone, dataset.images))
    problem, test = task.problem(), task.rows("test")
    if not len(bundle.model.misclassified(test)):
        sys.exit(f"{bundle.reference} gets every test row right, so there is nothing to rectify.")

    family, networks = manifest.family, [[bundle.model.network]]
    start = time.perf_counter()
    choices = family.finish(networks, problem, config).choices
    print(f"Decoupling, with calibration and every choice on validation rows: {time.perf_counter() - start:.1f} s")

    timings = {}
    for rectifier in ("adam", "newton", "bayes"):  # each gets its own strength, chosen on validation rows
        model = family.finish(networks, problem, replace(config, rectifier=rectifier, decoupler=choices.decoupler))
        timings[rectifier] = (
            milliseconds_a_row(model, model.misclassified(test)[:TIMED_ROWS]),
            score_rectification([(model, test)]),
        )
    rows = [
        (
            name + " (chosen)" * (name == choices.rectifier),
            ms,
            timings["adam"][0] / ms,
            percent(scores.accuracy_before),
            percent(scores.accuracy_after),
        )
        for name, (ms, scores) in timings.items()
    ]
    print_table(["Rectifier", "ms a row", "Times faster", "Concepts before", "After"], rows, "Misclassified test rows")


if __name__ == "__main__":
    main()
