from collections import Counter

import pytest
from support.sheets import labels_of

from dcbm.errors import DCBMError


def split_of(dataset):
    return dict(zip(dataset.paths, dataset.splits.tolist(), strict=True))


def test_spellings(desk):
    words = ["train", "Training", "val", "VALID", "validation", "dev", "test"]
    assert desk.draft(desk.table(part=words)).splits.tolist() == ["train"] * 2 + ["val"] * 4 + ["test"]
    with pytest.raises(DCBMError, match="line 4, column 'split': 'tset' is no split"):
        desk.draft(desk.table(split=["train", "train", "tset"]))


@pytest.mark.parametrize("pattern", ["pets_{}.csv", "{}/labels.csv"])
def test_from_file_names(desk, pattern):
    words = ["training", "dev", "test"]
    tables = [desk.table(pattern.format(word), rows=2, first=2 * i) for i, word in enumerate(words)]
    assert desk.draft(*tables, images=desk.folder).splits.tolist() == ["train"] * 2 + ["val"] * 2 + ["test"] * 2


def test_validation_rows_come_from_training_rows_only(desk):
    dataset = desk.draft(desk.table(split=["train"] * 40 + ["test"] * 4))
    assert Counter(dataset.splits[:40].tolist()) == {"train": 34, "val": 6}
    assert set(dataset.splits[40:]) == {"test"}


def test_made_splits_are_stratified_seeded_and_blind_to_row_order(desk):
    labels = ["cat"] * 100 + ["dog"] * 20 + ["eel"] * 3
    dataset = desk.draft(desk.table(label=labels))
    counts = Counter(zip(labels_of(dataset), dataset.splits.tolist(), strict=True))
    shares = {label: [counts[label, split] for split in ("train", "val", "test")] for label in dataset.classes}
    assert shares == {"cat": [70, 15, 15], "dog": [14, 3, 3], "eel": [1, 1, 1]}
    backwards = desk.table("back.csv", image=dataset.paths[::-1], label=labels[::-1])
    assert split_of(desk.draft(backwards)) == split_of(dataset)
    assert split_of(desk.draft(backwards, split_seed=1)) != split_of(dataset)


def test_subjects_and_copies_of_an_image_never_cross_made_splits(desk):
    table = desk.table(PatientID=[f"{'pP'[row % 2]}{row // 3}" for row in range(60)])
    for row in range(0, 30, 3):
        desk.write(f"{row + 30}.png", (desk.folder / f"{row}.png").read_bytes())
    dataset = desk.draft(table)
    assert len(set(dataset.subjects)) == 20
    assert len(set(dataset.splits)) == 3
    for keys in (dataset.subjects, dataset.images):
        assert len(set(zip(keys, dataset.splits, strict=True))) == len(set(keys))


def test_a_column_called_case_may_be_a_concept(desk):
    assert desk.describe(desk.table(case=["upper", "upper", "lower"] * 2)).concepts == ["case=lower", "case=upper"]


def test_refusals_give_the_reason(desk):
    with pytest.raises(DCBMError, match="'patient' is blank in 3 of 4 rows"):
        desk.draft(desk.table(patient=["P1", "", "", "NA"]))
    with pytest.raises(DCBMError, match="no training rows of 'eel'"):
        desk.draft(desk.table(label=["cat", "dog", "cat", "eel"], split=["train", "train", "val", "test"]))


def test_lists_of_images_or_subjects(desk):
    table = desk.table(patient=["P1", "P1", "P2", "P2", "P3", "P3"], label=["cat", "dog"] * 3)
    val, test = desk.write("valid.csv", "patient\nP2\n"), desk.write("held.txt", "4.PNG\r\n5\r\n")
    expected = ["train"] * 2 + ["val"] * 2 + ["test"] * 2
    assert desk.draft(table, split_files=[val, f"test={test}"]).splits.tolist() == expected
    train = desk.write("train.txt", "0.png\n1.png\n")
    assert desk.draft(table, split_files={"training": train, "val": val, "test": test}).splits.tolist() == expected


def test_faults_in_lists(desk):
    table = desk.table(rows=5)
    lists = [desk.write("train.txt", "0.png\n1.png\n2.png\n"), desk.write("test.txt", "2.png\n9.png\n3.png\n")]
    with pytest.raises(DCBMError) as caught:
        desk.draft(table, split_files=lists)
    for problem in ("line 4: It is listed for both", "line 6: It is in none", "test.txt, line 2: '9.png' is not in"):
        assert problem in str(caught.value)


def test_an_identical_import_makes_no_new_version(desk):
    images = desk.images(*(f"{row}.png" for row in range(30)))
    table = desk.table(image=images + images[:10], split=["train"] * 30 + ["test"] * 10)
    (first, _), (again, _) = desk.save(table), desk.save(table, split_seed=5)
    assert (first.dataset, first.created, again.dataset, again.created) == ("pets@1", True, "pets@1", False)
    assert again.warnings == first.warnings


def test_rows_keep_their_split_through_later_versions(desk):
    _, first = desk.save(desk.table(rows=30))
    desk.save(desk.table(rows=20, first=20), split_seed=1)
    (desk.folder / "0.png").rename(desk.folder / "renamed.png")
    images = ["renamed.png", *desk.images(*(f"{row}.png" for row in range(1, 60)))]
    result, third = desk.save(desk.table(image=images), split_seed=2)
    assert result.dataset == "pets@3"
    assert third.splits[:30].tolist() == first.splits.tolist()
    assert set(third.splits[40:]) == {"train", "val", "test"}


def test_a_subjects_new_image_joins_the_subject(desk):
    patients = [f"P{row}" for row in range(20)]
    _, first = desk.save(desk.table(patient=patients))
    second = desk.draft(desk.table(first=20, patient=patients), split_seed=1)
    assert second.splits.tolist() == first.splits.tolist()


def test_given_splits_win_over_earlier_ones_with_a_warning(desk):
    desk.save(desk.table(split=["train"] * 4 + ["val"] * 2))
    result, dataset = desk.save(desk.table(split=["val"] * 2 + ["train"] * 4))
    assert dataset.splits[0] == "val"
    assert any("4 images changed split" in warning for warning in result.warnings)
