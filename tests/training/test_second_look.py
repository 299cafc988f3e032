"""A grain that only a second look can see, and out-of-fold answers that owe nothing to a row's own mark."""

import csv
import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image
from support.command import dcbm_command
from support.service import application, force_release
from support.spots import Spots, png, speck, write_csv, write_specks

import dcbm
from dcbm.backbones.backbone import LocatingBackbone, load_backbone
from dcbm.backbones.features import FeatureShard, features_of
from dcbm.backbones.fetching import fetch_backbone
from dcbm.backbones.located import LocatorRecord
from dcbm.backbones.reading import ReadNetwork
from dcbm.data.dataset import load_dataset
from dcbm.data.holdout import pooled_rows
from dcbm.data.images import read_image
from dcbm.errors import DCBMError
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.regions import TOKEN_WIDTH, Locator
from dcbm.models.bundles import load_bundle
from dcbm.models.samples import rows_for
from dcbm.store.records import read_record
from dcbm.store.workspace import open_workspace
from dcbm.training.tasks import prepare_task

GRAINY, PLAIN = (0.17, 0.42, 0.33, 0.58), (0.67, 0.42, 0.83, 0.58)


@pytest.fixture(scope="module")
def specks(tmp_path_factory):
    spots = Spots(tmp_path_factory.mktemp("specks"))
    spots.table, spots.marks = write_specks(spots.folder)
    spots.import_marks(spots.marks, "specks", subject_column="patient")
    return spots


@pytest.fixture(scope="module")
def model(specks):
    return dcbm.load(specks.train("specks", cross_fit=3), workspace=specks.path)


@pytest.fixture
def copy(specks, model, tmp_path):
    return shutil.copytree(specks.path, tmp_path / "workspace")


@pytest.fixture(scope="module")
def both():
    image = speck(True, 0.25, 0.5, seed=900)
    image.paste(speck(False, 0.75, 0.5, seed=900).crop((64, 0, 128, 128)), (64, 0))
    return image


def mask_of(box, side=128):
    left, top, right, bottom = (round(side * at) for at in box)
    mask = np.zeros((side, side), bool)
    mask[top:bottom, left:right] = True
    return mask


def test_a_second_look_that_wins_is_taken_and_said(specks, model):
    backbone = model.bundle.manifest.backbone
    assert backbone.reading.members
    assert backbone.reading_in_words.endswith("It takes a second, closer look at its region.")
    assert dcbm.evaluate("specks@1", workspace=specks.path).label_accuracy == 1
    assert specks.train("specks", name="without", second_look=False)
    assert dcbm.evaluate("without@1", workspace=specks.path).label_accuracy < 0.9


def test_one_that_loses_is_left_out_unless_on_demand(specks, caplog):
    def looks(setting):
        return prepare_task(store, "coins", specks.backbone, config=TrainConfig(second_look=setting)).backbone.looks

    store, (header, *rows), taken = open_workspace(specks.path), csv.reader(specks.table.read_text().splitlines()), []
    caplog.set_level("INFO", "dcbm")
    for coins in np.random.default_rng(0).integers(2, size=(6, len(rows) // 2, 2)).repeat(2, 1):
        for row, (label, concept) in zip(rows, coins, strict=True):
            row[2], row[4] = ["plain", "rough"][label], ["no", "yes"][concept]
        table = write_csv(specks.folder / "coins.csv", [header, *rows])
        specks.import_marks(specks.marks, "coins", table, subject_column="patient")
        taken.append(looks("auto") == 2)
    assert taken == [sign == "-" for sign in re.findall("error on held-out rows by (.)", caplog.text)]
    assert not taken[-1]
    assert looks(True) == 2


def test_the_whole_image_is_passed_once_and_the_cache_holds_what_is_served(specks, model, copy, monkeypatch):
    shutil.rmtree(copy / "features")
    passes, store, with_patches = Counter(), open_workspace(copy), ReadNetwork.with_patches
    monkeypatch.setattr(ReadNetwork, "forward", None)
    monkeypatch.setattr(ReadNetwork, "with_patches", lambda own, x: passes.update(n=len(x)) or with_patches(own, x))
    task = prepare_task(store, "specks", specks.backbone)
    task.problem(5)
    assert passes["n"] == 80 + 80 + 24  # whole, closer, and closer again for the marked patients
    fresh = model.extract([model.prepare(read_image(store, image)) for image in task.dataset.images[:16]])
    cached = features_of(store, model.bundle.manifest.backbone, task.dataset.images[:16])
    assert passes["n"] == 184 + 2 * 16
    assert np.abs(cached - fresh.numpy()).mean() < 1e-3  # cached tokens are rounded, which moves a crop a little


@pytest.mark.parametrize(("second_look", "megabytes"), [(False, "0"), (True, "256")])
def test_a_patients_own_marks_do_not_reach_their_held_out_rows(specks, monkeypatch, second_look, megabytes):
    monkeypatch.setenv("DCBM_FEATURES_IN_MEMORY_MB", megabytes)
    store, config = open_workspace(specks.path), TrainConfig(second_look=second_look, reading="output")
    features = []
    for place in (specks.marks[0][2:], (0.02, 0.02)):
        marks = [[*specks.marks[0][:2], *place], *specks.marks[1:]]
        dataset = specks.import_marks(marks, "moved", subject_column="patient").dataset
        task = prepare_task(store, dataset, specks.backbone, config=config)
        features.append(torch.cat([task.problem(5).val.features[row : row + 1][:] for row in range(64)]))
    is_theirs = np.array(task.dataset.subjects)[pooled_rows(task.dataset)] == "P0"
    moved = (features[0] - features[1]).abs().amax(1).numpy() > 1e-4
    assert (is_theirs.sum(), moved[is_theirs].sum()) == (2, 0)
    assert moved[~is_theirs].mean() > 0.7


def test_a_stored_model_answers_out_of_fold_as_in_training_without_its_cache(specks, model, copy):
    store = open_workspace(copy)
    task = prepare_task(store, "specks", specks.backbone, config=TrainConfig(cross_fit=3))
    rows, trained = pooled_rows(task.dataset), task.problem(3).val.features
    shutil.rmtree(copy / "features")
    rebuilt = rows_for(store, model.bundle.manifest, task.dataset, rows).features
    in_sample = torch.from_numpy(task.features[rows])
    assert (rebuilt - trained).abs().mean() < 0.2 * (rebuilt - in_sample).abs().mean()


def test_a_box_or_a_mask_says_where_to_look(model, both, tmp_path):
    for box, label in ((GRAINY, "rough"), (PLAIN, "plain")):
        Image.fromarray(mask_of(box, 256)).save(file := tmp_path / "mask.png")
        loose = box[0] - 0.1, 0.3, box[2] + 0.1, 0.8
        for mark in (box, loose, mask_of(box), file, file.read_bytes(), Image.open(file)):
            answer = model.predict(both, regions=True, marks={"grainy": mark})
            assert answer.label == label
            assert answer.regions[0].peak == pytest.approx((box[0] + 0.08, 0.5), abs=0.05)
    assert not model.predict(both, regions=True, marks={"grainy": np.zeros((8, 8))}).regions[0].visible
    assert model.predict(both, regions=True, marks={"grainy": (0.5, 0.5, 0.5001, 0.5001)}).regions[0].visible


@pytest.mark.parametrize(
    ("mark", "words"),
    [
        ((0.5, 0.5, 0.4, 0.6), "is empty"),
        ((0, 0, 40, 60), "outside the picture"),
        ((0.1, 0.2, 0.3), "must be x and y"),
        (mask_of(PLAIN)[:64], "128 by 64 pixels, which is not the shape of its image"),
        (~mask_of(PLAIN), "holds the picture's whole edge"),
        (0.01 + 0.9 * mask_of(PLAIN), "holds the picture's whole edge"),
        ("nowhere.png", "Cannot read the mask"),
        (b"text", "The mask of 'grainy'"),
    ],
)
def test_a_bad_mark_is_refused(model, both, mark, words):
    with pytest.raises(DCBMError, match=words):
        model.predict(both, marks={"grainy": mark})


def test_the_commands_take_marks(specks, model, both, tmp_path):
    def run(command, *arguments):
        return dcbm_command(command, "specks@1", image, *arguments, "--workspace", specks.path)

    both.save(image := tmp_path / "both.png")
    Image.fromarray(mask_of(PLAIN)).save(mask := tmp_path / "mask.png")
    assert "both.png: rough" in run("predict", "--mark", "grainy=0.17,0.42,0.33,0.58").out
    assert "both.png: plain" in run("predict", "--mark", f"grainy={mask}").out
    assert "not visible" in run("predict", "--mark", "grainy=hidden", "--regions").out
    assert "corrections: plain" in run("intervene", "--set", "grainy=yes", "--mark", f"grainy={mask}").out
    assert "gives plain" in run("rectify", "--label", "plain", "--mark", f"grainy={mask}").out
    with pytest.raises(DCBMError, match="places in one image"):
        dcbm.predict_files("specks@1", [image, mask], marks={"grainy": PLAIN}, workspace=specks.path)


def test_the_service_and_the_client_take_marks(specks, model, both, tmp_path):
    force_release(specks.path, "specks", 1)
    Image.fromarray(mask_of(PLAIN)).save(mask := tmp_path / "mask.png")
    with TestClient(application(specks.path, models=["specks"])) as http:

        def post(mark, **files):
            query = {"marks": json.dumps({"grainy": mark})}
            return http.post("/v1/models/specks/predict", params=query, files={"image": png(both), **files})

        assert post(GRAINY).json()["label"] == "rough"
        assert post("outline", outline=mask.read_bytes()).json()["label"] == "plain"
        assert "the form has no mask there" in post(str(mask)).text
        assert post("outline", outline=png(Image.new("L", (10, 90)))).status_code == 422
        client = dcbm.Client("http://testserver", model="specks")
        client._http = http
        for mark, label in ((GRAINY, "rough"), (mask_of(GRAINY), "rough"), (mask, "plain")):
            assert client.predict(both, marks={"grainy": mark}).label == label


def test_a_second_look_goes_with_an_archive_and_into_onnx(specks, model, tmp_path):
    image = speck(True, 0.9, 0.1, seed=901)
    dcbm.export_model("specks@1", tmp_path / "model.zip", workspace=specks.path)
    dcbm.import_model(tmp_path / "model.zip", workspace=tmp_path / "other")
    expected = model.predict(image).probabilities
    assert dcbm.load("specks@1", workspace=tmp_path / "other").predict(image).probabilities == expected
    dcbm.export_model("specks@1", tmp_path / "model.onnx", workspace=specks.path)
    session = pytest.importorskip("onnxruntime").InferenceSession(tmp_path / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])["size"] == 128
    feed = {"pixels": np.asarray(image)[None], "corrections": np.full((1, 1), -1, np.int8)}
    assert session.run(["probabilities"], feed)[0][0] == pytest.approx([expected[c] for c in model.classes], abs=1e-3)


def test_clean_keeps_what_the_model_needs_and_an_erasure_reaches_all_of_it(specks, model, copy, monkeypatch):
    store = open_workspace(copy)
    theirs = set(load_dataset(store, "specks").images[:2])

    def caches_with_them():
        keys = [file.key for file in store.files("features") if file.name.endswith(".json")]
        return {key.split("/")[1] for key in keys if theirs & set(read_record(store, key, FeatureShard).images)}

    dcbm.clean(workspace=copy)
    with monkeypatch.context() as patched:
        patched.setattr(LocatingBackbone, "forward", None)
        prepare_task(store, "specks", specks.backbone).problem(5)
    assert len(caches_with_them()) >= 4  # tokens, the first look, and the second with and without their marks
    dcbm.erase("specks", subject="P0", workspace=copy)
    assert not caches_with_them()
    assert len(load_bundle(store, "specks@1").model.familiarity.remembered) == (
        len(model.bundle.model.familiarity.remembered) - 2
    )


def test_a_second_look_that_release_0_2_stored_gives_its_features(specks):
    store = open_workspace(specks.path)
    with seeded(0):
        state = {"projection": torch.randn(64, TOKEN_WIDTH) / 8, "weight": 30 * torch.randn(1, TOKEN_WIDTH)}
    weights = LocatorRecord.of(Locator(**state, mean=torch.zeros(64), absence=torch.tensor([-1e4])), 16).weights
    record = fetch_backbone(store, specks.backbone).with_locator(LocatorRecord(weights, 16, ("grainy",), True))
    backbone = load_backbone(store, record)
    features = backbone.frozen(backbone.prepare(speck(True, 0.3, 0.6))[None], torch.float32)[0]
    assert features[::64].tolist() == pytest.approx([1.6784, 1.713, 0.7329, 0.3652, 0.6556, 0.4688, 1.0], abs=1e-3)
