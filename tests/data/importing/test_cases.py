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


def test_every_reading_is_kept_and_an_image_has_their_majority(desk):
    columns = {"label": "aabbbaabab", "wet": "11010?1100"}
    result, dataset = desk.save(listed(desk, "0001112234", annotator="XYZZXYXYXX", **columns))
    assert (labels_of(dataset)[:2], values_of(dataset)) == (["a", "b"], {"wet": [1, -1, 1, 0, 0]})
    assert (dataset.readings.rows.tolist(), "".join(dataset.readings.readers)) == (
        [0, 0, 0, 1, 1, 1, 2, 2, 3, 4],
        "XYZXYZXYXX",
    )
    assert dataset.readings.labels[3:6].tolist() == [1, 0, 1]
    assert "reader" in result.columns.guessed and any("1 image they are tied" in note for note in result.notes)
    unnamed = desk.draft(listed(desk, "0001112234", **columns), plan=desk.plan("repeated_rows: readings"))
    assert (labels_of(unnamed), unnamed.readings.readers) == (labels_of(dataset), [None] * 10)


def test_a_reader_is_guessed_only_where_an_image_has_several(desk):
    assert desk.draft(listed(desk, "0123", reader="ABAB", label="aabb")).readings is None
    with pytest.raises(DCBMError, match="one reader's rows of 1 image"):
        desk.draft(listed(desk, "000123", reader="XXYXYX", label="abaabb"))


def test_grades_are_in_the_order_of_their_size_or_of_the_plan_and_an_image_has_their_median(desk):
    plan = desk.plan("columns: {label: {role: label, ordered: true}}")
    dataset = desk.draft(listed(desk, "000112", rater="XYZXYX", label=[2, 10, 9, 9, 10, 2]), plan=plan)
    assert (dataset.ordered, dataset.classes, labels_of(dataset)) == (True, ["2", "9", "10"], ["9", "10", "2"])
    table = desk.table(label=["severe", "Mild", "moderate"] * 2)
    with pytest.raises(DCBMError, match="needs the values"):
        desk.draft(table, plan=plan)
    plan = desk.plan("columns: {label: {role: label, ordered: true, values: [mild, moderate, severe]}}")
    assert desk.draft(table, plan=plan).classes == ["Mild", "moderate", "severe"]
    with pytest.raises(DCBMError, match="'grave' is not one of the grades"):
        desk.draft(desk.table(label=["severe", "mild", "grave"]), plan=plan)
    assert any("ordered: true" in note for note in desk.describe(desk.table(label="123123")).notes)


def test_an_image_has_one_split_and_one_subject(desk):
    table = listed(desk, "001233", label="aababb", split=["test", "train", "train", "val", "test", "test"])
    assert desk.draft(table).splits.tolist() == ["train", "train", "val", "test"]
    dataset = desk.draft(table, ignore="split", split_files={"test": desk.write("held.txt", "3.png\n")})
    assert dataset.rows_of("test").tolist() == [3]
    with pytest.raises(DCBMError, match="different subjects in 'patient'"):
        desk.draft(listed(desk, "0012", label="aabb", patient=["P1", "P2", "P3", "P4"]))
