"""Where a guess could be wrong, the column is named, and following the advice gives the right dataset."""

import re
from collections import Counter

import pytest
from support.sheets import labels_of, values_of

from dcbm.errors import DCBMError


def advised(desk, message, choice=0):
    """A plan of the line that the message quotes."""
    line = re.findall(r"`([^`]*: \{[^`]*)`", str(message))[choice]
    return desk.plan(line if line.startswith("split_lists") else f"columns:\n  {line}")


def question(desk, table, about, **options):
    with pytest.raises(DCBMError, match=about) as caught:
        desk.draft(table, **options)
    return caught.value


def warning(result, about):
    (found,) = (text for text in result.warnings if about in text)
    return found


@pytest.mark.parametrize(
    ("header", "codes"), [("split", "012"), ("set", ["tr", "va", "te"]), ("cohort", ["A", "dev", "holdout"])]
)
def test_a_split_in_codes_stops_the_import(desk, header, codes):
    table = desk.table(**{header: [codes[0]] * 4 + [codes[1]] * 2 + [codes[2]] * 2})
    with pytest.raises(DCBMError, match=rf"(?s)'{header}'.*--write-plan") as caught:
        desk.draft(table)
    assert desk.draft(table, plan=advised(desk, caught.value)).splits.tolist()[3:7] == ["train", "val", "val", "test"]
    assert desk.describe(table, ignore=header).split_source.startswith("made")


def test_the_plan_is_written_although_the_import_stops(desk):
    table, plan = desk.table(split=[0, 0, 1, 2], wet=["x", "", "", "x"]), desk.folder / "plan.yaml"
    with pytest.raises(DCBMError, match=r"(?s)'split'.*'wet'.*The plan is in"):
        desk.draft(table, write_plan=plan)
    with pytest.raises(DCBMError, match="undecided"):
        desk.draft(table, plan=plan, blank="no")
    assert "{role: split, train: [0], val: [1], test: [2]}" in plan.read_text()


@pytest.mark.parametrize(("header", "words", "held"), [("is_valid", "NY", "val"), ("is_train", "10", "test")])
def test_a_yes_or_no_that_marks_a_split(desk, header, words, held):
    splits = desk.draft(desk.table(**{header: [words[0]] * 10 + [words[1]] * 4})).splits.tolist()
    assert splits[10:] == [held] * 4
    assert held not in splits[:10]


@pytest.mark.parametrize("header", ["is_valid", "test"])
def test_a_yes_or_no_that_may_mean_something_else(desk, header):
    with pytest.raises(DCBMError, match=f"'{header}' may say which rows are held out"):
        desk.draft(desk.table(**{header: [1, 1, 1, 0] * 2}))


def test_row_positions_are_not_taken_for_ids(desk):
    table = desk.table(case_num=range(1, 11), image=desk.images(*(f"{name}.png" for name in "abcdefghij")))
    lists = {"test": desk.write("held.csv", "indexes\n4\n9\n")}
    with pytest.raises(DCBMError, match="fit column 'case_num', but may be row positions") as caught:
        desk.draft(table, split_files=lists)
    for plan, rows in ((0, [3, 8]), (1, [4, 9])):
        assert (
            desk.draft(table, split_files=lists, plan=advised(desk, caught.value, plan)).rows_of("test").tolist()
            == rows
        )
    from_one = desk.draft(table, split_files=lists, plan=desk.plan("split_lists: {rows_from: 1}"))
    assert from_one.rows_of("test").tolist() == [3, 8]

    question(desk, table, "may be row positions", split_files={"test": desk.write("held.csv", "4\n9\n")})
    result = desk.describe(table, split_files={"test": desk.write("held.csv", "case_num\n4\n9\n")})
    assert result.split_source == "from the lists, by column 'case_num'"


def test_positions_count_the_rows_that_a_label_map_drops(desk):
    options = {"split_files": {"test": desk.write("held.txt", "3\n")}, "plan": desk.plan("split_lists: {rows_from: 0}")}
    dataset = desk.draft(desk.table(label=["eel", "cat", "dog", "cat", "dog"]), label_map="eel=", **options)
    assert [dataset.paths[row] for row in dataset.rows_of("test")] == ["3.png"]


def test_skipping_is_not_advised_for_a_faulty_list(desk):
    with pytest.raises(DCBMError, match="is not in the table") as caught:
        desk.draft(desk.table(rows=6), split_files={"test": desk.write("held.txt", "1.png\n9.png\n")})
    assert "--skip-bad-rows" not in str(caught.value)


def test_subjects_that_are_missing_hidden_or_in_the_path(desk):
    groups = [row // 2 for row in range(16)]
    assert any("No subject was found" in note for note in desk.describe(desk.table(rows=16)).notes)
    with pytest.raises(DCBMError, match="'MRN' may be a subject"):
        desk.draft(desk.table(MRN=groups))
    assert desk.draft(desk.table(slide_id=groups)).subjects == list(map(str, groups))
    assert desk.draft(desk.table(scanner_id=groups)).subjects is None
    assert warning(desk.describe(desk.table(patient=groups, scan=range(16)), subject_column="scan"), "'patient' may be")

    table = desk.table(image=desk.images(*(f"patient{group}/{row}.png" for row, group in enumerate(groups))))
    assert desk.draft(table).subjects == [f"patient{group}" for group in groups]


@pytest.mark.parametrize(
    "names",
    [
        ["{}_left.png", "{}_right.png"],
        ["{}L.png", "{}R.png"],
        ["cat/P{}_1.png", "dog/P{}_2.png"],
        ["IMG_{}_jpg.rf.a{}c.png", "IMG_{}_jpg.rf.b{}d.png"],
        ["leaf{}.png", "aug_0_leaf{}.png", "leaf{}_flipped.png", "leaf{} (2).png"],
        ["DICOM/PA{}/ST1/IM1", "DICOM/PA{}/ST1/IM2", "DICOM/PA{}/ST2/IM1"],
        ["{}/view_1_a.png", "{}/view_1_b.png"],
        ["site1_{}_a.png", "site1_{}_b.png"],
        ["TCGA-A{}X_tile_1.png", "TCGA-A{}X_tile_2.png"],
        ["{}a.png", "{}b.png"],
        ["front_{}.png", "side_{}.png"],
        ["left/{}.png", "right/{}.png"],
        ["original/leaf{}.png", "augmented/leaf{}.png", "augmented/blur_leaf{}.png"],
    ],
)
def test_names_that_show_a_subject(desk, names):
    people = [person for person in range(10, 22) for _ in names]
    paths = [name.replace("{}", str(person)) for person in range(10, 22) for name in names]
    table = desk.table(image=desk.images(*paths))
    dataset = desk.draft(table)
    assert len(set(dataset.subjects)) == len(set(zip(people, dataset.subjects, dataset.splits, strict=True))) == 12
    (note,) = (note for note in desk.describe(table).notes if "was taken from the paths" in note)
    assert desk.draft(table, plan=advised(desk, note)).subjects is None


@pytest.mark.parametrize(
    "name", ["{label}_{row}.png", "c{label}/{row}.png", "batch{part}_{row}.png", "{kind}/{row}.png"]
)
def test_names_that_show_none(desk, name):
    paths = [name.format(row=row, label=row % 8, part=row // 8, kind="abcdefgh"[row // 8]) for row in range(64)]
    assert desk.draft(desk.table(image=desk.images(*paths), label=[row % 8 for row in range(64)])).subjects is None


def test_a_stray_name_does_not_hide_the_subjects(desk):
    paths = ["extra.png", *(f"{person}_{view}.png" for person in range(10, 22) for view in (1, 2))]
    assert desk.draft(desk.table(image=desk.images(*paths))).subjects[1:] == [path[:2] for path in paths[1:]]


def test_numbers_that_start_again_in_the_test_folder_are_no_subjects(desk):
    paths = [f"train/{row}_{('cat', 'dog')[row % 2]}.png" for row in range(30)]
    paths += [f"test/{row}_{('dog', 'cat')[row % 2]}.png" for row in range(10)]
    assert desk.draft(desk.table(image=desk.images(*paths))).subjects is None


@pytest.mark.parametrize(
    "both", [("scab|rust", "rust|scab"), ("scab rust",) * 2, ('{"choices": ["scab", "rust"]}',) * 2]
)
def test_a_label_that_names_several_classes(desk, both):
    table = desk.table(label=["scab", "rust", *both] * 2)
    asked = question(desk, table, "names several classes in a cell")
    assert sorted(Counter(labels_of(desk.draft(table, plan=advised(desk, asked)))).values()) == [2, 2, 4]
    assert labels_of(desk.draft(table, plan=advised(desk, asked, 1))) == ["scab", "rust"] * 2


def test_one_column_for_each_class(desk):
    classes = {name: [float(row % 3 == own) for row in range(12)] for own, name in enumerate(["MEL", "NV", "BCC"])}
    table = desk.table(label=None, **classes)
    assert labels_of(desk.draft(table)) == ["MEL", "NV", "BCC"] * 4
    result = desk.describe(table, label_column="MEL")
    assert result.concepts == []
    assert warning(result, "--label-column 'MEL,NV,BCC'")
    with pytest.raises(DCBMError, match="--label-column 'MEL,NV,BCC'"):
        desk.draft(desk.table(label=None, **classes, kind=["cat", "dog"] * 6))


def test_a_second_label_and_a_consequence_of_the_label(desk):
    table = desk.table(
        label=None,
        diagnosis=["cyst", "carcinoma", "fibroma"] * 4,
        classification=["benign", "malignant", "benign"] * 4,
        management=["follow up", "excision", "excision"] * 4,
    )
    with pytest.raises(DCBMError, match="'diagnosis', 'classification' could be the label"):
        desk.draft(table)
    result = desk.describe(table, label_column="diagnosis")
    assert warning(result, "'classification' may be a second label")
    assert warning(result, "'management' may follow from the label")
    assert result.concepts == []
    assert len(desk.draft(table, label_column="diagnosis", concepts="management").concepts) == 2


def test_masks_are_not_offered_as_views(desk):
    result = desk.describe(desk.table(outline=desk.images(*(f"masks/{row}_lesion.png" for row in range(4)))))
    assert (result.columns.image, result.columns.left_out) == (["image"], {"outline": "names masks"})


def test_one_and_minus_one_are_yes_and_no_unless_the_table_also_has_zeros(desk):
    assert values_of(desk.draft(desk.table(hat=[1, -1, -1, 1]))) == {"hat": [1, 0, 0, 1]}
    question(desk, desk.table(hat=[1, -1, -1, 1], wet=[1, 0, -1, -1]), "'hat' holds")


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "0", "9"], [1, 0, -1]),
        (["Y", "N", "Unclear"], [1, 0, -1]),
        (["Y", "", "Unclear"], [1, -1, -1]),
        (["1.0", "0.0", "-1.0"], [1, 0, -1]),
    ],
)
def test_a_third_answer_beside_yes_and_no(desk, cells, values):
    table = desk.table(wet=cells * 4)
    asked = question(desk, table, "may be a yes/no question")
    assert values_of(desk.draft(table, plan=advised(desk, asked))) == {"wet": values * 4}
    assert len(desk.draft(table, plan=advised(desk, asked, 1)).concepts) == len(set(cells) - {""})


def test_a_value_that_may_mean_unknown(desk):
    table, plan = desk.table(grade=["mild", "severe", "-"] * 3), desk.folder / "plan.yaml"
    question(desk, table, r"`unknown: \['-'\]`", write_plan=plan)
    question(desk, table, "may mean unknown", plan=plan)
    assert values_of(desk.draft(table, unknown="-"))["grade=mild"] == [1, 0, -1] * 3


def test_words_for_no_answer_are_unknown_unless_the_user_makes_them_values(desk):
    table = desk.table(wet=["yes", "no", "Not assessed"] * 3, grade=["mild", "severe", "not available"] * 3)
    assert values_of(desk.draft(table)) == {
        "wet": [1, 0, -1] * 3,
        "grade=mild": [1, 0, -1] * 3,
        "grade=severe": [0, 1, -1] * 3,
    }
    assert "grade=not available" in values_of(desk.draft(table, categorical="grade"))


@pytest.mark.parametrize("column", ["label", "shape", "patient"])
def test_values_that_look_alike(desk, column):
    table = desk.table(**{column: ["long oval", "long-oval", "long oval", *"bcdef"] * 2})
    asked = question(desk, table, "look alike")
    for choice, count in enumerate((6, 7)):
        dataset = desk.draft(table, plan=advised(desk, asked, choice))
        assert len({"label": dataset.classes, "shape": dataset.concepts}.get(column) or set(dataset.subjects)) == count


def test_a_label_that_may_mean_none(desk):
    table = desk.table(label=["cat", "dog", "NA"] * 2)
    asked = question(desk, table, "'NA' may mean that there is none")
    assert desk.draft(table, plan=advised(desk, asked)).classes == ["cat", "dog"]
    assert desk.draft(table, plan=advised(desk, asked, 1)).classes == ["cat", "dog", "NA"]


def test_blank_says_when_it_did_nothing(desk):
    assert warning(desk.describe(desk.table(wet=[1, 0, "", 1]), blank="no"), "--blank did nothing there")


def test_several_values_in_a_cell(desk):
    table = desk.table(signs=["veil", "ulcer", "veil, ulcer", "none"] * 2)
    assert values_of(desk.draft(table)) == {"signs: ulcer": [0, 1, 1, 0] * 2, "signs: veil": [1, 0, 1, 0] * 2}
    assert len(desk.draft(table, categorical="signs").concepts) == 4

    table = desk.table(edge=["sharp", "rough - spiky", "rough - angular&spiky"] * 3)
    assert values_of(desk.draft(table))["edge: spiky"] == [0, 1, 1] * 3

    table = desk.table(edge=["sharp, thin", "rough, thin", "rough, thick"] * 3)
    plan = advised(desk, question(desk, table, "may hold several values"))
    assert values_of(desk.draft(table, plan=plan))["edge: thin"] == [1, 1, 0] * 3


@pytest.mark.parametrize(
    "form",
    [
        *(f"veil{sign}ulcer" for sign in [*",;|&+/ \t\n#^\\\uff0c\u3001", " and ", " with "]),
        *("{veil,ulcer}", "{'veil', 'ulcer'}", "('veil', 'ulcer')", 'c("veil", "ulcer")', "[veil, ulcer]"),
    ],
)
def test_each_way_to_join_two_values(desk, form):
    table = desk.table(signs=["veil", "ulcer", form] * 3)
    assert values_of(desk.draft(table)) == {"signs: ulcer": [0, 1, 1] * 3, "signs: veil": [1, 0, 1] * 3}


def test_a_dash_joins_values_unless_it_may_mean_between(desk):
    grades, sizes = ["low", "low-mid", "mid", "mid-high", "high"] * 3, ["(0, 5)", "(5, 9)", "(0, 5)"] * 5
    table = desk.table(grade=grades, size=sizes, signs=["veil", "ulcer", "veil-ulcer", "ulcer-veil", "veil"] * 3)
    assert set(values_of(desk.draft(table))) == {
        *(f"grade={grade}" for grade in grades),
        *(f"size={size}" for size in sizes),
        *("signs: ulcer", "signs: veil"),
    }


def test_objects_inside_objects(desk):
    cells = ['{"skin": {"veil": "yes"}}', '{"skin": {"veil": "no"}}', "{}"]
    assert values_of(desk.draft(desk.table(attributes=cells * 2))) == {"veil": [1, 0, -1] * 2}


@pytest.mark.slow
def test_the_breast_workbook_needs_one_dry_run_and_a_few_lines(desk, shared_data):
    workbook, plan = shared_data / "breast" / "clinical-data.xlsx", desk.folder / "plan.yaml"
    with pytest.raises(DCBMError, match="could be the label"):
        desk.describe(workbook, write_plan=plan)
    edits = {"Age": "{role: metadata, bins: [40, 60]}", "Classification": "{role: label, rename: {normal: ''}}"}
    edits |= dict.fromkeys(["Tissue_composition", "Signs", "Symptoms", "BIRADS", "Verification", "Diagnosis"], "ignore")
    edits["Margin"] = "{role: concept, separator: ['&', ' - '], no: [not circumscribed]}"
    text = plan.read_text().replace("unknown: []", "unknown: [not applicable, not available]")
    for name, entry in edits.items():
        text = re.sub(rf"(?m)^  {name}:.*(\n    .*)*", f"  {name}: {entry}", text)
    dataset = desk.draft(workbook, plan=desk.plan(text))
    assert Counter(labels_of(dataset)) == {"benign": 154, "malignant": 98}
    margins = {name: sum(values) for name, values in values_of(dataset).items() if name.startswith("Margin")}
    assert list(margins) == [
        f"Margin: {value}" for value in ("angular", "circumscribed", "indistinct", "microlobulated", "spiculated")
    ]
    assert margins["Margin: circumscribed"] == 115
    assert set(dataset.metadata["Age"]) == {"under 40", "40 to under 60", "60 and over", None}


def test_a_plan_that_is_written_at_a_question_has_the_other_doubts_too(desk):
    table, plan = desk.table(dx=["a", "b"] * 6, target=["c", "d"] * 6, label=None, biopsy=[0, 1] * 6), desk.plan("")
    with pytest.raises(DCBMError, match="could be the label"):
        desk.draft(table, write_plan=plan)
    assert "biopsy: {role: ignore}  # may follow from the label" in plan.read_text()
