"""Do varied images make better first labels than random ones, and do similar cases share an image's label?

    python benchmarks/first_labels.py breast nodules leaves blood --workspace WORKSPACE [--similar]

The dataset's labels play the expert. A logistic regression on the backbone's usual output learns from the first picks
among the training rows, and is scored on all other rows. --similar needs a model in production under each name.
"""

import argparse

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import scale

import dcbm
from dcbm.backbones.features import features_of
from dcbm.backbones.fetching import backbone_for, offering_blocks
from dcbm.data.dataset import load_dataset
from dcbm.data.erasures import read_erased
from dcbm.models.similar import CaseIndex, look_of
from dcbm.reviews.waiting import varied
from dcbm.store.base import Store
from dcbm.store.workspace import open_workspace

COUNTS, DRAWS, POOL_SHARE = (20, 50, 100), 10, 0.8


def first_labels(store: Store, name: str) -> None:
    dataset = load_dataset(store, name)
    backbone = offering_blocks(store, backbone_for(store, None, dataset.rendering))
    features = features_of(store, backbone, dataset.images)[:, -backbone.without_reading().width :]
    scaled, train, others = scale(features), dataset.rows_of("train"), np.flatnonzero(dataset.splits != "train")

    def score(rows: np.ndarray) -> float:
        if len(set(dataset.labels[rows])) < 2:
            return 1 / len(dataset.classes)
        probe = LogisticRegression(C=0.1, class_weight="balanced", max_iter=1000).fit(
            scaled[rows], dataset.labels[rows]
        )
        return 100 * balanced_accuracy_score(dataset.labels[others], probe.predict(scaled[others]))

    scores = np.zeros((DRAWS, len(COUNTS), 2))
    for draw in range(DRAWS):
        pool = np.random.default_rng(draw).permutation(train)[: int(POOL_SHARE * len(train))]
        picks = pool[varied(features[pool], 0, max(COUNTS))]
        scores[draw] = [(score(picks[:count]), score(pool[:count])) for count in COUNTS]
    errors = (scores[..., 0] - scores[..., 1]).std(0, ddof=1) / DRAWS**0.5
    for count, (ours, random), error in zip(COUNTS, scores.mean(0), errors, strict=True):
        print(f"{name}, {count} labels: varied {ours:.1f}, random {random:.1f} (standard error of the gap {error:.1f})")


def similar(store: Store, name: str) -> None:
    model = dcbm.load(name, workspace=store.uri)
    dataset, index = load_dataset(store, model.bundle.manifest.dataset), CaseIndex.of(store, model, read_erased(store))
    test = dataset.rows_of("test")
    features = features_of(store, model.bundle.manifest.backbone, [dataset.images[row] for row in test])
    found = (index.search(name, look, lambda _: False).nearest for look in look_of(model, torch.from_numpy(features)))
    same = [
        case.label == dataset.classes[dataset.labels[r]] for r, cases in zip(test, found, strict=True) for case in cases
    ]
    chance = (dataset.labels[test, None] == index.dataset.labels).mean()
    print(f"{name}: {np.mean(same):.0%} of the four nearest have the test image's label; of random rows, {chance:.0%}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="+")
    parser.add_argument("--workspace", required=True)
    parser.add_argument("--similar", action="store_true")
    arguments = parser.parse_args()
    for name in arguments.names:
        (similar if arguments.similar else first_labels)(open_workspace(arguments.workspace), name)
