import json
import os
import stat
import zipfile
from dataclasses import replace
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import torch
from support.command import dcbm_command
from support.phrase_model import write_phrase_model
from support.service import local_service
from support.tiny import QUICK, picture, store_dataset

import dcbm
from dcbm.data.dataset import save_dataset
from dcbm.errors import DamagedError, NotFoundError, PromotionRefusedError
from dcbm.store.blobs import sha256
from dcbm.store.records import digest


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


def filled(member, value):
    """An edit that fills the member's largest matrix."""

    def edit(manifest, files):
        tensors = safetensors.torch.load(files[member])
        max((each for each in tensors.values() if each.dim() > 1), key=torch.numel).fill_(value)
        files[member] = safetensors.torch.save(tensors)
        (manifest["backbone"] if member.startswith("backbone") else manifest)["weights"] = sha256(files[member])

    return edit


def changed(*keys, to):
    def edit(manifest, files):
        for key in keys[:-1]:
            manifest = manifest[key]
        manifest[keys[-1]] = to

    return edit


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (filled("weights.safetensors", torch.nan), "weights are not all finite"),
        (filled("weights.safetensors", torch.inf), "weights are not all finite"),
        (filled("backbone.safetensors", torch.nan), "features that are not finite"),
        (changed("backbone", "family", to="keras"), "Unknown backbone family 'keras'"),
        (changed("backbone", "config", to={}), "KeyError: 'architecture'"),
        (changed("backbone", "preprocessing", "size", to=10**6), "input size is from"),
        (changed("backbone", "preprocessing", "std", to=[0, 0, 0]), "features that are not finite"),
        (changed("classes", 0, to="green"), "class 'green' more than once"),
        (changed("concepts", 0, "name", to="dot"), "concept 'dot' more than once"),
        (changed("config", "method", to="magic"), "Unknown method"),
        (changed("config", "min_recall", to={"grey": 0.9}), "threshold for 'grey'"),
        (changed("summary", "label_rates", to=[]), "summary is not about"),
        (changed("backbone", "config", "extra", to=json.loads("[" * 400 + "]" * 400)), "recursion limit"),
        (lambda manifest, files: files.update({"model.json": b"[" * 100_000}), "recursion limit"),
    ],
)
def test_an_archive_whose_checksums_hold_and_whose_model_does_not_stores_nothing(edit, message, archive, store):
    outcome = import_edited(archive, edit, store)
    assert outcome.code == 2
    assert message in outcome.err
    assert not store.root.exists()


def import_edited(archive, edit, store):
    with zipfile.ZipFile(archive) as source:
        files = {name: source.read(name) for name in source.namelist()}
    envelope = json.loads(files.pop("model.json"))
    edit(envelope["body"]["manifest"], files)
    files.setdefault("model.json", json.dumps(envelope | {"sha256": digest(envelope["body"])}))
    with zipfile.ZipFile(edited := store.root.with_name("edited.zip"), "w") as target:
        for name, data in files.items():
            target.writestr(name, data)
    return dcbm_command("import-model", edited, "--workspace", store.root)


@pytest.mark.parametrize(
    ("family", "config"),
    [
        ("timm", {"architecture": "hf-hub:example/model"}),
        ("timm", {"architecture": "test_resnet.r160_in1k", "model_args": {"pretrained": True}}),
        ("torchvision", {"name": "resnet18", "weights": "DEFAULT"}),
        ("torchvision", {"name": "lraspp_mobilenet_v3_large"}),
        ("transformers", {"model_type": "detr", "backbone": "example/model", "use_timm_backbone": False}),
        ("transformers", {"model_type": "timm_wrapper", "architecture": "hf-hub:example/model"}),
        ("transformers", {"model_type": "vit", "num_hidden_layers": 1, "attn_implementation": "example/kernel"}),
    ],
)
def test_an_archives_backbone_cannot_ask_for_a_download(family, config, archive, store, monkeypatch, tmp_path):
    attempts = []

    def refuse(*arguments, **keywords):
        attempts.append(arguments)
        raise RuntimeError("no connections are made here")

    for way_out in ("socket.getaddrinfo", "socket.socket.connect", "socket.socket.connect_ex"):
        monkeypatch.setattr(way_out, refuse)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))

    def edit(manifest, files):
        manifest["backbone"] |= {"family": family, "config": config}

    outcome = import_edited(archive, edit, store)
    assert attempts == []
    assert (outcome.code, store.root.exists()) == (2, False)
    assert not huggingface_hub.is_offline_mode()


def test_it_does_not_name_the_path_of_its_backbones_folder(archive, workspace, store):
    assert str(Path(workspace.backbone).parent).encode() not in archive.read_bytes()
    model = dcbm.import_model(archive, workspace=store.root).model
    assert dcbm.load(model, workspace=store.root).bundle.manifest.backbone.name == "backbone"


@pytest.mark.parametrize("folder", ["private-project/encoder", "{cwd}/private-project/encoder@16px"])
def test_no_part_of_an_export_names_the_folders_above_its_backbone(folder, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_phrase_model(Path("private-project/encoder"))
    store_dataset(store, rows=80)
    backbone = folder.format(cwd=tmp_path)
    model = dcbm.train("tiny", backbone=backbone, workspace=store.root, **QUICK).model
    exported = dcbm.export_model(model, "model.zip", workspace=store.root)
    assert b"encoder" in Path(exported.path).read_bytes()
    assert b"private-project" not in Path(exported.path).read_bytes()


def test_it_names_no_file_and_no_subject(workspace, tmp_path):
    tiny = workspace.dataset
    paths, subjects = [f"MRN{path}" for path in tiny.paths], [f"MRN{subject}" for subject in tiny.subjects]
    save_dataset(workspace.store, replace(tiny, name="clinic", paths=paths, subjects=subjects))
    model = workspace.train_default("clinic", keep_concepts="colour,dot")
    assert b"MRN" in workspace.store.read("models/clinic/1.json")
    with zipfile.ZipFile(dcbm.export_model(model, tmp_path / "clinic.zip", workspace=workspace.path)) as packed:
        assert [name for name in ("model.json", "README.md") if b"MRN" in packed.read(name)] == []


@pytest.mark.parametrize(("umask", "mode"), [(0o022, 0o640), (0o002, 0o660), (0o077, 0o600)])
def test_an_exported_file_is_closed_to_other_users(umask, mode, archive, workspace, tmp_path):
    (file := tmp_path / "model.zip").touch(0o666)
    before = os.umask(umask)
    try:
        dcbm.export_model("shipped@1", file, workspace=workspace.path)
    finally:
        os.umask(before)
    assert stat.S_IMODE(file.stat().st_mode) == mode


@pytest.mark.parametrize(("file", "message"), [("model.pt", "must end in"), ("absent/model.zip", "Cannot write")])
def test_a_bad_destination_is_named(file, message, archive, workspace, tmp_path):
    with pytest.raises(dcbm.DCBMError, match=message):
        dcbm.export_model("shipped@1", tmp_path / file, workspace=workspace.path)
