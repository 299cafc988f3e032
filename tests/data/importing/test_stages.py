"""Each stage can be called alone, and gives a value."""

import pytest
from pydantic import ValidationError
from support.sheets import labels_of, values_of

from dcbm.data.importing.apply.dataset import apply_plan
from dcbm.data.importing.infer.inference import infer_plan
from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.read.sheet import read_sheet
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions


def test_open_questions_are_values_and_one_sheet_serves_for_their_answers(desk):
    sheet = read_sheet([desk.table(split=[0, 0, 1, 2], wet=["x", "", "", "x"])], Plan(), ImportOptions())
    assert [question.columns for question in infer_plan(sheet, Plan()).questions] == [("split",), ("wet",)]

    answers = Plan(blank="no", columns={"split": ColumnPlan(role="split", train=["0"], val=["1"], test=["2"])})
    inference = infer_plan(sheet, answers)
    assert inference.questions == []
    dataset = apply_plan(desk.store, "pets", sheet, inference.plan).dataset
    assert (dataset.splits.tolist(), values_of(dataset)) == (["train", "train", "val", "test"], {"wet": [1, 0, 0, 1]})


def test_no_stage_changes_the_plan_that_it_is_given(desk):
    table = desk.table(wet=["x", "", "", "x"], coat=["long", "short"] * 2, site=[*"AABB"])
    given = Plan().with_role("label", "label").with_role("concept", "wet", "coat", "site")
    before = given.model_dump()
    options = ImportOptions(label_map="cat=lion", blank="no", unknown="tbd", metadata="site")
    sheet = read_sheet([table], given, options)
    plan = infer_plan(sheet, given).plan
    inferred = plan.model_dump()
    assert labels_of(apply_plan(desk.store, "pets", sheet, plan).dataset) == ["lion", "dog"] * 2
    assert (given.model_dump(), plan.model_dump()) == (before, inferred)
    with pytest.raises(ValidationError, match="frozen"):
        plan.columns["wet"].blank = "unknown"


def test_advice_on_the_plan_does_not_depend_on_a_users_words(desk):
    with pytest.raises(DCBMError, match="There is no image") as caught:
        desk.draft(desk.table(image=[*desk.images("a.png", "b.png"), "the plant.png"]))
    assert "--write-plan" not in str(caught.value)
    with pytest.raises(DCBMError, match=r"(?s)neither yes nor no.*--write-plan"):
        desk.draft(desk.table(wet=["yes", "no"] * 4 + ["damp"]))
