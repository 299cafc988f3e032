"""How well concepts labelled from phrases agree with the annotations of an imported birds (CUB) dataset.

python benchmarks/importance_phrases.py WORKSPACE [--dataset birds] [--images 300]
"""

import argparse
from dataclasses import replace

import numpy as np
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

from dcbm.backbones.features import features_of
from dcbm.backbones.phrases import DEFAULT_PHRASE_MODEL, label_with_phrases
from dcbm.backbones.vision_language import load_scorer
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.store.workspace import open_workspace


def phrase_for(concept: str) -> str:
    """`has_wing_color::brown` becomes "a bird with brown wing color"."""
    part, value = concept.removeprefix("has_").replace("_", " ").split("::")
    return f"a bird with {value.partition(' (')[0]} {part}"


def sample(dataset: Dataset, images: int) -> Dataset:
    rng = np.random.default_rng(0)
    rows = np.concatenate([rng.permutation(dataset.rows_of(split))[:images] for split in ("train", "test")])
    arrays = {field: getattr(dataset, field)[rows] for field in ("labels", "concept_values", "splits")}
    lists = {field: [getattr(dataset, field)[row] for row in rows] for field in ("images", "paths")}
    return replace(dataset, **arrays, **lists, subjects=None, metadata={})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("--dataset", default="birds")
    parser.add_argument("--images", type=int, default=300, help="of the training rows, and as many of the test rows")
    parser.add_argument("--phrase-model", default=DEFAULT_PHRASE_MODEL)
    options = parser.parse_args()
    store = open_workspace(options.workspace)
    dataset = sample(load_dataset(store, options.dataset), options.images)
    phrases = [phrase_for(concept.name) for concept in dataset.concepts]
    test = dataset.rows_of("test")
    labelled = label_with_phrases(store, dataset, phrases, options.phrase_model)
    truth, labels = np.split(labelled.concept_values[test], 2, axis=1)
    scorer = load_scorer(store, phrases, options.phrase_model)
    scores = scorer(features_of(store, scorer.backbone, dataset.images))[test]
    print("concepts, count, ROC AUC, balanced accuracy, accuracy, F1, share labelled yes, share annotated yes")
    for kind in ("", "_color", "_pattern", "shape", "size", "length"):
        figures = [
            (
                roc_auc_score(true, score),
                balanced_accuracy_score(true, label),
                np.mean(true == label),
                f1_score(true, label),
                label.mean(),
                true.mean(),
            )
            for concept, true, label, score in zip(dataset.concepts, truth.T, labels.T, scores.T, strict=True)
            if kind in concept.name and 0 < true.sum() < len(true)
        ]
        print(kind.strip("_") or "all", len(figures), *np.mean(figures, axis=0).round(3), sep=", ")


if __name__ == "__main__":
    main()
