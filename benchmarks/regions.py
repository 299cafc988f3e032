"""How well a few marks teach where the concepts are, and what that does to the scores.

    python benchmarks/regions.py birds --keypoints keypoints.csv --marked 0 5 20 [--hidden 5]
    python benchmarks/regions.py breast --folds 5 --marked 0 20 all [--second-look false] [--seeds 3]

Birds is imported without marks, and breast with `--mask-column Mask_tumor_filename`. For each seed, that many training
images of each region, drawn at random, keep their marks; in folds, each fold draws its own. All held-out marks score.
"""

import argparse
import csv
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch

from dcbm.backbones.features import feature_source
from dcbm.backbones.fetching import backbone_for
from dcbm.cli.common import percent, print_table
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.marks import Mark
from dcbm.evaluation import regions as scoring
from dcbm.evaluation.runs import fold_tasks
from dcbm.method.core.answers import Answer
from dcbm.method.core.metrics import score
from dcbm.store.workspace import open_workspace
from dcbm.training.encoders import encoder_for
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config
from dcbm.training.tasks import Task, cross_fit_folds

PARTS = {
    **{f"has_{part}_*": [part] for part in ("back", "belly", "breast", "crown", "forehead", "nape", "throat")},
    **{f"has_{part}_*": [f"left_{part}", f"right_{part}"] for part in ("eye", "leg", "wing")},
    "has_bill_*": ["beak"],
    "has_*tail_*": ["tail"],
}


def with_keypoints(dataset: Dataset, path: str) -> Dataset:
    with open(path, newline="") as file:  # noqa: PTH123
        rows = {row["image"]: row for row in csv.DictReader(file)}

    def marks(row: dict[str, str], region: str) -> list[Mark]:
        shown = [part for part in PARTS[region] if row[f"{part}_x"]]
        return [Mark(region, float(row[f"{part}_x"]), float(row[f"{part}_y"])) for part in shown] or [Mark(region)]

    return replace(dataset, marks=[tuple(m for region in PARTS for m in marks(rows[p], region)) for p in dataset.paths])


def thinned(dataset: Dataset, shown: int, hidden: int, seed: int) -> Dataset:
    marks, counts = list(dataset.marks), {}
    for row in np.random.default_rng(seed).permutation(dataset.rows_of("train")):
        kinds = {(mark.region, mark.present) for mark in marks[row]}
        counts |= {kind: counts.get(kind, 0) + 1 for kind in kinds}
        marks[row] = tuple(m for m in marks[row] if counts[m.region, m.present] <= (shown if m.present else hidden))
    return replace(dataset, marks=marks)


def measure(tasks: list[Task], marked: int, seed: int, given: argparse.Namespace) -> dict[str, float | None]:
    config = train_config({"seed": seed, "second_look": given.second_look if marked else False})
    scorer, tested, answers = scoring.RegionScorer(tasks[0].store, len(tasks), not given.no_covering), [], []
    looks, explained = [], []
    for task in tasks:
        dataset = thinned(task.dataset, marked, marked if given.hidden is None else given.hidden, seed)
        backbone = encoder_for(task.store, dataset, task.backbone, config, cross_fit_folds(dataset, config))
        run = TrainingRun(
            Task(task.store, dataset, backbone, feature_source(task.store, backbone, dataset.images)), config
        )
        run.advance()
        model, rows = run.fitted(), run.rows("test")
        scorer.add(backbone, model, dataset, dataset.rows_of("test").tolist(), ())
        tested.append(replace(rows, features=rows.features[:, :0]))  # each fold has its own width
        answers.append(model.predict(rows.features))
        explained.append(model.explained(model.encode(rows.features), answers[-1], model.unfamiliar(rows.features)))
        looks.append(backbone.looks > 1)
    parts = ("logits", "labels", "thresholds", "concept_logits", "verdicts")
    answer = Answer(*(torch.cat([getattr(each, part) for each in answers]) for part in parts), None)
    scores, regions = score(sum(tested[1:], tested[0]), answer, model.attributes), scorer.scores()

    def mean(name: str, weight: str) -> float | None:
        known = [one for one in regions if getattr(one, name) is not None]
        return fmean([getattr(one, name) for one in known], [getattr(one, weight) for one in known]) if known else None

    return {
        "Found": mean("hit_rate", "marked"),
        "Fixed point": mean("fixed_point_hit_rate", "marked"),
        "Visible AUROC": mean("visibility_auroc", "hidden"),
        "Covered": mean("covered_change", "covered"),
        "Elsewhere": mean("elsewhere_change", "covered"),
        "Label": scores.label_accuracy,
        "AUROC": scores.auroc,
        "Concepts": scores.concept_accuracy,
        "Explained": torch.cat(explained).double().mean().item(),
        "Second look": fmean(looks),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--keypoints")
    parser.add_argument("--marked", nargs="+", default=["0", "5", "20"])
    parser.add_argument("--hidden", type=int, help="images marked as not showing each region; by default as many")
    parser.add_argument("--folds", type=int)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--second-look", choices=["auto", "true", "false"], default="auto")
    parser.add_argument("--no-covering", action="store_true", help="it runs the backbone, and takes longest")
    parser.add_argument("--workspace")
    given = parser.parse_args()
    store = open_workspace(given.workspace)
    dataset = load_dataset(store, given.dataset)
    dataset = with_keypoints(dataset, given.keypoints) if given.keypoints else dataset
    backbone = backbone_for(store, None, dataset.rendering)
    # Each run extracts the features of its own encoder.
    whole, rows = Task(store, dataset, backbone, np.empty((len(dataset.images), 0), np.float32)), []
    for marked in given.marked:
        count = len(dataset.images) if marked == "all" else int(marked)
        runs = [
            measure(fold_tasks(whole, given.folds, seed) if given.folds else [whole], count, seed, given)
            for seed in range(given.seeds)
        ]
        means = {name: None if value is None else fmean(run[name] for run in runs) for name, value in runs[0].items()}
        rows.append([marked, *map(percent, means.values())])
    print_table(["Marked", *means], rows)


if __name__ == "__main__":
    main()
