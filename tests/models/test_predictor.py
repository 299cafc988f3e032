import io
from unittest.mock import patch

import pytest
from PIL import Image
from support.tiny import TinyWorkspace, picture

import dcbm
from dcbm.errors import DCBMError, StaleStateError

BARRED = picture("red", bar=True, seed=999)


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return TinyWorkspace(tmp_path_factory.mktemp("predictor"))


@pytest.fixture(scope="module")
def predictor(workspace):
    with patch("dcbm.method.paper.decoupling._MAX_STEPS", 10):
        return dcbm.load(workspace.train(epochs=20, decoupler="auto"), workspace=workspace.path)


def present(prediction):
    return {concept.name for concept in prediction.concepts if concept.present}


def test_a_prediction_names_its_label_and_concepts(predictor):
    answer = predictor.predict(BARRED)
    assert (answer.label, present(answer), answer.explained) == ("red barred", {"colour=red", "bar"}, True)
    assert next(iter(answer.probabilities)) == "red barred"
    assert sum(answer.probabilities.values()) == pytest.approx(1)
    assert max(answer.concepts[3:], key=lambda concept: concept.contribution).name == "bar"


def test_a_path_bytes_and_a_pil_image_give_one_answer_alone_or_in_a_batch(predictor, tmp_path):
    (tmp_path / "a.png").write_bytes(BARRED)
    alone = predictor.predict(BARRED)
    assert predictor.predict(tmp_path / "a.png") == predictor.predict(Image.open(io.BytesIO(BARRED))) == alone
    among = predictor.predict_many([picture("blue")] * 17 + [BARRED, picture("green")])[17]
    assert among.probabilities == pytest.approx(alone.probabilities, abs=1e-5)


def test_corrections_move_the_label(predictor):
    answer = predictor.predict(BARRED)
    assert predictor.intervene(answer, {"bar": False}).label == "red plain"
    green = predictor.intervene(BARRED, {"colour": "Green"})
    assert (green.label, present(green), green.state) == ("green", {"colour=green", "bar"}, answer.state)
    assert predictor.intervene(answer, {"colour=red": False, "colour=blue": "no"}) == green


def test_confirming_changes_nothing_and_uses_up_the_suggestions(predictor):
    answer = predictor.predict(BARRED)
    truth, told = {"colour": "red", "bar": True, "dot": False}, {}
    confirmed = answer
    while confirmed.suggestion:
        assert confirmed.suggestion not in told
        told[confirmed.suggestion] = truth[confirmed.suggestion]
        confirmed = predictor.intervene(answer, told)
        assert confirmed.probabilities == answer.probabilities
    assert told == truth


def test_rectification_suspects_the_concept_that_separates_the_labels(predictor):
    result = predictor.rectify(BARRED, "red plain", {"dot": False})
    assert result.suspects[0].name == "bar"
    assert result.suspects[0].after < result.suspects[0].before
    assert "dot" not in [suspect.name for suspect in result.suspects]


def test_a_strange_image_is_unfamiliar_also_after_a_correction(predictor):
    answer = predictor.predict(Image.effect_noise((32, 32), 200))
    assert answer.unfamiliar
    assert predictor.intervene(answer, {"bar": True}).unfamiliar
    assert sum(each.unfamiliar for each in predictor.predict_many(picture(seed=seed) for seed in range(500, 520))) < 4


@pytest.mark.parametrize(
    ("corrections", "message"),
    [
        ({"baar": True}, "Did you mean 'bar'"),
        ({"colour": "gren"}, "Did you mean 'green'"),
        ({"bar": "perhaps"}, "takes true or false"),
        ({"colour": "red", "colour=blue": True}, "cannot be both"),
        ({"colour=red": 0, "colour=green": 0, "colour=blue": 0}, "one must be true"),
    ],
)
def test_a_bad_correction_is_named(predictor, corrections, message):
    with pytest.raises(DCBMError, match=message):
        predictor.intervene(BARRED, corrections)


def test_an_unknown_label_and_a_missing_image_are_named(predictor):
    with pytest.raises(DCBMError, match="Did you mean 'green'"):
        predictor.rectify(BARRED, "Gren")
    with pytest.raises(DCBMError, match=r"nowhere\.png"):
        predictor.predict("nowhere.png")


def test_a_state_belongs_to_its_version(workspace, predictor):
    answer = predictor.predict(BARRED)
    with pytest.raises(StaleStateError, match="Predict again"):
        dcbm.load(workspace.train(epochs=1), workspace=workspace.path).intervene(answer, {})
    for state in ("", "é", answer.state[:-8], answer.state[:40] + "AAAA" + answer.state[44:]):
        with pytest.raises(DCBMError, match="malformed"):
            predictor.intervene_state(state, {})
