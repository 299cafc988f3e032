import pytest
from support.sheets import values_of

from dcbm.data.concepts import Concept
from dcbm.errors import DCBMError


def test_yes_and_no_in_any_spelling_and_unknown_is_never_false(desk):
    yes = ["1", "1.0", "YES", "y", "True", "Present"]
    no = ["0", "0.0", "no", "N", "FALSE", "absent"]
    unknown = ["", "?", "NA", "Unsure", "#N/A", "tbd"]
    dataset = desk.draft(desk.table(wet=yes + no + unknown), unknown="TBD")
    assert values_of(dataset) == {"wet": [1] * 6 + [0] * 6 + [-1] * 6}


@pytest.mark.parametrize("mark", ["x", "X", "✓", "yes", "1"])
def test_marks_and_blanks_need_the_users_word(desk, mark):
    table = desk.table(wet=[mark, "", "?", mark], big=["yes", "no", "", "no"])
    with pytest.raises(DCBMError, match=r"'wet'.*--blank no"):
        desk.draft(table)
    assert values_of(desk.draft(table, blank="no")) == {"wet": [1, 0, -1, 1], "big": [1, 0, -1, 0]}
    assert values_of(desk.draft(table, blank="unknown"))["wet"] == [1, -1, -1, 1]


def test_an_x_beside_a_yes_could_mean_either(desk):
    with pytest.raises(DCBMError, match="'x' is neither yes nor no"):
        desk.draft(desk.table(wet=["yes", "x", "yes", "x"]))


def test_absent_and_none_survive_as_categories(desk):
    dataset = desk.draft(desk.table(net=["absent", "typical", "atypical", "?"] * 2, hat=["none", "cap"] * 4))
    assert dataset.concepts[0] == Concept("net=absent", "net", "absent")
    assert values_of(dataset) == {
        "net=absent": [1, 0, 0, -1] * 2,
        "net=atypical": [0, 0, 1, -1] * 2,
        "net=typical": [0, 1, 0, -1] * 2,
        "hat=cap": [0, 1] * 4,
        "hat=none": [1, 0] * 4,
    }


def test_spellings_are_merged_aloud(desk):
    result = desk.describe(desk.table(shape=["Round", "round ", "round", "long oval", "long oval", "long oval"]))
    assert result.concepts == ["shape=long oval", "shape=round"]
    assert any("'Round' as 'round'" in note for note in result.notes)


def test_a_slip_does_not_turn_yes_and_no_into_categories(desk):
    table = desk.table(wet=["yes", "no"] * 3 + ["maybe"])
    with pytest.raises(DCBMError, match="line 8, column 'wet': 'maybe' is neither"):
        desk.draft(table)
    assert list(values_of(desk.draft(table, categorical="wet"))) == ["wet=maybe", "wet=no", "wet=yes"]


@pytest.mark.parametrize("cells", [["yes", "no", "partly"], ["positive", "negative"], ["-2", "-1", "0", "1", "2"]])
def test_categories_that_leave_no_doubt_need_no_answer(desk, cells):
    assert len(desk.draft(desk.table(wet=cells * 3)).concepts) == len(cells)


@pytest.mark.parametrize("sign", [", ", ";", "|", " & ", " + ", "/", " and ", " ", "\n", "\r\n"])
def test_values_that_also_occur_alone_may_be_joined_by_any_usual_sign(desk, sign):
    dataset = desk.draft(desk.table(signs=["veil", "ulcer", f"Veil{sign}ulcer", "none"] * 2))
    assert values_of(dataset) == {"signs: ulcer": [0, 1, 1, 0] * 2, "signs: veil": [1, 0, 1, 0] * 2}


def test_many_combinations_of_a_few_values(desk):
    cells = ["|".join(f"s{bit}" for bit in range(6) if number >> bit & 1) for number in range(1, 64)]
    assert values_of(desk.draft(desk.table(signs=cells)))["signs: s0"] == [1, 0] * 31 + [1]


@pytest.mark.parametrize(
    "both",
    [
        '{"choices": ["ulcer", "blue veil"]}',
        "{'choices': ['blue veil', 'ulcer']}",
        '[{"x": 1, "rectanglelabels": ["blue veil"]}, {"x": 2, "rectanglelabels": ["ulcer"]}]',
    ],
)
def test_choices_as_label_studio_writes_them(desk, both):
    dataset = desk.draft(desk.table(signs=["blue veil", '{"choices": ["ulcer"]}', both] * 2))
    assert values_of(dataset) == {"signs: blue veil": [1, 0, 1] * 2, "signs: ulcer": [0, 1, 1] * 2}


def test_the_keys_of_json_objects_are_columns(desk):
    cells = ['{"dx": "a", "wet": "yes", "has": {"ear": true}}', '{"dx": "b", "wet": false, "has": {"ear": false}}']
    table = desk.table(label=None, about=cells * 2, outline=['{"name": "rect", "x": 1}', "{}"] * 2)
    assert values_of(desk.draft(table)) == {"wet": [1, 0] * 2, "has: ear": [1, 0] * 2}
    with pytest.raises(DCBMError, match=r"JSON objects.*'dx', 'wet', 'has'"):
        desk.draft(table, label_column="about")
    assert desk.draft(desk.table(about=cells * 2), ignore="about").concepts == []


def test_ids_free_text_and_measurements_are_no_concepts(desk):
    rows = range(12)
    others = {
        "sample": [f"S{row}" for row in rows],
        "counter": list(rows),
        "weight": [1.5 + row % 3 for row in rows],
        "seen": [f"2024-05-0{1 + row % 2}" for row in rows],
        "story": ["it ran off into the long grass", "it sat in the sun all day"] * 6,
        "notes": ["ok", ""] * 6,
        "ward_id": [1, 2, 3] * 4,
        "class_number": [0, 1] * 6,
    }
    result = desk.describe(desk.table(**others, grade=["0", "1.0", "2"] * 4, age=["young", "young", "old"] * 4))
    assert result.concepts == ["grade=0", "grade=1", "grade=2", "age=old", "age=young"]
    assert set(result.columns.left_out) == set(others)


def test_named_concepts_metadata_and_ignored_columns(desk):
    table = desk.table(**{"wet, or damp": [1, 0] * 2, "big": [0, 1] * 2, "site": ["A", "A", "a", ""], "x": [0] * 4})
    dataset = desk.draft(table, concepts=["wet, or damp", "BIG"], metadata="site")
    assert list(values_of(dataset)) == ["wet, or damp", "big"]
    assert dataset.metadata == {"site": ["A", "A", "A", None]}
    assert list(values_of(desk.draft(table, ignore="x,big", metadata="site"))) == ["wet, or damp"]
    assert desk.draft(table, concepts=[]).concept_values.shape == (4, 0)
    with pytest.raises(DCBMError, match="Did you mean 'big'"):
        desk.draft(table, concepts="bigg")
    with pytest.raises(DCBMError, match="both --concepts and --ignore"):
        desk.draft(table, concepts="big", ignore="big")


def test_tables_are_joined_by_name_not_position(desk):
    one = desk.table("one.csv", wet=[1, 0], big=[0, 0], old=[1, 0])
    two = desk.table("two.csv", first=2, BIG=[1, 1], wet=[0, 1])
    assert values_of(desk.draft(one, two)) == {"wet": [1, 0, 0, 1], "big": [0, 0, 1, 1], "old": [1, 0, -1, -1]}
    assert any("lack 'old'" in warning for warning in desk.describe(one, two).warnings)


def test_a_column_that_one_table_lacks_is_unknown_there_even_if_blank_means_no(desk):
    tables = desk.table("one.csv", wet=["x", ""]), desk.table("two.csv", rows=2, first=2)
    assert values_of(desk.draft(*tables, blank="no")) == {"wet": [1, 0, -1, -1]}


def test_concepts_per_class(desk):
    table = desk.table(wet=[1, 1, 0, 0])
    per_class = desk.write("c.csv", "barks,kind,ears\nyes,Dog,floppy\nno,cat,pointed\nno,eel,none\n1 of 3,Total,\n")
    assert values_of(desk.draft(table, class_concepts=per_class)) == {
        "wet": [1, 1, 0, 0],
        "barks": [0, 1, 0, 1],
        "ears=floppy": [0, 1, 0, 1],
        "ears=pointed": [1, 0, 1, 0],
    }
    assert list(values_of(desk.draft(table, class_concepts=per_class, concepts="barks"))) == ["barks"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("class,barks\ndog,1\n", "no row for 'cat'"),
        ("class,barks\ndog,1\ncat,0\nDog,0\n", "line 4: the class 'Dog' is listed twice"),
        ("concept,cat,dog\nbarks,0,1\n", "no column of class names"),
        ("class,wet\ndog,1\ncat,0\n", "both per image and per class"),
    ],
)
def test_faults_in_the_table_of_classes(desk, text, message):
    with pytest.raises(DCBMError, match=message):
        desk.draft(desk.table(wet=[1, 1, 0, 0]), class_concepts=desk.write("c.csv", text))
