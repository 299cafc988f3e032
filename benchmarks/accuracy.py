"""The default model's accuracy, and what corrections gain, on test rows.

python benchmarks/accuracy.py DATASET --workspace WORKSPACE [--keep-concepts cub-10] [--folds 5] [--strangers OTHER]
"""

import argparse
import statistics
from collections.abc import Iterator

import numpy as np
import torch
from sklearn.model_selection import StratifiedGroupKFold

import dcbm
from dcbm.cli.common import percent, print_table
from dcbm.evaluation.corrections import CurvePoint, RectificationScores, intervention_curve, score_rectification
from dcbm.evaluation.scores import Evaluation
from dcbm.method.config import TrainConfig
from dcbm.models.registry import load_bundle
from dcbm.progress import progress
from dcbm.store.workspace import open_workspace
from dcbm.training.run import TrainingRun
from dcbm.training.tasks import Task, prepare_task

SUGGESTED = 11

Line = tuple[str, str]


def mean_scores(results: list[Evaluation]) -> Iterator[Line]:
    scores = {
        "Label accuracy": [result.label_accuracy for result in results],
        "... guessing the commonest class": [result.commonest.label_accuracy for result in results],
        "Explicit-only accuracy": [result.explicit_accuracy for result in results],
        "Concept accuracy": [result.concept_accuracy for result in results],
        "... guessing the commonest": [result.commonest.concept_accuracy for result in results],
        "... looking up the predicted class": [result.class_lookup_concept_accuracy for result in results],
        "Attribute accuracy": [result.attribute_accuracy for result in results],
        "Leakage (validation rows)": [result.leakage and result.leakage.leakage for result in results],
        "Explained": [result.explained_share for result in results],
        "Unfamiliar": [result.unfamiliar_share for result in results],
        "Calibration error, labels": [result.label_calibration.error for result in results],
        "Calibration error, concepts": [result.concept_calibration.error for result in results],
    }
    for name, values in scores.items():
        yield name, f"{statistics.mean(values):.2%} ({percent(min(values))} to {percent(max(values))})"


def removed(before: int, after: int) -> str:
    return f"{percent(1 - after / before if before else None)} ({before} to {after})"


def pooled_gains(
    curves: list[list[CurvePoint]], mistaken: list[list[CurvePoint]], rectified: list[RectificationScores]
) -> Iterator[Line]:
    def errors(of: list[list[CurvePoint]], questions: int) -> int:
        return sum(curve[min(questions, len(curve) - 1)].errors for curve in of)

    every = len(curves[0])
    for name, of in (("", curves), (", a tenth of them wrongly", mistaken)):
        yield f"Label errors removed by correcting all{name}", removed(errors(of, 0), errors(of, every))
        yield f"... by correcting {SUGGESTED} suggested{name}", removed(errors(of, 0), errors(of, SUGGESTED))
    wrong = sum(part.wrong_before for part in rectified)
    yield "Concept errors removed by rectification", removed(wrong, sum(part.wrong_after for part in rectified))
    yield "... by looking up the true class", removed(wrong, sum(part.wrong_by_class_lookup for part in rectified))


def cross_validate(task: Task, folds: int) -> Iterator[Line]:
    """Each fold is test once; the next one is its validation."""
    dataset, fold_of = task.dataset, np.empty(len(task.features), dtype=int)
    splitter = StratifiedGroupKFold(folds, shuffle=True, random_state=0)
    for fold, (_, inside) in enumerate(splitter.split(fold_of, dataset.labels, dataset.subjects or dataset.images)):
        fold_of[inside] = fold
    curves, mistaken, rectified = [], [], []
    for fold in progress("Cross-validating", range(folds), unit="fold"):
        splits = np.select([fold_of == fold, fold_of == (fold + 1) % folds], ["test", "val"], "train")
        run = TrainingRun(task.with_splits(splits), TrainConfig(seed=fold))
        run.advance()
        model, rows = run.fitted(), run.rows("test")
        curves.append(intervention_curve(model, rows, model.choices.policy))
        mistaken.append(intervention_curve(model, rows, model.choices.policy, 0.1))
        rectified.append(score_rectification(model, rows))
    yield from pooled_gains(curves, mistaken, rectified)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--workspace")
    parser.add_argument("--keep-concepts")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--folds", type=int, help="Also pool the gains of corrections over this many folds.")
    parser.add_argument("--strangers", help="A dataset whose images should all be flagged as unfamiliar.")
    given = parser.parse_args()
    store = open_workspace(given.workspace)
    shared = {"name": f"{given.dataset}-benchmark", "keep_concepts": given.keep_concepts, "workspace": given.workspace}
    models = [dcbm.train(given.dataset, seed=seed, **shared).model for seed in range(given.seeds)]
    results = [dcbm.evaluate(model, workspace=given.workspace) for model in models]
    lines = [*mean_scores(results)]
    lines += pooled_gains(
        [result.intervention.curve for result in results],
        [result.intervention.curve_with_mistakes for result in results],
        [result.rectification for result in results],
    )
    if given.strangers:
        features = torch.from_numpy(prepare_task(store, given.strangers).features)
        fitted = [load_bundle(store, model).model for model in models]
        flagged = torch.cat([model.neighbour_distance(features) > model.familiar_limit for model in fitted])
        lines.append((f"Unfamiliar in {given.strangers}", f"{int(flagged.sum())} of {len(flagged)}"))
    print_table(["", f"{', '.join(models)}; {results[0].rows} test rows each"], lines)
    if given.folds:
        task = prepare_task(store, given.dataset, keep_concepts=given.keep_concepts)
        print_table(["", f"Pooled over {given.folds} folds of all rows"], cross_validate(task, given.folds))


if __name__ == "__main__":
    main()
