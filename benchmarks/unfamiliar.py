"""How many of its own images, and of other datasets', a model of each dataset would call unfamiliar.

python benchmarks/unfamiliar.py DATASET DATASET... --workspace WORKSPACE [--backbone NAME] [--rows 700]

Each dataset's sample is cut in four by subject. Each quarter is scored against the rest, once as they are and once with
1% of them replaced by images of each other dataset. Only the part of a model that judges familiarity is fitted.
"""

import argparse
from dataclasses import replace

import numpy as np
import torch
from PIL import Image

from dcbm.backbones.backbone import load_backbone
from dcbm.backbones.features import features_of
from dcbm.backbones.fetching import backbone_for
from dcbm.cli.common import percent, print_table
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.evaluation.runs import fold_tasks
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.familiarity import Familiarity
from dcbm.store.base import Store
from dcbm.store.workspace import open_workspace
from dcbm.training.encoders import encoder_for
from dcbm.training.tasks import Task

FOLDS = 5
OTHERS = 200  # images of each other dataset


def sample_of(dataset: Dataset, count: int) -> Dataset:
    rows = np.random.default_rng(0).permutation(len(dataset.images))[:count]
    return replace(
        dataset,
        images=[dataset.images[row] for row in rows],
        subjects=dataset.subjects and [dataset.subjects[row] for row in rows],
        labels=dataset.labels[rows],
        concept_values=dataset.concept_values[rows],
        splits=np.full(len(rows), "train"),
        marks=None,
    )


def line_of(store: Store, name: str, samples: dict[str, Dataset], backbone: str | None) -> list[str]:
    own = samples[name]
    record = encoder_for(store, own, backbone_for(store, backbone, own.rendering), TrainConfig(), folds=0)
    others = [
        torch.from_numpy(features_of(store, record, sample.images[:: max(1, len(sample.images) // OTHERS)]))
        for other, sample in samples.items()
        if other != name
    ]
    network = load_backbone(store, record)
    plain = [network.prepare(Image.new("RGB", (64, 64), colour)) for colour in ("black", "grey", "white")]
    blanks = network.frozen(torch.stack(plain), torch.float32)
    shares = []  # [quarter, strays, own images and each other kind]
    for task in fold_tasks(Task(store, own, record, features_of(store, record, own.images)), 4):
        data, count = task.problem(FOLDS), max(2, len(task.features) * 3 // 400)
        shares.append([])
        for strays in [blanks[:0], *(features[:count] for features in others)]:
            features = data.train.features.clone()
            with seeded(0):
                features[torch.randperm(len(features))[: len(strays)]] = strays
                rows, familiarity = replace(data.train, features=features), Familiarity()
                familiarity.fit(replace(data, train=rows, val=rows))
            kinds = [task.rows("test").features, blanks, *(features[count:] for features in others)]
            shares[-1].append([(familiarity(kind) > 1).double().mean().item() for kind in kinds])
    clean, *with_strays = torch.tensor(shares).mean(0)
    worst = torch.stack(with_strays)
    figures = clean[0], clean[2:].min(), worst[:, 0].max(), worst[:, 2:].min(), min(clean[1], worst[:, 1].min())
    return [name, *(percent(float(figure)) for figure in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--workspace")
    parser.add_argument("--backbone")
    parser.add_argument("--rows", type=int, default=700)
    given = parser.parse_args()
    store = open_workspace(given.workspace)
    samples = {name: sample_of(load_dataset(store, name), given.rows) for name in given.datasets}
    headers = ["", "Own", "The least of any other", "With strays: own", "... the least of any other", "Blank pictures"]
    print_table(headers, [line_of(store, name, samples, given.backbone) for name in samples])


if __name__ == "__main__":
    main()
