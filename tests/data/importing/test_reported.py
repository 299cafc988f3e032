"""Through the command: inputs with traits that people have reported, and published tables that need no question."""

import csv
import re
from collections import Counter, defaultdict

import numpy as np
import pytest
from support.command import dcbm_command
from support.sheets import labels_of, values_of
from support.tiny import write_backbone

from dcbm.data.dataset import load_dataset
from dcbm.data.decoding import decode_image
from dcbm.data.images import read_image


class Folder:
    """One of ../shared/inputs, where EXPECTED.md says what is right."""

    def __init__(self, desk, path):
        self.desk, self.path = desk, path

    def command(self, *arguments):
        return dcbm_command(*arguments, "--workspace", self.desk.workspace)

    def _import(self, *flags, table="t.csv", plan=None):
        flags += ("--plan", self.desk.plan(plan)) if plan else ()
        return self.command("import", self.path / table, "--name", "t", "--json", *flags)

    def imported(self, *flags, **options):
        self.summary = self._import(*flags, **options).json
        return load_dataset(self.desk.store, "t")

    def stop(self, *flags, **options):
        outcome = self._import(*flags, **options)
        assert outcome.code == 2
        assert not self.desk.workspace.exists()
        return outcome.err

    def rows(self, table="t.csv"):
        with (self.path / table).open() as file:
            return list(csv.DictReader(file))

    def pictures(self, dataset):
        files = (read_image(self.desk.store, image) for image in dataset.images)
        return [np.asarray(decode_image(data, rendering=dataset.rendering)) for data in files]


@pytest.fixture
def folder(desk, shared_data):
    if not (inputs := shared_data.parent / "inputs").is_dir():
        pytest.skip("the reported inputs in ../shared/inputs are absent")
    return lambda name: Folder(desk, inputs / name)


def lines_in(message):
    return re.findall(r"`([^`]*: [^`]*)`", message)


def splits_by(keys, dataset):
    splits = defaultdict(set)
    for key, split in zip(keys, dataset.splits, strict=True):
        splits[key].add(split)
    return [len(own) for own in splits.values()]


@pytest.mark.parametrize("name", ["htj2k", "no-preamble", "one-without-window", "voi-lut-narrow"])
def test_dicom_uses_the_grey_levels(folder, name):
    given = folder(f"dicom-{name}")
    assert [np.ptp(picture) > 200 for picture in given.pictures(given.imported())] == [True] * 12


@pytest.mark.parametrize(
    ("name", "table", "said"),
    [
        ("json-as-table", "ls.json", "is JSON.*CSV"),
        ("nifti-and-npy", "t.csv", "NIfTI.*PNG or .*TIFF"),
        ("nifti-and-npy", "npy.csv", "NumPy.*PNG or TIFF"),
        ("xlsx-formulas-not-calculated", "t.xlsx", "12 formulas with no calculated result in 'large'"),
        ("tiff-rgb-nir", "t.csv", r"`channels: \[1, 2, 3\]`"),
    ],
)
def test_a_stop_names_the_cause(folder, name, table, said):
    assert re.search(said, folder(name).stop(table=table))


def test_formulas_in_a_column_that_is_not_used(folder):
    assert len(folder("xlsx-formulas-not-calculated").imported("--ignore", "large", table="t.xlsx").images) == 24


@pytest.mark.parametrize(
    ("name", "flags", "column", "meanings"),
    [
        ("chexpert-blank-means-no", ["--label-column", "Pneumonia"], "Edema", {"1.0": 1, "0.0": 0}),
        ("y-and-unclear", [], "pcr_positive", {"Y": 1}),
    ],
)
def test_a_third_answer_is_asked_about(folder, name, flags, column, meanings):
    given = folder(name)
    asked = given.stop(*flags)
    assert "a blank may mean no or unknown" in asked
    dataset = given.imported(*flags, plan=f"columns:\n  {lines_in(asked)[0]}")
    assert values_of(dataset)[column] == [meanings.get(row[column], -1) for row in given.rows()]


def test_label_studio(folder):
    values = values_of(folder("label-studio-choices").imported())
    assert {name: own[4:8] for name, own in values.items()} == {"signs: veil": [1] * 4, "signs: ulcer": [1] * 4}


def test_via(folder):
    dataset = folder("via-csv").imported()
    assert dataset.classes == ["benign", "malignant"]
    assert list(values_of(dataset)) == ["halo", "shape=irregular", "shape=oval", "shape=round"]


def test_row_names(folder):
    dataset = folder("r-row-names").imported(table="t.tsv")
    assert (len(dataset.images), dataset.classes, list(values_of(dataset))) == (24, ["melanoma", "nevus"], ["veil"])


def test_management(folder):
    given = folder("management-leak")
    assert list(values_of(given.imported())) == ["veil"]
    assert "management=excision" in values_of(given.imported("--concepts", "veil,management"))


def test_a_row_for_each_finding(folder):
    given = folder("row-per-finding")
    dataset = given.imported(plan=lines_in(given.stop())[0])
    row, values = dataset.paths.index("img/02.png"), values_of(dataset)
    assert (len(dataset.images), values["finding: nodule"][row], values["finding: effusion"][row]) == (24, 1, 1)


def test_a_row_for_each_reader(folder):
    given, votes = folder("row-per-reader"), defaultdict(Counter)
    for row in given.rows():
        votes[row["image"]][row["label"]] += 1
    dataset = given.imported()
    assert labels_of(dataset) == [own.most_common(1)[0][0] for own in votes.values()]
    assert len(dataset.readings.rows) == sum(own.total() for own in votes.values())


def test_masks_with_a_ground(folder):
    given, flags = folder("mask-background-not-black"), ("--mask-column", "mask")
    assert lines_in(given.stop(*flags)) == ["inside: [1, 3]"]
    shares = [mark.hits().mean() for marks in given.imported(*flags, plan="inside: [1, 3]").marks for mark in marks]
    assert len(shares) == 20
    assert 0 < min(shares) <= max(shares) < 0.2


def test_near_copies(folder):
    given = folder("near-copies")
    dataset, origins = given.imported(), {row["image"]: row["origin"] for row in given.rows("origins.csv")}
    assert splits_by(map(origins.get, dataset.paths), dataset) == [1] * 12


def test_two_eyes(folder):
    dataset = folder("subject-in-file-name").imported("--label-column", "level")
    assert splits_by((path.split("_")[0] for path in dataset.paths), dataset) == [1] * 20


def test_a_transparent_ground_is_white(folder):
    """As in the ONNX example, which tests/export holds to the model's own pixels."""
    given = folder("onnx-recipe-transparency")
    assert {picture[0, 0].min() for picture in given.pictures(given.imported())} == {255}


@pytest.mark.slow
def test_a_shortcut_reaches_the_evaluation_and_the_card(folder, tmp_path):
    given = folder("format-gives-label-away")
    said = str(given.imported().shortcut)
    assert "size, file format and being grey or in colour" in said
    assert said in given.summary["warnings"]
    backbone = write_backbone(tmp_path / "backbone")
    assert given.command("train", "t", "--backbone", backbone, "--epochs", 1).code == 0
    assert said in given.command("evaluate", "t@1", "--json").json["cautions"]
    assert given.command("report", "t@1", "--output", tmp_path / "card.md").code == 0
    assert said in (tmp_path / "card.md").read_text()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("tables", "flags", "counts"),
    [
        (["breast/clinical-data.xlsx"], ["--label-column", "Classification"], (256, 3, 42)),
        (["blood/train.csv", "blood/val.csv", "blood/test.csv"], [], (3400, 5, 29)),
        (["birds/labels.csv"], [], (5902, 100, 112)),
        (["leaves/labels.csv"], ["--label-column", "severity"], (1747, 5, 9)),
        (["nodules/readings.csv"], ["--label-column", "scanner", "--concepts", ""], (2680, 4, 0)),
    ],
)
def test_published_tables_raise_no_question_and_hold_no_copies(desk, shared_data, tables, flags, counts):
    paths = [shared_data / table for table in tables]
    summary = dcbm_command(
        "import", *paths, *flags, "--name", "t", "--dry-run", "--json", "--workspace", desk.workspace
    ).json
    assert (summary["rows"], len(summary["classes"]), len(summary["concepts"])) == counts
    assert not [note for note in summary["notes"] if "are copies of" in note or "taken from the paths" in note]
