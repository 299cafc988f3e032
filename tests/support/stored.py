"""Workspaces that releases stored, and their answers. To add one: PYTHONPATH=tests python -m support.stored NAME"""

import json
import shutil
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch
from PIL import Image
from pydantic_core import to_jsonable_python
from support import experts
from torch import nn

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.data.demo import write_demo
from dcbm.data.erasures import read_erasures
from dcbm.data.importing.plan_history import last_plan
from dcbm.models.shadows import current_shadow
from dcbm.reviews import records as reviews
from dcbm.reviews.places import Bookmark
from dcbm.reviews.readings import Readings
from dcbm.reviews.unsaved import Answers
from dcbm.reviews.vocabulary import Reviewed
from dcbm.store.folder import FolderStore
from dcbm.store.workspace import open_workspace
from dcbm.tune.sweep import Sweep

FOLDER = Path(__file__).parents[1] / "release"
_SMALL = {"epochs": 10, "components": 12, "hidden_dim": 12, "implicit_dim": 4}


def sweep_betas(**settings):
    """The first workspace's sweep, which is finished."""
    search = {"space": {"beta": [0.1, 0.5]}, "selection": {"seeds": 1}}
    return dcbm.sweep("flowers@1", config=search, backbone="backbone", **_SMALL, **settings)


def sweep_on_timm(trials, **settings):
    search = {
        "space": {"alpha": {"low": 0.5, "high": 2}},
        "early_stopping": False,
        "selection": {"seeds": 1},
        "resources": {"concurrent": 1, "checkpoint_seconds": 0},
    }
    settings |= {"min_recall": {"corona": 0.99}, **_SMALL}
    return dcbm.sweep("flowers", config=search, trials=trials, backbone="timm", **settings)


def fine_tune(**settings):
    return dcbm.train("flowers", name="tuned", backbone="backbone", finetune=1, **_SMALL, **settings)


def answers():
    """What the workspace in the current folder says."""
    listings, store = dcbm.list_models(), open_workspace(None)
    said = {"models": listings, "reviews": dcbm.list_reviews(), "worklists": dcbm.list_worklists("flowers")}
    for version in (version for listing in listings for version in listing.versions):
        model = dcbm.load(version.model)
        scores = dcbm.evaluate(version.model, dataset="flowers" if model.bundle.manifest.imported else None)
        given, told, label = "flower.jpg", {"colour": "violet", "leaves": True}, "corona"
        if model.rendering.vector_width:
            given, told, label = [0.5, 0.4, 0.7], {"loud": False}, "near"
        said[version.model] = {
            "predict": model.predict(given).model_dump(exclude={"state"}),
            "intervene": model.intervene(given, told if model.concepts else {}).model_dump(exclude={"state"}),
            "rectify": {suspect.name: suspect.after for suspect in model.rectify(given, label).suspects},
            "evaluate": [scores.rows, scores.label_loss, scores.concept_accuracy, scores.confusion_matrix],
        }
        if model.regions:
            said[version.model]["regions"] = model.predict(given, regions=True).regions
    said["shadow"] = current_shadow(store, "flowers")
    said["marks"] = load_dataset(store, "flowers").marks
    said["report"] = dcbm.write_report("flowers", seeds=2).sections
    readings = Readings(store, "flowers", "test")
    said["readings"] = readings.read_all()
    bookmarks = [Bookmark(readings, listed.name) for listed in said["worklists"] if not listed.asks]
    said["places"] = [dict(own.resume()) | {"items": own.items()} for own in bookmarks]
    said["erasures"] = list(read_erasures(store).values())
    said["plan"] = last_plan(store, "flowers")
    said["answers"], said["added"] = dcbm.list_answers("flowers"), dcbm.list_concepts("flowers")
    newest = load_dataset(store, "flowers")
    said["answered"] = [newest.answered, newest.corrected]
    said["waiting"] = newest.waiting and dict(zip(newest.waiting.paths, newest.waiting.splits.tolist(), strict=True))
    return to_jsonable_python(said)


def _write_backbone():
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2, "image_size": 28, "patch_size": 7}
    transformers.Dinov2Model(transformers.Dinov2Config(**sizes)).save_pretrained("backbone")
    transformers.ViTImageProcessor(size={"height": 28, "width": 28}).save_pretrained("backbone")


def _write_timm_backbone():
    """Its weights repeat, so that the archive stays small."""
    import timm
    from timm.models._hub import save_for_hf

    torch.manual_seed(0)
    network, noise = timm.create_model("test_resnet", num_classes=0), torch.randn(1009)
    network.pretrained_cfg["input_size"] = (3, 32, 32)
    for weights in network.parameters():
        if weights.ndim > 1:
            repeated = noise[torch.arange(weights.numel()) % len(noise)]
            weights.data = repeated.view_as(weights) * (2 / weights[0].numel()) ** 0.5
    save_for_hf(network, "timm", safe_serialization=True)


def _import_flowers():
    table = write_demo("pictures", rows=80)
    for file in Path("pictures/images").iterdir():
        Image.open(file).resize((28, 28)).save(file, quality=70)
    shutil.move(shutil.copy("pictures/images/0003.jpg", "pictures/copy.jpg"), "flower.jpg")
    _write_backbone()
    _write_timm_backbone()
    Path("pictures/plan.yaml").write_text(
        "columns: {petal_shape: {role: concept, values: [round, pointed], ordered: true}}"
    )
    dcbm.import_dataset(table, name="flowers", plan="pictures/plan.yaml")


def _store_finished_work():
    shared = {"backbone": "backbone", **_SMALL}
    dcbm.promote(sweep_betas().model, force=True)
    dcbm.train("flowers", name="logits", head="logits", decoupler="least-squares", **shared)
    dcbm.promote(dcbm.train("flowers", finetune=1, **shared).model, force=True)
    dcbm.rollback("flowers")
    for method in ("standard", "cme", "cbm-auc", "standard-bottleneck"):
        dcbm.train("flowers", method=method, **shared)
    dcbm.compare("flowers", methods="joint", config={"space": {"alpha": [1]}}, seeds=2, **shared)
    dcbm.concept_importance("flowers", classes="corona", shuffles=2)


def _leave_work_unfinished():
    """A sweep is interrupted after its third trial's first epoch, and a fine-tuning after its own."""
    dcbm.promote(sweep_on_timm(trials=2).model, force=True)
    with patch.object(Sweep, "_on_trial", side_effect=KeyboardInterrupt), suppress(KeyboardInterrupt):
        sweep_on_timm(trials=3)
    create = FolderStore.create

    def create_one_checkpoint(store, key, data):
        if key.endswith(".safetensors") and any(store.root.glob("checkpoints/**/*.safetensors")):
            raise KeyboardInterrupt
        return create(store, key, data)

    with patch.object(FolderStore, "create", create_one_checkpoint), suppress(KeyboardInterrupt):
        fine_tune()


def _train_with_thresholds():
    settings = {"min_recall": {"moon daisy": 0.99, "sunburst": 0.99}, **_SMALL}
    model = dcbm.train("flowers", name="screening", backbone="timm", **settings).model
    assert dcbm.load(model).bundle.manifest.summary.thresholds, "The likeliest class already has these recalls."
    dcbm.set_thresholds(model, recall_confidence=0.6, error_level=0.3)


def _train_on_a_module():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv2d(3, 4, 7, stride=7), nn.ReLU(), nn.Flatten())
    dcbm.train("flowers", name="own", backbone=dcbm.add_backbone(module, size=28), **_SMALL)


def _mark_regions_and_start_a_shadow():
    dcbm.import_dataset("pictures/flowers.csv", name="flowers", marks="pictures/marks.csv")
    search = {"space": {"beta": [0.1]}, "selection": {"seeds": 1}}
    dcbm.promote(dcbm.sweep("flowers", config=search, backbone="backbone", sizes=[28, 21], **_SMALL).model, force=True)
    dcbm.shadow(dcbm.train("flowers", backbone="backbone", cross_fit=0, **_SMALL).model)


def _merge_a_review():
    model = dcbm.load("flowers")
    about = Reviewed(model.name, model.version, model.classes, model.concepts)
    Image.new("RGB", (28, 28), "gold").save("pictures/new.png")
    image = Path("pictures/new.png").read_bytes()
    said = {"label": "corona", "concepts": {"colour": "gold"}, "marks": {"leaves": (0.2, 0.8)}, "reviewer": "test"}
    draft = reviews.draft_review(about, "first-review", image, **said)
    reviews.save_review(model._store, *draft)
    dcbm.merge_reviews("flowers")


def _begin_a_worklist():
    """One image has a review that was changed, and the other unsaved work."""
    Path("pictures/waiting").mkdir()
    for colour in ("violet", "white"):
        Image.new("RGB", (28, 28), colour).save(f"pictures/waiting/{colour}.png")
    dcbm.review_queue("flowers", "pictures/waiting", worklist="monday", blind=True)
    model = dcbm.load("flowers")
    about = Reviewed(model.name, model.version, model.classes, model.concepts)
    readings = Readings(model._store, "flowers", "test")
    (bookmark := Bookmark(readings, "monday")).go_to(1)
    first, second = (readings.picture(item.image, "monday") for item in bookmark.items())
    for label in ("sunburst", "corona"):
        said = {"label": label, "concepts": {"leaves": True}, "unsure": ["leaves"], "reviewer": "test"}
        said |= {"filename": "violet.png", "worklist": "monday"}
        draft = reviews.draft_review(about, readings.first_id(first.checksum), first, **said)
        readings.save(*draft, readings.read(first.checksum).stamp, blind=True)
    unsaved = Answers(label="corona", marks={"leaves": None})
    readings.keep(second, unsaved, readings.read(second.checksum).stamp, "monday", "waiting.png")


def _bring_features_and_an_archive():
    table = {"label": ["near", "far"] * 20, "loud": [True, False] * 20}
    features = np.random.default_rng(0).normal(np.array(table["loud"])[:, None], 0.3, (40, 3))
    dcbm.import_dataset(pa.table(table), features=features, name="calls")
    dcbm.train("calls", **_SMALL)
    dcbm.import_model(dcbm.export_model("screening@2", "pictures/model.zip"), name="shipped")


def _grade_calls_and_move_them():
    """Two readers, an input and an ordered label; then another site and another prevalence."""
    Path("pictures/grades.yaml").write_text(
        "repeated_rows: readings\n"
        "columns: {label: {role: label, values: [near, middle, far], ordered: true}, hour: input}"
    )
    for seed, name in enumerate(("graded", "coast")):
        random = np.random.default_rng(seed)
        grades = np.arange(60).repeat(2) % 3
        table = {
            "label": np.array(["near", "middle", "far"])[(grades + (random.random(120) < 0.1)).clip(max=2)],
            "reader": ["a", "b"] * 60,
            "loud": grades == 0,
            "hour": random.uniform(0, 24, 60).repeat(2).round(1),
        }
        features = random.normal(grades[::2, None] / 2, 0.3, (60, 3)).repeat(2, axis=0)
        dcbm.import_dataset(pa.table(table), features=features, name=name, plan="pictures/grades.yaml")
    adapted = dcbm.adapt(dcbm.train("graded", **_SMALL).model, "coast")
    dcbm.set_thresholds(adapted.trained.model, prevalence={"far": 0.1})


def _draw_a_sample():
    dcbm.review_queue("flowers", "pictures/waiting", worklist="spot-check", sample=2)


def _ask_questions():
    """Some rows wait for labels; then a concept is added, and an audit is answered."""
    table = pa.csv.read_csv("pictures/flowers.csv")
    labels = pa.array([None if row % 9 == 8 else label for row, label in enumerate(table["label"].to_pylist())])
    pa.csv.write_csv(table.drop_columns("label").append_column("label", labels), "pictures/partly.csv")
    dcbm.import_dataset("pictures/partly.csv", name="flowers")
    dcbm.promote(dcbm.train("flowers", backbone="backbone", **_SMALL).model, force=True)
    store, values = open_workspace(None), ["none", "thin", "thick"]
    dcbm.add_concept("flowers", "ring", values=values, ordered=True)
    experts.answer(store, "flowers", "ring", lambda question: values[int(question.image, 16) % 3], count=12)
    dcbm.audit("flowers", top=4)
    experts.answer(store, "flowers", "audit", lambda question: question.suggested, count=2)
    dcbm.merge_reviews("flowers")
    dcbm.promote(dcbm.train("flowers", backbone="backbone", **_SMALL).model, force=True)


def _delete_and_erase():
    dcbm.delete_model(dcbm.train("calls", seed=1, **_SMALL).model)
    dcbm.erase("calls", subject="row 0")


_STEPS = (
    _import_flowers,
    _store_finished_work,
    _merge_a_review,
    _train_with_thresholds,
    _train_on_a_module,
    _bring_features_and_an_archive,
    _grade_calls_and_move_them,
    _delete_and_erase,
    _leave_work_unfinished,
    _mark_regions_and_start_a_shadow,
    _ask_questions,
    _begin_a_worklist,
    _draw_a_sample,
)


def freeze(name, steps=_STEPS):
    if (FOLDER / f"workspace-{name}.tar.xz").exists():
        raise FileExistsError(f"workspace-{name}.tar.xz is frozen. Choose a new name.")
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        for step in steps:
            step()
        shutil.rmtree("pictures")
        Path("answers.json").write_text(json.dumps(answers()))
        for report in Path().glob("*.html"):
            report.unlink()
        shutil.make_archive(str(FOLDER / f"workspace-{name}"), "xztar")


if __name__ == "__main__":
    freeze(sys.argv[1])
