"""One replica's application, called in this process."""

import base64
import io
import json

import pytest
from fastapi.testclient import TestClient
from PIL import Image
from support.service import application, copy_of, force_release, local_service, total
from support.tiny import CLASSES, picture

import dcbm

URL = "/v1/models/tiny"
IMAGE = picture("red", bar=True)
BASE64 = base64.b64encode(IMAGE).decode()


@pytest.fixture(scope="module")
def http(released):
    with TestClient(application(released.path, max_body_mb=2)) as client:
        yield client


@pytest.fixture(scope="module")
def guarded(released):
    with TestClient(application(released.path, token="secret\n")) as client:
        yield client


@pytest.fixture(scope="module")
def local(released):
    return dcbm.load("tiny", workspace=released.path)


@pytest.fixture(scope="module")
def state(local):
    return local.predict(IMAGE).state


def refusal(response, status):
    assert (response.status_code, response.headers["content-type"]) == (status, "application/json"), response.text
    assert response.json()["status"] == status
    assert response.json()["request_id"]
    return response.json()["detail"]


def thin_strip():
    file = io.BytesIO()
    Image.new("RGB", (500, 1)).save(file, "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    "sent",
    [
        {"files": {"image": IMAGE}},
        {"files": {"image": ("Grüße.txt", IMAGE, "text/plain")}, "data": {"note": "ignored"}},
        {"json": {"image": BASE64}},
        {"json": {"image": f"data:image/png;base64,{BASE64}"}},
        {"json": {"image": base64.encodebytes(IMAGE).decode()}},
        {
            "content": json.dumps({"image": BASE64}).encode("utf-8-sig"),
            "headers": {"content-type": "Application/JSON; charset=utf-8"},
        },
        {"content": IMAGE, "headers": {"content-type": "image/png"}},
    ],
)
def test_every_way_to_send_an_image_gives_the_local_answer(http, local, sent):
    answer, expected = http.post(f"{URL}/predict", **sent).json(), local.predict(IMAGE)
    assert (answer["model"], answer["version"], answer["label"]) == ("tiny", 1, "red barred")
    assert answer["probabilities"] == pytest.approx(expected.probabilities, abs=1e-5)


def test_follow_ups_give_the_local_answers(http, local, state):
    told = {"colour": "blue", "bar": False}
    changed = http.post(f"{URL}/intervene", json={"state": state, "concepts": told}).json()
    assert changed == local.intervene_state(state, told).model_dump()
    assert changed["label"] != "red barred"
    rectified = http.post(f"{URL}/rectify", json={"state": state, "label": "green", "concepts": {"dot": 0}}).json()
    assert rectified == local.rectify_state(state, "green", {"dot": False}).model_dump()


def test_a_case_and_a_confidence_give_the_local_answers_through_the_client(released, tmp_path):
    path, views = copy_of(released, tmp_path), [picture("green", seed=1000), picture("green", bar=True, seed=1001)]
    force_release(path, "traits", 1)
    local = dcbm.load("traits", workspace=path)
    with local_service(path, access_log=False) as url, dcbm.Client(url, "traits") as client:
        case, said = client.predict(views), ({"scent": True}, {"scent": 0.7})
        assert case.probabilities == pytest.approx(local.predict(views).probabilities, abs=1e-5)
        assert case.probabilities != pytest.approx(local.predict(views[0]).probabilities, abs=1e-3)
        assert client.intervene(case, *said) == local.intervene(case, *said) != local.intervene(case, said[0])
        assert client.rectify(case, "green", *said) == local.rectify(case, "green", *said)
        with pytest.raises(dcbm.DCBMError, match="not a JPEG"):
            client.predict([*views, b"text"])
        with pytest.raises(dcbm.DCBMError, match="a confidence but no answer"):
            client.intervene(case, {}, {"scent": 0.7})
        with pytest.raises(dcbm.DCBMError, match="takes every answer as certain"):
            client.intervene(IMAGE, {"bar": True}, {"bar": 0.7}, model="tiny")


def test_a_model_is_described(http):
    assert http.get("/v1/models").json() == [{"name": "tiny", "version": 1}]
    model = http.get(URL).json()
    assert (model["version"], model["classes"], model["validation"]["rows"]) == (1, CLASSES, 60)
    marks = {"model_labelled": False, "ordered": False, "unseen": None}
    assert model["concepts"][0] == {"name": "colour=red", "group": "colour", "value": "red"} | marks


def test_a_bad_image_in_a_batch_fails_alone(http):
    files = {"a.png": picture("green"), "b.txt": b"text", "c.png": IMAGE[:200], "d.png": picture("blue")}
    answer = http.post(f"{URL}/predict-batch", files=[("images", file) for file in files.items()]).json()
    assert answer["version"] == 1
    assert [item["filename"] for item in answer["results"]] == list(files)
    outcomes = [item["error"]["status"] if item["error"] else item["prediction"]["label"] for item in answer["results"]]
    assert outcomes == ["green", 415, 422, "blue"]


def test_a_batch_has_a_limit(http):
    assert len(http.post(f"{URL}/predict-batch", json={"images": [BASE64] * 64}).json()["results"]) == 64
    assert "64" in refusal(http.post(f"{URL}/predict-batch", json={"images": [BASE64] * 65}), 422)
    assert "64" in refusal(http.post(f"{URL}/predict-batch", files=[("images", IMAGE)] * 65), 422)


@pytest.mark.parametrize(
    ("sent", "status", "words"),
    [
        ({"files": {"image": b"%PDF-1.7"}}, 415, "is a PDF"),
        ({"files": {"image": b"no picture"}}, 415, "not a JPEG"),
        ({"files": {"image": b""}}, 415, "empty"),
        ({"files": {"image": IMAGE[:200]}}, 422, "truncated"),
        ({"files": {"image": thin_strip()}}, 413, "Crop"),
        ({"files": {"photo": IMAGE}}, 422, "field 'image'"),
        ({"files": {"image": (None, "photo.jpg")}}, 422, "with the @"),
        ({"files": [("image", IMAGE)] * 2}, 422, "predict-batch"),
        ({"json": {"image": "http://127.0.0.1:9/a.png"}}, 422, "fetches no URL"),
        ({"json": {"image": __file__}}, 422, "opens no path"),
        ({"json": {"image": "é"}}, 422, "base64"),
        ({"json": {}}, 422, "image: Field required"),
        ({"content": b"{", "headers": {"content-type": "application/json"}}, 422, "Invalid JSON"),
        ({"content": b"--x\r\nno", "headers": {"content-type": "multipart/form-data"}}, 422, "boundary"),
        ({"content": b"junk", "headers": {"content-type": "multipart/form-data; boundary=x"}}, 422, "form"),
        ({"content": IMAGE, "headers": {"content-type": "text/plain"}}, 415, "multipart/form-data"),
        ({}, 415, "multipart/form-data"),
        ({"files": {"image": bytes(2_000_001)}}, 413, "2 MB"),
        ({"content": iter([bytes(700_000)] * 3), "headers": {"content-type": "image/png"}}, 413, "2 MB"),
    ],
)
def test_a_bad_image_is_refused_with_the_cause(http, sent, status, words):
    assert words in refusal(http.post(f"{URL}/predict", **sent), status)


@pytest.mark.parametrize(
    ("route", "rest", "words"),
    [
        ("intervene", '"concepts": {"barr": true}', "Did you mean 'bar'"),
        ("intervene", '"concepts": {"colour": "gren"}', "Did you mean 'green'"),
        ("intervene", '"concepts": {"bar": NaN}', "true or false"),
        ("intervene", '"concepts": {"bar": 0.5}', "true or false"),
        ("intervene", '"concepts": {"bar": null}', "true or false"),
        ("intervene", '"concepts": {"colour=red": true, "colour": "blue"}', "cannot be both"),
        ("intervene", '"concepts": {"\\ud800": true}', "Invalid JSON"),
        ("intervene", '"concepts": {}, "concept": {}', "concept: Extra"),
        ("rectify", '"label": "gren"', "Did you mean 'green'"),
        ("rectify", '"label": "green", "concepts": {"barr": true}', "Did you mean 'bar'"),
    ],
)
def test_a_bad_correction_is_refused_with_the_cause(http, state, route, rest, words):
    assert words in refusal(http.post(f"{URL}/{route}", content=f'{{"state": "{state}", {rest}}}'), 422)


def test_states_that_are_malformed_or_from_another_version(http, released, state):
    stale = dcbm.load("tiny@2", workspace=released.path).predict(IMAGE).state
    for route, rest in (("intervene", {"concepts": {}}), ("rectify", {"label": "blue"})):
        assert "Predict again" in refusal(http.post(f"{URL}/{route}", json={"state": stale, **rest}), 409)
        for broken in ("", "é", state[:-8], state[::-1]):
            assert "malformed" in refusal(http.post(f"{URL}/{route}", json={"state": broken, **rest}), 422)
        refusal(http.post(f"{URL}/{route}", json={"state": "A" * 1_500_000, **rest}), 413)


def test_unknown_models_and_routes(http):
    assert "Did you mean 'tiny'" in refusal(http.post("/v1/models/tinny/predict", files={"image": IMAGE}), 404)
    refusal(http.get("/v1/models/other"), 404)
    assert "/docs" in refusal(http.get("/v2"), 404)
    assert "POST" in refusal(http.get(f"{URL}/predict"), 405)


def test_the_token_guards_all_but_probes_and_pages(guarded):
    for path in ("/v1/models", URL, "/metrics", "/unknown"):
        for header in (None, "Bearer wrong", "Basic secret", "Bearer", "Bearer é".encode()):
            response = guarded.get(path, headers={"authorization": header} if header else {})
            refusal(response, 401)
            assert response.headers["www-authenticate"] == "Bearer"
    refusal(guarded.post(f"{URL}/predict", files={"image": IMAGE}), 401)
    assert guarded.get(URL, headers={"authorization": "bearer secret"}).status_code == 200
    for path in ("/healthz", "/readyz", "/docs", "/docs/assets/swagger-ui.css", "/openapi.json"):
        assert guarded.get(path).status_code == 200


def test_another_site_cannot_post_to_a_service_without_a_token(http):
    refusal(http.post(f"{URL}/predict", files={"image": IMAGE}, headers={"sec-fetch-site": "cross-site"}), 403)


def test_a_domain_name_needs_a_token(http, guarded):
    for host in ("rebound.example:8000", "127.0.0.1.Example."):
        refusal(http.get(URL, headers={"host": host}), 403)
        assert guarded.get(URL, headers={"host": host, "authorization": "Bearer secret"}).status_code == 200
    for host in ("localhost:8000", "127.0.0.1:8000", "[::1]:8000", "dcbm.localhost"):
        assert http.get(URL, headers={"host": host}).status_code == 200


def test_the_reference_loads_nothing_from_elsewhere(http):
    assert "://" not in http.get("/docs").text


def test_metrics_count_exactly_and_hold_nothing_from_callers(http):
    before = http.get("/metrics").text
    state = http.post(f"{URL}/predict", files={"image": picture("green", seed=77)}).json()["state"]
    for told in ({"bar": True}, {"bar": True, "colour=red": True}, {"bar": True, "colour": "red"}, {"PLANTED": True}):
        http.post(f"{URL}/intervene", json={"state": state, "concepts": told})
    http.get("/v1/models/PLANTED")
    http.request("PLANTED", "/PLANTED")
    after = http.get("/metrics").text

    def rise(metric, **labels):
        return total(after, metric, **labels) - total(before, metric, **labels)

    assert "PLANTED" not in after
    assert [rise("dcbm_requests_total", route="intervene", version="1", status=s) for s in ("200", "422")] == [3, 1]
    assert [rise("dcbm_corrections_total", concept=name) for name in ("bar", "colour", "dot")] == [1, 1, 0]
    assert rise("dcbm_predictions_total") == rise("dcbm_predictions_total", label="green") == 1
    assert rise("dcbm_js_divergence_count") == rise("dcbm_batch_size_sum") == 1
    for stage in ("decode", "queue", "backbone", "head"):
        assert rise("dcbm_stage_duration_seconds_count", route="predict", stage=stage) == 1
    assert 'le="0.001"' in after


def test_a_request_is_logged_as_json_under_its_id(http, capsys):
    response = http.post(f"{URL}/predict", files={"image": b"x"}, headers={"x-request-id": 'case "7"'})
    http.portal.call(http.app.state.backend.log.flush)
    line = json.loads(capsys.readouterr().err.splitlines()[-1])
    assert line["request_id"] == response.json()["request_id"] == 'case "7"'
    assert (line["route"], line["model"], line["version"], line["status"]) == ("predict", "tiny", 1, 415)


def test_no_route_documents_its_refusals_in_a_form_that_it_does_not_use(http):
    assert "Problem" in (schemas := http.get("/openapi.json").json()["components"]["schemas"])
    assert "HTTPValidationError" not in schemas
