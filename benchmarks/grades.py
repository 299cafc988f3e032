"""The default model on an ordered label, beside a ridge regression on the same features, in five folds by subject.

python benchmarks/grades.py DATASET --workspace WORKSPACE [--readings 3]

With --readings, it trains on every image and scores those that have at least so many readings.
"""

import argparse

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import RidgeCV

from dcbm.cli.common import print_table
from dcbm.common.kappa import kappa_influences
from dcbm.common.progress import progress
from dcbm.common.uncertainty import difference_interval, kappa_interval
from dcbm.data.holdout import together
from dcbm.evaluation.readers import compare_with_readers
from dcbm.evaluation.runs import fold_tasks
from dcbm.method.core.scaling import moments
from dcbm.store.workspace import open_workspace
from dcbm.training.encoders import feature_weights
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config
from dcbm.training.tasks import Task, prepare_task


def ridge_grades(task: Task) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For the test rows: rounded, and cut so that left-out rows get each grade as often as it is true."""
    known, test = task.rows("train") + task.rows("val"), task.rows("test")
    mean, scale = moments(known.features)
    scale = scale if (weights := feature_weights(task.backbone, 1)) is None else scale / weights[0]
    labels, grades = known.labels.numpy(), len(task.dataset.classes)
    ridge = RidgeCV(np.logspace(-2, 2, 9) * len(mean), scoring="neg_mean_squared_error", store_cv_results=True)
    ridge.fit(((known.features - mean) / scale).numpy(), labels.astype(float))
    left_out = ridge.cv_results_[:, ridge.alphas.tolist().index(ridge.alpha_)]
    cuts = np.quantile(left_out, np.bincount(labels, minlength=grades).cumsum()[:-1] / len(labels))
    scores = ridge.predict(((test.features - mean) / scale).numpy())
    return scores.round().clip(0, grades - 1).astype(np.int64), np.searchsorted(cuts, scores)


@torch.no_grad()
def model_grades(run: TrainingRun) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """For the test rows: from the image, and with every concept given."""
    model, rows = run.fitted(), run.rows("test")
    return model.predict(rows.features).labels.numpy(), model.predict(rows.features, rows.concepts).labels.numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--workspace")
    parser.add_argument("--readings", type=int)
    given, config = parser.parse_args(), train_config({})
    whole = prepare_task(open_workspace(given.workspace), given.dataset, config=config)
    dataset, names = whole.dataset, ["dcbm", "... with every concept given", "Ridge, rounded", "Ridge, with cuts"]
    answers = np.empty((len(names), len(dataset.images)), dtype=np.int64)
    for fold in progress("Training", fold_tasks(whole, 5), unit="fold"):
        run = TrainingRun(task := fold.with_own_encoder(config), config)
        run.advance()
        answers[:, task.dataset.rows_of("test")] = *model_grades(run), *ridge_grades(task)

    rows = np.arange(len(dataset.images))
    if given.readings:
        rows = np.flatnonzero(np.bincount(dataset.readings.rows) >= given.readings)
    truth, subjects, lines = dataset.labels[rows], together(dataset)[rows], []
    own = kappa_influences(answers[0, rows], truth)
    for name, said in zip(names, answers[:, rows], strict=True):
        kappa, influences = kappa_influences(said, truth)
        lead = difference_interval(own[0] - kappa, own[1] - influences, subjects)
        spans = (
            span and "{:.3f} to {:.3f}".format(*span) for span in (kappa_interval(kappa, influences, subjects), lead)
        )
        lines.append((name, kappa, *spans, float(np.abs(said - truth).mean()), str(np.bincount(said).tolist())))
    headers = ["", "Kappa", "95% interval", "dcbm's lead", "Mean error", "Answers by grade"]
    print_table(headers, lines, f"{len(rows):,} rows, of which each grade has {np.bincount(truth).tolist()}")
    if readers := compare_with_readers(dataset, dataset.classes, True, rows, answers[0, rows]):
        print(readers.in_words)


if __name__ == "__main__":
    main()
