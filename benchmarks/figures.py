"""Draws the figures of docs/method.md and docs/decisions.md, and prints the numbers that those pages quote.

python benchmarks/figures.py --workspace WORKSPACE

The workspace is one that `dcbm demo` has filled. It gains two model versions, which do not use the flowers' marks.
"""

import argparse
import io
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

import dcbm
from dcbm.answers import Prediction
from dcbm.cli.common import percent, print_table
from dcbm.data.dataset import Dataset, load_dataset
from dcbm.data.images import read_image
from dcbm.models.bundles import load_bundle
from dcbm.models.samples import out_of_fold, rows_for
from dcbm.store.base import Store
from dcbm.store.workspace import open_workspace

DOCS = Path(__file__).parents[1] / "docs"
FLOWER, CORRECTION = 105, {"petal_shape": "pointed"}  # a test row whose petals the model misreads
MUST_FIND, RECALL, ERROR_LEVEL = "ember star", 0.9, 0.05
BLUE, GREEN, GREY = "#2b6cb0", "#2f855a", "#8a8f98"


def draw_bars(axes: Axes, title: str, before: dict[str, float], after: dict[str, float]) -> None:
    places = np.arange(len(before))
    sides = (before, -0.2, BLUE, "The model alone"), (after, 0.2, GREEN, "The expert says: the petals are pointed")
    for chances, shift, colour, who in sides:
        shares = [chances[name] for name in before]
        bars = axes.barh(places + shift, shares, 0.38, color=colour, label=who)
        axes.bar_label(bars, [f"{share:.0%}" for share in shares], padding=2, fontsize=7)
    axes.set(title=title, yticks=places, yticklabels=list(before), xticks=[], xlim=(0, 1.2))
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw_correction(picture: Image.Image, label: str, before: Prediction, after: Prediction) -> Figure:
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    left, middle, right = figure.subplots(1, 3)
    left.imshow(picture)
    left.set_title(f"True label: {label}")
    left.axis("off")
    concepts = [{concept.name: concept.probability for concept in answer.concepts} for answer in (before, after)]
    draw_bars(middle, "Concepts", *concepts)
    draw_bars(right, "Label", before.probabilities, after.probabilities)
    figure.legend(*right.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    return figure


def draw_threshold(chances: np.ndarray, own: np.ndarray, threshold: float) -> Figure:
    figure = Figure(figsize=(9, 2.9), layout="constrained")
    axes = figure.subplots()
    heights = own + np.random.default_rng(0).uniform(-0.28, 0.28, len(own))
    axes.scatter(chances, heights, s=14, c=np.where(own, BLUE, GREY), linewidths=0)
    axes.axvline(threshold, color=GREEN)
    axes.annotate(f" From {threshold:.1%}, the label is {MUST_FIND}", (threshold, 1.45), color=GREEN)
    ticks = [0.0001, 0.001, 0.01, 0.1, 0.5, 0.9, 0.99]
    axes.set_xscale("logit")
    axes.minorticks_off()
    axes.set_xticks(ticks, [f"{100 * tick:g}%" for tick in ticks])
    axes.set_yticks([0, 1], [f"{(~own).sum()} other flowers", f"{own.sum()} {MUST_FIND}s"])
    axes.set(xlabel=f"The probability that the model gives to {MUST_FIND}", ylim=(-0.5, 1.7))
    axes.spines[["top", "right"]].set_visible(False)
    return figure


def one_correction(store: Store, dataset: Dataset, model: str, workspace: str | None) -> None:
    predictor = dcbm.load(model, workspace=workspace)
    image, label = read_image(store, dataset.images[FLOWER]), dataset.classes[dataset.labels[FLOWER]]
    before = predictor.predict(image)
    after = predictor.intervene(before, CORRECTION)
    for answer in (before, after):
        print(answer.model_dump_json(exclude={"state"}))
    print(predictor.rectify(before, label).model_dump_json())
    picture = Image.open(io.BytesIO(image))
    draw_correction(picture, label, before, after).savefig(DOCS / "method.png", dpi=100)


def one_requirement(store: Store, dataset: Dataset, model: str, workspace: str | None) -> None:
    required = dcbm.set_thresholds(model, min_recall={MUST_FIND: RECALL}, error_level=ERROR_LEVEL, workspace=workspace)
    bundles = [load_bundle(store, reference) for reference in (model, required.model)]
    label, lines = dataset.classes.index(MUST_FIND), []
    splits = {"out of fold": np.flatnonzero(np.asarray(dataset.splits) != "test"), "test": dataset.rows_of("test")}
    for split, positions in splits.items():
        for bundle in bundles:
            rows, fitted = rows_for(store, bundle.manifest, dataset, positions), bundle.model
            answer = fitted.answer(fitted.encode_rows(rows))
            unfamiliar = fitted.unfamiliar(rows.features, rows.folds)
            handed_over = fitted.candidates(answer, unfamiliar, corrected=False).sum(1) > 1
            own, said, wrong = rows.labels == label, answer.labels == label, answer.labels != rows.labels
            counts = (own, own & said, ~own & said, wrong, handed_over, wrong & ~handed_over)
            lines.append((split, bundle.reference, len(rows), *(int(count.sum()) for count in counts)))
    headers = ["Rows", "Model", "All", "Cases", "Found", "False alarms", "Wrong", "Handed over", "Wrong and kept"]
    print_table(headers, lines)
    interval = dcbm.evaluate(model, workspace=workspace).intervals["label_accuracy"]
    print("The test accuracy's interval is", " to ".join(map(percent, interval)))

    held_out, places = out_of_fold(store, bundles[0].manifest, dataset)
    chances = held_out.probabilities[places[places >= 0], label].numpy()
    own, threshold = dataset.labels[places >= 0] == label, bundles[1].model.thresholds[label].item()
    draw_threshold(chances, own, threshold).savefig(DOCS / "decisions.png", dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workspace")
    parser.add_argument("--name", default="docs-demo", help="of the model that is trained")
    given = parser.parse_args()
    store = open_workspace(given.workspace)
    dataset = load_dataset(store, "demo")
    model = dcbm.train("demo", name=given.name, regions=False, workspace=given.workspace).model
    one_correction(store, dataset, model, given.workspace)
    one_requirement(store, dataset, model, given.workspace)


if __name__ == "__main__":
    main()
