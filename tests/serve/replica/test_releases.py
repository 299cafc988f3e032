"""Shadows, accuracy against reviews, half precision, and what following the workspace costs."""

import shutil
import threading
from collections import Counter

import pytest
import torch
from fastapi.testclient import TestClient
from support.s3 import bucket
from support.service import application, copy_of, damage, force_release, total, weights_file
from support.tiny import COLOURS, QUICK, picture
from support.waiting import eventually

import dcbm
from dcbm.backbones.backbone import Backbone
from dcbm.data.images import read_image
from dcbm.errors import DCBMError
from dcbm.method.core.devices import best_device
from dcbm.models import precision
from dcbm.serve.replica import chores, releases
from dcbm.serve.replica.releases import ReleaseWatch
from dcbm.store.workspace import open_workspace

URL = "/v1/models/tiny"
IMAGES = [picture(colour, bar, seed=500) for colour in COLOURS for bar in (False, True)]


@pytest.fixture
def path(released, tmp_path):
    return copy_of(released, tmp_path)


def scraped(http, metric, **labels):
    return total(http.get("/metrics").text, metric, **labels)


@pytest.mark.parametrize("size", ["", "@24px"], ids=["shared backbone", "own backbone"])
def test_a_shadow_answers_nobody_and_its_disagreement_is_counted(released, path, size, monkeypatch):
    poor = dcbm.train(
        "tiny", backbone=released.backbone + size, workspace=path, **QUICK | {"epochs": 1, "learning_rate": 2e-3}
    ).model
    ours, theirs = (dcbm.load(name, workspace=path).predict_many(IMAGES) for name in ("tiny", poor))
    differing = sum(one.label != other.label for one, other in zip(ours, theirs, strict=True))
    assert 0 < differing < len(IMAGES)
    with TestClient(application(path)) as http:
        dcbm.shadow(poor, share=1, workspace=path)
        eventually(lambda: http.get(URL).json()["shadow"] == 3, 20)
        passes, frozen = [], Backbone.frozen
        monkeypatch.setattr(Backbone, "frozen", lambda *given: (passes.append(1), frozen(*given))[1])
        for count, (image, expected) in enumerate(zip(IMAGES, ours, strict=True), 1):
            answer = http.post(f"{URL}/predict", files={"image": image}).json()
            assert (answer["version"], answer["label"]) == (1, expected.label)
            eventually(lambda: scraped(http, "dcbm_shadow_images_total") == count, 20)  # noqa: B023
        assert len(passes) == len(IMAGES) * (2 if size else 1)
        assert scraped(http, "dcbm_shadow_images_total", version="3", outcome="disagrees") == differing
        assert scraped(http, "dcbm_shadow_duration_seconds_count", role="shadow") == len(IMAGES)
        assert scraped(http, "dcbm_predictions_total") == len(IMAGES)


def test_a_shadow_ends_when_it_is_stopped_or_promoted_and_a_rollback_does_not_revive_it(path):
    def shadow():
        return dcbm.list_models("tiny", workspace=path)[0].shadow

    for end in (lambda: dcbm.shadow("tiny", stop=True, workspace=path), lambda: force_release(path, "tiny", 2)):
        dcbm.shadow("tiny@2", workspace=path)
        assert shadow() == 2
        end()
        assert shadow() is None
    dcbm.rollback("tiny", workspace=path)
    assert shadow() is None
    for model, share, words in (("tiny@1", 1, "another version"), ("tiny@2", 25, "at most 1"), ("other@1", 1, "first")):
        with pytest.raises(DCBMError, match=words):
            dcbm.shadow(model, share=share, workspace=path)


def test_a_damaged_shadow_raises_no_alarm_about_production(path):
    dcbm.shadow("tiny@2", workspace=path)
    damage(weights_file(path, "tiny", 2))
    with TestClient(application(path)) as http:
        assert (http.get(URL).json()["shadow"], http.get("/readyz").status_code) == (None, 200)
        assert scraped(http, "dcbm_production_not_loaded") == 0


def test_accuracy_against_reviews_leaves_out_training_cases_and_open_disagreements(released, path, monkeypatch):
    monkeypatch.setattr(chores, "SCORING_SECONDS", 0)
    dcbm.shadow("tiny@2", workspace=path)
    dataset = released.dataset
    trained = dataset.rows_of("train")[0]
    reviews = [
        (picture("green", seed=700), "green", ""),
        (picture("blue", seed=701), "blue", ""),
        (picture("blue", bar=True, seed=702), "green", ""),
        (read_image(released.store, dataset.images[trained]), "blue", ""),
        (picture("blue", dot=True, seed=703), "blue", dataset.subjects[trained]),
        (picture("green", dot=True, bar=True, seed=704), "green", ""),
        (picture("green", dot=True, bar=True, seed=704), "blue", ""),
    ]
    with TestClient(application(path)) as http:
        for number, (image, label, case) in enumerate(reviews):
            form = {"label": label, "reviewer": f"reader {number}", "case_id": case}
            http.put(f"{URL}/reviews/r{number}", data=form, files={"image": image}).raise_for_status()

        def scores():
            names = "dcbm_reviewed_images", "dcbm_review_accuracy_ratio"
            return [scraped(http, name, version=version) for version in "12" for name in names]

        eventually(lambda: scores() == [3, 2 / 3] * 2, 20)
        http.delete(f"{URL}/reviews/r2")
        eventually(lambda: scores() == [2, 1] * 2, 20)


@pytest.mark.parametrize(("fault", "chosen"), [(0, "bfloat16"), (30, "float32"), (torch.nan, "float32")])
def test_half_precision_is_used_only_once_it_agrees(path, monkeypatch, fault, chosen):
    """Any processor can emulate bfloat16. Here its features are the exact ones, plus a fault."""
    used, frozen = Counter(), Backbone.frozen

    def rounded(self, pixels, dtype):
        used[dtype] += 1
        exact = frozen(self, pixels, torch.float32)
        return exact if dtype == torch.float32 else exact + fault * exact.roll(1, 1)

    monkeypatch.delenv("DCBM_PRECISION")
    monkeypatch.setattr(precision, "half_precision", lambda _: torch.bfloat16)
    monkeypatch.setattr(Backbone, "frozen", rounded)
    with TestClient(application(path)) as http:
        eventually(lambda: list(path.glob("precision/*.json")), 20)
        eventually(lambda: http.get(URL).json()["precision"] == chosen, 20)
        used.clear()
        http.post(f"{URL}/predict", files={"image": IMAGES[0]}).raise_for_status()
        assert list(used) == [getattr(torch, chosen)]
    assert application(path).state.backend.catalog.served["tiny"].precision == chosen, "the check is remembered"
    (folder := path.parent / "images").mkdir()
    for number in range(32):
        (folder / f"{number}.png").write_bytes(IMAGES[0])
    for variable, expected in (("", chosen), ("float32", "float32")):
        monkeypatch.setenv("DCBM_PRECISION", variable)
        used.clear()
        list(dcbm.predict_files("tiny", folder, workspace=path))
        assert list(used) == [getattr(torch, expected)]


@pytest.mark.skipif(not precision.half_precision(best_device()), reason="this machine has no half precision")
def test_real_half_precision_gives_nearly_the_answers_of_float32(path, monkeypatch):
    monkeypatch.delenv("DCBM_PRECISION")
    with TestClient(application(path)) as http:
        eventually(lambda: http.get(URL).json()["precision"] != "float32", 60)
        served = http.post(f"{URL}/predict", files={"image": IMAGES[0]}).json()["probabilities"]
    exact = dcbm.load("tiny", workspace=path).predict(IMAGES[0]).probabilities
    assert served != exact
    assert served == pytest.approx(exact, abs=0.01)


def test_a_workspace_that_goes_silent_or_away_is_noticed(path, monkeypatch):
    watch, answer = ReleaseWatch(store := open_workspace(path), []), threading.Event()
    watch.poll()
    with monkeypatch.context() as patch:
        patch.setattr(releases, "SILENT_SECONDS", 0.1)
        patch.setattr(store, "children", lambda folder, real=store.children: answer.wait(20) and real(folder))
        (polling := threading.Thread(target=watch.poll)).start()
        assert "does not answer" in eventually(lambda: watch.problem, 20)
        answer.set()
        polling.join()
    assert watch.problem is None
    shutil.move(path, path.with_name("away"))
    watch.poll()
    assert "is missing" in watch.problem


@pytest.mark.slow
def test_an_idle_replica_asks_a_bucket_for_one_key_a_model(path, s3_server):
    force_release(path, "other", 1)
    with bucket(s3_server) as uri:
        store, calls = open_workspace(uri), Counter()
        for file in path.glob("releases/*/*.json"):
            store.create(str(file.relative_to(path)), file.read_bytes())
        (watch := ReleaseWatch(store, [])).poll()
        store._client.meta.events.register("before-call.s3.*", lambda model, **_: calls.update([model.name]))
        for _ in range(10):
            watch.poll()
        assert calls == {"GetObject": 20}
        force_release(uri, "tiny", 2)
        watch.poll()
        assert (watch.production, calls["ListObjectsV2"]) == ({"other": 1, "tiny": 2}, 0)
