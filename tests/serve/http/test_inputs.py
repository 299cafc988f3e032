"""Inputs over HTTP, and their way through a review into the next dataset."""

import base64
import csv

import httpx
import pytest
from support.service import copy_of, local_service
from support.tiny import picture

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.errors import DCBMError
from dcbm.store.workspace import open_workspace

pytestmark = pytest.mark.slow

MOLE = picture("red", seed=999)
LARGE, SMALL = {"size_mm": 13.25, "site": "back"}, {"size_mm": 3, "site": "arm"}


@pytest.fixture(scope="module")
def path(moles, tmp_path_factory):
    return copy_of(moles, tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def url(path):
    with local_service(path) as url:
        yield url


@pytest.fixture
def client(url):
    with dcbm.Client(url, "moles") as client:
        yield client


def test_the_service_answers_as_the_model_does(client, moles):
    assert [(own.name, own.values) for own in client.describe().inputs] == [
        ("size_mm", None),
        ("site", ["arm", "back", "leg"]),
    ]
    first, told = client.predict(MOLE, inputs=SMALL), {"dots": 7}
    for answer, concepts, given in [
        (first, {}, SMALL),
        (client.predict([MOLE, MOLE], inputs=SMALL), {}, SMALL),
        (client.intervene(first, told), told, SMALL),
        (client.intervene(first, told, inputs=LARGE), told, LARGE),
        *zip(client.predict_many([MOLE] * 3, inputs=[LARGE, {}, SMALL]), [{}] * 3, [LARGE, {}, SMALL], strict=True),
    ]:
        expected = moles.model.intervene(MOLE, concepts, inputs=given)
        assert answer.probabilities == pytest.approx(expected.probabilities, abs=1e-4)
        assert [own.effect for own in answer.inputs] == [own.effect for own in expected.inputs]
    assert not client.rectify(first, "melanoma").reached


def test_json_takes_them_and_a_bad_one_costs_only_its_own_image(url, client):
    image, route = base64.b64encode(MOLE).decode(), f"{url}/v1/models/moles/predict"
    assert httpx.post(route, json={"image": image, "inputs": SMALL}).json()["label"] == "nevus"
    batch = httpx.post(f"{route}-batch", json={"images": [image] * 2, "inputs": [{"site": "nose"}, LARGE]}).json()
    assert "takes one of" in str(batch["results"][0]["error"])
    assert batch["results"][1]["prediction"]["label"] == "melanoma"
    assert httpx.post(f"{route}-batch", json={"images": [image] * 2, "inputs": [LARGE]}).status_code == 422
    for text in ("size_mm=3", "[1]", '{"size_mm": NaN}', '{"size_mm": 1e400}', '{"size_mm": true}', '{"age": 3}'):
        assert httpx.post(route, files={"image": MOLE}, data={"inputs": text}).status_code == 422, text
    with pytest.raises(DCBMError, match="plain number"):
        client.save_review(MOLE, "nevus", reviewer="A", inputs={"size_mm": "large"})


def test_a_review_keeps_them_for_the_export_and_the_next_dataset(client, path, tmp_path):
    client.save_review(MOLE, "nevus", {"dots": 7}, reviewer="A", case_id="new", inputs=SMALL)
    review = client.save_review(MOLE, "melanoma", {"dots": 7}, reviewer="A", case_id="new", inputs=LARGE, replace=True)
    assert (review.inputs, review.concepts) == (LARGE, {"dots": "5 and over"})
    dcbm.export_reviews("moles", tmp_path / "reviews.csv", workspace=path)
    with (tmp_path / "reviews.csv").open() as file:
        assert [(row["input:size_mm"], row["input:site"]) for row in csv.DictReader(file)] == [("13.25", "back")]
    dcbm.merge_reviews("moles", workspace=path)
    merged = load_dataset(open_workspace(path), "moles@2")
    assert {own.name: cells[240:] for own, cells in merged.inputs.items()} == {"size_mm": [13.25], "site": ["back"]}
