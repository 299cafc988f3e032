import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest
from support.command import dcbm_command
from support.tiny import QUICK, picture, store_dataset

import dcbm
from dcbm.api import import_dataset
from dcbm.api import train as training
from dcbm.data.dataset import load_dataset
from dcbm.data.images import put_image, read_image
from dcbm.errors import DamagedError, NotFoundError
from dcbm.store import claims


def keys(store):
    return {file.key for file in store.files() if not file.key.startswith(".")}


def test_the_listings_name_the_models_and_add_up(store):
    (listing,) = dcbm_command("datasets", "--workspace", store.uri, "--json").json
    assert (listing["dataset"], listing["splits"]["train"], listing["models"]) == ("tiny@1", 120, ["tiny@1", "tiny@2"])
    parts = {part["part"]: part for part in dcbm_command("space", "--workspace", store.uri, "--json").json}
    assert parts["images"]["files"] == 240
    assert sum(part["bytes"] for part in parts.values()) == sum(store.size(key) for key in keys(store))
    assert "tiny@1 and tiny@2" in dcbm_command("datasets", "--workspace", store.uri).out
    assert "models/tiny" in dcbm_command("space", "--workspace", store.uri).out


def test_a_deleted_version_frees_what_only_it_used_and_its_number_is_not_given_again(anywhere, trained):
    store, where = anywhere, {"workspace": anywhere.uri}
    manifest, before = dcbm.load("tiny@2", **where).bundle.manifest, keys(store)
    assert dcbm.clean(**where).files == 0
    foreseen = dcbm.delete_model("tiny@2", dry_run=True, **where)
    own = {manifest.weights, manifest.backbone.weights}
    own |= {key for key in before if key.startswith(f"features/{manifest.base_backbone.id}/")}  # tiny@1 reads blocks
    assert (foreseen.models, set(foreseen.freed.removed)) == (["tiny@2"], own)
    assert manifest.weights in dcbm_command("delete", "model", "tiny@2", "--dry-run", "--workspace", store.uri).out
    assert keys(store) == before
    assert "Deleted 1 model version" in dcbm_command("delete", "model", "tiny@2", "--workspace", store.uri).out
    assert before - keys(store) == own
    with pytest.raises(NotFoundError, match="tiny@2 was deleted"):
        dcbm.load("tiny@2", **where)
    assert dcbm.load("tiny", **where).predict(picture("blue")).label == "blue"
    assert dcbm.train("tiny", backbone=trained.backbone, **QUICK, **where).model == "tiny@3"


def test_production_and_its_fallback_are_kept_and_a_rollback_passes_over_a_deleted_version(store, trained):
    where = {"workspace": store.uri}
    for model in ("tiny@2", dcbm.train("tiny", backbone=trained.backbone, **QUICK, **where).model):
        dcbm.promote(model, force=True, **where)
    for refused in (lambda: dcbm.delete_model("tiny", **where), lambda: dcbm.delete_dataset("tiny", **where)):
        with pytest.raises(dcbm.DCBMError, match="tiny@3 is in production"):
            refused()
    with pytest.raises(dcbm.DCBMError, match="a rollback would return to"):
        dcbm.delete_model("tiny@2", **where)
    dcbm.delete_model("tiny@2", force=True, **where)
    assert dcbm.rollback("tiny", **where).model == "tiny@1"
    with pytest.raises(dcbm.DCBMError, match="no earlier production version"):
        dcbm.rollback("tiny", **where)


def test_a_deleted_dataset_takes_its_own_images_and_features_and_leaves_shared_ones(store, trained):
    where, before = {"workspace": store.uri}, keys(store)
    store_dataset(store, "other", rows=40, seed=50)
    dcbm.train("other", backbone=trained.backbone, **QUICK, **where)
    with pytest.raises(dcbm.DCBMError, match=r"has models: other@1\. To delete them too"):
        dcbm.delete_dataset("other", **where)
    deleted = dcbm.delete_dataset("other", with_models=True, **where)
    assert (deleted.datasets, deleted.models) == (["other@1"], ["other@1"])
    markers = {f"{area}/other/1.{suffix}" for area in ("models", "datasets") for suffix in ("json", "deleted")}
    assert keys(store) == before | markers
    assert [listing.dataset for listing in dcbm.list_datasets(**where)] == ["tiny@1"]
    assert store_dataset(store, "other", rows=40, seed=50).reference == "other@2"


def test_nothing_is_collected_while_a_record_cannot_be_read(store):
    unused = dcbm.delete_model("tiny@2", dry_run=True, workspace=store.uri).freed.removed
    store.replace("models/tiny/2.json", store.read("models/tiny/2.json")[:60])
    before = keys(store)
    with pytest.raises(DamagedError, match=r"2\.json"):
        dcbm.clean(workspace=store.uri)
    assert keys(store) == before
    assert dcbm.delete_model("tiny@2", workspace=store.uri).freed.removed == unused


def table_of(folder):
    names = [f"{number}.png" for number in range(12)]
    for number, name in enumerate(names):
        (folder / name).write_bytes(picture(["red", "blue"][number % 2], seed=9000 + number))
    return pa.table({"image": [str(folder / name) for name in names], "label": ["red", "blue"] * 6})


@pytest.mark.parametrize("moment", ["save_dataset", "_with_images"])
def test_cleaning_in_the_middle_of_an_import_loses_no_image(moment, store, tmp_path, monkeypatch):
    table, step, cleaned = table_of(tmp_path), getattr(import_dataset, moment), []
    put_image(store, (tmp_path / "0.png").read_bytes())  # nothing refers to it, and the import will not copy it
    monkeypatch.setattr(
        import_dataset, moment, lambda *given: cleaned.append(dcbm.clean(workspace=store.uri)) or step(*given)
    )
    dcbm.import_dataset(table, name="new", workspace=store.uri)
    assert cleaned[0].waiting_for == ["an import of new"]
    assert len([read_image(store, image) for image in load_dataset(store, "new").images]) == 12


def test_an_image_that_is_collected_after_the_check_is_stored_again(store, tmp_path, monkeypatch):
    table, draft, cleaned = table_of(tmp_path), import_dataset.draft_dataset, []
    put_image(store, (tmp_path / "0.png").read_bytes())
    monkeypatch.setattr(
        import_dataset,
        "draft_dataset",
        lambda *given: (draft(*given), cleaned.append(dcbm.clean(workspace=store.uri)))[0],
    )
    dcbm.import_dataset(table, name="new", workspace=store.uri)
    assert cleaned[0].files == 1
    assert len([read_image(store, image) for image in load_dataset(store, "new").images]) == 12


def test_cleaning_and_deleting_in_the_middle_of_training_lose_nothing(store, trained, monkeypatch):
    where, save = {"workspace": store.uri}, training.save_bundle
    store_dataset(store, "other", rows=40, seed=50)

    def disturbed(*given):
        assert dcbm.clean(**where).waiting_for == ["training on other"]
        with pytest.raises(dcbm.DCBMError, match="training on other is running"):
            dcbm.delete_dataset("other", **where)
        return save(*given)

    monkeypatch.setattr(training, "save_bundle", disturbed)
    model = dcbm.train("other", backbone=trained.backbone, finetune=1, **QUICK | {"epochs": 1}, **where).model
    assert dcbm.load(model, **where).predict(picture()).label


def test_work_waits_for_a_removal(store, tmp_path):
    table, started = table_of(tmp_path), threading.Event()
    with ThreadPoolExecutor(1) as pool:
        with claims.removing(store, "a cleaning"):
            importing = pool.submit(dcbm.import_dataset, table, name="new", workspace=store.uri)
            while len(list(store.files(claims.FOLDER))) < 2:
                assert not importing.done()
                started.wait(0.02)
            started.wait(0.7)
            assert len(list(store.files("images"))) == 240
        assert importing.result().created


def test_the_claim_of_stalled_work_lapses_and_that_work_is_told(store):
    with pytest.raises(dcbm.DCBMError, match="Run the same command again"), claims.adding(store, "images", "", "it"):
        put_image(store, picture(seed=9999))
        (claim,) = (store.root / claims.FOLDER).iterdir()
        os.utime(claim, (0, 0))
        assert dcbm.clean(workspace=store.uri).files == 1
