from dataclasses import replace

import numpy as np

from dcbm.data.concepts import Concept
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import fold_splits, unseen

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


def test_the_same_id_in_another_dataset_is_another_subject():
    other = dataset("xa", "12", ["test"] * 2, name="other")
    assert unseen(other, dataset("a", "1", ["train"]), ["train"]).tolist() == [True, False]


def test_a_value_that_the_model_lacks_leaves_its_group_unknown():
    three = replace(dataset("abc", "123", ["test"] * 3), concepts=COLOURS, concept_values=np.eye(3, dtype=np.int8))
    assert three.with_concepts(COLOURS[:2]).concept_values.tolist() == [[1, 0], [0, 1], [-1, -1]]
