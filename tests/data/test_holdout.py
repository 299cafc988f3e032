from dataclasses import replace

import numpy as np
import pytest
from support.sheets import Desk

from dcbm.data.concepts import Concept
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import case_key, fold_splits, unseen

COLOURS = [Concept(f"colour={value}", "colour", value) for value in ("red", "green", "blue")]


def dataset(images, subjects, splits, name="own"):
    labels, values = np.arange(len(images)) % 2, np.zeros((len(images), 0), np.int8)
    return Dataset(name, ["a", "b"], [], list(images), list(images), labels, values, np.array(splits), list(subjects))


def test_copies_of_an_image_share_a_fold_although_their_subjects_differ():
    images = [str(row // 2) for row in range(40)]
    for splits in fold_splits(dataset(images, map(str, range(40)), ["train"] * 40), 4, seed=0):
        assert (splits[::2] == splits[1::2]).all()


def test_a_row_is_seen_through_its_image_its_subject_or_a_copy_of_its_subjects():
    learnt = dataset("ab", "12", ["train", "val"])
    later = dataset("acdbe", "31345", ["test"] * 5)
    assert unseen(later, learnt, ["train"]).tolist() == [False, False, False, True, True]
    assert unseen(later, learnt, ["train", "val"]).tolist() == [False, False, False, False, True]


def test_the_same_id_in_another_dataset_is_the_same_subject_unless_the_user_says_otherwise():
    other, learnt = dataset("xay", ["01", "2", "3"], ["test"] * 3, name="other"), dataset("a", "1", ["train"])
    assert unseen(other, learnt, ["train"]).tolist() == [False, False, True]
    assert unseen(other, learnt, ["train"], other_subjects=True).tolist() == [True, False, True]


@pytest.mark.parametrize(("one", "other"), [("015", "15"), ("p17", "P017"), ("15.0", ' ="015" '), ("000", "0")])
def test_two_spellings_name_one_case(one, other):
    assert case_key(one) == case_key(other) != ""


@pytest.mark.parametrize(("one", "other"), [("105", "15"), ("150", "15"), ("1.05", "1.5"), ("01a1", "1a01"), ("0", "")])
def test_other_ids_stay_apart(one, other):
    assert case_key(one) != case_key(other)


def test_an_import_keeps_the_spellings_of_one_subject_in_one_split(tmp_path):
    desk, ids = Desk(tmp_path), [str(number) for number in range(1, 21)]
    padded = [f"00{number}" for number in ids]
    splits = desk.draft(desk.table(patient=ids + padded)).splits.tolist()
    assert splits[:20] == splits[20:]
    crossing = desk.describe(desk.table(patient=ids + padded, split=["train"] * 20 + ["val", "test"] * 10))
    assert any("A subject crosses splits" in warning for warning in crossing.warnings)
    first = desk.save(desk.table(patient=ids))[1]
    assert desk.draft(desk.table(first=100, patient=padded)).splits.tolist() == first.splits.tolist()


def test_a_value_that_the_model_lacks_leaves_its_group_unknown():
    three = replace(dataset("abc", "123", ["test"] * 3), concepts=COLOURS, concept_values=np.eye(3, dtype=np.int8))
    assert three.with_concepts(COLOURS[:2]).concept_values.tolist() == [[1, 0], [0, 1], [-1, -1]]
