"""A model with inputs, in Python and on the command line."""

import math
from collections import deque
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score
from support.command import dcbm_command
from support.manual import write_graded_table
from support.service import copy_of
from support.sweeps import steps
from support.tiny import QUICK, picture

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.errors import DCBMError
from dcbm.store.workspace import open_workspace
from dcbm.training.tasks import prepare_task
from dcbm.tune.files import load_definition
from dcbm.tune.records import read_trials
from dcbm.tune.sweep import Sweep

MOLE = picture("red", seed=999)
LARGE, SMALL = {"size_mm": 13, "site": "back"}, {"size_mm": 3, "site": "arm"}


def test_an_input_moves_the_label_and_says_how(moles):
    large, small, unknown = (moles.model.predict(MOLE, inputs=given) for given in (LARGE, SMALL, None))
    assert (large.label, small.label) == ("melanoma", "nevus")
    assert [own.effect for own in large.inputs] == ["size_mm 13: towards melanoma", "site back: towards melanoma"]
    assert small.inputs[0].effect == "size_mm 3: towards nevus"
    assert min(large.inputs[0].contribution, small.inputs[0].contribution) > 0
    assert [(own.value, own.contribution) for own in unknown.inputs] == [(None, 0)] * 2
    assert "inputs" in large.explanation
    assert "inputs" not in unknown.explanation
    assert (large.explicit_label, small.explicit_label) == ("melanoma", "nevus")


def test_every_spelling_of_a_value_or_of_a_gap_gives_one_answer(moles):
    def answer(**given):
        return moles.model.predict(MOLE, inputs=given)

    assert answer(size_mm=np.float32(13), site=" Back") == answer(size_mm="13.0", site="back") == answer(**LARGE)
    assert answer(size_mm=math.nan, site="") == answer(size_mm=None) == answer()
    assert "taken as 1" in answer(size_mm=130).inputs[0].effect


@pytest.mark.parametrize(
    ("given", "words"),
    [({"size": 1}, "size_mm"), ({"size_mm": "9 mm"}, "plain number"), ({"site": "nose"}, "'arm', 'back', 'leg'")],
)
def test_a_bad_input_is_refused(moles, given, words):
    with pytest.raises(DCBMError, match=words):
        moles.model.predict(MOLE, inputs=given)


def test_follow_ups_views_and_batches_keep_the_inputs(moles):
    model, told = moles.model, {"network": "typical"}
    first = model.predict(MOLE, inputs=SMALL)
    assert model.intervene(first, told) == model.intervene(MOLE, told, inputs=SMALL) != model.intervene(MOLE, told)
    assert model.intervene(first, {}, inputs={}) == model.predict(MOLE)
    assert not model.rectify(first, "melanoma").reached
    assert model.rectify(model.predict(MOLE, inputs=LARGE), "melanoma").reached
    assert model.predict([MOLE, MOLE], inputs=SMALL).probabilities == pytest.approx(first.probabilities, abs=1e-4)
    assert [each.label for each in model.predict_many([MOLE, MOLE], inputs=[LARGE, SMALL])] == ["melanoma", "nevus"]
    with pytest.raises(DCBMError, match="one mapping for each"):
        model.predict_many([MOLE, MOLE], inputs=LARGE)
    with pytest.raises(DCBMError, match="malformed"):
        model.intervene_state(f"AAAA{first.state}", {})


def test_the_commands_take_inputs_and_a_number_for_a_binned_concept(moles, tmp_path):
    (file := tmp_path / "mole.png").write_bytes(MOLE)
    flags = ["--input", "size_mm=3", "--input", "site=arm"]
    assert "Input size_mm 3: towards nevus" in moles.command("predict", "moles", file, *flags).out
    assert not moles.command("rectify", "moles", file, "--label", "melanoma", *flags, "--json").json["reached"]
    for number, name in ((4.9, "dots=under 5"), (5, "dots=5 and over")):
        answer = moles.command("intervene", "moles", file, "--set", f"dots={number}", *flags, "--json").json
        assert [own["name"] for own in answer["concepts"] if own["corrected"] and own["present"]] == [name]
        assert [own["value"] for own in answer["inputs"]] == [3, "arm"]


def test_evaluation_says_what_the_image_adds(moles, tmp_path):
    dataset = load_dataset(open_workspace(moles.path), "moles")
    rows = dataset.rows_of("test")
    files = [moles.folder / dataset.paths[row] for row in rows]
    given = [{own.name: cells[row] for own, cells in dataset.inputs.items()} for row in rows]
    both, image = (
        roc_auc_score(
            dataset.labels[rows], [p.probabilities["nevus"] for p in moles.model.predict_many(files, inputs=own)]
        )
        for own in (given, None)
    )
    scores = dcbm.evaluate("moles", workspace=moles.path)
    assert (scores.auroc, scores.inputs.image_alone) == pytest.approx((both, image), abs=0.005)
    assert scores.inputs.image_adds == pytest.approx(both - scores.inputs.inputs_alone, abs=0.005)
    path = copy_of(moles, tmp_path)
    pooled = dcbm.evaluate("moles", folds=3, workspace=path).inputs
    assert 0 < pooled.interval[0] < pooled.image_adds < pooled.interval[1] < 0.25
    assert "AUROC that the image adds" in moles.command("evaluate", "moles").out
    assert dcbm_command("report", "moles", "-o", tmp_path / "report.html", "--workspace", path).code == 0
    assert "AUROC that the image adds" in (tmp_path / "report.html").read_text()


def test_new_thresholds_an_archive_and_an_erasure_keep_the_inputs(moles, tmp_path):
    path, expected = copy_of(moles, tmp_path), moles.model.predict(MOLE, inputs=SMALL).probabilities
    dcbm.set_thresholds("moles", min_recall={"melanoma": 0.9}, error_level=0.1, workspace=path)
    dcbm.export_model("moles@2", tmp_path / "moles.zip", workspace=path)
    dcbm.import_model(tmp_path / "moles.zip", workspace=tmp_path / "elsewhere")
    moved = dcbm.load("moles@1", workspace=tmp_path / "elsewhere")
    assert moved.predict(MOLE, inputs=SMALL).probabilities == pytest.approx(expected)
    before = load_dataset(open_workspace(path), "moles").inputs
    dcbm.erase("moles", subject="M0", workspace=path)
    assert load_dataset(open_workspace(path), "moles").inputs == {own: cells[2:] for own, cells in before.items()}


def test_a_changed_model_is_checked_against_production_with_its_inputs(moles, tmp_path):
    path = copy_of(moles, tmp_path)
    dcbm.promote(dcbm.set_thresholds("moles", error_level=0.2, workspace=path).model, workspace=path)
    assert dcbm.load("moles", workspace=path).version == 2


def test_an_input_joins_grades_and_several_readers(moles, tmp_path):
    write_graded_table(tmp_path)
    here = {"workspace": tmp_path / "workspace"}
    dcbm.import_dataset(tmp_path / "readings.csv", name="nodules", plan=tmp_path / "grades.yaml", **here)
    model = dcbm.load(dcbm.train("nodules", backbone=moles.backbone, epochs=4, hidden_dim=0, **here).model, **here)
    file = tmp_path / "nodules" / "000.png"
    small, large = (model.predict(file, inputs={"diameter_mm": size}).probabilities for size in (5, 20))
    assert large["5"] > small["5"]
    assert large["1"] < small["1"]
    assert len({own.label for own in model.predict_many(sorted(file.parent.iterdir())[:60])}) == 5
    scores = dcbm.evaluate("nodules@1", **here)
    assert (scores.kappa > 0.6, scores.inputs.given_share, scores.readers is None) == (True, 1, False)


def test_a_model_of_another_kind_says_that_it_takes_none(moles, tmp_path, caplog):
    path = copy_of(moles, tmp_path)
    model = dcbm.train("moles", backbone=moles.backbone, workspace=path, **QUICK).model
    assert "Only the default model takes inputs" in caplog.text
    assert dcbm.evaluate(model, workspace=path).inputs is None
    with pytest.raises(DCBMError, match="takes no inputs"):
        dcbm.load(model, workspace=path).predict(MOLE, inputs=LARGE)


def test_a_sweep_judges_its_trials_with_the_inputs(moles, tmp_path):
    store, scores = open_workspace(copy_of(moles, tmp_path)), []
    task = prepare_task(store, "moles", moles.backbone)
    for own in (task, replace(task, dataset=task.dataset.with_inputs([]))):
        sweep = Sweep(own, load_definition({"trials": 1, "selection": {"seeds": 1}, "train": {"epochs": 4}}))
        deque(steps(sweep))
        scores += [trial.scores["label_accuracy"] for trial in read_trials(store, sweep.id)]
    assert scores[0] > scores[1] + 0.05
