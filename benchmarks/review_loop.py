"""Do reviews improve a model, and does the queue choose better images for them than chance?

    python benchmarks/review_loop.py blood --workspace COPY

Each seed starts from a few of the dataset's training rows; the rest play new images, and their annotations play the
expert. Reviews are stored and merged as real ones are, so give it a copy of a workspace. Test rows choose nothing.
"""

import argparse
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dcbm.cluster import ray_session
from dcbm.data.concepts import TRUE, UNKNOWN, attributes
from dcbm.data.dataset import save_dataset
from dcbm.data.images import read_image
from dcbm.evaluation.intervals import mean_interval
from dcbm.method.core.config import TrainConfig
from dcbm.reviews.merge import store_merge
from dcbm.reviews.priority import needs_of
from dcbm.reviews.records import draft_review, save_review
from dcbm.reviews.vocabulary import Reviewed
from dcbm.store.workspace import open_workspace
from dcbm.training.run import TrainingRun
from dcbm.training.tasks import Task, prepare_task
from dcbm.tune.driver import run_sweeps
from dcbm.tune.files import load_definition
from dcbm.tune.sweep import Conclusion, Sweep

Positions = NDArray[np.intp]
Measured = dict[str, Any]

ARMS = ("random", "queue", "queue-corrections-only")


def measure(every_row: torch.Tensor, run: TrainingRun) -> Measured:
    """Scores for each test row, and the winner's view of each row of the whole dataset."""
    model, test = run.fitted(), run.rows("test")
    answer, everywhere = model.predict(test.features), model.predict(every_row)
    wrong = (answer.verdicts != test.concepts) & (test.concepts != UNKNOWN)
    return {
        "label": (answer.labels == test.labels).tolist(),
        "attribute": (model.attributes.total(wrong) == 0).double().mean(1).tolist(),
        "priority": needs_of(model, every_row).priority.tolist(),
        "labels": everywhere.labels.tolist(),
        "verdicts": everywhere.verdicts.tolist(),
    }


def sweep_all(whole: Task, tasks: list[tuple[int, Task]], trials: int) -> list[Measured]:
    sweeps = [
        Sweep(task, load_definition(None, trials=trials, seed=seed, selection={"seeds": 1})) for seed, task in tasks
    ]
    run_sweeps(sweeps, Conclusion("review-loop", partial(measure, torch.from_numpy(whole.features))))
    return [sweep.conclusions[0] for sweep in sweeps]


def starting_task(whole: Task, training: Positions, name: str) -> Task:
    source = whole.dataset
    rows = np.sort(np.concatenate([training, np.flatnonzero(source.splits != "train")]))
    dataset = replace(
        source,
        name=name,
        images=[source.images[row] for row in rows],
        paths=[source.paths[row] for row in rows],
        labels=source.labels[rows],
        concept_values=source.concept_values[rows],
        splits=source.splits[rows],
        subjects=source.subjects and [source.subjects[row] for row in rows],
        metadata={},
    )
    return replace(whole, dataset=save_dataset(whole.store, dataset), features=whole.features[rows])


def experts_word(whole: Task, row: int, verdicts: list[bool] | None) -> dict[str, bool | str]:
    """On every attribute; or, given the model's verdicts, only on those that it got wrong."""
    concepts, truth = whole.dataset.concepts, whole.dataset.concept_values[row]
    return {
        concepts[member].name: bool(truth[member] == TRUE)
        for members in attributes(concepts).values()
        if verdicts is None or any(verdicts[member] != (truth[member] == TRUE) for member in members)
        for member in members
        if truth[member] != UNKNOWN
    }


def reviewed_task(whole: Task, start: Task, rows: Positions, verdicts: list[list[bool]] | None) -> Task:
    """A stored review has exactly its original's pixels, so the original's cached features are its own."""
    store, source, name = whole.store, whole.dataset, start.dataset.name
    row_of = {image: row for row, image in enumerate(source.images)}
    for row in rows.tolist():
        review, picture = draft_review(
            Reviewed(name, 1, source.classes, source.concepts),
            f"row-{row}",
            read_image(store, source.images[row]),
            label=source.classes[source.labels[row]],
            concepts=experts_word(whole, row, verdicts and verdicts[row]),
            reviewer="simulated",
            case_id=source.subjects[row] if source.subjects else None,
        )
        save_review(store, review, picture)
        row_of[review.image] = row
    _, merged = store_merge(store, name, name)
    return replace(whole, dataset=merged, features=whole.features[[row_of[image] for image in merged.images]])


def report(results: dict[str, list[Measured]]) -> None:
    for score in ("label", "attribute"):
        values = {arm: 100 * np.array([run[score] for run in runs], dtype=float) for arm, runs in results.items()}
        print(f"\n{score} accuracy on test rows")
        for arm, each in values.items():
            print(f"  {arm:24} {each.mean():.2f}   by seed: {' '.join(f'{mean:.1f}' for mean in each.mean(1))}")
        for one, other in [*((arm, "start") for arm in ARMS), ("queue", "random"), (ARMS[2], "queue")]:
            gain = values[one] - values[other]
            low, high = (100 * bound for bound in mean_interval(gain / 100))
            print(f"  {one} - {other}: {gain.mean():+.2f} (95%: {low:+.2f} to {high:+.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--workspace", required=True)
    parser.add_argument("--backbone")
    for flag, default in {"--rows": 200, "--reviews": 200, "--seeds": 5, "--trials": 4}.items():
        parser.add_argument(flag, type=int, default=default)
    options = parser.parse_args()
    # Every block is read. Choosing among them here would use labels that no review has given yet.
    config = TrainConfig(reading="all")
    whole = prepare_task(open_workspace(options.workspace), options.dataset, options.backbone, config=config)
    seeds, prefix = range(options.seeds), f"loop-{whole.dataset.name}-{options.rows}-{options.reviews}-{options.trials}"
    orders = [np.random.default_rng(seed).permutation(whole.dataset.rows_of("train")) for seed in seeds]

    def start(seed: int, arm: str) -> Task:
        return starting_task(whole, orders[seed][: options.rows], f"{prefix}-{seed}-{arm}")

    with ray_session():
        before = sweep_all(whole, [(seed, start(seed, "start")) for seed in seeds], options.trials)
        tasks = []
        for seed, first in zip(seeds, before, strict=True):
            new = orders[seed][options.rows :]
            ranked = new[np.argsort(-np.array(first["priority"])[new], kind="stable")]
            for arm, order, verdicts in zip(ARMS, (new, ranked, ranked), (None, None, first["verdicts"]), strict=True):
                chosen = order[: options.reviews]
                tasks.append((seed, reviewed_task(whole, start(seed, arm), chosen, verdicts)))
                wrong = np.array(first["labels"]) != whole.dataset.labels
                print(
                    f"seed {seed}, {arm}: {tasks[-1][1].dataset.split_counts()['train']} training rows; the reviews "
                    f"met {wrong[chosen].sum()} of the model's {wrong[new].sum()} wrong labels",
                    flush=True,
                )
        after = sweep_all(whole, tasks, options.trials)
    report({"start": before} | {arm: after[position :: len(ARMS)] for position, arm in enumerate(ARMS)})


if __name__ == "__main__":
    main()
