"""A table of several readers' grades, through the commands that its owner types."""

import json
from functools import partial

import httpx
import numpy as np
import pytest
from support.command import dcbm_command
from support.manual import write_graded_table
from support.service import local_service
from support.tiny import write_backbone

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.store.workspace import open_workspace

SMALL = ["--setting", "epochs=6", "--setting", "hidden_dim=0"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("grades")


@pytest.fixture(scope="module")
def run(folder):
    """`nodules@1` is trained and in production."""
    write_graded_table(folder)

    def run(*words):
        return dcbm_command(*words, "--workspace", folder / "ws")

    imported = run("import", folder / "readings.csv", "--name", "nodules", "--plan", folder / "grades.yaml")
    assert "1 < 2 < 3 < 4 < 5" in imported.out and "reader (guessed)" in imported.out, imported.err
    run.train = partial(run, "train", "nodules", "--backbone", write_backbone(folder / "backbone"), *SMALL)
    trained = run.train("--promote")
    assert "Kappa" in trained.out and "Threshold for 4 or more" in trained.out, trained.err
    return run


def test_evaluation_leads_with_kappa_and_sets_the_model_beside_a_reader(run):
    scores = run("evaluate", "nodules", "--json").json
    for name in ("kappa", "mean_error", "corrected_kappa"):
        low, high = scores["intervals"][name]
        assert 0 < low < scores[name] < high
    assert scores["mean_error"] < scores["commonest"]["mean_error"]
    assert 0.3 < scores["readers"]["reader"] < 0.95 and scores["readers"]["rows"] < scores["rows"]
    assert {one["name"]: one["mean_error"] is None for one in scores["attributes"]} == {
        "spiculation": False,
        "calcified": True,
    }
    text = run("evaluate", "nodules").out
    assert text.index("Kappa") < text.index("Label accuracy") and "agrees with the other readers" in text


def test_a_recall_is_of_a_grade_or_more(run, folder):
    assert "'4 or more'" in run("threshold", "nodules@1", "--min-recall", "4=0.9").err
    assert "require a recall" in run.train("--balance-classes").err
    moved = run("threshold", "nodules@1", "--min-recall", "4 or more=0.95", "--json").json
    before = dcbm.load("nodules@1", workspace=folder / "ws").bundle.manifest.summary
    assert moved["summary"]["thresholds"]["4 or more"] < before.thresholds["4 or more"]
    scores = run("evaluate", moved["model"], "--split", "val", "--json").json
    assert [curve["name"] for curve in scores["operating_points"]] == ["4 or more"]
    counts, score = np.array(scores["confusion_matrix"]), scores["or_more"][2]
    assert (score["name"], score["recall"]) == ("4 or more", pytest.approx(counts[3:, 3:].sum() / counts[3:].sum()))
    for name, flags in (("report.html", ["--seeds", "1"]), ("card.md", ["--card"])):
        written = run("report", moved["model"], "--output", folder / name, *flags)
        assert written.code == 0, written.err
        text = (folder / name).read_text()
        assert all(words in text for words in ("Mean error", "other readers", "95% is required of 4 or more"))
    assert run("export", moved["model"], folder / "model.zip").code == 0
    imported = dcbm.import_model(folder / "model.zip", workspace=folder / "elsewhere")
    assert dcbm.load(imported.model, workspace=folder / "elsewhere").bundle.model.ordered


def test_an_answer_says_why_its_grade_is_not_the_likeliest(run, folder):
    model = dcbm.load("nodules@1", workspace=folder / "ws")
    files = sorted((folder / "nodules").iterdir())[:60]
    answers = [model.predict(file) for file in files]
    moved = [answer.label != next(iter(answer.probabilities)) for answer in answers]
    assert any(moved) and moved == [bool(answer.why_this_grade) for answer in answers]
    assert all(answer.threshold is None for answer in answers)
    assert "likeliest single grade" in run("predict", "nodules@1", files[moved.index(True)]).out
    middle = next(answer for answer in answers if answer.label == "3")
    low, high = (model.intervene(middle, {"spiculation": value}).probabilities for value in "15")
    assert high["4"] + high["5"] > low["4"] + low["5"]
    rates = dict(zip(["spiculation", "calcified"], model.bundle.model.error_rates.tolist(), strict=True))
    assert rates["calcified"] < 0.01 < 0.3 < rates["spiculation"]


def test_the_service_says_that_its_classes_are_grades(run, folder):
    with local_service(folder / "ws") as url, dcbm.Client(url, "nodules") as client:
        described = httpx.get(f"{url}/v1/models/nodules").json()
        assert described["ordered"] and "4 or more" in described["thresholds"] and described["validation"]["kappa"] > 0
        answer = client.predict(folder / "nodules" / "000.png")
        assert client.rectify(answer, "5").suspects


def test_an_onnx_file_gives_the_same_grades(run, folder):
    onnx = pytest.importorskip("onnx")
    exported = run("export", "nodules@1", folder / "model.onnx")  # the command compares the two
    assert exported.code == 0, exported.err
    assert {each.key: json.loads(each.value) for each in onnx.load(folder / "model.onnx").metadata_props}["ordered"]


@pytest.mark.slow
def test_a_sweep_chooses_by_kappa(run, folder, shared_ray):
    config = {"space": {"beta": [0.1, 0.3]}, "train": {"epochs": 3, "hidden_dim": 0}, "selection": {"seeds": 1}}
    result = dcbm.sweep("nodules", config=config, backbone=str(folder / "backbone"), workspace=folder / "ws")
    assert result.metric == "kappa" and result.trials[0].scores["kappa"] > 0.5
    assert result.gain.score.low < result.trials[0].scores["kappa"] < result.gain.score.high


def test_promotion_goes_by_distance(run):
    worse = run.train("--setting", "learning_rate=1e-9", "--json").json["model"]
    assert "mean error" in run("promote", worse).err


def test_an_erasure_takes_a_patients_readings_and_leaves_the_others_in_place(run, folder):
    def readings():
        dataset = load_dataset(open_workspace(folder / "ws"), "nodules@1")
        said = dataset.readings
        return {(dataset.paths[row], *own) for row, *own in zip(said.rows, said.readers, said.labels, strict=True)}

    before = readings()
    erased = run("erase", "nodules", "--subject", "P1")
    assert erased.code == 0, erased.err
    assert readings() == {one for one in before if one[0] not in ("nodules/002.png", "nodules/003.png")} != before
