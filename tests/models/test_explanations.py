"""When an answer is called explained, and what its sentence says. The models take vectors."""

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet
from starlette.testclient import TestClient
from support.command import dcbm_command
from support.service import application, total

import dcbm

# The features say whether a leaf has a spot, a rim and an age, and how it is tinted. Nothing shows its scent.
SPOTTED, FAINTLY_SPOTTED, OLD = [1.0, -1, -1, 0], [0.0, -1, -1, 0], [-1.0, 1, 1, 0]
STRANGE = [8.0, -1, -1, 0]


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    """A spot means rust. Without one a rim means scorch or age, which no concept tells apart; the rest are sound."""
    path, random = tmp_path_factory.mktemp("explanations"), np.random.default_rng(0)
    spot, rim, old, scent = random.random((4, 900)) < 0.5
    labels = np.where(spot, "rust", np.where(rim, np.where(old, "aged", "scorch"), "sound"))
    tints = random.integers(3, size=900)
    features = random.normal(np.stack([2 * spot - 1, 2 * rim - 1, 2 * old - 1, tints - 1], 1), [0.6, 0.2, 0.2, 0.5])
    table = {
        "label": labels,
        "spot": spot,
        "rim": rim,
        "scent": scent,
        "tint": np.array(["pale", "mid", "dark"])[tints],
    }
    dcbm.import_dataset(pa.table(table), features=features, name="leaves", workspace=path)
    dcbm.train("leaves", hidden_dim=0, promote=True, workspace=path)
    return path


@pytest.fixture(scope="module")
def model(workspace):
    return dcbm.load("leaves", workspace=workspace)


def concept(answer, name):
    return next(each for each in answer.concepts if each.name == name)


def test_coin_flip_concepts_do_not_explain_a_common_class(tmp_path):
    random = np.random.default_rng(0)
    rare = random.random(1000) < 0.13
    table = {"label": np.where(rare, "malignant", "benign")} | {name: random.random(1000) < 0.5 for name in "abcd"}
    features = random.normal(rare[:, None], 1, (1000, 6))
    dcbm.import_dataset(pa.table(table), features=features, name="coins", workspace=tmp_path)
    trained = dcbm.train("coins", hidden_dim=0, workspace=tmp_path)
    assert trained.summary.explained_share < 0.02
    assert dcbm.evaluate(trained.model, workspace=tmp_path).explained_share < 0.02
    answer = dcbm.load(trained.model, workspace=tmp_path).predict(features[~rare][0])
    assert (answer.label, answer.explained, answer.concept_support > 0.8) == ("benign", False, True)
    assert answer.explanation.startswith("These concepts do not clearly separate benign from malignant.")


def test_a_doubtful_concept_is_named_and_an_experts_answer_settles_it(model):
    answer = model.predict(FAINTLY_SPOTTED)
    assert (answer.explained, answer.hangs_on, answer.concept_support > 0.9) == (False, "spot", True)
    assert answer.explanation == (
        f"The model is unsure of spot. The chance that the true concepts settle {answer.label} is "
        f"{answer.confirmation:.0%}."
    )
    assert answer.confirmation == pytest.approx(answer.probabilities[answer.label], abs=0.1)
    assert model.intervene(answer, {"spot": True}).explanation.startswith("These concepts give rust.")
    unsure = model.intervene(answer, {"spot": True}, {"spot": 0.6})
    assert unsure.explanation.startswith("The answer given for spot could be mistaken.")


def test_classes_that_share_their_concepts_are_named(model):
    answer = model.predict(OLD)
    assert (answer.label, answer.explained) == ("aged", False)
    assert answer.explanation.startswith("These concepts do not clearly separate aged from scorch.")


def test_concepts_that_point_elsewhere_are_said_to(model):
    answer = model.intervene(OLD, {"rim": False})
    assert (answer.label, answer.explained, concept(answer, "rim").doubted) == ("aged", False, True)
    assert answer.explanation.startswith("These concepts point to sound")


def test_values_that_do_not_give_the_label_are_never_said_to(model):
    answer = model.intervene([1.8, -1, -1, 0], {"spot": False})
    assert (answer.label, concept(answer, "spot").present, answer.concept_support < 0.1) == ("rust", False, True)
    assert answer.explanation.startswith("The values shown give rust")
    assert "the model doubts the answer given for spot" in answer.explanation


def test_an_unfamiliar_image_is_never_explained(model):
    assert model.predict(SPOTTED).explained
    first = model.predict(STRANGE)
    for answer in (first, model.intervene(first, {"spot": True}, {"spot": 1})):
        assert answer.unfamiliar
        assert (answer.explained, answer.confirmation, answer.hangs_on) == (False, None, None)
    fitted = model.bundle.model
    encoding = fitted.encode(torch.tensor([STRANGE]))
    assert fitted.confirm(encoding, fitted.answer(encoding)).explained, "only its strangeness is in the way"


def test_an_expert_is_not_doubted_on_what_the_model_cannot_see(model):
    first = model.predict(SPOTTED)
    guess = concept(first, "scent")
    told = concept(model.intervene(first, {"scent": not guess.present}, {"scent": 0.5}), "scent")
    assert (told.unseen, told.present, told.doubted) == ("guessed", not guess.present, False)


@pytest.mark.parametrize(("name", "value"), [("spot", True), ("spot", False), ("tint=mid", True), ("tint=mid", False)])
@pytest.mark.parametrize("confidence", [0, 0.4])
def test_an_answer_is_shown_as_given_and_never_counts_against_itself(model, name, value, confidence):
    first = model.predict(FAINTLY_SPOTTED)
    before, after = concept(first, name), concept(model.intervene(first, {name: value}, {name: confidence}), name)
    assert after.present == value
    assert (after.probability - before.probability) * (1 if value else -1) > -1e-5


def test_the_confirmed_share_has_an_interval_wherever_it_is_shown(workspace, model, tmp_path):
    scores, summary = dcbm.evaluate("leaves", workspace=workspace), model.bundle.manifest.summary
    low, high = scores.intervals["confirmed_share"]
    assert 0.8 < low < scores.confirmed_share <= high
    assert summary.confirmed_interval[0] < summary.confirmed_share < summary.confirmed_interval[1]
    dcbm.write_report("leaves", output=tmp_path / "r.html", seeds=1, workspace=workspace)
    dcbm.write_report("leaves", output=tmp_path / "r.md", card=True, workspace=workspace)
    printed = dcbm_command("evaluate", "leaves", "--workspace", workspace).out
    for text in (printed, (tmp_path / "r.html").read_text(), (tmp_path / "r.md").read_text()):
        assert f"{100 * low:.1f} to {high:.1%}" in text.rpartition("Confirmed explanations")[2][:250]
    printed = dcbm_command("threshold", "leaves", "--error-level", 0.2, "--workspace", workspace).out
    assert f"{summary.confirmed_share:.1%} ({100 * summary.confirmed_interval[0]:.1f} to" in printed


def test_a_concept_that_follows_from_the_class_is_a_caution_and_stays_seen(workspace, model):
    scores = dcbm.evaluate("leaves", workspace=workspace)
    assert (scores.following_class, concept(model.predict(SPOTTED), "spot").unseen) == (["spot"], None)
    assert any("the class largely gives away spot." in caution for caution in scores.cautions)


def test_tables_and_the_queue_say_what_an_answer_hangs_on(workspace, model, tmp_path):
    (folder := tmp_path / "new").mkdir()
    for name, vector in {"faint": FAINTLY_SPOTTED, "plain": SPOTTED}.items():
        np.save(folder / f"{name}.npy", vector)
    faint = model.predict(FAINTLY_SPOTTED)
    for command in ("predict", "queue"):
        arguments = [command, "leaves", folder, "--workspace", workspace]
        assert "spot" in next(line for line in dcbm_command(*arguments).out.splitlines() if "faint" in line)
        dcbm_command(*arguments, "--output", tmp_path / f"{command}.parquet")
        first = parquet.read_table(tmp_path / f"{command}.parquet").to_pylist()[0]
        assert (first["confirmation"], first["hangs_on"]) == (faint.confirmation, "spot")
    assert first["unexplained"] == pytest.approx(1 - faint.confirmation / 2)


def test_the_service_counts_confirmations(workspace, model):
    with TestClient(application(workspace)) as http:
        for vector in (SPOTTED, FAINTLY_SPOTTED, STRANGE):
            http.post("/v1/models/leaves/predict", json={"image": vector}).raise_for_status()
        text, described = http.get("/metrics").text, http.get("/v1/models/leaves").json()
    assert total(text, "dcbm_unexplained_total") == total(text, "dcbm_confirmation_count") == 2
    assert (
        total(text, "dcbm_confirmation_bucket", le="0.795") == total(text, "dcbm_hangs_on_total", concept="spot") == 1
    )
    confirmed = model.bundle.manifest.summary.confirmed_share
    assert total(text, "dcbm_validation_confirmed_ratio") == described["validation"]["confirmed_share"] == confirmed
