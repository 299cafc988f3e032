"""Columns that are known before the image is read."""

import re

import pytest
from support.command import dcbm_command

from dcbm.data.inputs import Input
from dcbm.errors import DCBMError

SIZES = [f"{3 + row * 1.25}" for row in range(12)]


def test_numbers_categories_and_marks_are_stored_with_their_gaps(desk):
    table = desk.table(
        size=["12.5", "", "n/a", "-3"] * 3, site=["Arm", "arm", "leg", "?"] * 3, smoker=["1", "no", "", "Yes"] * 3
    )
    result, dataset = desk.save(table, inputs="size,site,smoker")
    assert {own: cells[:4] for own, cells in dataset.inputs.items()} == {
        Input("size"): [12.5, None, None, -3],
        Input("site", ("arm", "leg")): ["arm", "arm", "leg", None],
        Input("smoker", ("no", "yes")): ["yes", "no", None, "yes"],
    }
    assert (dataset.concepts, result.columns.inputs) == ([], ["size", "site", "smoker"])


def test_a_plan_gives_codes_their_meaning(desk):
    plan = "columns:\n  age: {role: input, unknown: [999]}\n  ward: {role: input, values: [3, 1]}\n"
    plan += "  sex: {role: input, rename: {1: male, 2: female}, metadata: true}\n"
    table = desk.table(age=["61,5", "999"] * 4, ward=["1", "3"] * 4, sex=["1", "2"] * 4, room=["7", "12"] * 4)
    dataset = desk.draft(table, plan=desk.plan(plan), inputs="room", categorical="room")
    assert {own: cells[:2] for own, cells in dataset.inputs.items()} == {
        Input("age"): [61.5, None],
        Input("ward", ("3", "1")): ["1", "3"],
        Input("sex", ("female", "male")): ["male", "female"],
        Input("room", ("12", "7")): ["7", "12"],
    }
    assert dataset.metadata["sex"][:2] == ["male", "female"]


@pytest.mark.parametrize("options", [{}, {"concepts": "veil"}])
def test_the_import_points_to_the_role_for_a_measurement_that_it_leaves_out(desk, options):
    table = desk.table(size=SIZES, veil=["yes", "no", "no"] * 4, row_id=[str(100 + row) for row in range(12)])
    (note,) = [note for note in desk.describe(table, **options).notes if "--inputs" in note]
    assert "'size'" in note
    assert "row_id" not in note
    assert not [note for note in desk.describe(table, inputs="size", **options).notes if "--inputs" in note]


@pytest.mark.parametrize("cell", ["12 mm", "<5", "inf", "1e30"])
def test_a_cell_that_is_no_number_is_named_and_makes_no_category(desk, cell):
    table = desk.table(size=[*SIZES[:-1], cell])
    with pytest.raises(DCBMError, match=f"line 13.*{cell}"):
        desk.draft(table, inputs="size")
    assert desk.draft(table, inputs="size", skip_bad_rows=True).inputs == {Input("size"): [*map(float, SIZES[:-1])]}


def test_a_column_with_no_value_is_refused(desk):
    with pytest.raises(DCBMError, match="'size' has no known value"):
        desk.draft(desk.table(size=["", "?"] * 4), inputs="size")


def test_the_rows_of_one_image_give_a_mean_and_no_doubtful_category(desk):
    names = desk.images(*(f"{number}.png" for number in range(8)))
    table = desk.table(
        image=[names[0], *names],
        label=["cat", *["cat", "dog"] * 4],
        size=["10", "13", *"1234567"],
        site=["arm", "leg", *["arm"] * 7],
    )
    result, dataset = desk.save(table, inputs="size,site")
    assert [cells[:2] for cells in dataset.inputs.values()] == [[11.5, 1], [None, "arm"]]
    assert sum("differs between the rows of 1 image" in note for note in result.notes) == 2


def test_a_written_plan_keeps_the_role_and_a_changed_value_is_a_new_version(desk):
    table, plan = desk.table(size=SIZES), desk.folder / "written.yaml"
    command = ["import", table, "--name", "pets", "--workspace", desk.workspace]
    assert re.search("inputs +size", dcbm_command(*command, "--inputs", "size", "--write-plan", plan).out)
    assert dcbm_command(*command, "--plan", plan, "--json").json["dataset"] == "pets@1"
    desk.table(size=["99", *SIZES[1:]])
    assert dcbm_command(*command, "--plan", plan, "--json").json["dataset"] == "pets@2"
