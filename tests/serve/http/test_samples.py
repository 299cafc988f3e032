"""A cross-fitted model trained on its validation images, so the member that did not must answer for a sample."""

import pytest
import torch
from starlette.testclient import TestClient
from support.service import application, copy_of, force_release
from support.tiny import QUICK

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.data.images import read_image
from dcbm.models.samples import out_of_fold, rows_for
from dcbm.reviews.pictures import Picture
from dcbm.reviews.worklists import Worklist

URL = "/v1/models/traits"


@pytest.fixture(scope="module")
def http(released, tmp_path_factory):
    path = copy_of(released, tmp_path_factory.mktemp("samples"))
    dcbm.train("tiny", name="refitted", refit=True, backbone=released.backbone, workspace=path, **QUICK)
    for name in ("traits", "refitted"):
        force_release(path, name, 1)
    with TestClient(application(path)) as client:
        yield client


def predict(http, image, **query):
    return http.post(f"{URL}/predict", params=query, files={"image": image}).json()


def test_a_sample_and_its_corrections_are_answered_out_of_fold(http, released):
    bundle, dataset = dcbm.load("traits@1", workspace=released.path).bundle, load_dataset(released.store, "traits")
    held_out, places = out_of_fold(released.store, bundle.manifest, dataset)
    rows = rows_for(released.store, bundle.manifest, dataset, dataset.rows_of("val"))
    encoding, told = bundle.model.encode_rows(rows), torch.tensor([[-1, -1, -1, -1, 1]], dtype=torch.int8)
    corrected = bundle.model.answer(encoding, told).logits.softmax(1)
    rectified = bundle.model.rectify(encoding, torch.full_like(rows.labels, 2)).concept_logits[:, 4].sigmoid()

    def in_order(answer):
        return pytest.approx([answer["probabilities"][name] for name in dataset.classes], rel=2e-3)

    for sample in http.get(f"{URL}/samples").json():
        number, image = sample["number"], http.get(f"{URL}/samples/{sample['number']}").content
        stored = held_out.probabilities[places[dataset.rows_of("val")[number]]].tolist()
        answer = predict(http, image, sample=sample["image"])
        assert stored == in_order(answer)
        assert stored != in_order(predict(http, image))
        after = http.post(f"{URL}/intervene", json={"state": answer["state"], "concepts": {"scent": True}}).json()
        assert corrected[number].tolist() == in_order(after)
        suspects = http.post(f"{URL}/rectify", json={"state": answer["state"], "label": "green"}).json()["suspects"]
        scent = next(each["after"] for each in suspects if each["name"] == "scent")
        assert scent == pytest.approx(rectified[number].item(), rel=2e-3)


def test_corrections_of_samples_and_of_new_images_share_a_batch(http, released):
    model, sample = dcbm.load("traits@1", workspace=released.path), http.get(f"{URL}/samples").json()[0]
    image = read_image(released.store, sample["image"])
    states = [predict(http, image, sample=sample["image"])["state"], predict(http, image)["state"]]
    together = model.answer([model.case(state, {"dot": True}) for state in states])
    for state, answer in zip(states, together, strict=True):
        assert answer.probabilities == pytest.approx(
            model.intervene_state(state, {"dot": True}).probabilities, rel=1e-4
        )


def test_nobody_learns_whether_another_image_was_trained_on(http, released):
    checksum = released.dataset.images[released.dataset.rows_of("train")[0]]
    image = read_image(released.store, checksum)
    assert predict(http, image, sample=checksum) == predict(http, image)


def test_an_image_that_waits_for_a_blind_reading_is_no_sample(http, released):
    store, dataset = http.app.state.backend.store, load_dataset(released.store, "traits")
    free, *waiting = (dataset.images[row] for row in dataset.rows_of("val"))
    study = Worklist(store, "traits", "study")
    items = [study.add_picture(Picture.of(read_image(store, image), dataset.rendering), "") for image in waiting]
    study.complete(items, everyone_reads_all=True, blind=True)
    offered = [sample["image"] for sample in http.get(f"{URL}/samples").json()]
    study.delete()
    assert offered == [free]
    assert len(http.get(f"{URL}/samples").json()) == 6


def test_a_refitted_model_offers_no_samples(http):
    assert http.get("/v1/models/refitted/samples").json() == []
