"""Thresholds, abstention, folds and cautions as users meet them, on a small dataset that the images do not settle."""

import csv
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import yaml
from support.command import dcbm_command
from support.reports import Page
from support.tiny import CONCEPTS, TinyWorkspace, picture

import dcbm
from dcbm.data.concepts import Concept
from dcbm.data.dataset import save_dataset
from dcbm.data.decoding import decode_image
from dcbm.data.images import read_image
from dcbm.errors import DCBMError
from dcbm.evaluation.scores import headlines
from dcbm.training.run import TrainingRun

MARKUP = "<b>[x](y)|z"


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """Red images are mostly ill, and a few others are. No image shows `fever`."""
    workspace, random = TinyWorkspace(tmp_path_factory.mktemp("decisions")), np.random.default_rng(7)
    tiny = workspace.dataset
    ill = random.random(240) < np.where(tiny.concept_values[:, 0], 0.75, 0.12)
    clinic = replace(
        tiny,
        name="clinic",
        classes=["well", "ill"],
        labels=ill.astype(np.int64),
        concepts=[*CONCEPTS, Concept("fever")],
        concept_values=np.column_stack([tiny.concept_values, random.random(240) < 0.2]).astype(np.int8),
        metadata={"site": [[MARKUP, "south"][row % 2] for row in range(240)]},
    )
    workspace.clinic = save_dataset(workspace.store, clinic)
    workspace.train_default("clinic")
    return workspace


def moved(workspace, *options):
    return dcbm_command("threshold", "clinic@1", *options, "--workspace", workspace.path, "--json").json["model"]


@pytest.fixture(scope="module")
def sensitive(workspace):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(TrainingRun, "advance", None)
        return moved(workspace, "--min-recall", "ill=0.95")


@pytest.fixture(scope="module")
def scores(workspace, sensitive):
    return dcbm.evaluate(sensitive, workspace=workspace.path)


def answers(workspace, model):
    images = (read_image(workspace.store, workspace.clinic.images[row]) for row in workspace.clinic.rows_of("test"))
    return dcbm.load(model, workspace=workspace.path).predict_many(images)


def test_a_moved_threshold_changes_labels_and_no_probability(workspace, sensitive):
    pairs = list(zip(answers(workspace, "clinic@1"), answers(workspace, sensitive), strict=True))
    assert all(before.probabilities == after.probabilities for before, after in pairs)
    assert any(after.threshold for _, after in pairs)
    for before, after in pairs:
        assert (after.label != before.label) == (after.threshold is not None)
        assert after.threshold is None or after.threshold <= after.probabilities["ill"] < 0.5


def test_the_terminal_and_the_table_say_that_a_threshold_chose(workspace, sensitive, tmp_path):
    row = workspace.clinic.rows_of("test")[[bool(one.threshold) for one in answers(workspace, sensitive)]][0]
    decode_image(read_image(workspace.store, workspace.clinic.images[row])).save(tmp_path / "a.bmp")  # another file
    shared = [sensitive, tmp_path / "a.bmp", "--workspace", workspace.path]
    assert "threshold" in dcbm_command("predict", *shared).out.splitlines()[0]
    assert "threshold" in dcbm_command("queue", sensitive, tmp_path, "--workspace", workspace.path).out
    dcbm_command("predict", *shared, "--output", tmp_path / "answers.csv")
    (line,) = csv.DictReader((tmp_path / "answers.csv").read_text("utf-8-sig").splitlines())
    assert (line["label"], 0 < float(line["threshold"]) < 0.5) == ("ill", True)


def test_too_few_cases_for_a_promise_are_counted(workspace):
    model = moved(workspace, "--min-recall", "ill=0.99", "--confidence", "0.95")
    said = dcbm.evaluate(model, workspace=workspace.path).cautions
    assert any("it takes 299 to promise 99% with 95% confidence" in caution for caution in said)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "Say what to change"), ({"min_recall": {"il": 0.9}}, "Did you mean 'ill'"), ({"error_level": 5}, "0.5")],
)
def test_a_bad_requirement_is_named(workspace, options, message):
    with pytest.raises(DCBMError, match=message):
        dcbm.set_thresholds("clinic@1", workspace=workspace.path, **options)


def test_it_hands_over_what_it_cannot_answer_within_its_level(workspace):
    model = moved(workspace, "--error-level", "0.1")
    plain, careful = (dcbm.evaluate(each, split="val", workspace=workspace.path) for each in ("clinic@1", model))
    assert max(plain.abstention.first.errors_by_class.values()) > 0.12
    for part in (careful.abstention.first, careful.abstention.corrected):
        assert max(part.errors_by_class.values()) <= 0.12
    assert {(one.abstains, len(one.candidates)) for one in answers(workspace, model)} == {(True, 2), (False, 1)}


def test_an_unfamiliar_image_abstains_without_any_level(workspace):
    from PIL import Image

    answer = dcbm.load("clinic@1", workspace=workspace.path).predict(Image.new("RGB", (32, 32), "yellow"))
    assert (answer.unfamiliar, answer.abstains, sorted(answer.candidates)) == (True, True, ["ill", "well"])


def test_a_concept_that_no_image_shows_is_marked(workspace, scores):
    model = dcbm.load("clinic@1", workspace=workspace.path)
    answer = model.predict(picture(seed=999))
    assert {one.name: one.unseen for one in answer.concepts if one.unseen} == {"fever": "guessed"}
    told = model.intervene(answer, {"fever": True}).concepts[-1]
    assert (told.present, told.doubted) == (True, False)
    assert any("fever" in caution for caution in scores.cautions)


def test_folds_score_every_row_once_and_narrow_the_intervals(workspace, sensitive, scores):
    folded = dcbm.evaluate(sensitive, folds=3, workspace=workspace.path)
    assert (folded.rows, folded.folds, np.sum(folded.confusion_matrix)) == (240, 3, 240)
    assert np.ptp(folded.intervals["label_accuracy"]) < 0.7 * np.ptp(scores.intervals["label_accuracy"])
    assert folded.classes[1].recall >= 0.9
    assert any("--folds 5" in caution for caution in scores.cautions)
    assert not any("--folds 5" in caution for caution in folded.cautions)


def test_the_operating_curve_is_scikit_learns(workspace, sensitive, scores):
    from sklearn.metrics import roc_curve

    clinic, rows = workspace.clinic, workspace.clinic.rows_of("test")
    truth, ill = clinic.labels[rows], [clinic.subjects[row] for row in rows if clinic.labels[row]]
    weights = [1 / ill.count(clinic.subjects[row]) if clinic.labels[row] else 1 for row in rows]
    chances = [one.probabilities["ill"] for one in answers(workspace, sensitive)]
    alarms, found, _ = roc_curve(truth, chances, sample_weight=weights, drop_intermediate=False)
    (curve,) = scores.operating_points
    assert len(curve.points) == truth.sum()
    for point in curve.points:
        assert 1 - point.specificity == pytest.approx(alarms[found >= point.sensitivity - 1e-9].min())


def test_every_output_has_the_same_cautions(workspace, sensitive, scores, tmp_path):
    shared = [sensitive, "--workspace", workspace.path]
    assert len(scores.cautions) >= 3
    assert dcbm_command("evaluate", *shared, "--json").json["cautions"] == scores.cautions
    printed = dcbm_command("evaluate", *shared).out.splitlines()
    assert [line.removeprefix("Caution: ") for line in printed if line.startswith("Caution: ")] == scores.cautions
    for name in ("report.html", "card.md"):
        assert dcbm_command("report", *shared, "--seeds", 1, "-o", tmp_path / name).code == 0
    for text in (Page(tmp_path / "report.html").text["summary"], (tmp_path / "card.md").read_text().replace("\\", "")):
        assert all(caution.replace("`", "") in text.replace("`", "") for caution in scores.cautions)  # set as code


def test_the_card_has_front_matter_and_keeps_users_text_as_text(workspace, sensitive, scores, tmp_path):
    from huggingface_hub import ModelCard
    from markdown_it import MarkdownIt

    use = "Triage only.\n\n# Not for <script>children</script>"
    card = dcbm.write_report(sensitive, card=True, intended_use=use, output=tmp_path, workspace=workspace.path)
    loaded = ModelCard.load(card.path)
    results = {result.metric_type: result.metric_value for result in loaded.data.eval_results}
    assert results["accuracy"] == pytest.approx(scores.label_accuracy, abs=1e-4)
    assert yaml.safe_load(loaded.data.to_yaml())["pipeline_tag"] == "image-classification"
    assert card.sections == ["Intended use", "Cautions", "Data", "Scores", "Slices", "Operating point"]
    html = MarkdownIt().enable("table").render(loaded.text)
    assert "<p># Not for &lt;script&gt;children&lt;/script&gt;</p>" in html
    assert "<td>&lt;b&gt;[x](y)|z</td>" in html


def test_no_legend_lies_on_a_chart(workspace, sensitive, tmp_path, monkeypatch):
    from matplotlib.figure import Figure

    overlaps, save = [], Figure.savefig

    def measured(figure, *arguments, **options):
        figure.draw_without_rendering()
        for legend in filter(None, [*figure.legends, *(axes.get_legend() for axes in figure.axes)]):
            overlaps.append(any(legend.get_window_extent().overlaps(axes.bbox) for axes in figure.axes))
        save(figure, *arguments, **options)

    monkeypatch.setattr(Figure, "savefig", measured)
    dcbm.write_report(sensitive, seeds=1, output=tmp_path, workspace=workspace.path)
    assert len(overlaps) >= 3
    assert not any(overlaps)


def test_balance_is_not_called_a_required_recall(workspace, tmp_path):
    model = workspace.train_default("clinic", name="balanced", balance_classes=True)
    card = dcbm.write_report(model, card=True, output=tmp_path, workspace=workspace.path).path
    rule = Path(card).read_text().partition("## Operating point")[2]
    assert "So that every class counts alike" in rule
    assert "is required" not in rule


@pytest.fixture(scope="module")
def uneven(workspace):
    """In each split, all the red images of the ill are one patient's. Those are the ones that a model finds."""
    clinic = workspace.clinic
    obvious = (clinic.labels == 1) & (clinic.concept_values[:, 0] == 1)
    subjects = [split if obvious[row] else f"patient {row}" for row, split in enumerate(clinic.splits.tolist())]
    save_dataset(workspace.store, replace(clinic, name="uneven", subjects=subjects))
    return workspace.train_default("uneven", cross_fit=0), obvious


def test_an_evaluation_weighs_each_subject_once_in_a_recall(workspace, uneven):
    (model, obvious), rows = uneven, workspace.clinic.rows_of("test")
    found = np.array([one.label == "ill" for one in answers(workspace, model)])
    by_patient = [found[obvious[rows]].mean(), *found[(workspace.clinic.labels[rows] == 1) & ~obvious[rows]]]
    scores = dcbm.evaluate(model, workspace=workspace.path)
    ill = scores.classes[1]
    assert (ill.cases, ill.case_recall) == (len(by_patient), pytest.approx(np.mean(by_patient)))
    assert ill.case_recall < ill.recall - 0.2
    assert scores.abstention.first.errors_by_class["ill"] == pytest.approx(1 - ill.case_recall)
    (line,) = (line for line in headlines(scores) if line.title == "Sensitivity: ill")
    assert line.interval[0] <= line.value == ill.case_recall


def test_a_promotion_weighs_each_subject_once_in_a_recall(workspace, uneven):
    model, place = uneven[0], {"workspace": workspace.path}
    ill = dcbm.evaluate(model, split="val", **place).classes[1]
    asked = {"ill": (ill.recall + ill.case_recall) / 2}
    assert ill.case_recall < asked["ill"] < ill.recall
    overruled = dcbm.promote(model, min_recall=asked, force=True, **place).overruled
    assert any(f"it finds {ill.case_recall:.1%} of {ill.cases} cases of 'ill'" in reason for reason in overruled)
    moved = dcbm.set_thresholds(model, min_recall=asked, **place).model
    assert not any("its recall must be" in one for one in dcbm.promote(moved, force=True, **place).overruled)


def test_a_model_of_shuffled_labels_is_not_promoted(workspace):
    labels = np.random.default_rng(1).permutation(workspace.clinic.labels)
    save_dataset(workspace.store, replace(workspace.clinic, name="shuffled", labels=labels))
    model = workspace.train_default("shuffled")
    refused = dcbm_command("promote", model, "--workspace", workspace.path)
    assert refused.code == 3
    assert "not shown to be better than guessing" in refused.err
    assert "guessing" in dcbm.promote(model, force=True, workspace=workspace.path).overruled[0]
    assert not dcbm.promote("clinic@1", workspace=workspace.path).overruled
