from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics
from support.tiny import CLASSES, TinyWorkspace, store_dataset
from typer.testing import CliRunner

import dcbm
from dcbm.cli.main import app
from dcbm.data.dataset import save_dataset
from dcbm.data.images import read_image
from dcbm.errors import DCBMError


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = TinyWorkspace(tmp_path_factory.mktemp("evaluation"))
    # Some wrong labels, so that there are errors to count.
    labels = np.where(np.arange(240) % 9 == 0, (workspace.dataset.labels + 1) % 4, workspace.dataset.labels)
    workspace.dataset = save_dataset(workspace.store, replace(workspace.dataset, labels=labels))
    workspace.train()
    return workspace


@pytest.fixture(scope="module")
def result(workspace):
    return dcbm.evaluate("tiny@1", workspace=workspace.path)


def test_scores_match_the_predictors_answers(workspace, result):
    dataset, predictor = workspace.dataset, dcbm.load("tiny@1", workspace=workspace.path)
    rows = dataset.rows_of("test")
    answers = predictor.predict_many(read_image(workspace.store, dataset.images[row]) for row in rows)
    truth, said = dataset.labels[rows], np.array([CLASSES.index(answer.label) for answer in answers])
    present = np.array([[concept.present for concept in answer.concepts] for answer in answers])
    assert result.label_accuracy == pytest.approx(metrics.accuracy_score(truth, said))
    assert result.label_accuracy < 1
    assert result.confusion_matrix == metrics.confusion_matrix(truth, said).tolist()
    assert [score.recall for score in result.classes] == pytest.approx(metrics.recall_score(truth, said, average=None))
    assert result.concept_accuracy == pytest.approx((present == dataset.concept_values[rows]).mean())
    assert result.js == pytest.approx(np.mean([answer.js for answer in answers]), abs=1e-5)
    assert [part.label_accuracy for part in result.slices] == pytest.approx(
        [(truth == said)[side::2].mean() for side in (0, 1)]
    )
    patients = len({dataset.subjects[row] for row in rows})
    cases = len({(dataset.subjects[row], dataset.labels[row]) for row in rows})
    assert (result.subjects.count, result.subjects.cases) == (patients, cases)
    assert f"Accuracy of {cases} cases, from {patients} subjects" in result._repr_html_()
    assert result.rectification.rows == (truth != said).sum()
    commonest = np.bincount(dataset.labels[dataset.rows_of("train")]).argmax()
    assert result.commonest.label_accuracy == pytest.approx((truth == commonest).mean())


def test_curves_run_from_no_concept_to_all(result):
    for curve in [*result.intervention.curves.values(), result.intervention.curve_with_mistakes]:
        assert (curve[0].concepts, curve[0].label_accuracy) == (0, pytest.approx(result.label_accuracy))
        assert (curve[-1].concepts, curve[-1].questions) == (5, 3)


def test_curves_are_the_same_when_the_rows_are_asked_about_in_parts(workspace, result, monkeypatch):
    monkeypatch.setattr("dcbm.evaluation.corrections.ROWS_AT_ONCE", 7)
    in_parts, whole = dcbm.evaluate("tiny@1", workspace=workspace.path).intervention, result.intervention
    for policy in ("expected-change", "least-certain"):
        assert in_parts.curves[policy] == whole.curves[policy]
    assert in_parts.curves["random"][-1] == whole.curves["random"][-1]


def test_another_dataset_is_matched_by_name(workspace, result):
    dataset = workspace.dataset.with_concepts(workspace.dataset.concepts[::-1])
    save_dataset(workspace.store, replace(dataset, name="mirrored", classes=CLASSES[::-1], labels=3 - dataset.labels))
    assert dcbm.evaluate("tiny@1", dataset="mirrored", workspace=workspace.path) == replace(
        result, dataset="mirrored@1"
    )
    save_dataset(workspace.store, replace(dataset, name="other", classes=["new", *CLASSES[1:]]))
    with pytest.raises(DCBMError, match="does not know: new"):
        dcbm.evaluate("tiny@1", dataset="other", workspace=workspace.path)


def test_test_rows_choose_nothing(workspace):
    dataset, test = workspace.dataset, workspace.dataset.splits == "test"
    values = np.where(test[:, None], -1, dataset.concept_values).astype(np.int8)
    save_dataset(workspace.store, replace(dataset, name="blind", labels=dataset.labels * ~test, concept_values=values))
    blind, seeing = (
        dcbm.load(model, workspace=workspace.path).bundle for model in (workspace.train("blind"), "tiny@1")
    )
    assert blind.manifest.summary == seeing.manifest.summary
    assert all(value.equal(seeing.model.state_dict()[name]) for name, value in blind.model.state_dict().items())


def test_new_images_of_training_subjects_are_left_out_unless_they_are_other_people(workspace):
    later = store_dataset(workspace.store, "later", rows=48, seed=9)
    everyone = save_dataset(workspace.store, replace(later, splits=np.full(48, "test")))
    scores = dcbm.evaluate("tiny@1", dataset="later", workspace=workspace.path)
    assert scores.rows == 24 and "24 of the 48 test rows" in scores.cautions[0]
    command = ["evaluate", "tiny@1", "--dataset", "later", "--other-subjects", "--workspace", str(workspace.path)]
    assert "on 48 test rows" in " ".join(CliRunner().invoke(app, command).stdout.split())

    save_dataset(workspace.store, replace(everyone, subjects=["SUBJECT 00"] * 48))
    with pytest.raises(DCBMError, match="--other-subjects"):
        dcbm.evaluate("tiny@1", dataset="later", workspace=workspace.path)
    with pytest.raises(DCBMError, match="another name"):
        dcbm.evaluate("tiny@1", other_subjects=True, workspace=workspace.path)


def test_training_images_under_another_name_are_left_out_even_of_other_people(workspace):
    save_dataset(workspace.store, replace(workspace.dataset, name="again", splits=np.full(240, "test")))
    assert dcbm.evaluate("tiny@1", dataset="again", other_subjects=True, workspace=workspace.path).rows == 120
