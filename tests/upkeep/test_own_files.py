"""No command removes or changes a file that dcbm did not write."""

import json
import random
import shutil
import tarfile
from pathlib import Path

import pytest
from support.command import dcbm_command
from support.reviewing import files_in, review
from support.tiny import QUICK, picture

import dcbm
from dcbm.data.images import image_key
from dcbm.store.blobs import sha256
from dcbm.store.layout import MARKER
from dcbm.store.workspace import open_workspace

PROJECT = [
    "images/cat.png",
    "images/ab/scan.dcm",
    f"images/{sha256(b'')}.jpg",
    image_key(sha256(b"other bytes")),
    "features/index.json",
    "features/resnet/train.npy",
    "datasets/coco/2017.json",
    "datasets/coco/train.parquet",
    "checkpoints/best.ckpt",
    "checkpoints/run/1.json",
    "models/resnet/1.json",
    f"models/tiny/{sha256(b'other bytes')}.safetensors",
    "backbones/names/mine.json",
    "sweeps/first/sweep.json",
    "importance/tiny/2/9.json",
    "pushes/tiny/2/seed9.json",
    "reviews/paper/referee.json",
    "reviews/to do.txt",
    "worklists/team/mine/list.json",
    "letter.draft",
    ".claims/mine.json",
]
NAMES = ["notes.txt", "my config.json", "1.png", "model.safetensors", "table.parquet", ".mine.draft", "old/1.json"]


def plant(root, keys):
    planted = {root / key: json.dumps({"mine": key}).encode() for key in keys}
    for path, data in planted.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    return planted


def listed(result):
    return getattr(result, "freed", result).removed


@pytest.mark.parametrize("seed", range(3))
def test_no_command_removes_a_file_that_dcbm_did_not_write(seed, store, trained, tmp_path):
    chance, where, root = random.Random(seed), {"workspace": store.uri}, store.root
    mine = plant(root, PROJECT) | plant(tmp_path / "outside", PROJECT)
    (root / "models" / "linked").symlink_to(tmp_path / "outside" / "models" / "resnet")
    (tmp_path / "new.png").write_bytes(picture(seed=5000))
    dcbm.review_queue("tiny", tmp_path / "new.png", worklist="monday", **where)
    review(store, "first", picture(seed=5001))
    subject = f"subject {chance.randrange(120)}"

    def tune():
        dcbm.train("tiny", name="tuned", backbone=trained.backbone, finetune=1, **QUICK | {"epochs": 2}, **where)

    def foreseen(command, *arguments, **options):
        before = files_in(root, with_journal=True)
        promised = listed(command(*arguments, dry_run=True, **options, **where))
        assert files_in(root, with_journal=True) == before
        assert listed(command(*arguments, **options, **where)) == promised
        assert {root / key for key in promised} == before.keys() - files_in(root, with_journal=True).keys()

    commands = [
        lambda: foreseen(dcbm.clean),
        lambda: foreseen(dcbm.erase, "tiny", subject=subject),
        lambda: foreseen(dcbm.delete_model, "tiny@2"),
        lambda: dcbm.delete_worklist("tiny", "monday", **where),
        lambda: dcbm.delete_reviews("tiny", ["first"], **where),
        tune,
    ]
    chance.shuffle(commands)
    commands += [
        lambda: shutil.move(root / "releases", tmp_path),  # so that nothing is in production
        lambda: foreseen(dcbm.delete_dataset, "tiny", with_models=True),
    ]
    for command in commands:
        folders = {Path(file.key).parent for file in store.files() if not file.key.startswith("releases")}
        folders = [folder for folder in sorted(folders) if folder.parts[:1] != ("images",) or chance.random() < 0.1]
        mine |= plant(root, [str(folder / chance.choice(NAMES)) for folder in folders])
        command()
        assert {path: path.read_bytes() for path in mine} == mine
    assert [file.key for file in store.files("images")] == [PROJECT[3]]


def test_a_folder_that_never_was_a_workspace_is_refused_and_untouched(tmp_path):
    mine = plant(tmp_path, PROJECT)
    for command in (["clean"], ["delete", "model", "resnet"], ["delete", "dataset", "coco"]):
        outcome = dcbm_command(*command, "--workspace", tmp_path)
        assert (outcome.code, "There is no workspace" in outcome.err) == (2, True)
    assert files_in(tmp_path) == mine
    assert not (tmp_path / MARKER).exists()


@pytest.mark.parametrize("area", ["images", "features", "models/tiny"])
def test_nothing_is_changed_through_a_link_and_an_erasure_says_so(area, store, tmp_path):
    outside = shutil.move(store.root / area, tmp_path / "outside")
    (store.root / area).symlink_to(outside)
    plant(outside, ["holiday.jpg"])
    shutil.rmtree(store.root / "releases")
    before = files_in(outside)
    assert dcbm.load("tiny@1", workspace=store.uri).predict(picture("blue")).label == "blue"
    outcome = dcbm_command("erase", "tiny", "--subject", "subject 0", "--workspace", store.uri)
    assert (outcome.code, "symbolic link" in outcome.err) == (2, True)
    for command in (["delete", "model", "tiny@2"], ["delete", "dataset", "tiny", "--with-models"], ["clean"]):
        dcbm_command(*command, "--workspace", store.uri)
    assert files_in(outside) == before


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parents[1].glob("release/*.tar.xz")), ids=lambda path: path.name
)
def test_every_file_of_an_earlier_release_is_known_as_dcbms(archive, tmp_path):
    with tarfile.open(archive) as frozen:
        frozen.extractall(tmp_path, filter="data")
    store = open_workspace(tmp_path / "dcbm-workspace")
    own = {store.root / file.key for file in store.files() if store.is_own(file.key) and file.key != MARKER}
    assert own == files_in(store.root, with_journal=True).keys()
    assert dcbm.workspace_space(workspace=store.uri)
