"""What inputs add, beside logistic regressions, on every row once, in folds by subject.

python benchmarks/inputs.py DATASET --workspace WORKSPACE [--folds 5] [--seeds 3]
"""

import argparse
import statistics

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from dcbm.cli.common import print_table
from dcbm.common.progress import progress
from dcbm.common.uncertainty import auroc_gain, auroc_parts
from dcbm.data.holdout import together
from dcbm.evaluation.runs import fold_tasks
from dcbm.method.core.rows import Rows
from dcbm.store.workspace import open_workspace
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config
from dcbm.training.tasks import Task, cross_fit_folds, prepare_task

BOTH, IMAGE, HALF = "Image and inputs", "Image, with every input missing", "Image, with half of the inputs missing"
ALONE, GIVEN = "Inputs alone", "Image, inputs and every attribute"
OF_INPUTS, OF_ATTRIBUTES, OF_ALL = (f"Regression on {name}" for name in ("inputs", "attributes", "both"))
COMPARED = [(BOTH, ALONE), (HALF, IMAGE), (ALONE, OF_INPUTS), (GIVEN, OF_ATTRIBUTES), (GIVEN, OF_ALL)]


def plain_columns(task: Task, rows: Rows) -> tuple[NDArray[np.floating], NDArray[np.floating]]:
    """Of the inputs, and of the attributes. A scale is also given as its grade, which a regression may prefer."""
    inputs = [
        cells[:, None] == torch.arange(len(own.values)) if own.values else cells[:, None]
        for own, cells in zip(task.dataset.inputs, rows.inputs.T, strict=True)
    ]
    values = rows.concepts.float().masked_fill(rows.concepts < 0, torch.nan)
    grades = [values[:, scale] @ torch.arange(float(len(scale)))[:, None] for scale in task.problem(0).scales]
    return torch.cat(inputs, 1).float().numpy(), torch.cat([values, *grades], 1).numpy()


def regressions(task: Task) -> dict[str, Tensor]:
    fitted, parts = {}, [plain_columns(task, task.rows(split)) for split in ("train", "val", "test")]
    labels = torch.cat([task.rows(split).labels for split in ("train", "val")]).numpy()
    for name, used in ((OF_INPUTS, slice(1)), (OF_ATTRIBUTES, slice(1, 2)), (OF_ALL, slice(2))):
        train, val, test = (np.hstack(part[used]) for part in parts)
        regression = GridSearchCV(
            LogisticRegression(max_iter=1000), {"C": np.logspace(-3, 2, 11)}, scoring="neg_log_loss"
        )
        pipeline = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler(), regression)
        fitted[name] = torch.from_numpy(pipeline.fit(np.vstack([train, val]), labels).predict_log_proba(test))
    return fitted


def answers(task: Task, seed: int) -> dict[str, Tensor]:
    config = train_config({"seed": seed})
    task = task.with_own_encoder(config)
    run = TrainingRun(task, config, task.problem(cross_fit_folds(task.dataset, config)))
    run.advance()
    model, rows = run.fitted(), run.rows("test")
    sight = model.encode_rows(rows)
    dropped = torch.rand(rows.inputs.shape, generator=torch.Generator().manual_seed(seed)) < 0.5
    logits = {
        IMAGE: model.answer(model.with_inputs(sight, None)).logits,
        HALF: model.answer(model.with_inputs(sight, rows.inputs.masked_fill(dropped, torch.nan))).logits,
        BOTH: model.answer(sight).logits,
        ALONE: model.inputs_alone(sight),
        GIVEN: model.answer(sight, rows.concepts).logits,
    }
    return {name: own.log_softmax(1) for name, own in logits.items()} | regressions(task)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--workspace")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--folds", type=int, default=5)
    given = parser.parse_args()
    whole = prepare_task(open_workspace(given.workspace), given.dataset, config=train_config({}))
    areas, losses, gains = {}, {}, {}
    for seed in progress("Training", range(given.seeds), unit="seed"):
        tasks = list(fold_tasks(whole, given.folds, seed))
        parts = [answers(task, seed) for task in tasks]
        rows = np.concatenate([np.flatnonzero(task.dataset.splits == "test") for task in tasks])
        labels, subjects = whole.dataset.labels[rows], together(whole.dataset)[rows]
        scores = {name: torch.cat([part[name] for part in parts]).numpy() for name in parts[0]}
        for name, own in scores.items():
            areas.setdefault(name, []).append(auroc_parts(own, labels)[0])
            losses.setdefault(name, []).append(-own[np.arange(len(labels)), labels].mean().item())
        for one, other in COMPARED:
            gains.setdefault((one, other), []).append(auroc_gain(scores[one], scores[other], labels, subjects))
    print_table(
        [f"{given.seeds} seeds, {len(rows):,} rows each", "AUROC", "Lowest", "Highest", "Log loss"],
        [
            (name, *(f"{x:.3f}" for x in (statistics.mean(own), min(own), max(own), statistics.mean(losses[name]))))
            for name, own in areas.items()
        ],
    )
    print_table(
        ["AUROC of", "less that of", "95% interval, as the mean of the seeds'"],
        [(*pair, "{:+.3f} to {:+.3f}".format(*np.mean(own, 0))) for pair, own in gains.items()],
    )


if __name__ == "__main__":
    main()
