import re

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.sheets import contents, labels_of, values_of

from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.plan_file import plan_text, read_plan
from dcbm.errors import DCBMError


def test_ordered_values_keep_their_order_in_the_stored_dataset(desk):
    plan = desk.plan("columns:\n  grade: {role: concept, values: [none, mild, NA, severe], ordered: true}")
    result, dataset = desk.save(desk.table(grade=["Severe", "mild", "none", "NA", "?", "mild"]), plan=plan)
    assert [(c.value, c.ordered) for c in dataset.concepts] == [(v, True) for v in ("none", "mild", "NA", "severe")]
    assert values_of(dataset)["grade=severe"] == [1, 0, 0, 0, -1, 0]
    assert result.attributes[0].ordered


def test_numbers_are_cut_into_bins_for_a_concept_a_slice_or_the_label(desk):
    numbers = ["39.9", "40", "59,5", "6e1", "", "-3"]
    table = desk.table(label=None, age=numbers, size=numbers, score=[1, 9] * 3)
    plan = desk.plan(
        "columns:\n  age: {role: metadata, bins: [40, 60]}\n  size: {role: concept, bins: 40}\n"
        "  score: {role: label, bins: [5]}"
    )
    dataset = desk.draft(table, plan=plan)
    assert dataset.metadata["age"] == ["under 40", "40 to under 60", "40 to under 60", "60 and over", None, "under 40"]
    assert values_of(dataset) == {"size=under 40": [1, 0, 0, 0, -1, 1], "size=40 and over": [0, 1, 1, 1, -1, 0]}
    assert labels_of(dataset) == ["under 5", "5 and over"] * 3
    with pytest.raises(DCBMError, match="'40 y' is not a plain number"):
        desk.draft(desk.table(label=None, age=["40 y", 2], size=[1, 2], score=[1, 9]), plan=plan)


@pytest.mark.parametrize(
    ("cells", "decimal", "large"),
    [
        (["1.250", "950"], None, None),
        (["1,250", "950"], None, None),
        (["1.250", "950"], ",", [1, 0]),
        (["1,250", "950"], ".", [1, 0]),
        (["1.250", "1250"], ".", [0, 1]),
        (["1.250", "1000.5"], None, [0, 1]),
        (["1.250", "0,5"], None, [1, 0]),
        (["1.250", "1.250,5", "0,125"], None, [1, 1, 0]),
        (["1 250", "1'250.5", "1,250,000", "\u22121250"], None, [1, 1, 1, 0]),
    ],
)
def test_thousands_are_never_taken_for_decimals(desk, cells, decimal, large):
    plan = desk.plan("columns: {size: {role: concept, bins: 1000}}" + (f"\ndecimal: '{decimal}'" if decimal else ""))
    if large is None:
        with pytest.raises(DCBMError, match=r"line 2, column 'size': .* may have decimals or thousands"):
            desk.draft(desk.table(size=cells), plan=plan)
    else:
        assert values_of(desk.draft(desk.table(size=cells), plan=plan))["size=1000 and over"] == large


def test_a_typed_number_has_no_thousands(desk):
    path = desk.folder / "typed.parquet"
    pq.write_table(pa.table({"image": desk.images("0.png", "1.png"), "label": [*"ab"], "size": [1.234, 2000]}), path)
    plan = desk.plan("decimal: ','\ncolumns: {size: {role: concept, bins: 1000}}")
    assert values_of(desk.draft(path, plan=plan))["size=1000 and over"] == [0, 1]


def test_several_values_deny_the_rest_unless_one_is_unknown(desk):
    table = desk.table(signs=["veil; ulcer", "VEIL", "none", "", "ulcer;?", "?"])
    dataset = desk.draft(table, plan=desk.plan("columns: {signs: {role: concept, separator: ';', no: none}}"))
    assert values_of(dataset) == {"signs: ulcer": [1, 0, 0, -1, 1, -1], "signs: veil": [1, 1, 0, -1, -1, -1]}


def test_blank_means_no_for_the_whole_table_unless_a_column_says_otherwise(desk):
    table = desk.table(edema=["1.0", "", "0.0", "-1.0"], fluid=[1, "", 0, 0])
    plan = desk.plan("blank: no\nunknown: [-1]\ncolumns: {fluid: {role: concept, blank: unknown}}")
    assert values_of(desk.draft(table, plan=plan)) == {"edema": [1, 0, 0, -1], "fluid": [1, -1, 0, 0]}


@pytest.mark.parametrize("part", ["2", "-2", r"'/([a-z]\d+)/'"])
def test_the_subject_is_a_part_of_the_path(desk, part):
    table = desk.table(image=desk.images(*(f"scans/x{row // 2}/{row}.png" for row in range(8))))
    dataset = desk.draft(table, plan=desk.plan(f"columns: {{image: {{role: image, subject: {part}}}}}"))
    assert dataset.subjects == [f"x{row // 2}" for row in range(8)]


def test_a_row_marks_exactly_one_of_several_label_columns(desk):
    table = desk.table(label=None, cat=["x", "", "x", "", "o"], dog=["", "x", "x", "", ""])
    with pytest.raises(DCBMError) as caught:
        desk.draft(table, label_column="cat,dog")
    assert [(problem.line, problem.message[:19]) for problem in caught.value.problems] == [
        (4, "It is marked as 'ca"),
        (5, "It has no label."),
        (6, "'o' is no mark. Sev"),
    ]


@pytest.mark.parametrize(
    ("entry", "cells"),
    [
        ("{role: concept, yes: [1], no: [-1]}", [1, -1, 0]),
        ("{role: concept, values: [oval, round]}", ["oval", "round", "long"]),
        ("{role: concept, separator: '&', values: [a, b]}", ["a&b", "b", "a&c"]),
        ("{role: split, train: [0], test: [1]}", [0, 0, 2]),
    ],
)
def test_a_value_that_the_plan_gives_no_meaning_is_refused(desk, entry, cells):
    with pytest.raises(DCBMError, match=r"1 row cannot be imported\.\n.*line 4, column 'x'"):
        desk.draft(desk.table(x=cells), plan=desk.plan(f"columns: {{x: {entry}}}"))


def test_a_written_plan_replaces_every_flag(desk):
    front, side = (desk.images(*(f"{view}/{row}.png" for row in range(12))) for view in ("front", "side"))
    columns = {"front": front, "side": side, "kind": ["cat", "tabby", "dog", "eel"] * 3, "wet": ["x", "", "tbd"] * 4}
    table = desk.table(rows=12, image=None, label=None, **columns, site=[*"AB"] * 6, sex=[*"MMF"] * 4, big=[0, 1] * 6)
    kept = {"class_concepts": desk.write("classes.csv", "kind,barks,old\ncat,0,1\ndog,1,1\n")}
    flags = {"image_column": "side,front", "label_column": "kind", "label_map": "tabby=cat,eel=", "blank": "no"}
    flags |= {"unknown": "tbd", "metadata": "sex,site", "categorical": "big", "ignore": "old"}
    by_flags, _ = desk.save(table, **flags, **kept, write_plan=desk.folder / "written.yaml")
    by_plan, _ = desk.save(table, **kept, plan=desk.folder / "written.yaml")
    assert by_flags.concepts == ["wet", "big=0", "big=1", "barks"]
    assert (by_plan.dataset, by_plan.created, by_plan.warnings) == ("pets@1", False, by_flags.warnings)


def test_the_next_import_follows_the_plan_and_says_what_flags_change(desk):
    plan = desk.plan("columns: {wet: {role: concept, yes: [2], no: [1]}, site: metadata}")
    desk.save(desk.table(wet=[1, 2, 2, 1], site=[*"AABB"]), plan=plan)
    plan.unlink()
    table = desk.table(wet=[1, 2, 2, 1, 2, 2], site=[*"AABBCC"], big=[0, 1, 1] * 2)
    result, dataset = desk.save(table)
    assert values_of(dataset) == {"wet": [0, 1, 1, 0, 1, 1], "big": [0, 1, 1] * 2}
    assert list(dataset.metadata) == ["site"]
    assert "The plan of pets@1 was followed" in result.notes[0]
    assert "does not list 'big'" in result.notes[1]
    warnings = "\n".join(desk.describe(table, ignore="wet").warnings)
    assert (
        "pets@2 has `wet: {role: concept, yes: [2], no: [1]}`, and this import reads `wet: {role: ignore}`" in warnings
    )
    assert "wet=1" in desk.describe(table, plan=desk.plan("columns: {}")).concepts


def test_flags_of_an_earlier_import_only_answer_what_is_open(desk):
    table = desk.table(wet=[0, 1, 1, 0], big=[0, 0, 1, 1])
    desk.save(table, ignore="big")
    result = desk.describe(table)
    assert result.concepts == ["wet", "big"]
    assert any("has `big: {role: ignore}`, and this import reads" in warning for warning in result.warnings)

    marked = desk.table(wet=["x", "", "", "x"])
    _, first = desk.save(marked, blank="no")
    assert contents(desk.draft(marked)) == contents(first)


def test_a_guess_that_changes_between_versions_is_named(desk):
    desk.save(desk.table(wet=[0, 1] * 3))
    warnings = desk.describe(desk.table(wet=[0, 1, 2] * 2)).warnings
    assert any("`wet: {role: concept, values: [0, 1, 2]}`" in warning for warning in warnings)


def test_writing_a_plan_loses_no_file(desk):
    table, plan = desk.table(wet=[0, 1]), desk.plan("# my edits")
    for _ in range(2):
        desk.draft(table, write_plan=plan)
    assert [backup.read_text() for backup in desk.folder.glob("plan.yaml.*")] == ["# my edits"]
    with pytest.raises(DCBMError, match=r"takes a \.yaml file"):
        desk.draft(table, write_plan=table)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("columns:\n  wet: {role: concept, yess: [1]}", "line 2, column 'wet': Unknown key 'yess'. Did you mean 'yes'"),
        ("columns:\n  wet: {role: slice}", "line 2, column 'wet': role should be 'image', "),
        ("columns:\n  wet: {role: concept, yes: [1], no: [1.0]}", "under both yes and no"),
        ("columns:\n  wet: {role: concept, yes: [1], bins: [2]}", "a column of bins takes no yes"),
        ("columns:\n  wet: {role: concept, bins: [60, 40]}", "rising numbers"),
        ("columns:\n  label: {role: label, ordered: true}", "ordered needs the values"),
        ("columns:\n  wet: concept\n  wet: ignore", "line 3: 'wet' is also on line 2"),
        ("columns:\n  wett: concept", "Did you mean 'wet'"),
        ("columns:\n  wet: undecided", "Give it a role"),
        ("columns:\n  wet: {role: concept\n  image: image", "line 2: expected"),
        ("columns: &a {wet: *a}", "nested more than 10 levels"),
        ("range: [5, 5]", "black and a higher one"),
        ("# nothing", "is empty"),
        ("image,label", "takes lines of the form"),
    ],
)
def test_mistakes_in_a_plan(desk, text, message):
    with pytest.raises(DCBMError, match=re.escape(message)):
        desk.draft(desk.table(wet=[0, 1]), plan=desk.plan(text))


def test_any_header_and_value_survive_the_file(desk):
    words = [
        "no",
        "true",
        "null",
        "~",
        "007",
        "1e3",
        "a: b",
        "#1",
        "[x]",
        "it's",
        '"q"',
        "- a",
        "*",
        "é\nè",
        "x" * 2000,
    ]
    columns = {word: ColumnPlan(role="concept", values=words, rename={word: word}) for word in words}
    plan = Plan(sheet="null", range=(-0.5, 1e22), columns=columns)
    assert read_plan(desk.plan(plan_text(plan, {"no": ["a\nb: c"]}))).model_dump() == plan.model_dump()
