"""Workspaces that releases stored, and their answers. Run this file with a name to keep one from today's code."""

import json
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import torch
from PIL import Image
from pydantic_core import to_jsonable_python

import dcbm
from dcbm.data.demo import write_demo
from dcbm.reviews import records as reviews

FOLDER = Path(__file__).parents[1] / "release"
_SMALL = {"epochs": 10, "components": 12, "hidden_dim": 12, "implicit_dim": 4}


def answers():
    """What the workspace in the current folder says."""
    listings = dcbm.list_models()
    said = {"models": listings, "reviews": dcbm.list_reviews()}
    for version in (version for listing in listings for version in listing.versions):
        model = dcbm.load(version.model)
        scores = dcbm.evaluate(version.model)
        corrected = model.intervene("flower.jpg", {"colour": "violet", "leaves": True} if model.concepts else {})
        said[version.model] = {
            "predict": model.predict("flower.jpg").model_dump(exclude={"state"}),
            "intervene": corrected.model_dump(exclude={"state"}),
            "rectify": {suspect.name: suspect.after for suspect in model.rectify("flower.jpg", "corona").suspects},
            "evaluate": [scores.rows, scores.label_loss, scores.concept_accuracy, scores.confusion_matrix],
        }
    said["report"] = dcbm.write_report("flowers", seeds=2).sections
    return to_jsonable_python(said)


def _write_backbone():
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 28, "patch_size": 7}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained("backbone")
    transformers.ViTImageProcessor(size={"height": 28, "width": 28}).save_pretrained("backbone")


def _fill_workspace():
    table = write_demo("pictures", rows=80)
    for file in Path("pictures/images").iterdir():
        Image.open(file).resize((28, 28)).save(file, quality=70)
    shutil.move(shutil.copy("pictures/images/0003.jpg", "pictures/copy.jpg"), "flower.jpg")
    _write_backbone()
    dcbm.import_dataset(table, name="flowers")
    shared = {"backbone": "backbone", **_SMALL}
    search = {"space": {"beta": [0.1, 0.5]}, "selection": {"seeds": 1}}
    dcbm.sweep("flowers", config=search, decoupler="least-squares", promote=True, **shared)
    dcbm.promote(dcbm.train("flowers", finetune=1, decoupler="min-max", **shared).model, force=True)
    dcbm.rollback("flowers")
    for method in ("standard", "cme", "cbm-auc", "standard-bottleneck"):
        dcbm.train("flowers", method=method, **shared)
    dcbm.compare("flowers", methods="joint", config={"space": {"alpha": [1]}}, seeds=2, decoupler="none", **shared)
    dcbm.concept_importance("flowers", classes="corona", shuffles=2)
    _review()
    dcbm.merge_reviews("flowers")
    for folder in ("pictures", "backbone"):
        shutil.rmtree(folder)


def _review():
    model = dcbm.load("flowers")
    about = reviews.Reviewed(model.name, model.version, model.classes, model.concepts)
    Image.new("RGB", (28, 28), "gold").save("pictures/new.png")
    image = Path("pictures/new.png").read_bytes()
    draft = reviews.draft_review(
        about, "first-review", image, label="corona", concepts={"colour": "gold"}, reviewer="test"
    )
    reviews.save_review(model._store, *draft)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        _fill_workspace()
        Path("answers.json").write_text(json.dumps(answers()))
        for report in Path().glob("*.html"):
            report.unlink()
        shutil.make_archive(str(FOLDER / f"workspace-{sys.argv[1]}"), "xztar")
