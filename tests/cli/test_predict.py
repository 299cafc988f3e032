import csv
import json

import pyarrow.parquet as pq
import pytest
from support.tiny import CLASSES, CONCEPTS, TinyWorkspace, picture
from typer.testing import CliRunner

import dcbm
from dcbm.cli.main import app
from dcbm.data.concepts import Concept, read_assignments
from dcbm.errors import DCBMError


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = TinyWorkspace(tmp_path_factory.mktemp("predicting"))
    workspace.train()
    return workspace.path


@pytest.fixture(scope="module")
def predictor(workspace):
    return dcbm.load("tiny@1", workspace=workspace)


@pytest.fixture
def run(workspace):
    def run(command, *arguments):
        line = [command, "tiny@1", *map(str, arguments), "--workspace", str(workspace)]
        return CliRunner().invoke(app, line, catch_exceptions=False).stdout

    return run


@pytest.fixture
def photos(tmp_path):
    folder = tmp_path / "photos"
    (folder / "more").mkdir(parents=True)
    files = {"a.png": picture("green"), "b.png": picture()[:200], "more/c.png": picture("blue")}
    for name, data in (files | {".d.png": b"", "notes.txt": b"hello"}).items():
        (folder / name).write_bytes(data)
    return folder


def test_a_folder_gives_the_apis_answers_and_one_bad_image_loses_no_other(run, predictor, photos):
    first, broken, last = json.loads(run("predict", photos, "--json"))
    assert (broken["image"], broken["label"]) == (str(photos / "b.png"), None)
    assert "b.png is truncated" in broken["error"]
    for answer, label in ((first, "green"), (last, "blue")):
        assert answer["label"] == label
        assert answer["probabilities"] == pytest.approx(predictor.predict(answer["image"]).probabilities, abs=1e-4)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_output(run, predictor, photos, tmp_path, name):
    output = tmp_path / name
    assert "Wrote 2 predictions" in run("predict", photos, "--output", output)
    is_csv = name == "out.csv"
    rows = list(csv.DictReader(output.read_text().splitlines())) if is_csv else pq.read_table(output).to_pylist()
    assert [(row["label"] or None, bool(row["error"])) for row in rows] == [
        ("green", False),
        (None, True),
        ("blue", False),
    ]
    expected = predictor.predict(photos / "a.png")
    written = [float(rows[0][f"probability:{label}"]) for label in CLASSES]
    assert written == pytest.approx([expected.probabilities[label] for label in CLASSES], abs=1e-4)
    assert float(rows[0]["concept:bar"]) == pytest.approx(expected.concepts[3].probability, abs=1e-4)


def test_mistakes(run, photos, tmp_path):
    with pytest.raises(DCBMError, match="no image or folder"):
        run("predict", photos / "gone.png")
    with pytest.raises(DCBMError, match=r"\.csv, \.xlsx or \.parquet"):
        run("predict", photos, "--output", tmp_path / "out.ods")
    with pytest.raises(DCBMError, match="truncated"):
        run("predict", photos / "b.png", "--output", tmp_path / "out.csv")
    assert list(tmp_path.iterdir()) == [photos]
    with pytest.raises(DCBMError, match="Did you mean 'colour'"):
        run("intervene", photos / "a.png", "--set", "color=red")


def test_intervene_and_rectify_match_the_api(run, predictor, photos):
    image = photos / "a.png"
    corrected = json.loads(run("intervene", image, "--set", "colour=blue", "--set", "bar=no", "--json"))
    assert corrected == predictor.intervene(image, {"colour": "blue", "bar": False}).model_dump()
    rectified = json.loads(run("rectify", image, "--label", "blue", "--set", "dot=no", "--json"))
    assert rectified == predictor.rectify(image, "blue", {"dot": False}).model_dump()


def test_what_people_see(run, photos):
    assert "a.png: green (" in run("predict", photos / "a.png")
    assert "c.png" in run("predict", photos)
    shown = run("intervene", photos / "a.png", "--set", "colour=blue")
    assert "Before the corrections: green" in shown
    assert any(line.split()[:2] == ["colour", "blue"] and "corrected" in line for line in shown.splitlines())
    assert "colour=blue" in run("rectify", photos / "a.png", "--label", "blue")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("colour=red", {"colour": "red"}),
        ("colour=red=false", {"colour=red": "false"}),
        ("has_wing_color::brown = yes", {"has_wing_color::brown": "yes"}),
        ("size=>=5", {"size": ">=5"}),
        ("size=>=5=no", {"size=>=5": "no"}),
    ],
)
def test_assignments_are_cut_at_known_names(text, expected):
    concepts = [*CONCEPTS, Concept("has_wing_color::brown"), Concept("size=>=5", "size", ">=5")]
    assert read_assignments([text], concepts) == expected


def test_assignments_that_are_incomplete_or_clash():
    assert read_assignments(["bar=yes", "bar=1"], CONCEPTS) == {"bar": "yes"}
    with pytest.raises(DCBMError, match="has no value"):
        read_assignments(["bar"], CONCEPTS)
    with pytest.raises(DCBMError, match="both 'red' and 'blue'"):
        read_assignments(["colour=red", "colour=blue"], CONCEPTS)
