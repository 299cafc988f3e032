"""A dataset's range and channels go with its model to every place that decodes an image."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from starlette.testclient import TestClient
from support.command import dcbm_command
from support.scans import SECRET, dicom, tiff
from support.service import application
from support.tiny import SMALL, picture, write_backbone

import dcbm
from dcbm.backbones.features import features_of
from dcbm.data.dataset import load_dataset
from dcbm.models.gaps import gap_picture
from dcbm.reviews.records import read_picture, read_reviews
from dcbm.store.workspace import open_workspace

URL = "/v1/models/scans"


def pixels(data):
    return np.array(Image.open(io.BytesIO(data)))


def seen(row):
    """The picture of a row, as the model should see it."""
    return picture(["red", "blue"][row % 2], bar=row % 4 < 2, seed=row)


def scan(row):
    """The same with 12 bits in 16, and its channels backwards behind one of noise."""
    deep = np.round(pixels(seen(row)) / 255 * 4095).astype(np.uint16)
    noise = np.random.default_rng(row).integers(0, 4096, (32, 32, 1), dtype=np.uint16)
    return tiff(np.dstack([noise, deep[..., ::-1]]), photometric="minisblack", planarconfig="contig")


def radiograph(row):
    return dicom(np.round(pixels(seen(row))[..., 0] / 255 * 4095).astype(np.uint16))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scans")
    lines = ["image,label,bar,split", "held.dcm,red,yes,test"]
    (folder / "held.dcm").write_bytes(radiograph(1000))
    for row in range(60):
        (folder / f"{row}.tif").write_bytes(scan(row))
        split = "train" if row < 40 else "val" if row < 48 else "test"
        lines.append(f"{row}.tif,{['red', 'blue'][row % 2]},{int(row % 4 < 2)},{split}")
    (folder / "scans.csv").write_text("\n".join(lines))
    (folder / "plan.yaml").write_text("channels: [4, 3, 2]\n")
    workspace = folder / "workspace"
    dcbm.import_dataset(folder / "scans.csv", name="scans", plan=folder / "plan.yaml", workspace=workspace)
    trained = dcbm.train("scans", backbone=write_backbone(folder / "backbone"), workspace=workspace, **SMALL)
    dcbm.promote(trained.model, force=True, workspace=workspace)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return dcbm.load("scans", workspace=folder / "workspace")


@pytest.fixture(scope="module")
def http(folder):
    with TestClient(application(folder / "workspace")) as client:
        yield client


def test_training_and_every_way_to_predict_see_the_same_picture(folder, model, http):
    store = open_workspace(folder / "workspace")
    trained_on = features_of(store, model.bundle.manifest.backbone, load_dataset(store, "scans").images[1:2])
    assert np.allclose(trained_on, model.extract([model.prepare(seen(0))]), atol=1e-4)
    assert store.children("features") == [model.bundle.manifest.backbone.id]

    expected = pytest.approx(model.predict(seen(0)).probabilities, abs=1e-4)
    assert model.predict(scan(0)).probabilities == expected
    assert next(dcbm.predict_files("scans", folder / "0.tif", workspace=folder / "workspace")).probabilities == expected
    assert http.post(f"{URL}/predict", files={"image": scan(0)}).json()["probabilities"] == expected


def test_pictures_for_people_are_what_the_model_saw(folder, model, http):
    assert np.array_equal(pixels(http.get(f"{URL}/samples/0").content), pixels(seen(40)))
    preview = http.post("/v1/preview", params={"model": "scans"}, files={"image": scan(0)})
    assert np.array_equal(pixels(preview.content), pixels(seen(0)))
    assert http.get(URL).json()["rendering"] == {"range": [0, 4095], "channels": [4, 3, 2]}

    sample = http.get(f"{URL}/samples").json()[0]
    store = open_workspace(folder / "workspace")
    jpegs = {
        40 + sample["number"]: base64.b64decode(sample["thumbnail"].partition(",")[2]),
        0: gap_picture(store, model.bundle.manifest.backbone, load_dataset(store, "scans").images[1]),
    }
    for row, jpeg in jpegs.items():
        assert pixels(jpeg).mean((0, 1)) == pytest.approx(pixels(seen(row)).mean((0, 1)), abs=3)


def test_reviews_keep_that_picture_and_no_tag_and_held_out_scans_are_recognised(folder, http):
    files = {"new": scan(100), "copy": seen(50), "same": radiograph(1000), "other": radiograph(1002)}
    for name, data in files.items():
        said = {"label": "red", "reviewer": "A"}
        http.put(f"{URL}/reviews/{name}", data=said, files={"image": data}).raise_for_status()
    store = open_workspace(folder / "workspace")
    new, same = read_reviews(store, "scans", ["new", "same"])
    assert np.array_equal(pixels(read_picture(store, new)), pixels(seen(100)))
    assert same.original == load_dataset(store, "scans").images[0]
    merged = dcbm.merge_reviews("scans", dry_run=True, workspace=folder / "workspace")
    assert {review.id for review in merged.reviews if review.outcome == "held_out"} == {"copy", "same"}
    assert not any(SECRET.encode() in file.read_bytes() for file in folder.glob("workspace/**/*") if file.is_file())


def test_importance_reads_a_scan_as_the_model_does(folder):
    (folder / "seen.png").write_bytes(seen(200))
    (folder / "scan.tif").write_bytes(scan(200))
    one, other = (
        dcbm.concept_importance("scans", test="local", image=folder / name, shuffles=2, workspace=folder / "workspace")
        for name in ("seen.png", "scan.tif")
    )
    assert one == other


@pytest.mark.parametrize("command", ["predict", "queue"])
def test_files_that_are_passed_over_are_counted_and_named(folder, tmp_path, command):
    Image.open(io.BytesIO(seen(300))).save(tmp_path / "phone.HEIC", "HEIF")
    for name, data in {"IM0001": radiograph(302), "notes.txt": b"", "clip.gif": b"GIF89a", ".hidden": b""}.items():
        (tmp_path / name).write_bytes(data)
    outcome = dcbm_command(command, "scans", tmp_path, "--json", "--workspace", folder / "workspace")
    assert len(outcome.json["images"] if command == "queue" else outcome.json) == 2
    assert f"Passed over 2 files of another kind: {tmp_path}/clip.gif and {tmp_path}/notes.txt." in outcome.err


FRAMES, BLANK = "Only the first of several frames is used.", "The picture comes out nearly blank."


def test_an_answer_says_what_the_model_was_not_shown(folder, model, http, tmp_path):
    film, dark = (
        dicom(np.stack([pixels(seen(row))[..., 0] for row in (0, 1)]), bits=8),
        dicom(pixels(seen(0))[..., 0] // np.uint16(2)),
    )
    assert model.predict(scan(0)).cautions == []
    assert model.predict([film, scan(0), dark]).cautions == [FRAMES, BLANK]
    first = http.post(f"{URL}/predict", files={"image": film}).json()
    corrected = http.post(f"{URL}/intervene", json={"state": first["state"], "concepts": {"bar": True}}).json()
    assert first["cautions"] == corrected["cautions"] == [FRAMES]

    (tmp_path / "film.dcm").write_bytes(film)
    (tmp_path / "dark.dcm").write_bytes(dark)
    where = ("--workspace", folder / "workspace")
    for command, *more in (["predict"], ["intervene", "--set", "bar=yes"], ["rectify", "--label", "red"]):
        assert f"Caution: {FRAMES}" in dcbm_command(command, "scans", tmp_path / "film.dcm", *more, *where).out
    for command in ("queue", "predict"):
        assert "dark.dcm), the picture comes out nearly blank." in dcbm_command(command, "scans", tmp_path, *where).err
    dcbm_command("predict", "scans", tmp_path, "--output", tmp_path / "answers.csv", *where)
    assert BLANK in (tmp_path / "answers.csv").read_text().splitlines()[1]
