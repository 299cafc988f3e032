import inspect
import json
import os
import subprocess
import sys

import pytest
from support.manual import ROOT, blocks, write_clinical_workbook
from support.sheets import Desk, image_bytes, labels_of, values_of
from typer.testing import CliRunner

from dcbm.api.import_dataset import import_dataset
from dcbm.cli.import_dataset import import_
from dcbm.cli.main import app
from dcbm.data.dataset import load_dataset
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.plan_file import read_plan
from dcbm.errors import DCBMError
from dcbm.reviews.cells import StoredAnswer, delete_answer, save_answer
from dcbm.reviews.merge import store_merge
from dcbm.reviews.records import delete_review, draft_review, save_review
from dcbm.reviews.vocabulary import Reviewed


def run(desk, *arguments):
    command = ["import", *map(str, arguments), "--workspace", str(desk.workspace)]
    return CliRunner().invoke(app, command, catch_exceptions=False).stdout


def test_the_command_has_every_option_of_the_function():
    assert set(inspect.signature(import_).parameters) - {"as_json"} == set(inspect.signature(import_dataset).parameters)


def test_dry_run_then_import(tmp_path):
    desk = Desk(tmp_path)
    table = desk.table(wet=["x", "", ""] * 4, site=["[red]"] * 12, row=range(12))
    options = [table, "--name", "pets", "--blank", "no", "--metadata", "site", "--label-map", "cat=feline"]
    shown = run(desk, *options, "--dry-run")
    for text in ("nothing was stored: 12 images, 2 classes", "label (guessed)", "left out  row", "wet", "at most"):
        assert text in shown
    assert not desk.workspace.exists()

    result = json.loads(run(desk, *options, "--json"))
    assert {key: result[key] for key in ("dataset", "rows", "classes", "concepts", "splits")} == {
        "dataset": "pets@1",
        "rows": 12,
        "classes": ["dog", "feline"],
        "concepts": ["wet"],
        "splits": {"train": 8, "val": 2, "test": 2},
    }
    assert "Nothing changed since pets@1" in run(desk, *options)


def test_the_manuals_plans_are_true(tmp_path):
    desk, page = Desk(tmp_path), ROOT / "docs" / "data.md"
    write_clinical_workbook(tmp_path)
    workbook, draft = tmp_path / "clinical.xlsx", tmp_path / "draft.yaml"
    flags = ["--label-column", "Classification", "--label-map", "normal=", "--dry-run", "--write-plan", draft]
    run(desk, workbook, "--name", "breast", *flags)
    written = draft.read_text()
    printed = next(text for _, text in blocks(page, "console") if "cat draft" in text).splitlines()[2:]
    assert [line for line in printed if line not in written] == ["..."] * 2
    edited = (tmp_path / "plan.yaml").read_text()
    assert [line for line in edited.splitlines() if line not in written and "# edited" not in line] == []

    _, dataset = desk.save(workbook, plan=tmp_path / "plan.yaml")
    first = [name for name, values in values_of(dataset).items() if values[0] == 1]
    assert first == ["Shape=irregular", "Margin: angular", "Margin: indistinct", "Halo"]
    assert dataset.metadata["Age"][:2] == ["under 40", None]
    for _, text in blocks(page, "yaml"):
        assert read_plan(desk.plan(text)) != Plan()


@pytest.mark.parametrize("name", ["../pets", "/tmp/pets", "a/b", "..", ""])
def test_a_name_cannot_escape_the_workspace(tmp_path, name):
    desk = Desk(tmp_path)
    with pytest.raises(DCBMError, match="cannot be a name"):
        run(desk, desk.table(rows=2), "--name", name)
    assert not desk.workspace.exists()


@pytest.mark.slow
def test_a_phrase_model_that_does_not_load_leaves_the_workspace_as_it_was(tmp_path):
    desk = Desk(tmp_path)
    (tmp_path / "empty").mkdir()
    phrases = desk.write("phrases.txt", "a wet pet\n")
    with pytest.raises(DCBMError, match="Cannot load the phrase model"):
        run(desk, desk.table(rows=6), "--name", "pets", "--phrases", phrases, "--phrase-model", tmp_path / "empty")
    assert not any(path.is_file() for path in desk.workspace.rglob("*"))


@pytest.mark.slow
def test_phrases_give_concepts_to_a_table_that_has_none(tmp_path):
    from support.phrase_model import write_phrase_model

    desk, model = Desk(tmp_path), write_phrase_model(tmp_path / "model")
    phrases = desk.write("phrases.txt", "a wet pet\n")
    options = [desk.table(rows=12), "--name", "pets", "--phrases", phrases, "--phrase-model", model]
    assert json.loads(run(desk, *options, "--json"))["concepts"] == ["a wet pet"]
    shown = run(desk, *options)
    assert "Nothing changed since pets@1" in shown
    assert "(model-labelled)" in shown


@pytest.mark.slow
def test_blood_needs_no_flag(tmp_path, shared_data):
    result = Desk(tmp_path).describe(*(shared_data / "blood" / f"{split}.csv" for split in ("train", "val", "test")))
    assert (len(result.classes), len(result.attributes), len(result.concepts)) == (5, 11, 29)
    assert result.splits == {"train": 2000, "val": 400, "test": 1000}
    assert (list(result.columns.left_out), result.warnings) == (["img_name"], [])


@pytest.mark.slow
def test_birds_need_no_flag(tmp_path, shared_data):
    result = Desk(tmp_path).describe(shared_data / "birds" / "labels.csv")
    assert (len(result.classes), len(result.concepts)) == (100, 112)
    assert result.splits == {"train": 2400, "val": 599, "test": 2903}


def test_names_that_the_terminal_cannot_show_are_escaped(tmp_path):
    desk = Desk(tmp_path)
    table = desk.table(label=["café", "thé"] * 6, größe=["klein", "groß", "groß"] * 4)
    command = [sys.executable, "-m", "dcbm", "import", table, "--name", "d", "--dry-run", "--workspace", desk.workspace]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "ascii"})
    assert rb"caf\xe9, th\xe9" in printed
    assert rb"gr\xf6\xdfe" in printed


def review(desk, review_id, image, label, **more):
    about = Reviewed("pets", 1, ["cat", "dog"], load_dataset(desk.store, "pets").concepts)
    draft = draft_review(about, review_id, image_bytes(image), label=label, concepts={}, reviewer="A", **more)
    save_review(desk.store, *draft)


def pets(desk, rows=12):
    return desk.table(
        wet=["yes", "no", "no"] * (rows // 3), split=["train", "train", "train", "train", "val", "test"] * (rows // 6)
    )


@pytest.fixture
def merged(tmp_path):
    """pets@2 holds a corrected first row and a new last one. One more review has not been merged."""
    desk = Desk(tmp_path)
    desk.save(pets(desk))
    review(desk, "corrected", "0.png", "dog")
    review(desk, "new", "new.png", "cat", marks={"wet": (0.5, 0.5)})
    store_merge(desk.store, "pets", "pets")
    review(desk, "unmerged", "later.png", "cat")
    return desk


def test_the_same_table_after_a_merge_changes_nothing(merged):
    shown = run(merged, pets(merged), "--name", "pets")
    assert "Nothing changed since pets@2: 13 images" in shown and "has marks" not in shown
    assert load_dataset(merged.store, "pets").version == 2


def test_a_changed_table_gets_the_merged_reviews_again(merged):
    assert "would keep the 2 reviews" in run(merged, pets(merged, 18), "--name", "pets", "--dry-run")
    result, dataset = merged.save(pets(merged, 18))
    assert (result.dataset, result.created, result.rows) == (load_dataset(merged.store, "pets").reference, True, 19)
    assert (labels_of(dataset)[0], dataset.paths[-1]) == ("dog", "review://pets/new")
    again = merged.save(pets(merged, 18))[0]
    assert (again.dataset, again.created) == (result.dataset, False)


def test_an_import_counts_answers_apart_from_reviews(merged):
    dataset = load_dataset(merged.store, "pets")
    cell = {"image": dataset.images[1], "path": dataset.paths[1], "concept": "wet", "value": "yes"}
    answer = StoredAnswer(id="a" * 16, model="pets", reviewer="A", blind=False, time="2026", **cell)
    save_answer(merged.store, answer)
    store_merge(merged.store, "pets", "pets")
    for flags in (["--dry-run"], []):
        assert "3 reviews and 1 answer" in run(merged, pets(merged, 18), "--name", "pets", *flags)
    delete_answer(merged.store, "pets", answer.id)
    assert any("lacks 1 answer of" in warning for warning in merged.save(pets(merged, 24))[0].warnings)


def test_an_import_says_which_reviews_it_cannot_keep(merged):
    delete_review(merged.store, "pets", "corrected")
    result, dataset = merged.save(pets(merged, 18))
    assert (labels_of(dataset)[0], result.rows) == ("cat", 19)
    assert any("pets/corrected" in warning for warning in result.warnings)


def test_reviews_stay_out_only_of_an_import_that_says_so(merged):
    assert "Imported pets@3: 12 images" in run(merged, pets(merged), "--name", "pets", "--without-reviews")
    assert "Imported pets@4: 13 images" in run(merged, pets(merged), "--name", "pets")


def test_an_import_that_stops_before_its_merge_is_completed_by_the_next(merged, monkeypatch):
    def full_disk(*_):
        raise DCBMError("The disk is full.")

    with monkeypatch.context() as patch, pytest.raises(DCBMError, match="full"):
        patch.setattr("dcbm.reviews.merge.put_image", full_disk)
        merged.save(pets(merged, 18))
    assert merged.save(pets(merged, 18))[0].rows == 19
