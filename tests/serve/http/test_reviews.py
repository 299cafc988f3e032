"""The routes for reviews and samples, on one replica without Ray."""

import io
import json

import pytest
from PIL import Image
from starlette.testclient import TestClient
from support.reviewing import files_in, resaved
from support.service import application, copy_of, force_release
from support.tiny import QUICK, picture

import dcbm
from dcbm.data.images import read_image
from dcbm.errors import DCBMError

URL = "/v1/models/tiny"
IMAGE = picture("green", seed=1000)


@pytest.fixture(scope="module")
def path(released, tmp_path_factory):
    return copy_of(released, tmp_path_factory.mktemp("reviews"))


@pytest.fixture(scope="module")
def http(path):
    with TestClient(application(path, token="secret"), headers={"Authorization": "Bearer secret"}) as client:
        yield client


def put(http, review_id, image=IMAGE, **fields):
    fields = {"label": "green", "reviewer": "A"} | fields
    return http.put(f"{URL}/reviews/{review_id}", data=fields, files={"image" if image else "other": image or b"x"})


def test_only_a_saved_review_keeps_an_image_and_deleting_it_leaves_nothing(http, path):
    before = files_in(path)
    for route in (f"{URL}/predict", "/v1/preview"):
        http.post(route, files={"image": IMAGE}).raise_for_status()
    assert files_in(path) == before
    first, again = (put(http, "a", concepts='{"colour": "green"}', case_id="7") for _ in range(2))
    assert (first.status_code, again.status_code, again.json()) == (201, 200, first.json())
    assert {"version": 1, "concepts": {"colour": "green"}, "case_id": "7"}.items() <= first.json().items()
    assert "Choose a new id" in put(http, "a", label="blue").json()["detail"]
    second = put(http, "b").json()
    pages = [http.get(f"{URL}/reviews", params={"limit": 1, "after": after}).json() for after in ("", "a", "b")]
    assert pages == [[first.json()], [second], []]
    assert [http.delete(f"{URL}/reviews/{each}").json()["deleted"] for each in "aab"] == [True, False, True]
    assert http.get(f"{URL}/reviews/a").status_code == 404
    assert files_in(path) == before


@pytest.mark.parametrize(
    ("review_id", "fields", "status", "says"),
    [
        ("a.json", {}, 422, "cannot be a review's id"),
        ("..%2F..%2Fmodels", {}, 404, "no route"),
        ("a", {"label": "gren"}, 422, "Did you mean 'green'"),
        ("a", {"reviewer": " "}, 422, "no reviewer"),
        ("a", {"reviewer": "A\x1b[2J"}, 422, "one line"),
        ("a", {"case_id": "7" * 201}, 422, "at most 200"),
        ("a", {"concepts": '{"barr": true}'}, 422, "Did you mean 'bar'"),
        ("a", {"concepts": "bar=yes"}, 422, "Invalid JSON"),
        ("a", {"label": ["green", "blue"]}, 422, "twice"),
        ("a", {"case": "7"}, 422, "case: Extra"),
        ("a", {"version": "9"}, 404, "tiny@9"),
        ("a", {"image": None}, 422, "needs a file"),
        ("a", {"image": b"text"}, 415, "not a JPEG"),
    ],
)
def test_a_bad_review_is_explained_and_leaves_nothing(http, path, review_id, fields, status, says):
    response = put(http, review_id, **fields)
    assert (response.status_code, says in response.json()["detail"]) == (status, True), response.text
    assert not files_in(path / "reviews")


def test_a_review_that_cannot_be_written_is_not_acknowledged(http, monkeypatch):
    def full(*_):
        raise DCBMError("No space left.")

    monkeypatch.setattr(http.app.state.backend.store, "create", full)
    assert put(http, "a").status_code == 503


def test_the_page_is_open_and_all_that_it_shows_needs_the_token(http):
    stranger = {"headers": {"Authorization": ""}}
    assert "default-src 'self'" in http.get("/", **stranger).headers["content-security-policy"]
    assert http.get("/static/main.js", **stranger).headers["content-type"].startswith("text/javascript")
    assert http.get("/static/..%2Froutes.py", **stranger).status_code == 404
    calls = [
        ("GET", f"{URL}/{route}") for route in ("samples", "samples/0", "reviews", "reviews/a", "readings", "worklists")
    ]
    calls += [("PUT", f"{URL}/reviews/a"), ("DELETE", f"{URL}/reviews/a"), ("POST", "/v1/preview")]
    assert {http.request(*call, **stranger).status_code for call in calls} == {401}


def test_samples_are_validation_images(http, released):
    dataset, samples = released.dataset, http.get(f"{URL}/samples").json()
    assert len({sample["number"] for sample in samples}) == 6
    for sample in samples:
        row = dataset.rows_of("val")[sample["number"]]
        shown = http.get(f"{URL}/samples/{sample['number']}").content
        assert resaved(shown) == read_image(released.store, dataset.images[row])
        assert sample["label"] == dataset.classes[dataset.labels[row]]
    assert {http.get(f"{URL}/samples/{number}").status_code for number in (-1, 60)} == {404}
    preview = http.post("/v1/preview", files={"image": resaved(IMAGE, "TIFF")}).content
    assert Image.open(io.BytesIO(preview)).format == "PNG"


def test_a_promotion_neither_refuses_nor_doubles_a_review(http, path):
    first = put(http, "before").json()
    force_release(path, "tiny", 2)
    http.app.state.backend.catalog.load()
    assert put(http, "before").json() == first
    assert [put(http, "late", version="1").json()["version"], put(http, "new").json()["version"]] == [1, 2]


def test_a_review_may_speak_of_a_concept_that_the_version_lacks(http, path, released):
    dcbm.train("tiny", keep_concepts="bar", backbone=released.backbone, workspace=path, **QUICK)
    assert put(http, "wider", version="3", concepts='{"dot": true}').json()["concepts"] == {"dot": True}


def test_damaged_and_deleted_reviews_neither_fail_nor_end_the_list(http, path):
    for name in ("0", "1"):
        (path / f"reviews/tiny/{name}.json").touch()
    put(http, "2")
    assert [review["id"] for review in http.get(f"{URL}/reviews", params={"limit": 1}).json()] == ["2"]
    assert http.delete(f"{URL}/reviews/0").json() == {"deleted": True}


@pytest.mark.parametrize(
    ("fields", "status", "says"),
    [
        ({"answers": "{}"}, 422, "no label"),
        ({"answers": '{"label": "green", "unsure": ["bar"]}'}, 422, "has no answer"),
        ({"answers": '{"label": "green", "certain": ["bar"]}'}, 422, "has no answer"),
        ({"answers": '{"label":"green","concepts":{"bar":true},"unsure":["bar"],"certain":["bar"]}'}, 422, "both"),
        ({"answers": '{"label": "green", "concepts": {"bar": []}}'}, 422, "answers.concepts.bar"),
        ({"stamp": "../other.1"}, 409, "has changed"),
        ({"image": picture(seed=5)}, 422, "another image"),
        ({"image": None}, 404, "does not keep"),
    ],
)
def test_a_bad_replacement_is_explained_and_leaves_nothing(http, path, fields, status, says):
    image, who, before = picture(seed=4), {"reviewer": "A"}, files_in(path)
    reading = http.post(f"{URL}/readings", params=who, files={"image": image}).json()
    fields = {"answers": json.dumps({"label": "green"}), "stamp": reading["stamp"], "image": image} | fields
    form = {name: (None, value) if name != "image" else value for name, value in fields.items() if value}
    response = http.put(f"{URL}/readings/{reading['image']}/review", params=who, files=form)
    assert (response.status_code, says in response.json()["detail"]) == (status, True), response.text
    assert files_in(path) == before


def test_behind_a_proxy_its_header_names_the_reviewer(path):
    with TestClient(application(path, user_header="X-User"), base_url="http://localhost") as http:
        assert http.post(f"{URL}/predict", files={"image": IMAGE}).status_code == 200
        assert http.get(f"{URL}/worklists").status_code == 200
        unnamed = [put(http, "signed"), http.get("/v1/reviewer"), http.get(f"{URL}/readings?reviewer=A")]
        unnamed += [http.delete(f"{URL}/worklists/a"), http.get("/v1/reviewer", headers=[("X-User", n) for n in "AB"])]
        assert {response.status_code for response in unnamed} == {403}
        http.headers["X-User"] = "B"
        assert put(http, "signed", reviewer="A").json()["reviewer"] == "B"
        assert http.get("/v1/reviewer", headers={b"X-User": "Zoë".encode()}).json() == {"reviewer": "Zoë"}
        assert http.delete(f"{URL}/reviews/signed", headers={"X-User": "A"}).status_code == 403
        assert http.delete(f"{URL}/reviews/signed").json() == {"deleted": True}
