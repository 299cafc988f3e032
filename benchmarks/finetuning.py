"""What fine-tuning gains over the frozen backbone, on test rows.

python benchmarks/finetuning.py DATASET --workspace WORKSPACE
"""

import argparse
import statistics

import dcbm
from dcbm.cli.common import percent, print_table

SCORES = ("label_accuracy", "attribute_accuracy", "concept_macro_f1")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--workspace")
    parser.add_argument("--backbone", default="timm/resnet18.a1_in1k")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    # A mild crop, because size and shape can be concepts.
    tuning = {"finetune": "all", "epochs": given.epochs, "batch_size": 32, "smallest_crop": 0.97, "learning_rate": 2e-3}
    rows = []
    for mode, settings in {"frozen": {}, "fine-tuned": tuning | {"backbone_rate_factor": 1}}.items():
        shared = {"name": f"{given.dataset}-{mode}", "backbone": given.backbone, "workspace": given.workspace}
        models = [dcbm.train(given.dataset, seed=seed, **shared, **settings).model for seed in range(given.seeds)]
        results = [dcbm.evaluate(model, workspace=given.workspace) for model in models]
        rows.append(
            [mode, *(percent(statistics.mean(getattr(result, score) for result in results)) for score in SCORES)]
        )
    print_table(["", *SCORES], rows, f"{given.backbone} on {given.dataset}, mean of {given.seeds} seeds")


if __name__ == "__main__":
    main()
