"""The default model as users meet it. In `twins`, no concept tells the two red classes apart."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logit
from support.command import dcbm_command
from support.tiny import CONCEPTS, TinyWorkspace, picture

import dcbm
from dcbm.data.dataset import load_dataset, save_dataset
from dcbm.data.images import read_image
from dcbm.errors import DCBMError, PromotionRefusedError
from dcbm.training.requirements import cases_by_class
from dcbm.training.settings import train_config

BARRED, BLUE = picture("red", bar=True, seed=999), picture("blue", seed=999)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    workspace = TinyWorkspace(tmp_path_factory.mktemp("default"))
    without_bar = workspace.dataset.with_concepts([concept for concept in CONCEPTS if concept.name != "bar"])
    save_dataset(workspace.store, replace(without_bar, name="twins"))
    return workspace


@pytest.fixture(scope="module")
def whole(workspace):
    return dcbm.load(workspace.train_default(), workspace=workspace.path)


@pytest.fixture(scope="module")
def twins(workspace):
    return dcbm.load(workspace.train_default("twins"), workspace=workspace.path)


def test_values_that_settle_the_label_explain_it(whole):
    answer = whole.predict(BARRED)
    assert (answer.label, answer.explained, answer.alike, answer.leakage) == ("red barred", True, [], None)
    assert answer.concept_support > 0.9
    assert answer.explanation.startswith("These concepts give red barred. The chance that an expert would confirm")
    assert answer.confirmation >= 0.8
    assert max(answer.concepts[3:], key=lambda concept: concept.contribution).name == "bar"


def test_values_that_two_classes_share_do_not(twins):
    answer = twins.predict(BARRED)
    assert (answer.label, answer.explained, answer.alike) == ("red barred", False, ["red plain"])
    assert answer.concept_support == pytest.approx(0.5, abs=0.1)
    assert answer.explanation.startswith("These concepts do not clearly separate red barred from red plain.")
    assert answer.confirmation < 0.2
    assert answer.log_odds.concepts == pytest.approx(logit(answer.concept_support), abs=1e-3)
    assert answer.log_odds.concepts + answer.log_odds.rest == pytest.approx(
        logit(answer.probabilities["red barred"]), abs=0.02
    )
    assert answer.suggestion is None
    assert twins.predict(BLUE).explained


def test_a_head_that_reads_logits_shows_its_leakage_and_refuses_a_confidence(workspace):
    leaky = dcbm.load(workspace.train("twins", name="leaky", beta=3, epochs=20), workspace=workspace.path)
    answer = leaky.predict(BARRED)
    assert (answer.explained, answer.concept_support) == (True, None)
    assert answer.leakage > 0.1
    assert f"leakage is {100 * answer.leakage:.0f} points" in answer.explanation
    with pytest.raises(DCBMError, match="takes every answer as certain"):
        leaky.intervene(answer, {"dot": True}, {"dot": 0.8})


def test_an_answer_counts_as_far_as_the_expert_is_sure(whole):
    answer = whole.predict(BARRED)
    coin, unsure, usual, certain = (
        whole.intervene(answer, {"bar": False}, confidence)
        for confidence in ({"bar": 0.5}, {"bar": 0.7}, None, {"bar": 1})
    )
    chances = [each.probabilities["red plain"] for each in (answer, coin, unsure, usual, certain)]
    assert chances[0] == pytest.approx(chances[1], abs=1e-5)
    assert chances[1] < chances[2] < chances[3] < chances[4]
    assert certain.label == "red plain"
    assert [(each.concepts[3].present, each.concepts[3].doubted) for each in (unsure, certain)] == [
        (False, True),
        (False, False),
    ]


@pytest.mark.parametrize(
    ("confidence", "message"),
    [
        ({"baar": 0.9}, "Did you mean 'bar'"),
        ({"bar": 90}, "from 0 to 1"),
        ({"bar": float("nan")}, "from 0 to 1"),
        ({"dot": 0.9}, "no answer"),
        ({"colour": 0.9, "colour=red": 0.8}, "two confidences"),
    ],
)
def test_a_bad_confidence_is_named(whole, confidence, message):
    with pytest.raises(DCBMError, match=message):
        whole.intervene(BARRED, {"bar": True, "colour": "red"}, confidence)


def test_the_label_points_to_the_concept_that_separates_it(whole):
    result = whole.rectify(BARRED, "red plain")
    assert result.suspects[0].name == "bar"
    assert result.suspects[0].after < result.suspects[0].before


def test_views_of_one_case_get_one_answer_that_takes_corrections(whole):
    views = [BARRED, picture("red", seed=5), picture("red", seed=6)]
    case, each = whole.predict(views), whole.predict_many(views)
    odds = [np.log(one.probabilities["red plain"] / one.probabilities["red barred"]) for one in (case, *each)]
    assert odds[0] == pytest.approx(np.mean(odds[1:]), abs=1e-3)
    assert whole.predict([BARRED, BARRED]).probabilities == pytest.approx(each[0].probabilities, abs=1e-5)
    assert whole.intervene(case, {"bar": True}) == whole.intervene(views, {"bar": True})
    with pytest.raises(DCBMError, match="at least one image"):
        whole.predict([])


def test_the_commands_say_it_in_words(workspace, twins, whole, tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.png").write_bytes(BARRED)
    shared = ["twins@1", tmp_path / "a.png", "--workspace", workspace.path]
    printed = dcbm_command("predict", *shared, tmp_path / "b.png", "--case").out
    assert "One case in 2 views: red barred" in printed
    assert "do not clearly separate" in printed
    assert "No question is worth asking" in printed
    printed = dcbm_command("intervene", "tiny@1", *shared[1:], "--set", "bar=no", "--confidence", "bar=1", "--json")
    assert printed.json["label"] == "red plain"


def test_the_gap_shows_the_trait_that_no_concept_names(workspace, twins, whole, tmp_path):
    (gap,) = dcbm.concept_gaps("twins@1", output=tmp_path / "gaps", workspace=workspace.path)
    dataset = workspace.dataset
    assert [side.classes for side in gap.sides] == [["red barred"], ["red plain"]]
    rows = [[dataset.images.index(image.image) for image in side.images] for side in gap.sides]
    assert [set(dataset.concept_values[own, 3]) for own in rows] == [{1}, {0}]
    assert "test" not in dataset.splits[rows]
    assert gap.would_explain == pytest.approx((dataset.labels[dataset.splits != "test"] < 2).mean())
    assert len(list((tmp_path / "gaps").glob("1[ab]/*.jpg"))) == 12
    assert dcbm.concept_gaps("tiny@1", workspace=workspace.path) == []


def test_the_report_holds_the_gaps_pictures_only_if_asked(workspace, twins, tmp_path):
    for pictures in (False, True):
        dcbm.write_report("twins@1", output=tmp_path / "r.html", seeds=1, pictures=pictures, workspace=workspace.path)
        page = (tmp_path / "r.html").read_text()
        assert "cannot tell red barred from red plain" in page
        assert page.count("data:image/jpeg") == 12 * pictures


@pytest.fixture(scope="module")
def memorised(workspace):
    """Random labels, which a model can only learn by heart."""
    labels = np.random.default_rng(0).integers(4, size=240)
    save_dataset(workspace.store, replace(workspace.dataset, name="random", labels=labels))
    settings = {"correction_noise": 0, "correction_blend": 0, "learning_rate": 0.02, "epochs": 15, "calibrate": False}
    return workspace.train_default("random", **settings)


def test_no_validation_score_comes_from_a_model_that_trained_on_the_row(workspace, memorised):
    predictor, dataset = dcbm.load(memorised, workspace=workspace.path), load_dataset(workspace.store, "random")
    rows, summary = dataset.rows_of("val"), predictor.bundle.manifest.summary
    answers = predictor.predict_many(read_image(workspace.store, dataset.images[row]) for row in rows)
    by_heart = np.mean(
        [answer.label == dataset.classes[label] for answer, label in zip(answers, dataset.labels[rows], strict=True)]
    )
    assert by_heart > 0.5
    assert dcbm.evaluate(memorised, split="val", workspace=workspace.path).label_accuracy < 0.42
    assert (summary.validation_rows, summary.validation.label_accuracy < 0.36) == (180, True)
    cases = cases_by_class(dataset, np.flatnonzero(dataset.splits != "test"))[2]
    with pytest.raises(PromotionRefusedError, match=f"of {cases} cases of 'green'"):
        dcbm.promote(memorised, min_recall={"green": 0.5}, workspace=workspace.path)


def test_a_cross_fitted_candidate_is_compared_with_a_cross_fitted_production(workspace, whole):
    dcbm.promote("tiny@1", workspace=workspace.path)
    with pytest.raises(PromotionRefusedError, match=r"clearly worse than tiny@1: .* on 180 validation rows"):
        workspace.train_default(epochs=1, learning_rate=1e-9, promote=True)


def test_fine_tuning_takes_the_one_split(workspace):
    tuned = dcbm.load(workspace.train_default(name="tuned", finetune=1, epochs=2), workspace=workspace.path)
    assert (tuned.bundle.manifest.choices.folds, tuned.bundle.manifest.summary.validation_rows) == (0, 60)
    assert tuned.predict(BLUE).concept_support is not None


def test_error_rates_come_from_two_readers(workspace, tmp_path):
    one = ["image,colour,bar", *(f"{row}.png,red,yes" for row in range(9))]
    other = ["image,colour,bar", *(f"{row}.png,{'Blue' if row < 4 else 'RED'},1" for row in reversed(range(9)))]
    for name, lines in {"one": one, "other": other, "both": one + other[1:]}.items():
        (tmp_path / f"{name}.csv").write_text("\n".join(lines))
    rates = {"colour": 0.45, "bar": 0.05}
    assert train_config({"readers": f"{tmp_path}/one.csv,{tmp_path}/other.csv"}).error_rates == rates
    model = dcbm.load(
        workspace.train_default(name="read", readers=tmp_path / "both.csv", epochs=1), workspace=workspace.path
    )
    assert model.bundle.model.error_rates.tolist() == pytest.approx([0.45, 0.05, 0.04])
    with pytest.raises(DCBMError, match="no image has answers from two readers"):
        train_config({"readers": tmp_path / "one.csv"})
    with pytest.raises(DCBMError, match="Did you mean 'colour'"):
        workspace.train_default(error_rates={"color": 0.1})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"head": "values", "decoupler": "none"}, "decoupler is a setting of a head that reads logits"),
        ({"method": "joint", "error_rate": 0.1}, "error_rate is a setting of a head that reads values"),
        ({"method": "joint", "head": "values"}, "no head that reads values"),
        ({"cross_fit": 5, "finetune": 1}, "finetune or refit"),
        ({"cross_fit": 1}, "from 2 to 20"),
    ],
)
def test_settings_that_do_not_go_together_are_named(settings, message):
    with pytest.raises(DCBMError, match=message):
        train_config(settings)
