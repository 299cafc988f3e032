"""From marks to regions, and what the answers then say."""

import io
import json
import logging

import numpy as np
import pytest
import torch
from fastapi.testclient import TestClient
from PIL import ExifTags, Image
from support.service import application, force_release
from support.spots import Spots, png, spot
from support.tiny import write_backbone

import dcbm
from dcbm.backbones.backbone import LocatingBackbone, load_backbone, probe_pixels
from dcbm.backbones.features import features_of
from dcbm.backbones.fetching import fetch_backbone
from dcbm.data.dataset import load_dataset
from dcbm.data.images import read_image
from dcbm.errors import DCBMError
from dcbm.store.workspace import open_workspace
from dcbm.training.tasks import prepare_task


@pytest.fixture(scope="module")
def spots(tmp_path_factory):
    return Spots(tmp_path_factory.mktemp("spots"))


@pytest.fixture(scope="module")
def model(spots):
    """Of the training images, only the first 16 are marked."""
    kept = [mark for row, mark in enumerate(spots.marks) if row < 32 or row // 2 % 4 > 1]
    spots.import_marks(kept, "marked")
    return dcbm.load(spots.train("marked", second_look=False), workspace=spots.path)


def peak(model, image):
    return pytest.approx(model.predict(image, regions=True).regions[0].peak, abs=0.06)


def test_a_region_is_found_and_its_concepts_are_read_there(spots, model):
    answer = model.predict(spot("blue", 0.8, 0.3, seed=900), regions=True)
    (region,) = answer.regions
    assert (region.name, region.concepts, region.visible) == ("spot", ["spot=blue", "spot=red"], True)
    assert region.peak == pytest.approx((0.8, 0.3), abs=0.06)
    assert np.sum(region.map) == pytest.approx(1, abs=0.01)
    assert np.unravel_index(np.argmax(region.map), (16, 16)) == pytest.approx((0.3 * 16 - 0.5, 0.8 * 16 - 0.5), abs=1.5)
    assert (answer.label, answer.explained) == ("blue kind", True)
    (score,) = dcbm.evaluate("marked@1", workspace=spots.path).regions
    assert (score.marked + score.hidden, score.hit_rate, score.visibility_auroc) == (40, 1, 1)
    assert score.fixed_point_hit_rate < 0.4
    assert score.covered_change > 0.2 > 0.05 > score.elsewhere_change


def test_a_hidden_region_leaves_its_concepts_inferred_and_explains_nothing(model):
    answers = [model.predict(spot(None, 0, 0, light, seed=901), regions=True) for light in (False, True)]
    for answer in (*answers, model.intervene(answers[0], {"light": True})):
        assert [each.unseen for each in answer.concepts if each.group] == ["not_visible"] * 2
        assert not answer.explained
    assert not answers[0].regions[0].visible
    one, other = (model.case(answer.state, {}).encoding.evidence[0] for answer in answers)
    assert ((one == other).tolist()) == [bool(concept.group) for concept in model.concepts]
    assert model.intervene(answers[0], {"spot": "red"}).explained


def test_an_experts_mark_moves_the_place(model):
    both = spot("red", 0.2, 0.5)
    both.paste(spot("blue", 0.8, 0.5).crop((48, 0, 96, 64)), (48, 0))
    for place, colour in (((0.2, 0.5), "red"), ((0.8, 0.5), "blue")):
        answer = model.predict(both, regions=True, marks={"spot": place})
        assert answer.regions[0].peak == pytest.approx(place, abs=0.02)
        assert [each.value for each in answer.concepts if each.group and each.present] == [colour]
    for marks, words in (({"spat": None}, "Did you mean 'spot'"), ({"spot": (20, 30)}, "outside the picture")):
        with pytest.raises(DCBMError, match=words):
            model.predict(both, marks=marks)


def test_places_are_of_the_upright_image_whatever_its_shape(model):
    exif, turned = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = 6
    spot("red", 0.2, 0.7).transpose(Image.Transpose.ROTATE_90).save(turned, "JPEG", exif=exif, quality=95)
    for image in (
        turned.getvalue(),
        spot("red", 0.2, 0.7, size=(40, 300)),
        png(spot("red", 0.2, 0.7, size=(3300, 2200))),
    ):
        assert peak(model, image) == (0.2, 0.7)


def test_cached_features_are_those_of_a_fresh_pass_and_tokens_take_under_70_kb(spots, model):
    store = open_workspace(spots.path)
    images = load_dataset(store, "marked").images
    fresh = model.extract([model.prepare(read_image(store, image)) for image in images[:20]])
    assert np.abs(features_of(store, model.bundle.manifest.backbone, images[:20]) - fresh.numpy()).max() < 0.02
    sizes = [sum(file.size for file in store.files(f"features/{own}")) for own in store.children("features")]
    assert 60_000 < max(sizes) / len(images) < 70_000


def test_other_marks_need_no_pass_of_the_backbone_and_held_out_ones_teach_nothing(spots, model, monkeypatch):
    monkeypatch.setattr(LocatingBackbone, "forward", None)
    for rows, same in ((16, False), (32, True)):
        marks = [mark if row // 2 % 4 < 2 else [*mark[:2], 0, 0] for row, mark in enumerate(spots.marks[:rows])]
        trained = spots.train(spots.import_marks(marks, "marked").dataset, epochs=1, second_look=False)
        other = dcbm.load(trained, workspace=spots.path)
        assert (other.bundle.manifest.backbone.locator == model.bundle.manifest.backbone.locator) == same


def test_without_marks_there_is_no_map_and_no_answer_grows(spots, model):
    image = spot("red", 0.5, 0.5)
    for plain in (spots.train("spots", epochs=1), spots.train("marked", epochs=1, regions=False)):
        assert dcbm.load(plain, workspace=spots.path).predict(image, regions=True).regions == []
    assert "regions" not in json.loads(model.predict(image).model_dump_json())
    with pytest.raises(DCBMError, match="second_look needs marks"):
        spots.train("spots", second_look=True)


def test_a_second_look_finds_the_same_place(spots, model):
    closer = spots.train("marked@1", name="closer", second_look=True)
    assert peak(dcbm.load(closer, workspace=spots.path), spot("red", 0.3, 0.3)) == (0.3, 0.3)


def test_with_many_regions_auto_takes_no_second_look(spots, model, monkeypatch, caplog):
    monkeypatch.setattr("dcbm.training.encoders.MAX_SECOND_LOOKS", 0)
    monkeypatch.setattr(LocatingBackbone, "forward", None)
    monkeypatch.setattr(logging.getLogger("dcbm"), "propagate", True)
    caplog.set_level(logging.INFO, "dcbm")
    assert prepare_task(open_workspace(spots.path), "marked@1", spots.backbone).backbone.looks == 1
    assert "it takes no second look" in caplog.text


def test_each_fold_learns_its_own_regions(spots, model):
    result = dcbm.evaluate("marked@1", folds=2, workspace=spots.path)
    assert (result.regions[0].marked + result.regions[0].hidden, result.regions[0].hit_rate > 0.9) == (96, True)


def test_the_service_the_table_and_the_overlays(spots, model, tmp_path):
    force_release(spots.path, "marked", 1)
    (file := tmp_path / "one.png").write_bytes(png(spot("red", 0.75, 0.25)))
    with TestClient(application(spots.path, models=["marked"])) as http:
        url, sent = "/v1/models/marked/predict", {"files": {"image": file.read_bytes()}}
        assert "regions" not in http.post(url, **sent).json()
        assert http.post(f"{url}?regions=true", **sent).json()["regions"][0]["peak"] == peak(model, file)
        hidden = http.post(url, params={"marks": '{"spot": null}'}, **sent).json()
        assert not hidden["regions"][0]["visible"]
        assert [http.post(url, params={"marks": bad}, **sent).status_code for bad in ("[", '{"spot": [2, 0]}')] == [
            422
        ] * 2
    options = {"output": tmp_path / "out.csv", "regions": True, "overlays": tmp_path / "drawn", "workspace": spots.path}
    list(dcbm.predict_files("marked", file, **options))
    assert (tmp_path / "out.csv").read_text().splitlines()[0].replace('"', "").endswith("x:spot,y:spot")
    drawn = np.asarray(Image.open(tmp_path / "drawn" / "1-one--1-spot.png"))
    assert drawn[16, 72, 0] > 150 > 60 > drawn[50, 10, 0]


def test_regions_go_with_an_archive_and_into_onnx(spots, model, tmp_path):
    image = spot("blue", 0.4, 0.6)
    dcbm.export_model("marked@1", tmp_path / "model.zip", workspace=spots.path)
    dcbm.import_model(tmp_path / "model.zip", workspace=tmp_path / "other")
    assert dcbm.load("marked@1", workspace=tmp_path / "other").predict(image, regions=True).regions == (
        model.predict(image, regions=True).regions
    )
    assert dcbm.export_model("marked@1", tmp_path / "model.onnx", workspace=spots.path).largest_difference < 1e-3


def test_a_convolutional_backbone_gives_patches_in_the_same_pass(store, tmp_path):
    backbone = load_backbone(store, fetch_backbone(store, write_backbone(tmp_path / "resnet") + "@128px"))
    images = backbone.normalise(probe_pixels(128))
    with torch.no_grad():
        features, patches = backbone.network.with_patches(images)
        assert torch.equal(features, backbone.network(images))
    assert patches.shape[:3] == (2, 8, 8)
