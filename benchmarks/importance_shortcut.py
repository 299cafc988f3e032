"""Plants a shortcut in the demo pictures, and asks the betting test whether a model leans on it.

python benchmarks/importance_shortcut.py FOLDER [--backbone timm/resnet18.a1_in1k] [--seeds 3]
"""

import argparse
from pathlib import Path

import dcbm
from dcbm.data.demo.flowers import MARK_COLUMN, write_demo

KIND = "corona"  # its concepts are those of "sunburst", so only the implicit head can tell the two apart
DRAWINGS = {
    "shortcut": {"shortcut": KIND},
    "control": {"shortcut": "random"},  # the same flowers, and the mark says nothing about them
    "unmarked": {},
    "audit": {"shortcut": "random", "seed": 1, "rows": 1500},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backbone", default="timm/resnet18.a1_in1k")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    place = {"workspace": options.folder / "workspace"}
    for name, drawing in DRAWINGS.items():
        metadata = MARK_COLUMN if drawing else None
        dcbm.import_dataset(write_demo(options.folder / name, **drawing), name=name, metadata=metadata, **place)
    question = {"classes": KIND, "bank": "probes", "concepts": MARK_COLUMN, "dataset": "audit"}
    print("model, head, verdict, rejection rate, rejection time, e-value")
    for seed in range(options.seeds):
        for name in ("shortcut", "control", "unmarked"):
            model = dcbm.train(name, backbone=options.backbone, seed=seed, **place).model
            for head in ("full", "implicit", "explicit"):
                (found,) = dcbm.concept_importance(model, head=head, **question, **place)
                figures = found.rejection_rate, found.rejection_time, found.e_value
                print(model, head, found.verdict, *(f"{figure:.2f}" for figure in figures), sep=", ", flush=True)


if __name__ == "__main__":
    main()
