"""Similar cases, from Python, the command and the service."""

import shutil
from dataclasses import replace

import httpx
import numpy as np
import pytest
import torch
from support.command import dcbm_command
from support.service import copy_of, local_service
from support.tiny import picture

import dcbm
from dcbm.data.dataset import save_dataset
from dcbm.data.images import read_image
from dcbm.errors import DCBMError
from dcbm.models import similar
from dcbm.reviews.pictures import Picture
from dcbm.reviews.worklists import Worklist
from dcbm.store.workspace import open_workspace

GREEN = picture("green", dot=True, seed=9001)
TOKEN = "a-token-of-some-length"


@pytest.fixture
def path(released, tmp_path):
    return copy_of(released, tmp_path)


def images_of(cases):
    return [case.image for case in cases]


def test_they_are_the_nearest_training_rows_one_for_each_subject(released):
    dataset, model = released.dataset, dcbm.load("tiny", workspace=released.path)
    found = dcbm.similar_cases("tiny", GREEN, label="blue", concept="bar", count=5, workspace=released.path)
    rows = dataset.rows_of("train")
    files = [GREEN, *(read_image(released.store, dataset.images[row]) for row in rows)]
    features = model.bundle.model.familiarity.standardise(model.extract(list(map(model.prepare, files)))).numpy()
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    cosines = dict(zip((dataset.images[row] for row in rows), features[1:] @ features[0], strict=True))
    assert found.nearest[0].similarity == pytest.approx(max(cosines.values()), abs=0.003)
    assert (found.searched, found.training_rows) == (len(rows), len(rows))
    for case in found.every_case():
        row = dataset.images.index(case.image)
        assert case.similarity == pytest.approx(cosines[case.image], abs=0.003)
        assert (case.label, case.path) == (dataset.classes[dataset.labels[row]], dataset.paths[row])
        assert case.concepts["bar"] == bool(dataset.concept_values[row, 3])
    assert {case.label for case in found.nearest} == {"green"}
    assert {case.label for case in found.with_label} == {"blue"}
    assert [{case.concepts["bar"] for case in group.cases} for group in found.by_value] == [{True}, {False}]
    many = dcbm.similar_cases("tiny", GREEN, count=20, workspace=released.path).nearest
    assert len({dataset.subjects[dataset.images.index(case.image)] for case in many}) == 20


def test_the_command_lists_them_and_never_the_file_itself(released, tmp_path):
    (file := tmp_path / "own.png").write_bytes(read_image(released.store, released.dataset.images[0]))
    command = "similar", "tiny", file, "--workspace", released.path
    assert released.dataset.images[0] not in dcbm_command(*command, "--json").out
    assert "Nearest with colour=blue" in dcbm_command(*command, "--concept", "colour").out
    assert "Did you mean 'colour'" in dcbm_command(*command, "--concept", "color").err


def test_a_large_dataset_is_thinned_by_class_and_a_lost_cache_is_not_written_again(released, path, monkeypatch):
    before = dcbm.similar_cases("tiny", GREEN, workspace=path)
    shutil.rmtree(path / "features")
    assert images_of(dcbm.similar_cases("tiny", GREEN, workspace=path).nearest) == images_of(before.nearest)
    assert not (path / "features").exists()
    monkeypatch.setattr(similar, "MAX_ROWS", 8)
    found = dcbm.similar_cases("tiny", GREEN, count=20, workspace=path)
    assert (found.searched, found.training_rows) == (8, 120)
    assert {case.label for case in found.nearest} == set(released.dataset.classes)


def test_the_service_shows_them_only_to_who_may_see_them_and_only_while_they_may_be_seen(released, path):
    store, dataset = open_workspace(path), released.dataset
    with local_service(path, token=TOKEN) as url, dcbm.Client(url, "tiny", token=TOKEN) as client:
        route, headers = f"{url}/v1/models/tiny/similar", {"Authorization": f"Bearer {TOKEN}"}
        http = httpx.Client(headers=headers, params={"reviewer": "A"}, timeout=60)

        def nearest(reviewer="A"):
            return images_of(client.similar_cases(GREEN, reviewer=reviewer).nearest)

        found = client.similar_cases(GREEN, reviewer="A", concept="dot")
        first, second, third, _ = images_of(found.nearest)
        assert first == dcbm.similar_cases("tiny", GREEN, workspace=path).nearest[0].image
        assert {case.path for case in found.every_case()} == {None}
        again = {"state": (None, found.state), "concept": (None, "dot")}
        assert http.post(route, files=again).json() == found.model_dump()
        assert http.post(route, files={"state": (None, found.state[:-8])}).status_code == 422
        assert http.get(f"{route}/{first}").headers["cache-control"] == "no-store"
        assert httpx.get(f"{route}/{first}").status_code == httpx.post(route, files=again).status_code == 401
        for split in ("val", "test"):
            assert http.get(f"{route}/{dataset.images[dataset.rows_of(split)[0]]}").status_code == 404

        study, files = Worklist(store, "tiny", "study"), (GREEN, read_image(store, first))
        items = [study.add_picture(Picture.of(file, dataset.rendering), "") for file in files]
        study.complete(items, everyone_reads_all=True, blind=True)
        with pytest.raises(DCBMError, match="blind list"):
            nearest()
        assert http.post(route, files=again).status_code == 403
        client.save_review(GREEN, "green", reviewer="A", replace=True)
        assert nearest()[0] != first
        with pytest.raises(DCBMError, match="blind list"):
            nearest("B")
        study.delete()
        assert nearest("B")[0] == first

        shared = Worklist(store, "tiny", "shared")
        item = shared.add_picture(Picture.of(files[1], dataset.rendering), "")
        shared.complete([item], everyone_reads_all=False, blind=True)
        assert nearest("B")[0] != first
        client.save_review(files[1], "green", reviewer="A", replace=True)
        assert nearest("B")[0] == first

        dcbm.erase("tiny", subject=dataset.subjects[dataset.images.index(second)], workspace=path)
        assert second not in nearest()
        assert http.get(f"{route}/{second}").status_code == 404
        save_dataset(
            store, replace(dataset, splits=np.where(np.array(dataset.images) == third, "test", dataset.splits))
        )
        assert third not in nearest()

    with local_service(path, allow_unauthenticated=True) as url:
        assert httpx.get(f"{url}/v1/models/tiny/similar/{first}").status_code == 403
        with pytest.raises(DCBMError, match="open to all"), dcbm.Client(url, "tiny") as client:
            client.similar_cases(GREEN, reviewer="A")


def test_values_that_a_model_gave_are_marked(released):
    concepts = [replace(own, model_labelled=own.name == "bar") for own in released.dataset.concepts]
    looks = torch.ones(len(released.dataset.images), 1)
    index = similar.CaseIndex(replace(released.dataset, concepts=concepts), looks, len(looks))
    assert index.search("tiny@1", looks[0], lambda _: False).model_labelled == ["bar"]


def test_an_exported_model_has_none(released, tmp_path):
    dcbm.export_model("tiny", tmp_path / "tiny.zip", workspace=released.path)
    dcbm.import_model(tmp_path / "tiny.zip", workspace=tmp_path / "elsewhere")
    with pytest.raises(DCBMError, match="without its training images"):
        dcbm.similar_cases("tiny@1", GREEN, workspace=tmp_path / "elsewhere")
