"""The rows of one image become one case."""

import pytest
from support.sheets import labels_of, values_of

from dcbm.errors import DCBMError


def listed(desk, numbers, **columns):
    return desk.table(image=desk.images(*(f"{number}.png" for number in numbers)), **columns)


def test_rows_that_agree_are_joined_without_a_question(desk):
    table = listed(desk, "00112", label=["cat", "Cat", "dog", "dog", "cat"], wet=[1, "?", 0, 0, 1], site="abccc")
    dataset = desk.draft(table, metadata="site")
    assert (labels_of(dataset), values_of(dataset)) == (["cat", "dog", "cat"], {"wet": [1, 0, 1]})
    assert dataset.metadata == {"site": [None, "c", "c"]}


def test_a_row_for_each_finding(desk):
    columns = {"label": "aabba", "sign": ["spot", "scar", "spot", "spot", "scar"], "big": "10000", "side": "llrrl"}
    table = listed(desk, "00112", **columns)
    with pytest.raises(DCBMError, match=r"(?s)'0.png'.*'sign', 'big'.*`repeated_rows: findings`.*--write-plan"):
        desk.draft(table)
    plan = desk.plan("repeated_rows: findings")
    assert values_of(desk.draft(table, plan=plan)) == {
        "sign: scar": [1, 0, 1],
        "sign: spot": [1, 1, 0],
        "big": [1, 0, 0],
        "side=l": [1, 0, 1],
        "side=r": [0, 1, 0],
    }
    for labels in ("abbba", "a?bba"):  # the second would leave the image without its scar
        table = listed(desk, "00112", **columns | {"label": labels})
        assert desk.draft(table, plan=plan, skip_bad_rows=True).paths == ["1.png", "2.png"]


def test_a_row_for_each_reader(desk):
    table, plan = listed(desk, "00011122", label="aabbbaab", wet="11010?11"), desk.plan("repeated_rows: readings")
    with pytest.raises(DCBMError, match=r"(?s)2 rows cannot.*line 8.*tied"):
        desk.draft(table, plan=plan)
    dataset = desk.draft(table, plan=plan, skip_bad_rows=True)
    assert (labels_of(dataset), values_of(dataset)) == (["a", "b"], {"wet": [1, -1]})
    assert any("'label' for 3, 'wet' for 2" in n for n in desk.describe(table, plan=plan, skip_bad_rows=True).notes)


def test_an_image_has_one_split_and_one_subject(desk):
    table = listed(desk, "001233", label="aababb", split=["test", "train", "train", "val", "test", "test"])
    assert desk.draft(table).splits.tolist() == ["train", "train", "val", "test"]
    dataset = desk.draft(table, ignore="split", split_files={"test": desk.write("held.txt", "3.png\n")})
    assert dataset.rows_of("test").tolist() == [3]
    with pytest.raises(DCBMError, match="different subjects in 'patient'"):
        desk.draft(listed(desk, "0012", label="aabb", patient=["P1", "P2", "P3", "P4"]))
