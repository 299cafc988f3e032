"""Choosing rows that wait for a label, and merging their reviews."""

from dataclasses import replace

import numpy as np
import pytest
from support.command import dcbm_command
from support.sheets import as_csv, labels_of
from support.tiny import CLASSES, QUICK, write_backbone
from support.unlabelled import write_folder

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.data.images import holds_image
from dcbm.errors import DCBMError
from dcbm.messages import BlindAnswer
from dcbm.reviews.records import draft_review, save_review, write_revision
from dcbm.reviews.vocabulary import vocabulary
from dcbm.reviews.waiting import varied
from dcbm.reviews.worklists import Worklist
from dcbm.store.workspace import open_workspace


class Pets:
    """120 images of 60 patients, of which the first `labelled` have their labels."""

    def __init__(self, folder, labelled):
        self.folder, self.workspace = folder / "images", folder / "workspace"
        self.truth, self.store = write_folder(self.folder, 120), open_workspace(self.workspace)
        self.backbone = write_backbone(folder / "backbone")
        rows = [
            (name, label * (row < labelled), f"patient-{row // 2}", int(said["bar"]))
            for row, (name, (label, said)) in enumerate(self.truth.items())
        ]
        (self.folder / "table.csv").write_text(as_csv([("image", "label", "patient", "bar"), *rows]))
        self.take_in()
        self.waiting = self.dataset().waiting

    def take_in(self):
        dcbm.import_dataset(self.folder / "table.csv", name="pets", classes=CLASSES, workspace=self.workspace)

    def dataset(self):
        return load_dataset(self.store, "pets")

    def first(self, split, at=0):
        return self.waiting.paths[self.waiting.rows_of(split)[at]]

    def draft(self, name, label, reviewer="A"):
        about, image = replace(vocabulary(self.store, "pets"), version=0), (self.folder / name).read_bytes()
        said = {"label": label, "concepts": {}, "reviewer": reviewer}
        return draft_review(about, f"{reviewer}{name.removesuffix('.png')}", image, **said)

    def review(self, name, label, reviewer="A", **changes):
        review, picture = self.draft(name, label, reviewer)
        return save_review(self.store, review.model_copy(update=changes), picture)[0].id

    def queue(self, *images, **options):
        return dcbm.review_queue("pets", *images, workspace=self.workspace, **options)

    def merge(self):
        return {each.id: each.outcome for each in dcbm.merge_reviews("pets", workspace=self.workspace).reviews}

    def split_of(self, name):
        return self.waiting.splits[self.waiting.paths.index(name)]


def test_the_first_picks_find_every_kind_however_rare_and_pass_over_what_is_labelled():
    random, kinds = np.random.default_rng(0), np.repeat(np.arange(8), [400, 50, 10, 10, 10, 10, 5, 5])
    features = (10 * random.normal(size=(8, 100))[kinds] + random.normal(size=(500, 100))).astype(np.float32)
    assert set(kinds[varied(features, 0, 10)]) == set(range(8))
    assert 0 not in kinds[varied(features, 100, 5)]
    assert sorted(varied(np.ones((5, 3), np.float32), 2, 3)) == [2, 3, 4]


def test_the_first_list_is_blind_and_its_held_out_rows_do_not_depend_on_their_look(tmp_path):
    pets = Pets(tmp_path, labelled=0)
    listed = pets.queue(top=40, worklist="first", backbone=pets.backbone).images
    splits = [pets.split_of(each.image) for each in listed]
    assert [splits[:20].count(split) for split in ("train", "val", "test")] == [14, 3, 3]
    assert Worklist(pets.store, "pets", "first").read().blind
    for split in ("val", "test"):
        by_checksum = sorted(pets.waiting.rows_of(split), key=pets.waiting.images.__getitem__)
        drawn = [each.image for each, own in zip(listed, splits, strict=True) if own == split]
        assert drawn == [pets.waiting.paths[row] for row in by_checksum[:6]]

    for each in listed[:20]:
        pets.review(each.image, pets.truth[each.image][0])
    following = pets.queue(top=100, backbone=pets.backbone).images
    assert {each.image for each in following} == pets.truth.keys() - {each.image for each in listed[:20]}
    assert set(pets.merge().values()) == {"added"}
    dataset = pets.dataset()
    assert dataset.split_counts() == {"train": 14, "val": 3, "test": 3}
    assert dataset.whole().subjects != pets.waiting.subjects
    assert sorted(dataset.whole().subjects) == sorted(pets.waiting.subjects)
    pets.take_in()
    assert pets.dataset().version == dataset.version
    with pytest.raises(DCBMError, match="Experts' work"):
        dcbm.delete_dataset("pets", workspace=pets.workspace)


def test_with_a_model_waiting_rows_never_score_and_held_out_ones_take_only_blind_answers(tmp_path):
    pets = Pets(tmp_path, labelled=60)
    dcbm.train("pets", backbone=pets.backbone, workspace=pets.workspace, **QUICK)
    dcbm.promote("pets@1", force=True, workspace=pets.workspace)
    assert dcbm.evaluate("pets", workspace=pets.workspace).rows == len(pets.dataset().rows_of("test"))
    training = {pets.waiting.paths[row] for row in pets.waiting.rows_of("train")}
    ranked = pets.queue().images
    assert {each.image for each in ranked} == training
    assert [each.priority for each in ranked] == sorted((each.priority for each in ranked), reverse=True)
    assert len(pets.queue(pets.folder).images) == len(training)
    assert {each.image for each in pets.queue(blind=True, worklist="b").images} == set(pets.waiting.paths)
    assert "random" in dcbm_command("queue", "pets", "--blind", "--worklist", "c", "--workspace", pets.workspace).out

    blind = BlindAnswer(label="green", concepts={}, unsure=[])
    expected = {
        pets.review(pets.first("train"), "blue", version=1): "added",
        pets.review(pets.first("test"), "blue", version=1, blind=blind): "added",
        pets.review(pets.first("test"), "blue", reviewer="B", version=1): "held_out",
        pets.review(pets.first("val"), "blue", version=1): "held_out",
        pets.review(pets.first("train", 1), "blue"): "conflict",
        pets.review(pets.first("train", 1), "green", reviewer="B"): "conflict",
    }
    assert pets.merge() == expected
    dataset = pets.dataset()
    assert set(zip(dataset.splits[60:], labels_of(dataset)[60:], strict=True)) == {("train", "blue"), ("test", "green")}
    assert len(dataset.waiting.images) == 58


def test_a_held_out_row_takes_no_mark_and_no_ruling_that_came_with_the_model_in_sight(tmp_path, monkeypatch):
    pets = Pets(tmp_path, labelled=0)
    name, blind = pets.first("test"), BlindAnswer(label="green", concepts={}, unsure=[])
    row = pets.waiting.paths.index(name)
    bar = bool(pets.waiting.concept_values[row, 0])
    swayed = {"version": 1, "concepts": {"bar": not bar}}
    review, picture = pets.draft(name, "green")
    changed = review.model_copy(update=swayed | {"revision": 2, "blind": blind, "marks": {"bar": (0.5, 0.5)}})
    write_revision(pets.store, changed, picture)
    pets.review(name, "green", reviewer="S", settles=[changed.stamp], **swayed)
    assert set(pets.merge().values()) == {"added"}
    assert (pets.dataset().concept_values.tolist(), pets.dataset().marks) == ([[bar]], None)

    monkeypatch.setattr("dcbm.api.queue.MAX_IMAGES", 100)
    with pytest.raises(DCBMError, match="Add --top 100"):
        pets.queue(backbone=pets.backbone)


def test_an_erasure_reaches_waiting_rows_their_lists_and_their_reviews(tmp_path):
    pets = Pets(tmp_path, labelled=0)
    pets.queue(worklist="first", backbone=pets.backbone)
    pets.review("14.png", "green")
    pets.review("20.png", "green")
    pets.merge()
    report = dcbm.erase("pets", subject="patient-7", workspace=pets.workspace)
    assert (report.rows, report.reviews) == ({"pets@1": 2, "pets@2": 2}, ["pets/A14"])
    assert not any(holds_image(pets.store, image) for image in pets.waiting.images[14:16])
    assert len(Worklist(pets.store, "pets", "first").read().items) == 118
    listings = dcbm.list_datasets(workspace=pets.workspace)
    assert [(sum(one.splits.values()), one.waiting) for one in listings] == [(0, 118), (1, 117)]
    with pytest.raises(DCBMError, match="erased"):
        pets.take_in()


def test_training_names_a_class_that_has_no_label_yet(tmp_path, caplog):
    pets = Pets(tmp_path, labelled=0)
    for split, at, label in (("train", 0, "green"), ("train", 1, "blue"), ("val", 0, "green")):
        pets.review(pets.first(split, at), label)
    pets.merge()
    dcbm.train("pets", backbone=pets.backbone, workspace=pets.workspace, **QUICK | {"epochs": 1})
    assert "No training row is labelled red barred or red plain yet" in caplog.text
