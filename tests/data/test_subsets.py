from dataclasses import replace

import numpy as np
import pytest

from dcbm.data.concepts import Concept
from dcbm.data.dataset import Dataset
from dcbm.data.subsets import CUB_CONCEPTS, keep_concepts
from dcbm.errors import DCBMError


def dataset_of(concepts):
    values = np.arange(len(concepts), dtype=np.int8)[None]  # each concept's position, to see where it goes
    return Dataset("pets", ["cat"], concepts, ["0"], ["0.png"], np.array([0]), values, np.array(["train"]))


PETS = dataset_of(
    [Concept("wet"), Concept("size=big", "size", "big"), Concept("size=small", "size", "small"), Concept("a, b")]
)
BIRDS = dataset_of([Concept(name) for name in CUB_CONCEPTS])


def names(dataset):
    return [concept.name for concept in dataset.concepts]


@pytest.mark.parametrize(
    ("spec", "kept"),
    [(None, [0, 1, 2, 3]), ("size, wet", [0, 1, 2]), (["size=big"], [1, 2]), ("a, b", [3]), ("100%", [0, 1, 2, 3])],
)
def test_names_keep_groups_whole_and_in_order(spec, kept):
    assert keep_concepts(PETS, spec).concept_values[0].tolist() == kept


def test_a_share_is_seeded_nested_and_blind_to_column_order():
    fifth = names(keep_concepts(BIRDS, "20%"))
    assert len(fifth) == 22
    assert fifth == names(keep_concepts(BIRDS, 0.2)) != names(keep_concepts(BIRDS, 0.2, seed=1))
    assert set(fifth) < set(names(keep_concepts(BIRDS, "0.5")))
    assert names(keep_concepts(replace(BIRDS, concepts=BIRDS.concepts[::-1]), "20%")) == fifth[::-1]


def test_the_papers_subsets_go_by_name():
    assert [len(keep_concepts(BIRDS, f"cub-{share}").concepts) for share in (10, 20, 50)] == [11, 22, 56]
    backwards = keep_concepts(dataset_of(BIRDS.concepts[::-1]), "cub-10")
    assert (112 - backwards.concept_values[0]).tolist() == [109, 107, 101, 98, 66, 63, 54, 52, 50, 34, 6]


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("wett", "Did you mean 'wet'"),
        ("cub-10", "needs CUB's concepts"),
        ("20", "Write 20%"),
        (0.0, "above 0"),
        ("", "no concept"),
    ],
)
def test_mistakes(spec, message):
    with pytest.raises(DCBMError, match=message):
        keep_concepts(PETS, spec)
