"""`dcbm predict` from a table to a table."""

import csv

import openpyxl
import pyarrow.parquet as pq
import pytest
from support.sheets import as_csv
from support.tiny import picture

MOLE = picture("red", seed=999)
FIRST = ["image", "label", "probability", "veil", "network", "dots", "explanation", "effects"]
NOTES = ["=1+1", "007", "#N/A", "Zoë\x07_x000A_"]


@pytest.fixture
def predict(moles, tmp_path):
    (tmp_path / "a.png").write_bytes(MOLE)

    def run(rows, *flags, **dialect):
        (tmp_path / "new.csv").write_text(as_csv(rows, **dialect))
        return moles.command("predict", "moles", tmp_path / "new.csv", *flags)

    return run


def test_each_row_is_answered_with_its_inputs_and_known_concepts(predict, moles):
    rows = [["image", "Size mm", "site", "network", "veil", "dots"], ["a.png", "3,5", "Arm", "", "?", ""]]
    rows += [["a.png", "", "back", "1", "Y", "7"], ["a.png", "13", "", "atypical", "", "under 5"]]
    expected = [
        ({}, {"size_mm": 3.5, "site": "arm"}),
        ({"network": "typical", "veil": True, "dots": "5 and over"}, {"site": "back"}),
        ({"network": "atypical", "dots": "under 5"}, {"size_mm": 13}),
    ]
    outcome = predict(rows, "--json", delimiter=";")
    assert "Taken as an expert's word: 'network', 'veil', 'dots'" in outcome.err
    for answer, (told, given) in zip(outcome.json, expected, strict=True):
        own = moles.model.intervene(MOLE, told, inputs=given)
        assert answer["probabilities"] == pytest.approx(own.probabilities, abs=1e-4)
        assert [each["corrected"] for each in answer["concepts"]] == [each.corrected for each in own.concepts]
    ignoring = predict(rows, "--json", "--ignore", "network,veil,dots,site").json
    assert not any(each["corrected"] for answer in ignoring for each in answer["concepts"])
    assert [answer["inputs"][1]["value"] for answer in ignoring] == [None] * 3


def test_a_workbook_starts_with_what_a_colleague_reads_and_keeps_text_as_text(predict, tmp_path):
    rows = [["image", "size_mm", "note", "label"], *(["a.png", 13, note, "mine"] for note in NOTES)]
    assert predict(rows, "--input", "site=back", "--output", tmp_path / "out.xlsx").code == 0
    header, *lines = openpyxl.load_workbook(tmp_path / "out.xlsx").active.rows
    cells = [dict(zip((cell.value for cell in header), line, strict=True)) for line in lines]
    assert list(cells[0])[: len(FIRST)] == FIRST
    first = {name: cell.value for name, cell in cells[0].items()}
    assert (first["label"], first["network"], first["given:label"], first["size_mm"]) == (
        "melanoma",
        "atypical",
        "mine",
        13,
    )
    assert first["effects"] == "size_mm 13: towards melanoma; site back: towards melanoma"
    assert [openpyxl.utils.escape.unescape(row["note"].value) for row in cells] == NOTES
    assert {row["note"].data_type for row in cells} == {"s"}


def test_the_other_formats_keep_the_users_columns_too(predict, tmp_path):
    rows = [["note", "file", "change"], *([note, "a.png", -1.5] for note in NOTES)]
    for name in ("out.csv", "out.parquet"):
        outcome = predict(rows, "--output", tmp_path / name)
        assert "No case has the input 'size_mm', 'site'" in outcome.err
    assert pq.read_table(tmp_path / "out.parquet")["note"].to_pylist() == NOTES
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        written = [(row["note"], row["change"]) for row in csv.DictReader(file)]
    assert written == [(note, "-1.5") for note in ("'=1+1", *NOTES[1:])]


def test_a_bad_row_keeps_its_place_and_loses_no_other(predict, tmp_path):
    (tmp_path / "torn.png").write_bytes(MOLE[:99])
    rows = [["image", "size_mm", "site", "veil"], ["gone.png", 1, "", ""], ["torn.png", 2, "", ""]]
    rows += [["a.png", "9 mm", "", ""], ["a.png", 4, "nose", ""], ["a.png", 5, "", "partly"], ["a.png", 6, "", ""]]
    outcome = predict(rows, "--output", tmp_path / "out.parquet")
    assert "Wrote 1 prediction" in outcome.out
    table = pq.read_table(tmp_path / "out.parquet").to_pydict()
    assert table["size_mm"] == ["1", "2", "9 mm", "4", "5", "6"]
    assert [label is None for label in table["label"]] == [True] * 5 + [False]
    for error, words in zip(
        table["error"], ("gone.png", "truncated", "plain number", "'arm'", "yes or no"), strict=False
    ):
        assert words in error
    assert table["effects"][-1].startswith("size_mm 6")


def test_several_image_columns_are_views_of_one_case(predict, moles, tmp_path):
    (tmp_path / "b.png").write_bytes(other := picture("green", seed=998))
    rows = [["near", "far", "size_mm"], ["a.png", "b.png", 9], ["", "b.png", 9]]
    for answer, views in zip(
        predict(rows, "--image-column", "near,far", "--json").json, ([MOLE, other], other), strict=True
    ):
        expected = moles.model.predict(views, inputs={"size_mm": 9}).probabilities
        assert answer["probabilities"] == pytest.approx(expected, abs=1e-4)


def test_a_table_is_never_replaced_and_the_models_answers_never_pass_for_an_experts(predict, moles, tmp_path):
    rows = [["image", "size_mm"], ["a.png", 9]]
    assert "would replace" in predict(rows, "--output", tmp_path / "new.csv").err
    assert (tmp_path / "new.csv").read_text() == as_csv(rows)
    assert "in the table and in --input" in predict(rows, "--input", "size_mm=3").err
    predict(rows, "--output", tmp_path / "out.xlsx")
    again = moles.command("predict", "moles", tmp_path / "out.xlsx")
    assert (again.code, "a model's own answers" in again.err) == (2, True)
