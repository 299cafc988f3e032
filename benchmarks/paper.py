"""Our figures beside those of the DCBM paper, on your own copy of CUB or Derm7pt.

python benchmarks/paper.py FOLDER --format cub --size full --config tune/paper-recipe.yaml    # as published: needs GPUs
python benchmarks/paper.py FOLDER --format derm7pt                                            # on a frozen backbone

It imports the folder and runs the paper's experiments. The same command again resumes.
"""

import argparse
import logging
import sys
from dataclasses import replace

import dcbm
from dcbm.cli.common import print_table
from dcbm.cluster import ray_session
from dcbm.report.formats import setting, spread
from dcbm.research.paper import records as arms
from dcbm.research.paper.spaces import SIZES, Recipe
from dcbm.store.workspace import open_workspace

COLUMNS = (("cub", 1.0), ("cub", 0.5), ("cub", 0.2), ("cub", 0.1), ("derm7pt", 1.0))
# Zhang et al., in percent: the mean of three seeds, with Inception-v3 fine-tuned.
PUBLISHED = [
    (arms.INDEPENDENT, "label", "label_accuracy", (76.7, 74.8, 61.3, 33.7, 71.3)),
    (arms.SEQUENTIAL, "label", "label_accuracy", (76.0, 73.4, 65.2, 45.3, 75.7)),
    (arms.JOINT, "label", "label_accuracy", (79.6, 79.7, 78.2, 75.5, 83.0)),
    (arms.STANDARD, "label", "label_accuracy", (82.5, 82.5, 82.5, 82.5, 82.2)),
    (arms.DCBM, "label", "label_accuracy", (81.0, 81.3, 81.6, 82.1, 85.3)),
    (arms.LOW_ALPHA, "label", "label_accuracy", (84.0, 83.5, 82.9, 82.7, 85.1)),
    (arms.DCBM, "concept", "concept_accuracy", (96.9, 96.9, 96.7, 96.1, 80.7)),
    (arms.JOINT, "after INT", "intervened_accuracy", (82.0, 83.1, 81.0, 67.9, 74.2)),
    (arms.LOW_BETA, "before INT", "label_accuracy", (80.8, 81.5, 81.4, 82.4, 84.3)),
    (arms.LOW_BETA, "after INT", "intervened_accuracy", (82.0, 83.4, 84.8, 86.2, 86.1)),
    (arms.LOW_BETA, "after INT-DEC", "intervened_accuracy_decoupled", (82.5, 84.3, 86.2, 87.3, 86.2)),
    (arms.DCBM, "before REC", "misclassified_concept_accuracy", (89.2, 88.5, 87.5, 85.1, 71.6)),
    (arms.DCBM, "after REC-DEC", "rectified_accuracy_decoupled", (90.3, 90.5, 91.4, 91.0, 72.8)),
]
OUR_DEFAULTS = {
    "label": "label_accuracy",
    "concept": "concept_accuracy",
    "after INT-DEC": "intervened_accuracy_decoupled",
    "before REC": "misclassified_concept_accuracy",
    "after REC-DEC": "rectified_accuracy_decoupled",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--format", required=True, choices=("cub", "derm7pt"))
    parser.add_argument("--size", default="medium", choices=SIZES)
    parser.add_argument("--config", help="a sweep's YAML file, with which every model is trained")
    parser.add_argument("--backbone", help="in place of the file's, or the default")
    parser.add_argument("--validation-ids", help="for CUB: a file of the training images to hold out")
    parser.add_argument("--address")
    parser.add_argument("--workspace")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("dcbm").setLevel(logging.INFO)
    try:
        show(run(options), options.format)
    except dcbm.DCBMError as error:
        sys.exit(f"Error: {error}")


def run(options: argparse.Namespace) -> arms.Experiments:
    recipe = Recipe(options.size, options.config)
    if options.format == "derm7pt":  # the paper keeps all its concepts
        recipe.size = replace(recipe.size, shares=(1.0,))
    imported = dcbm.import_dataset(
        options.folder,
        name=options.format,
        format=options.format,
        split_files=options.validation_ids and {"val": options.validation_ids},
        workspace=options.workspace,
    )
    print(f"{imported.dataset}: {len(imported.classes)} classes, {len(imported.concepts)} concepts, {imported.splits}")
    with ray_session(options.address):
        from dcbm.research.paper.runs import run_experiments
        from dcbm.tune.driver import prepare_on_cluster

        definition = recipe.shared.model_copy(update={"backbone": [options.backbone]} if options.backbone else {})
        return run_experiments(
            prepare_on_cluster(open_workspace(options.workspace), imported.dataset, definition), recipe
        )


def show(study: arms.Experiments, dataset: str) -> None:
    shares = [share for share, _ in study.shares]
    rows = []
    for arm, title, score, figures in [*PUBLISHED, *((arms.OURS, *pair, ()) for pair in OUR_DEFAULTS.items())]:
        published = dict(zip(COLUMNS, figures, strict=False))
        pairs = [(spread(study.values(arm, share, score)), published.get((dataset, share))) for share in shares]
        rows.append([arm.title, title, *(cell for ours, theirs in pairs for cell in (ours, theirs and str(theirs)))])
    headers = ["model", "accuracy", *(f"{who} {share:.0%}" for share in shares for who in ("ours", "paper"))]
    print_table(headers, rows, "In percent, on test rows, by the share of concepts kept")
    print(f"Ours: {study.backbone}, size {study.size}, {setting({'finetune': 0} | study.settings)}.")
    print("Paper: Inception-v3, fine-tuned. Its code weighs concepts by their rarity, so its alpha counts for more.")
    if dataset == "cub":
        print("On all of CUB's concepts, its figure for alpha 0.01 has beta 0.1.")


if __name__ == "__main__":
    main()
