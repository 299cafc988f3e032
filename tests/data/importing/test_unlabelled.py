"""Rows without a label, and a folder with nothing but the names of the classes and concepts."""

import pytest
from support.command import dcbm_command
from support.sheets import labels_of, values_of

import dcbm
from dcbm.data.concepts import Concept
from dcbm.data.dataset import load_dataset
from dcbm.data.images import holds_image
from dcbm.errors import DCBMError


def test_rows_without_a_label_are_kept_apart_with_all_else_that_they_say(desk):
    labels = ["cat", "dog"] * 10 + ["", "?"] * 10
    columns = {"patient": [f"p{row % 30}" for row in range(40)], "spot": [1, 0] * 20, "age": list(range(40))}
    table = desk.table(label=labels, **columns)
    result, dataset = desk.save(table, inputs="age")
    assert (result.rows, result.waiting, sum(result.splits.values()), result.skipped) == (20, 20, 20, [])
    assert labels_of(dataset) == labels[:20]
    assert dataset.waiting.paths == [f"{row}.png" for row in range(20, 40)]
    assert values_of(dataset.waiting) == {"spot": [1, 0] * 10}
    assert list(dataset.waiting.inputs.values()) == [list(range(20, 40))]
    whole = dataset.whole()
    assert len(set(zip(whole.subjects, whole.splits, strict=True))) == 30
    assert not desk.save(table, inputs="age")[0].created
    dcbm.clean(workspace=desk.workspace)
    assert all(holds_image(desk.store, image) for image in dataset.waiting.images)

    filled = desk.save(desk.table(label=["cat", "dog"] * 20, **columns), inputs="age")[1]
    assert filled.waiting is None
    assert filled.splits.tolist() == whole.splits.tolist()


def test_a_folder_needs_only_the_names(desk):
    desk.images(*(f"sub/{letter}{other}.png" for letter in "abcde" for other in "wxyz"))
    desk.write("notes.txt", "x")
    names = "--classes", "low<high", "--concepts", "ulcer,colour=red/blue", "--concepts", "size=small<large"
    command = "import", desk.folder, "--name", "pets", "--workspace", desk.workspace, *names
    assert "20 without a label" in (out := dcbm_command(*command).out), out
    assert "'notes.txt'" in out
    assert "Nothing changed" in dcbm_command(*command).out
    dataset = load_dataset(desk.store, "pets")
    assert (dataset.classes, dataset.ordered, dataset.images) == (["low", "high"], True, [])
    assert dataset.concepts == [
        Concept("ulcer"),
        *(Concept(f"colour={value}", "colour", value) for value in ("red", "blue")),
        *(Concept(f"size={value}", "size", value, ordered=True) for value in ("small", "large")),
    ]
    assert dataset.waiting.split_counts() == {"train": 14, "val": 3, "test": 3}
    assert "dcbm queue pets" in dcbm_command("train", "pets", "--workspace", desk.workspace).err


def test_a_table_without_a_label_column_still_gives_subjects_and_concepts(desk):
    table = desk.table(label=None, patient=[f"p{row // 2}" for row in range(20)], spot=[1, 0] * 10, ulcer=[""] * 20)
    dataset = desk.save(table, classes=["cat", "dog"], concepts="spot,ulcer,veil")[1].waiting
    assert values_of(dataset) == {"spot": [1, 0] * 10, "ulcer": [-1] * 20, "veil": [-1] * 20}
    assert len(set(zip(dataset.subjects, dataset.splits, strict=True))) == 10


def test_a_waiting_row_gets_no_class_concepts_no_split_that_it_was_not_given_and_no_reading(desk):
    per_class = desk.write("classes.csv", "label,purrs\ncat,1\ndog,0\n")
    table = desk.table(label=["cat", "dog"] * 3 + [""], split=["train", "train", "val", "val", "test", "test", ""])
    waiting = desk.draft(table, class_concepts=per_class).waiting
    assert (values_of(waiting), waiting.splits.tolist()) == ({"purrs": [-1]}, ["train"])
    images = [name for name in desk.images(*(f"{row}.png" for row in range(9))) for _ in "ab"]
    table = desk.table(image=images, label=["", ""] + ["cat", "cat", "dog", "dog"] * 4, reader=list("ab") * 9)
    dataset = desk.save(table)[1]
    assert dataset.waiting.paths == ["0.png"]
    assert dataset.readings.labels.tolist() == dataset.labels[dataset.readings.rows].tolist() == [0, 0, 1, 1] * 4


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"label": [""] * 4}, {}, "name them in --classes"),
        ({"label": ["x", "", "x", ""]}, {}, "The only label is 'x'"),
        ({"label": ["cat", "", "cow", ""]}, {"classes": "cat,dog"}, "'cow' is not one of"),
        ({"label": ["cat", "dog", "#REF!", ""]}, {}, "It has no label"),
        ({"label": None, "kind of": ["cat", "dog", "", ""]}, {"classes": "cat,dog"}, "--label-column"),
        ({"label": [""] * 4}, {"classes": "cat,Cat"}, "two or more different names"),
        ({"label": [""] * 4}, {"classes": "cat,dog", "concepts": "coat=long"}, "is no concept"),
        ({"label": [""] * 4, "coat": ["a", "b"] * 2}, {"classes": "cat,dog", "concepts": "coat=a/b"}, "only its name"),
        ({"label": ["cat", "", "dog", "dog"], "image": ["0.png", "0.png", "1.png", "2.png"]}, {}, "another row"),
    ],
)
def test_what_may_be_a_mistake_is_refused(desk, columns, options, message):
    desk.images("0.png", "1.png", "2.png")
    with pytest.raises(DCBMError, match=message):
        desk.draft(desk.table(rows=4, **columns), **options)


def test_folders_that_are_named_after_classes_are_not_passed_over_in_silence(desk):
    desk.images(*(f"{folder}/{letter}.png" for folder in ("Cat", "new") for letter in "abc"))
    result = dcbm.import_dataset(desk.folder, name="pets", classes="cat,dog", workspace=desk.workspace, dry_run=True)
    assert any("the images in 'cat' wait" in warning for warning in result.warnings)
