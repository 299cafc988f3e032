"""Batching, overload, health and following the registry, with a backbone that the test can hold up or break."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fastapi.testclient import TestClient
from PIL import Image
from support.service import application, copy_of, damage, force_release, total, weights_file
from support.tiny import picture
from support.waiting import eventually

import dcbm
from dcbm.api.serve import check_servable
from dcbm.errors import DCBMError
from dcbm.messages import InterveneRequest
from dcbm.serve.replica import catalog
from dcbm.store.workspace import open_workspace

URL = "/v1/models/tiny"


@pytest.fixture
def path(released, tmp_path):
    return copy_of(released, tmp_path)


def predict(http, colour="red"):
    return http.post(f"{URL}/predict", files={"image": picture(colour)})


def refresh(http):
    for _ in range(2):  # the first may join one that is under way
        http.portal.call(http.app.state.backend.catalog.refresh)


def before_backbone(http, step):
    predictor = http.app.state.backend.catalog.served["tiny"]
    extract = predictor.extract
    predictor.extract = lambda pixels, *places: (step(pixels), extract(pixels, *places))[1]


def test_a_full_queue_refuses_images_but_not_corrections_and_a_failure_in_a_batch_stays_alone(released):
    go, sizes = threading.Event(), []

    def hold_and_fail_on_blue(pixels):
        sizes.append(len(pixels))
        assert go.wait(60)
        if any(each[..., 2].float().mean() > 150 for each in pixels):
            raise RuntimeError("the backbone's secret")

    with TestClient(application(released.path, max_queued_images=4)) as http, ThreadPoolExecutor(4) as pool:
        state = predict(http).json()["state"]
        before_backbone(http, hold_and_fail_on_blue)
        waiting = [pool.submit(predict, http)]
        eventually(lambda: sizes, every=0.01)
        waiting += [pool.submit(predict, http, colour) for colour in ("green", "blue", "red")]
        eventually(lambda: len(http.app.state.backend._batcher._waiting) == 3, every=0.01)
        refused = predict(http)
        corrected = http.post(f"{URL}/intervene", json={"state": state, "concepts": {"bar": True}})
        rectified = http.post(f"{URL}/rectify", json={"state": state, "label": "blue"})
        go.set()
        answers = [each.result() for each in waiting]
        assert (refused.status_code, refused.headers["retry-after"]) == (503, "1")
        assert (corrected.status_code, rectified.status_code) == (200, 200)
        assert sizes[:2] == [1, 3]
        assert [answer.json().get("label") for answer in answers] == ["red plain", "green", None, "red plain"]
        assert answers[2].status_code == 500
        assert "secret" not in answers[2].text
        assert predict(http).status_code == 200


def test_a_lone_image_gets_all_cores_and_only_one_thread_ever_has_several(released):
    passes = []
    with TestClient(application(released.path, threads=4)) as http, ThreadPoolExecutor(6) as callers:
        before_backbone(http, lambda _: passes.append((threading.get_ident(), torch.get_num_threads())))
        for together in (6, 1, 2, 3, 6, 1):
            assert all(each.status_code == 200 for each in callers.map(predict, [http] * together))
    assert passes[-1][1] == 4
    assert len({thread for thread, cores in passes if cores > 1}) == 1


def test_it_is_ready_only_while_a_prediction_works(released):
    broken = True

    def fail(_):
        if broken:
            raise RuntimeError("device lost")

    with TestClient(application(released.path)) as http:
        assert http.get("/readyz").status_code == 200
        before_backbone(http, fail)
        assert predict(http).status_code == 500
        assert (http.get("/readyz").status_code, http.get("/healthz").status_code) == (503, 200)
        broken = False
        assert http.get("/readyz").status_code == 200


def test_a_damaged_version_takes_no_traffic_until_it_is_mended(path, monkeypatch):
    monkeypatch.setattr(catalog, "RETRY_SECONDS", 0)
    weights = weights_file(path, "tiny", 2)
    with TestClient(application(path)) as http:
        whole = damage(weights)
        force_release(path, "tiny", 2)
        refresh(http)
        assert predict(http).json()["version"] == 1
        assert total(http.get("/metrics").text, "dcbm_production_not_loaded", model="tiny") == 1
        assert application(path).state.backend.catalog.served["tiny"].version == 1, "a new replica joins the others"
        weights.write_bytes(whole)
        refresh(http)
        assert predict(http).json()["version"] == 2
        assert total(http.get("/metrics").text, "dcbm_production_not_loaded") == 0


def test_a_version_that_was_rolled_back_never_stands_in(path):
    force_release(path, "tiny", 2)
    dcbm.rollback("tiny", workspace=path)
    damage(weights_file(path, "tiny", 1))
    with pytest.raises(DCBMError, match=r"tiny@1 cannot be loaded"):
        application(path)
    with pytest.raises(DCBMError, match="damaged"):
        check_servable(open_workspace(path), ["tiny"])


def test_an_unreadable_registry_changes_nothing(path):
    with TestClient(application(path)) as http:
        (path / "releases" / "tiny" / "2.json").write_text("{")
        refresh(http)
        assert predict(http).json()["version"] == 1


def test_a_replica_with_no_sound_version_does_not_start(path):
    damage(weights_file(path, "tiny", 1))
    with pytest.raises(DCBMError, match=r"tiny@1 cannot be loaded.*damaged"):
        application(path)


def test_a_state_from_a_replica_that_is_ahead_is_answered(path, monkeypatch):
    monkeypatch.setattr(catalog, "POLL_SECONDS", 3600)
    with TestClient(application(path)) as http:
        force_release(path, "tiny", 2)
        state = dcbm.load("tiny", workspace=path).predict(picture()).state
        assert http.post(f"{URL}/intervene", json={"state": state, "concepts": {}}).json()["version"] == 2


@pytest.mark.parametrize(("named", "served"), [([], ["other", "tiny"]), (["tiny"], ["tiny"])])
def test_a_new_model_joins_unless_models_were_named(path, named, served):
    with TestClient(application(path, models=named)) as http:
        force_release(path, "other", 1)
        refresh(http)
        assert [model["name"] for model in http.get("/v1/models").json()] == served
        assert len({id(each.backbone) for each in http.app.state.backend.catalog.served.values()}) == 1


def test_corrections_that_arrive_together_get_the_answers_that_each_would_alone(path):
    force_release(path, "traits", 1)
    backend = application(path).state.backend
    predictor, together = backend.catalog.served["traits"], []
    seen = predictor.predict_many([picture("green", seed=1000), picture("blue"), Image.new("RGB", (32, 32))])
    said = [({}, None), ({"scent": True}, None), ({"colour": "red", "dot": True}, {"colour": 1.0})]
    asked = [InterveneRequest(state=each.state, concepts=told, confidence=sure) for each in seen for told, sure in said]
    alone = [predictor.intervene_state(each.state, each.concepts, each.confidence) for each in asked]
    answer = predictor.answer
    predictor.answer = lambda cases: (together.append(len(cases)), answer(cases))[1]

    async def at_once():
        return await asyncio.gather(*(backend.intervene(predictor, each) for each in asked * 4))

    def parts(prediction):
        text = prediction.model_dump_json(exclude={"state"})
        number = r"-?\d+\.\d+(?:e-?\d+)?|\de-\d+"
        return re.sub(number, "", text), list(map(float, re.findall(number, text)))

    for one, other in zip(asyncio.run(at_once()), alone * 4, strict=True):
        assert parts(one) == (parts(other)[0], pytest.approx(parts(other)[1], abs=1e-4))
    assert together == [32, 4]
