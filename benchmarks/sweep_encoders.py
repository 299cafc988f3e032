"""A sweep that chooses among encoders, against a sweep of each of them, in processor time.

    PYTHONPATH=tests python benchmarks/sweep_encoders.py WORKSPACE DATASET [--backbones NAME ...] [--sizes 112 224]

It works without Ray, on a copy of the workspace that has no features. After the race, every encoder is extracted whole
and swept. The race is charged with itself and its winner, and sweeping each with all of those and the race's
extraction. Downloads, and finishing a model, are not timed.
"""

import argparse
import os
import shutil
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from support.sweeps import steps

from dcbm.backbones.fetching import at_size, fetch_backbone
from dcbm.data.dataset import load_dataset
from dcbm.store.base import Store
from dcbm.store.workspace import open_workspace
from dcbm.training.tasks import prepare_task
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.encoders import Race
from dcbm.tune.files import load_definition
from dcbm.tune.gain import TrialAnswers
from dcbm.tune.sweep import Sweep

PARTS = ("label_accuracy", "auroc", "concept_accuracy")


def measure(store: Store, dataset: str, definition: SweepDefinition) -> None:
    extracting: list[float] = []

    def timed_map(function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            began = time.process_time()
            result = function(item)
            extracting.append(time.process_time() - began)
            yield result

    began = time.process_time()
    race = Race(store, load_dataset(store, dataset), definition)
    race.run(timed_map)
    raced, each, answers = time.process_time() - began, sum(extracting), {}
    print(f"The race took {raced:.0f} s, {each:.0f} of them extracting.")
    for encoder in race.standings:
        began = time.process_time()
        sweep = Sweep(prepare_task(store, dataset, encoder.backbone, config=definition.for_features), definition)
        deque(steps(sweep))
        seconds, winner = time.process_time() - began, sweep.standings[0]
        raced, each = raced + seconds * encoder.won, each + seconds
        answers[encoder.title] = sweep.ledger.answers()[winner.id]
        print(f"{encoder.title}, {encoder.latency_ms:.0f} ms, error {encoder.error}. {encoder.verdict}")
        print(f"  {seconds:.0f} s more; trial {winner.id}:", *(f"{name} {winner.scores[name]:.1%}" for name in PARTS))
        print(f"  {sweep.gain}", flush=True)
    for title, other in answers.items():
        gaps = (f"{part} {gap(answers[race.winner.title], other, part)}" for part in ("label", "concepts"))
        print(f"{race.winner.title} against {title}, in points:", *gaps)
    print(f"With the race {raced:.0f} s, and sweeping each {each:.0f} s: {raced / each:.0%}.")


def gap(one: TrialAnswers, other: TrialAnswers, part: str) -> str:
    """With a 95% interval, paired by subject."""
    gains, rows = np.subtract(getattr(one, part), getattr(other, part)), np.array(one.rows)
    mean = gains.sum() / rows.sum()
    return f"{100 * mean:+.1f} ± {196 * np.linalg.norm(gains - mean * rows) / rows.sum():.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workspace")
    parser.add_argument("dataset")
    parser.add_argument("--backbones", nargs="+", default=["facebook/dinov2-small", "timm/resnet18.a1_in1k"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[112, 224])
    parser.add_argument("--trials", type=int, default=24)
    options = parser.parse_args()
    source, ignore = Path(options.workspace).absolute(), shutil.ignore_patterns("sweeps", "features")
    with tempfile.TemporaryDirectory(dir=source.parent) as folder:
        store = open_workspace(shutil.copytree(source, Path(folder, "copy"), ignore=ignore, copy_function=os.link))
        for name in options.backbones:
            for size in options.sizes:
                fetch_backbone(store, at_size(name, fetch_backbone(store, name), size) or name)
        definition = load_definition(backbone=options.backbones, sizes=options.sizes, trials=options.trials)
        measure(store, options.dataset, definition)


if __name__ == "__main__":
    main()
