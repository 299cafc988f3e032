import zipfile

import pytest
from support.command import dcbm_command
from support.service import local_service
from support.tiny import picture, store_dataset

import dcbm
from dcbm.errors import DamagedError, NotFoundError, PromotionRefusedError


@pytest.fixture(scope="module")
def archive(workspace, tmp_path_factory):
    model = workspace.train_default(name="shipped", keep_concepts="colour,dot")
    file = tmp_path_factory.mktemp("archive") / "model.zip"
    assert dcbm_command("export", model, file, "--intended-use", "Sorting.", "--workspace", workspace.path).code == 0
    return file


def answers(model, workspace):
    predictor, image = dcbm.load(model, workspace=workspace), picture("red", bar=True, seed=999)
    given = predictor.predict(image), predictor.intervene(image, {"colour": "blue"}), predictor.rectify(image, "green")
    return [each.model_dump(exclude={"model", "version", "state"}) for each in given]


def test_an_empty_workspace_gives_the_same_answers(archive, workspace, store):
    assert dcbm_command("import-model", archive, "--name", "mine", "--workspace", store.root).code == 0
    assert answers("mine@1", store.root) == answers("shipped@1", workspace.path)
    assert not dcbm.import_model(archive, name="mine", workspace=store.root).created
    with pytest.raises(PromotionRefusedError, match="came in an archive"):
        dcbm.promote("mine@1", workspace=store.root)
    dcbm.promote("mine@1", force=True, workspace=store.root)
    with local_service(store.root) as url:
        client = dcbm.Client(url)
        assert client.predict(picture("blue")).label == "blue"
        client.save_review(picture("blue"), "green", reviewer="A")
    assert len(dcbm.list_reviews("mine", workspace=store.root)) == 1


def test_it_has_its_card_and_names_no_image(archive, workspace, store, tmp_path):
    (gap,) = dcbm.load("shipped@1", workspace=workspace.path).bundle.manifest.gaps
    assert gap.sides[0].images[0].image.encode() not in archive.read_bytes()
    dcbm.import_model(archive, workspace=store.root)
    again = dcbm.export_model("shipped@1", tmp_path / "again.zip", workspace=store.root)
    assert b"## Intended use\n\nSorting." in zipfile.ZipFile(again.path).read("README.md")


def test_a_dataset_of_the_same_name_is_not_taken_for_its_own(archive, store):
    store_dataset(store, rows=40, seed=5)
    dcbm.import_model(archive, workspace=store.root)
    with pytest.raises(NotFoundError, match="tiny@1 stayed behind"):
        dcbm.evaluate("shipped@1", workspace=store.root)
    assert "came in an archive" in dcbm.evaluate("shipped@1", dataset="tiny", workspace=store.root).cautions[0]


@pytest.mark.parametrize("member", ["model.json", "weights.safetensors", "backbone.safetensors", "README.md", None])
def test_a_damaged_archive_stores_nothing(member, archive, store, tmp_path):
    damaged = tmp_path / "damaged.zip"
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(damaged, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name)[:-1] if name == member else source.read(name))
    if member is None:
        damaged.write_bytes(archive.read_bytes()[:-100])
    with pytest.raises(DamagedError, match=member or "not a whole archive"):
        dcbm.import_model(damaged, workspace=store.root)
    assert not store.root.exists()


@pytest.mark.parametrize(("file", "message"), [("model.pt", "must end in"), ("absent/model.zip", "Cannot write")])
def test_a_bad_destination_is_named(file, message, archive, workspace, tmp_path):
    with pytest.raises(dcbm.DCBMError, match=message):
        dcbm.export_model("shipped@1", tmp_path / file, workspace=workspace.path)
