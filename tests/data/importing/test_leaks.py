"""Copies of a picture stay together, and a label that the files give away is named."""

import io

import numpy as np
import pytest
from PIL import Image
from support.command import dcbm_command
from support.tiny import QUICK, write_backbone

import dcbm
from dcbm.data.holdout import fair_test_rows, fold_splits, unseen
from dcbm.data.likeness import copy_groups, grey_sketch
from dcbm.data.shortcuts import find_shortcut


def picture(seed, size=(48, 40)):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 6, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def written(desk, images, format="PNG"):
    names = []
    for image in images:
        image.save(file := io.BytesIO(), format, quality=90)
        names.append(desk.write(f"{len(list(desk.folder.iterdir()))}.{format.lower()}", file.getvalue()).name)
    return names


def copies_of(image):
    turned = image.transpose(Image.Transpose.ROTATE_90)
    return [image, image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), turned, turned.resize((30, 36))]


def test_copies_share_a_split_and_a_fold(desk):
    names = written(desk, [copy for seed in range(16) for copy in copies_of(picture(seed))], "JPEG")
    _, dataset = desk.save(desk.table(image=names, label=[row // 4 % 2 for row in range(64)]))
    assert len(set(dataset.copies.values())) == 16
    assert set(dataset.splits) == {"train", "val", "test"}
    for splits in (dataset.splits, *fold_splits(dataset, 3, seed=0)):
        assert (splits.reshape(16, 4) == splits[::4, None]).all()


def test_deep_copies_are_found_before_their_range_is_chosen(desk):
    scans = [Image.fromarray(np.asarray(picture(seed).convert("L")).astype(np.uint16) * 4) for seed in range(3)]
    dataset = desk.draft(desk.table(image=written(desk, [*scans, scans[0].transpose(Image.Transpose.ROTATE_270)])))
    assert set(dataset.copies) == {dataset.images[0], dataset.images[3]}


def test_a_small_spot_makes_another_picture(desk):
    spotted = picture(0, (200, 200))
    spotted.paste("white", (90, 90, 94, 94))
    assert desk.draft(desk.table(image=written(desk, [picture(0, (200, 200)), spotted]))).copies == {}


def test_copies_that_cross_given_splits_are_not_unseen(desk):
    names = written(desk, [*map(picture, range(7)), copies_of(picture(0))[3]])
    result, dataset = desk.save(desk.table(image=names, split=["train"] * 2 + ["val"] * 2 + ["test"] * 4))
    assert any("two splits" in warning and names[7] in warning for warning in result.warnings)
    assert unseen(dataset, dataset, ["train"])[4:].tolist() == fair_test_rows(dataset).tolist() == [1, 1, 1, 0]


@pytest.mark.slow
def test_the_evaluation_leaves_out_copies_that_cross_given_splits(desk):
    names = written(desk, [*map(picture, range(38)), *copies_of(picture(0))[2:]])
    desk.save(desk.table(image=names, split=["train"] * 24 + ["val"] * 8 + ["test"] * 8, wet=[0, 0, 1, 1] * 10))
    dcbm.train("pets", backbone=write_backbone(desk.folder / "backbone"), workspace=desk.workspace, **QUICK)
    scores = dcbm_command("evaluate", "pets@1", "--json", "--workspace", desk.workspace).json
    assert scores["rows"] == 6
    assert any(caution.startswith("2 of the 8") and "are left out" in caution for caution in scores["cautions"])


def test_more_copies_than_neighbours_make_one_group():
    sketches = [grey_sketch(copy) for seed in range(3) for copy in copies_of(picture(seed)) for _ in range(12)]
    groups = copy_groups(sketches, lambda pairs: [True] * len(pairs))
    assert groups.tolist() == [0] * 48 + [1] * 48 + [2] * 48


@pytest.mark.parametrize(
    ("trait", "other", "format"),
    [
        ("size", lambda seed: picture(seed, (30, 20)), "PNG"),
        ("file format", picture, "JPEG"),
        ("being grey or in colour", lambda seed: picture(seed).convert("L"), "PNG"),
    ],
)
def test_a_label_that_the_files_give_away(desk, trait, other, format):
    names = written(desk, map(picture, range(40))) + written(desk, map(other, range(40, 60)), format)
    result, dataset = desk.save(desk.table(image=names, label=["cat", "dog"] * 20 + ["eel"] * 20))
    assert (dataset.shortcut.traits, dataset.shortcut.classes, dataset.shortcut.accuracy) == ([trait], ["eel"], 1)
    assert str(dataset.shortcut) in result.warnings
    assert desk.draft(desk.table(image=names)).shortcut is None


def test_a_patients_own_size_is_no_shortcut():
    random, patients = np.random.default_rng(0), np.repeat(np.arange(30), 20)
    for _ in range(10):
        sizes, labels = random.integers(100, 900, (30, 2)), random.integers(0, 2, 30)
        assert find_shortcut({"size": sizes[patients]}, labels[patients], patients, ["a", "b"]) is None
