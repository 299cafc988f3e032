"""How many planted mistakes does the start of `dcbm audit` hold?

    python benchmarks/audit.py blood --workspace COPY

In a share of the train and val rows, the label is swapped for another at random. Then, in a second dataset, so is the
value of one concept. The first tenth is as many entries as a tenth of those rows. Each seed stores two models.
"""

import argparse
import uuid
from dataclasses import replace

import numpy as np

import dcbm
from dcbm.data.concepts import UNKNOWN, attributes
from dcbm.data.dataset import Dataset, load_dataset, save_dataset
from dcbm.data.holdout import pooled_rows
from dcbm.data.readings import attribute_codes
from dcbm.store.workspace import open_workspace

Planted = set[tuple[str, str]]  # paths and columns


def with_mistakes(dataset: Dataset, kind: str, share: float, seed: int) -> tuple[Dataset, Planted]:
    random, pooled = np.random.default_rng(seed), pooled_rows(dataset)
    labels, table, planted = dataset.labels.copy(), dataset.concept_values.copy(), set()
    columns, codes = attributes(dataset.concepts), attribute_codes(dataset.concept_values, dataset.concepts)
    for row in random.choice(pooled, round(share * len(pooled)), replace=False):
        if kind == "labels":
            labels[row] = (labels[row] + random.integers(1, len(dataset.classes))) % len(dataset.classes)
            planted.add((dataset.paths[row], "label"))
        elif known := [name for name in columns if codes[name][row] != UNKNOWN]:
            name = known[random.integers(len(known))]
            count = max(2, len(columns[name]))
            wrong = np.arange(count) == (codes[name][row] + random.integers(1, count)) % count
            table[row, columns[name]] = wrong[-len(columns[name]) :]
            planted.add((dataset.paths[row], name))
    return replace(dataset, labels=labels, concept_values=table, readings=None), planted


def measure(workspace: str, source: str, kind: str, share: float, seed: int) -> list[float]:
    """The share that is found: in the first tenth of all entries, of those of its kind, and anywhere."""
    store, name = open_workspace(workspace), f"{source}-{uuid.uuid4().hex[:6]}"
    dataset, planted = with_mistakes(load_dataset(store, source), kind, share, seed)
    save_dataset(store, replace(dataset, name=name))
    model = dcbm.train(name, seed=seed, workspace=workspace).model
    ranked = [(each.image, each.column) for each in dcbm.audit(model, dry_run=True, workspace=workspace)]
    of_kind, tenth = (
        [cell for cell in ranked if (cell[1] == "label") == (kind == "labels")],
        len(pooled_rows(dataset)) // 10,
    )
    found = [len(planted.intersection(cells)) / len(planted) for cells in (ranked[:tenth], of_kind[:tenth], ranked)]
    print(
        f"  {model}: {len(planted)} wrong {kind}, {len(ranked):,} entries: " + ", ".join(f"{own:.1%}" for own in found),
        flush=True,
    )
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--workspace", required=True)
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--kinds", nargs="+", choices=("labels", "concepts"), default=("labels", "concepts"))
    options = parser.parse_args()
    for kind in options.kinds:
        runs = [measure(options.workspace, options.dataset, kind, options.share, seed) for seed in range(options.seeds)]
        first, own, anywhere = np.mean(runs, axis=0)
        print(f"Wrong {kind}: {first:.1%} in the first tenth, {own:.1%} in that of the {kind}, {anywhere:.1%} in all")


if __name__ == "__main__":
    main()
