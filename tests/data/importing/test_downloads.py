import csv
import shutil
from collections import Counter

import pytest
from support.sheets import as_csv, labels_of, values_of

from dcbm.data.importing.findings import Findings
from dcbm.data.importing.read.downloads import read_cub
from dcbm.data.subsets import CUB_CONCEPTS
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions


def numbered(values):
    return "".join(f"{number} {value}\n" for number, value in enumerate(values, 1))


@pytest.fixture
def cub(desk):
    """Two species with four training images, one for validation and one for testing."""
    paths = [f"00{1 + row // 6}.Bird/{row}.jpg" for row in range(12)]
    desk.images(*(f"CUB_200_2011/images/{path}" for path in paths))
    desk.write("CUB_200_2011/images.txt", numbered(paths))
    desk.write("CUB_200_2011/classes.txt", numbered(["001.Bird", "002.Bird"]))
    desk.write("CUB_200_2011/image_class_labels.txt", numbered([1] * 6 + [2] * 6))
    desk.write("CUB_200_2011/train_test_split.txt", numbered([1, 1, 1, 1, 1, 0] * 2))
    desk.write("attributes.txt", numbered(["has_horns::yes", *CUB_CONCEPTS]))
    votes = {  # for the first species: is_present and certainty, image by image
        2: ["1 3", "1 3", "0 3", "0 3", "0 3", "0 3"],  # a tie
        3: ["1 3", "0 1", "0 1", "0 1", "0 3", "0 3"],  # mostly not visible
        4: ["1 3", "0 3", "0 3", "0 2", "1 3", "1 3"],  # true only with the held-out images
    }
    lines = [
        f"{image + 1} {number} {votes[number][image] if number in votes and image < 6 else '0 4'} {'0 ' * image}9.5\n"
        for image in range(12)
        for number in range(1, 114)
    ]
    desk.write("CUB_200_2011/attributes/image_attribute_labels.txt", "".join(lines))
    return desk.folder / "CUB_200_2011"


def test_cub_votes(desk, cub):
    dataset = desk.draft(cub, format="cub", split_files={"val": desk.write("ids.txt", "5\n11\n")})
    assert dataset.splits.tolist() == ["train", "train", "train", "train", "val", "test"] * 2
    assert tuple(values_of(dataset)) == CUB_CONCEPTS
    assert dataset.concept_values[:, :3].tolist() == [[1, 1, 0]] * 6 + [[0, 0, 0]] * 6
    assert desk.draft(desk.folder, format="cub").split_counts() == {"train": 8, "val": 2, "test": 2}


def test_an_incomplete_cub_download_is_named(desk, cub):
    votes = cub / "attributes" / "image_attribute_labels.txt"
    votes.write_text("".join(votes.read_text().splitlines(keepends=True)[:500]))
    with pytest.raises(DCBMError, match=r"image_attribute_labels\.txt has only"):
        desk.draft(cub, format="cub")
    (cub / "classes.txt").unlink()
    with pytest.raises(DCBMError, match=r"There is no .*classes\.txt"):
        desk.draft(cub, format="cub")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("images.txt", "", "is empty"),
        ("train_test_split.txt", numbered(["1", "train"] * 6), "has 'train' where 0 or 1"),
        ("attributes/image_attribute_labels.txt", "1 2 1.0 3 9.5\n", "has '1.0' where 0 or 1"),
    ],
    ids=["images", "splits", "votes"],
)
def test_a_damaged_cub_file_is_named(desk, cub, name, text, cause):
    (cub / name).write_text(text)
    with pytest.raises(DCBMError, match=f"{name} {cause}"):
        desk.draft(cub, format="cub")


def test_cub_without_training_images_is_refused(desk, cub):
    (cub / "train_test_split.txt").write_text(numbered([0] * 12))
    with pytest.raises(DCBMError, match="train"):
        desk.draft(cub, format="cub")


@pytest.mark.slow
def test_cub_against_the_standard_preparation(desk, shared_data):
    """The real index files, with votes made from the published matrix. Held-out images vote against it."""
    meta = shared_data / "cub-meta"
    root = shutil.copytree(meta, desk.folder / "cub", copy_function=shutil.copyfile)
    root.chmod(0o755)
    selected = list(csv.DictReader((meta / "selected_attributes.csv").read_text().splitlines()))
    matrix = {row["class_id"]: row for row in csv.DictReader((meta / "class_concepts.csv").read_text().splitlines())}
    species, is_training = (
        dict(line.split() for line in (meta / name).read_text().splitlines())
        for name in ("image_class_labels.txt", "train_test_split.txt")
    )
    held_out = set((meta / "validation_image_ids.txt").read_text().split())
    lines = [
        f"{image} {row['attribute_id']} {int(matrix[kind][row['attribute']]) ^ flip} 3 1.0\n"
        for image, kind in species.items()
        for flip in [is_training[image] == "0" or image in held_out]
        for row in selected
    ]
    desk.write("cub/attributes/image_attribute_labels.txt", "".join(lines))

    table, _ = read_cub(root, ImportOptions(split_files={"val": meta / "validation_image_ids.txt"}), Findings())
    assert Counter(table.find("split").cells()) == {"train": 4796, "val": 1198, "test": 5794}
    assert table.find("label").cells() == [matrix[kind]["class"] for kind in species.values()]
    assert [column.name for column in table.columns[3:]] == [row["attribute"] for row in selected]
    for column in table.columns[3:]:
        assert column.cells() == [matrix[kind][column.name] for kind in species.values()]


@pytest.fixture
def derm7pt(desk):
    cases = [
        ("clark nevus", "absent", "absent", "absent"),
        ("basal cell carcinoma", "absent", "absent", "absent"),
        ("melanoma (in situ)", "atypical", "blue areas", "present"),
        ("melanoma metastasis", "absent", "absent", "present"),
        ("reed or spitz nevus", "typical", "white areas", "absent"),
        ("melanoma", "atypical", "combinations", "present"),
    ]
    header = ["case_num", "diagnosis", "pigment_network", "regression_structures", "blue_whitish_veil"]
    rows = [[*header, "management", "sex", "clinic", "derm", "notes"]]
    for number, case in enumerate(cases, 1):
        desk.images(f"release_v0/images/FCL/c{number}.JPG", f"release_v0/images/FCL/d{number}.jpg")
        rows.append([number, *case, "excision", "female", f"FCL/c{number}.JPG", f"FCl/d{number}.jpg", ""])
    desk.write("release_v0/meta/meta.csv", as_csv(rows))
    for name, indexes in (("train", "0\n1\n2\n"), ("valid", "3\n4\n"), ("test", "5\n")):
        desk.write(f"release_v0/meta/{name}_indexes.csv", f"indexes\n{indexes}")
    return desk.folder / "release_v0"


def test_derm7pt(desk, derm7pt):
    dataset = desk.draft(derm7pt, format="derm7pt", metadata="sex")
    assert labels_of(dataset) == ["nevus", "nevus", "melanoma", "melanoma"] * 2
    assert dataset.splits.tolist() == ["train"] * 4 + ["val"] * 2 + ["test"] * 2
    assert dataset.subjects == list("11335566")
    assert dataset.paths[:2] == ["FCL/c1.JPG", "FCL/d1.jpg"]
    assert dataset.metadata == {"sex": ["female"] * 8}
    assert {name: values[::2] for name, values in values_of(dataset).items()} == {
        "pigment_network=absent": [1, 0, 0, 0],
        "pigment_network=atypical": [0, 1, 0, 1],
        "pigment_network=typical": [0, 0, 1, 0],
        "regression_structures=absent": [1, 0, 0, 0],
        "regression_structures=blue areas": [0, 1, 0, 0],
        "regression_structures=combinations": [0, 0, 0, 1],
        "regression_structures=white areas": [0, 0, 1, 0],
        "blue_whitish_veil": [0, 1, 0, 1],
    }


def test_a_derm7pt_index_out_of_range_is_named(desk, derm7pt):
    desk.write("release_v0/meta/test_indexes.csv", "indexes\n6\n")
    with pytest.raises(DCBMError, match=r"test_indexes\.csv, line 2: '6'"):
        desk.draft(derm7pt, format="derm7pt")
