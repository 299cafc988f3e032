import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from support.reviewing import resaved, review, with_exif
from support.tiny import CLASSES, CONCEPTS, TinyWorkspace, picture, store_dataset

import dcbm
from dcbm.data.dataset import load_dataset, save_dataset
from dcbm.data.images import put_image, read_image
from dcbm.data.readings import Readings
from dcbm.reviews.accuracy import ReviewScorer
from dcbm.reviews.disagreements import draft_settlement, save_settlement
from dcbm.reviews.merge import store_merge
from dcbm.reviews.records import delete_review, read_reviews
from dcbm.reviews.vocabulary import Reviewed

NEW = picture("green", seed=1000)
TRAIN, VAL, TEST = 0, 4, 6


@pytest.fixture
def base(store):
    return store_dataset(store, rows=8)


def merge(store, model="tiny"):
    plan, saved = store_merge(store, "tiny", model)
    dataset = load_dataset(store, saved.reference)
    return dataset, {each.id: image.fate for image in plan.images for each in image.reviews}, plan.warnings


def test_a_new_image_joins_training_with_what_was_said_and_the_rest_unknown(store, base):
    review(store, "a", NEW, "green", {"colour": "green"}, case_id="SUBJECT  0")
    review(store, "b", with_exif(NEW), "green", {"bar": False})
    merged, fates, _ = merge(store)
    assert (merged.version, fates) == (2, {"a": "added", "b": "added"})
    assert (merged.splits.tolist(), merged.images[:-1]) == ([*base.splits, "train"], base.images)
    assert (CLASSES[merged.labels[-1]], merged.subjects[-1]) == ("green", "subject 0")
    assert merged.concept_values.tolist() == [*base.concept_values.tolist(), [0, 1, 0, 0, -1]]
    assert merge(store)[0].version == 2


@pytest.mark.parametrize("row", [VAL, TEST])
def test_no_form_of_a_held_out_image_is_merged(store, base, row):
    bare = resaved(picture("blue", bar=True, dot=True, seed=1001), side=128)
    held = with_exif(bare, "JPEG", quality=95)
    images = [put_image(store, held) if at == row else image for at, image in enumerate(base.images)]
    save_dataset(store, replace(base, images=images))
    copies = {"same": held, "pasted": resaved(held), "compressed": resaved(held, "JPEG", quality=80)}
    copies |= {"scaled": resaved(held, side=100), "dropped-since": read_image(store, base.images[row])}
    for name, image in (copies | {"lookalike": picture("blue", bar=True, seed=1002)}).items():
        review(store, name, image, "blue")
    merged, fates, _ = merge(store)
    assert fates == dict.fromkeys(copies, "held_out") | {"lookalike": "added"}
    assert len(merged.images) == len(base.images) + 1


def test_a_held_out_case_is_not_merged_however_it_is_known(store, base):
    review(store, "by-name", NEW, case_id=base.subjects[TEST].upper())
    review(store, "the-image", read_image(store, base.images[VAL]), case_id="alias")
    review(store, "by-its-image", picture(seed=1001), case_id="Alias")
    merged, fates, _ = merge(store)
    assert (list(fates.values()), merged.version) == (["held_out"] * 3, 1)


def test_what_cannot_be_checked_or_placed_is_said(store, base):
    review(store, "a", NEW, concepts={"dot": True, "bar": True})
    assert "Without a case id, 1 new image" in merge(store)[2][0]
    review(store, "b", picture(seed=1001), case_id="7")
    review(store, "c", picture(seed=1002), "blue")
    save_dataset(store, replace(base.with_concepts(CONCEPTS[:-1]), subjects=None, classes=[*CLASSES[:-1], "navy"]))
    merged, fates, (no_subjects, unplaced) = merge(store)
    assert fates == {"a": "added", "b": "added", "c": "unusable"}
    assert merged.concept_values[-2].tolist() == [-1, -1, -1, 1]
    assert "no subject column" in no_subjects and "'dot'" in unplaced


def test_a_review_of_a_training_image_corrects_its_row_until_it_is_deleted(store, base):
    colour = CONCEPTS[base.concept_values[TRAIN, :3].argmax()].name
    label, bar = CLASSES[base.labels[TRAIN] - 1], base.concept_values[TRAIN, 3]
    review(store, "a", read_image(store, base.images[TRAIN]), label, {colour: False, "bar": not bar})
    merged, fates, _ = merge(store)
    assert (fates, merged.images, CLASSES[merged.labels[TRAIN]]) == ({"a": "updated"}, base.images, label)
    assert sorted(merged.concept_values[TRAIN, :3]) == [-1, -1, 0]
    assert merged.concept_values[TRAIN, 3:].tolist() == [1 - bar, base.concept_values[TRAIN, 4]]
    delete_review(store, "tiny", "a")
    restored = merge(store)[0]
    assert restored.version == 3
    assert np.array_equal(restored.labels, base.labels) and np.array_equal(restored.concept_values, base.concept_values)


def test_a_later_conflict_takes_the_image_out_and_an_old_version_keeps_its_copy(store, base):
    review(store, "a", NEW, "green")
    second = merge(store)[0]
    review(store, "b", NEW, "blue", model="other")
    third, fates, _ = merge(store, "other")
    assert (fates, third.images) == ({"a": "conflict", "b": "conflict"}, base.images)
    delete_review(store, "tiny", "a"), delete_review(store, "other", "b")
    assert read_image(store, second.images[-1])


def test_a_damaged_image_costs_only_its_own_review(store, base):
    review(store, "a", NEW), review(store, "b", picture(seed=1001))
    next(store.root.glob("reviews/tiny/images/*.a")).write_bytes(b"x")
    assert merge(store)[1] == {"a": "unusable", "b": "added"}


def test_a_merge_that_an_import_overtakes_keeps_the_imported_rows(tmp_path, monkeypatch):
    tiny = TinyWorkspace(tmp_path)
    tiny.train(epochs=1)
    review(tiny.store, "a", NEW, "green")
    imports = []

    def import_meanwhile(store, data):
        if not imports:
            imports.append(store_dataset(store, rows=248))
        return put_image(store, data)

    monkeypatch.setattr("dcbm.reviews.merge.put_image", import_meanwhile)
    result = dcbm.merge_reviews("tiny", workspace=tiny.path)
    assert load_dataset(tiny.store, "tiny").images[:-1] == imports[0].images
    assert (result.base, result.dataset, result.created) == ("tiny@2", "tiny@3", True)


def test_a_copy_of_a_training_image_corrects_its_row_and_copies_can_conflict(store, base):
    photo = resaved(resaved(picture("blue", bar=True, dot=True, seed=1001), side=128), "JPEG", quality=95)
    base = save_dataset(store, replace(base, images=[put_image(store, photo), *base.images[1:]]))
    label = CLASSES[base.labels[TRAIN] - 1]
    review(store, "png", resaved(photo), label)
    merged, fates, _ = merge(store)
    assert (fates, merged.images, CLASSES[merged.labels[TRAIN]]) == ({"png": "updated"}, base.images, label)
    review(store, "small", resaved(photo, side=100), CLASSES[base.labels[TRAIN]], reviewer="B")
    assert merge(store)[1] == {"png": "conflict", "small": "conflict"}


def test_a_settlement_rules_on_what_was_disputed_and_an_unsure_answer_stays_unknown(store, base):
    review(store, "a", NEW, "green", {"colour": "green", "bar": True, "dot": True})
    review(store, "b", NEW, "blue", {"colour": "blue", "bar": False, "dot": False}, reviewer="B", unsure=["dot"])
    review(store, "c", picture(seed=1001), concepts={"bar": True, "dot": True}, unsure=["bar"])
    ruling = {"label": "blue", "concepts": {"bar": False}, "reviewer": "C"}
    rivals = read_reviews(store, "tiny", ["a", "b"])
    save_settlement(store, *draft_settlement(store, Reviewed("tiny", 1, CLASSES, CONCEPTS), rivals, **ruling))
    merged, fates, _ = merge(store)
    assert (set(fates.values()), CLASSES[merged.labels[-2]]) == ({"added"}, "blue")
    assert merged.concept_values[-2:].tolist() == [[-1, -1, -1, 0, 1], [-1, -1, -1, -1, 1]]
    review(store, "late", NEW, "green", reviewer="D")
    assert merge(store)[1]["a"] == "conflict"


def scan(lesion=False):
    """With a lesion of 7 by 7 pixels, it is still far closer to the clear scan than a copy needs to be."""
    down, across = np.mgrid[:256, :256]
    pixels = np.where(np.hypot(down - 128, across - 128) < 100, 150 + across // 4, 10).astype(np.uint8)
    if lesion:
        pixels[100:107, 100:107] = 110
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


@pytest.fixture
def scanned(store, base):
    """Its first row is the clear scan of patient 1000, labelled green."""
    labels = np.array([CLASSES.index("green"), *base.labels[1:]])
    images, subjects = [put_image(store, scan()), *base.images[1:]], ["1000", *base.subjects[1:]]
    return save_dataset(store, replace(base, images=images, subjects=subjects, labels=labels))


@pytest.mark.parametrize("case_id", ["9999", None, "1000"])
def test_a_scan_with_a_new_lesion_is_added_and_relabels_no_clear_scan(store, scanned, case_id):
    review(store, "lesion", scan(lesion=True), "blue", case_id=case_id)
    merged, fates, _ = merge(store)
    assert fates == {"lesion": "added"}
    assert merged.labels.tolist() == [*scanned.labels, CLASSES.index("blue")]


@pytest.mark.parametrize(("case_id", "fate"), [("01000", "updated"), ("9999", "added"), (None, "added")])
@pytest.mark.parametrize("form", [{"kind": "JPEG", "quality": 85}, {"side": 180}])
def test_a_compressed_or_scaled_copy_corrects_a_row_only_of_its_own_case(store, scanned, form, case_id, fate):
    review(store, "copy", resaved(scan(), **form), "blue", case_id=case_id)
    merged, fates, _ = merge(store)
    assert (fates, CLASSES[merged.labels[TRAIN]]) == ({"copy": fate}, "blue" if fate == "updated" else "green")


@pytest.mark.parametrize("case_id", ["1000", None])
def test_reviews_of_lookalikes_are_not_joined_across_cases(store, scanned, case_id):
    review(store, "clear", scan(), "green", case_id=case_id)
    review(store, "alike", resaved(scan(), "JPEG", quality=95), "blue", case_id="9999")
    merged, fates, _ = merge(store)
    assert fates == {"clear": "updated", "alike": "added"}
    assert (merged.subjects[-1], merged.labels.tolist()) == ("9999", [*scanned.labels, CLASSES.index("blue")])


@pytest.mark.parametrize("case_id", ["1000", None])
def test_reviews_of_scans_that_differ_by_a_lesion_are_not_joined(store, scanned, case_id):
    review(store, "clear", scan(), "green", case_id=case_id)
    review(store, "lesion", scan(lesion=True), "blue", case_id=case_id)
    assert merge(store)[1] == {"clear": "updated", "lesion": "added"}


def test_an_earlier_releases_settlement_between_two_patients_relabels_neither(store, scanned):
    review(store, "clear", scan(), "green", case_id="1000")
    review(store, "lesion", scan(lesion=True), "blue", case_id="9999")
    ruling, about = {"label": "blue", "concepts": {}, "reviewer": "C"}, Reviewed("tiny", 1, CLASSES, CONCEPTS)
    settlement = save_settlement(store, *draft_settlement(store, about, read_reviews(store, "tiny"), **ruling))
    merged, fates, _ = merge(store)
    assert (fates[settlement.id], fates["lesion"], CLASSES[merged.labels[TRAIN]]) == ("unusable", "added", "green")


def test_a_nameless_copy_of_a_held_out_cases_new_image_stays_out(store, base):
    review(store, "named", scan(), case_id=base.subjects[VAL])
    review(store, "copy", resaved(scan(), "JPEG"))
    assert merge(store)[1] == {"named": "held_out", "copy": "held_out"}


def test_leading_zeros_neither_hide_a_held_out_case_nor_make_a_new_subject(store, base):
    save_dataset(store, replace(base, subjects=["007", "007", "8", "8", "15", "15", "016", "016"]))
    for seed, case_id in enumerate(["015", "16", "7"], 1000):
        review(store, case_id, picture(seed=seed), case_id=case_id)
    merged, fates, _ = merge(store)
    assert (fates, merged.subjects[-1]) == ({"015": "held_out", "16": "held_out", "7": "added"}, "007")


@pytest.mark.parametrize(
    ("row", "keeps_id", "fate"), [(VAL, True, "held_out"), (VAL, False, "unusable"), (TRAIN, True, "added")]
)
def test_a_settlement_that_outlives_its_reviews_brings_in_no_held_out_case(store, base, row, keeps_id, fate):
    review(store, "a", NEW, "green"), review(store, "b", NEW, "blue", reviewer="B", case_id=base.subjects[row])
    ruling = {"label": "blue", "concepts": {}, "reviewer": "C"}
    about = Reviewed("tiny", 1, CLASSES, CONCEPTS)
    settlement, image = draft_settlement(store, about, read_reviews(store, "tiny"), **ruling)
    # Earlier releases stored no case id with a settlement.
    save_settlement(store, settlement if keeps_id else settlement.model_copy(update={"case_id": None}), image)
    delete_review(store, "tiny", "a"), delete_review(store, "tiny", "b")
    assert merge(store)[1] == {settlement.id: fate}


def test_the_accuracy_on_reviews_leaves_out_all_that_the_model_learnt_from(tmp_path):
    tiny = TinyWorkspace(tmp_path)
    review(tiny.store, "pasted", with_exif(read_image(tiny.store, tiny.dataset.images[TRAIN])))
    store_merge(tiny.store, "tiny", "tiny")
    predictor = dcbm.load(tiny.train(epochs=1), workspace=tiny.path)
    for seed, case_id in enumerate(["SUBJECT 1", "subject 01", "a stranger"], 1000):
        review(tiny.store, str(seed), picture(seed=seed), case_id=case_id)
    assert ReviewScorer(tiny.store, "tiny").scores([predictor])[1][1] == 1


def test_a_review_settles_its_image_and_the_others_keep_their_readings(store, base):
    rows = np.arange(8).repeat(2)
    readings = Readings(rows, ["A", "B"] * 8, base.labels[rows], base.concept_values[rows])
    save_dataset(store, replace(base, readings=readings))
    review(store, "a", read_image(store, base.images[TRAIN]), "green", {})
    review(store, "b", NEW, "green", {}, case_id="new")
    assert merge(store)[0].readings.rows.tolist() == rows[2:].tolist()
