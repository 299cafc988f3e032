"""A model away from home: noticing a shift, a stated prevalence, and adapting to a site.

python benchmarks/sites.py nodules scanner malignant --workspace WORKSPACE [--draws 5]
python benchmarks/sites.py blood --workspace WORKSPACE

With a column, each of its values that has enough rows is left out in turn. Without one, the test images get another
stain and a blur.
"""

import argparse
import io
from dataclasses import replace

import numpy as np
import torch
from PIL import Image, ImageFilter

from dcbm.backbones.backbone import load_backbone
from dcbm.backbones.features import feature_source
from dcbm.cli.common import percent
from dcbm.common.uncertainty import share_interval
from dcbm.data.holdout import fold_splits, together
from dcbm.data.images import read_image
from dcbm.evaluation.runs import fold_tasks
from dcbm.evaluation.sites import site_rows, splits_without
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.decisions import set_decisions
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.population import row_weights
from dcbm.method.core.rows import TrainingData
from dcbm.method.core.thresholds import case_weights
from dcbm.models.summary import summarise
from dcbm.sequential.shift import first_alarms
from dcbm.store.workspace import open_workspace
from dcbm.training.run import TrainingRun
from dcbm.training.settings import train_config
from dcbm.training.tasks import Task, prepare_task

FOLDS, LOCAL_LABELS, FEWEST_AT_A_SITE, CHANGED = 5, 100, 60, 200
PREVALENCE, RECALL = 0.03, 0.9


def trained(task: Task, config: TrainConfig) -> tuple[Task, FittedModel, TrainingData]:
    task = task.with_own_encoder(config)
    run = TrainingRun(task, config, data := task.problem(FOLDS))
    run.advance()
    return task, run.fitted(), data


def alarms(model: FittedModel, data: TrainingData, config: TrainConfig, features: torch.Tensor) -> str:
    summary, labels = summarise(model, data, config), model.predict(features).labels.numpy()
    found = first_alarms(labels, model.strangeness(features).numpy(), summary.label_rates, summary.home)[0]
    return f"{found or 'no alarm'} in {len(labels)} images, {model.unfamiliar(features).double().mean():.0%} unfamiliar"


def recall(model: FittedModel, task: Task, label: int) -> float:
    rows, subjects = task.rows("test"), torch.from_numpy(together(task.dataset)[task.dataset.rows_of("test")])
    weights = case_weights(rows.labels, subjects) * (rows.labels == label)
    return float((model.predict(rows.features).labels == label).double() @ weights / weights.sum())


def at_a_prevalence(whole: Task, name: str) -> None:
    label, config, said, truth = whole.dataset.classes.index(name), train_config({}), [], []
    for fold in fold_tasks(whole, FOLDS):
        task, model, data = trained(fold, config)
        rows = task.rows("test")
        print("A held-out fold:", alarms(model, data, config, rows.features))
        before = model.predict(rows.features).logits.softmax(1)[:, label]
        set_decisions(model, data, replace(config, prevalence={name: PREVALENCE}, min_recall={name: RECALL}))
        answer = model.predict(rows.features)
        said.append(torch.stack([before, answer.logits.softmax(1)[:, label], answer.labels == label]))
        truth.append(rows.labels == label)
    (before, after, found), ill = torch.cat(said, 1).numpy(), torch.cat(truth).numpy()
    weights = row_weights(torch.from_numpy(ill).long(), torch.tensor([1 - PREVALENCE, PREVALENCE])).numpy()
    means = (percent(np.average(each, weights=weights)) for each in (before, after))
    print("Mean probability, before and after:", *means, "Recall:", percent(found[ill].mean()))
    for low, high in ((0, 0.01), (0.01, 0.03), (0.03, 0.1), (0.1, 0.3), (0.3, 1)):
        own = np.flatnonzero((after > low) & (after <= high))
        stated, true = (np.average(each[own], weights=weights[own]) for each in (after, ill))
        print(f"  says {stated:.1%}, and is right {true:.1%}", np.round(share_interval(ill[own], own, weights[own]), 3))


def at_other_sites(whole: Task, column: str, name: str, draws: int) -> None:
    dataset, config = whole.dataset, train_config({"min_recall": {name: RECALL}})
    label, units = dataset.classes.index(name), together(dataset)
    for value, rows in site_rows(dataset, column).items():
        if len(rows) < FEWEST_AT_A_SITE:
            continue
        outer = splits_without(dataset, rows)
        task, model, data = trained(whole.with_splits(fold_splits(replace(dataset, splits=outer), 5, 0)[0]), config)
        shift = alarms(model, data, config, task.rows("test").features)
        print(f"Without {value}: {shift}; recall {recall(model, task, label):.1%}")
        recalls = []
        for draw in range(draws * (len(rows) >= 2 * LOCAL_LABELS)):
            order = np.random.default_rng(draw).permutation(np.unique(units[rows]))
            first = order[np.bincount(units)[order].cumsum() <= LOCAL_LABELS]
            local = replace(dataset, splits=np.where(np.isin(units, first), "val", outer), is_local=True)
            task, model, _ = trained(replace(whole, dataset=local), config)
            recalls.append(recall(model, task, label))
        if recalls:
            print(f"  adapted on {LOCAL_LABELS} labels: recall {np.mean(recalls):.1%}", np.round(recalls, 2))


def with_changed_pictures(whole: Task) -> None:
    task, model, data = trained(whole, config := train_config({}))
    images = [task.dataset.images[row] for row in task.dataset.rows_of("test")]
    print(
        "The test rows:", alarms(model, data, config, torch.tensor(feature_source(task.store, task.backbone, images)))
    )
    network, stain = load_backbone(task.store, task.backbone), (0.92, 0, 0, 0, 0, 0.96, 0, 0, 0, 0, 1.05, 0)
    pictures = (Image.open(io.BytesIO(read_image(task.store, image))).convert("RGB") for image in images[:CHANGED])
    pixels = [network.prepare(one.convert("RGB", stain).filter(ImageFilter.GaussianBlur(1.5))) for one in pictures]
    features = torch.cat([network.frozen(batch, torch.bfloat16) for batch in torch.stack(pixels).split(16)])
    print("With another stain and a blur:", alarms(model, data, config, features))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("column", nargs="?")
    parser.add_argument("must_find", nargs="?")
    parser.add_argument("--workspace")
    parser.add_argument("--draws", type=int, default=5)
    given = parser.parse_args()
    whole = prepare_task(open_workspace(given.workspace), given.dataset)
    if given.column:
        at_a_prevalence(whole, given.must_find)
        at_other_sites(whole, given.column, given.must_find, given.draws)
    else:
        with_changed_pictures(whole)


if __name__ == "__main__":
    main()
