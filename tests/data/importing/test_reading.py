import re
import zipfile
from contextlib import nullcontext

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.sheets import labels_of, values_of

from dcbm.data.importing.apply.pictures import Picture
from dcbm.data.importing.findings import BadRowsError
from dcbm.data.importing.table import LIMITS
from dcbm.errors import DCBMError


@pytest.fixture(autouse=True)
def _images(desk):
    desk.images("a.png", "b.png", "c.png")


def workbook(desk, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return book, desk.folder / "book.xlsx"


@pytest.mark.parametrize(
    "text",
    [
        "image,label,wet\na.png,007,1\nb.png,NA,0\n",
        "\ufeffsep=;\r\nimage;label;wet\r\na.png;007;1,0\r\nb.png;NA;0,0\r\n",
        "Pets, spring, 2024\nBy:,Lab\n\nimage,label,wet\na.png,007,1\n,,\nb.png,NA,0",
        "image\tlabel\twet\ra.png\t007\t1.000000000000000000e+00\rb.png\tNA\t0.000000000000000000e+00\r",
        ',image,,label,wet,\n0, "a.png" ,,="007",\u00a0yes,\n1,b.png,,NA ,No\u200b,\n',
        "image\tlabel\twet\tnotes\na.png\t007\t1\t1,2,3,4,5,6\nb.png\tNA\t0\t6,5,4,3,2,1\n",
        "image,label,wet\na.png,007,1\nimage,label,wet\nb.png,NA,0\n",
        "image label wet\na.png  007   1 \nb.png NA 0\n",
        "2\nlabel wet\na.png 007  1\nb.png  NA  0\n",
    ],
)
def test_text_as_programs_save_it(desk, text):
    dataset = desk.draft(desk.write("t.csv", text))
    assert labels_of(dataset) == ["007", "NA"]
    assert values_of(dataset) == {"wet": [1, 0]}


def test_a_title_is_skipped_where_no_header_is_familiar(desk):
    table = desk.write("t.csv", "Étude;2024;\nFichier;Espèce;Mouillé\na.png;chat;1\nb.png;chien;0\n")
    assert values_of(desk.draft(table, label_column="espèce")) == {"Mouillé": [1, 0]}


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_other_encodings_need_the_flag(desk, encoding):
    table = desk.write("t.csv", "image,label\na.png,bénin\nb.png,malin\n".encode(encoding))
    with pytest.raises(DCBMError, match=r"not UTF-8.*--encoding"):
        desk.draft(table)
    assert desk.draft(table, encoding=encoding).classes == ["bénin", "malin"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "image,label\n", "no rows below"),
        ("t.csv", "a.png,cat\nb.png,dog\n", "starts with data"),
        ("t.csv", "image,label,Wet,wet\na.png,cat,1,0\n", "several columns called 'wet'"),
        ("t.csv", 'image,label,notes\na.png,cat,"5 cm\nb.png,dog,\nc.png,cat,\n', "line 2: a quotation mark"),
        ("t.xlsx", "image,label\n", "cannot be read as a workbook"),
        ("t.parquet", "image,label\n", "cannot be read as Parquet"),
    ],
)
def test_files_that_cannot_be_read(desk, name, text, message):
    with pytest.raises(DCBMError, match=message):
        desk.draft(desk.write(name, text))


def test_all_problems_of_a_table_come_at_once_with_the_editors_lines(desk):
    desk.write("cut.png", (desk.folder / "a.png").read_bytes()[:45])
    desk.images("d.png", "e.png", "f.png")
    table = desk.write(
        "t.csv",
        'Title\n\nimage,label,wet,notes\na.png,cat,yes,"two\nlines"\ngone.png,cat,no,\nb.png,#N/A,no,\n\n'
        "c.png,dog,yse,\ncut.png,dog,no,\nd.png,dog,no,big, brown\ne.png,dog,no,\nf.png,dog,no,\n",
    )
    with pytest.raises(BadRowsError, match="--skip-bad-rows") as caught:
        desk.save(table)
    found = [(problem.line, problem.column) for problem in caught.value.problems]
    assert found == [(6, "image"), (7, "label"), (9, "wet"), (11, "")]
    assert not desk.workspace.exists()

    result, dataset = desk.save(table, skip_bad_rows=True)
    assert dataset.paths == ["a.png", "e.png", "f.png"]
    assert result.skipped[:3] + result.skipped[4:] == caught.value.problems
    assert f"{table}, line 10, column 'image': 'cut.png' is truncated" in str(result.skipped[3])


@pytest.mark.parametrize("line", ["b.png,1", "b.png,dog", "b.png,big,dog,"])
def test_a_line_whose_cells_may_have_slipped_is_refused(desk, line):
    rows = "".join(f"{name},{label},1\n" for name, label in zip(desk.images(*"wxyz"), ["cat", "dog"] * 2, strict=True))
    with pytest.raises(DCBMError, match=r"line 6: It has . cells, and the header has 3"):
        desk.draft(desk.write("t.csv", f"image,label,wet\n{rows}{line}\n"))


def test_blanks_may_be_left_off_or_added_at_the_end_of_a_line(desk):
    desk.images("e.png")
    dataset = desk.draft(desk.write("t.csv", "image,label,wet\na.png,cat,0\nb.png,dog\nc.png,dog,1,\ne.png,cat\n"))
    assert values_of(dataset) == {"wet": [0, -1, 1, -1]}


@pytest.mark.parametrize("header", ["image\tlabel\twet", '"scan"\t"label"\t"wet"'])
def test_row_names_as_r_writes_them(desk, header):
    dataset = desk.draft(
        desk.write("t.tsv", f'{header}\n"1"\t"a.png"\t"cat"\t1\n"7"\t"b.png"\t"dog"\tNA\n"3"\t"c.png"\t"dog"\t0\n')
    )
    assert (labels_of(dataset), values_of(dataset)) == (["cat", "dog", "dog"], {"wet": [1, -1, 0]})


@pytest.mark.parametrize("text", ['[\n {\n  "id": 0\n }\n]', '{"image": "a.png", "label": "cat"}\n' * 2])
def test_json_is_not_read_as_a_table(desk, text):
    with pytest.raises(DCBMError, match=r"is JSON.*CSV"):
        desk.draft(desk.write("t.txt", text))


def test_workbook_with_a_title_merged_cells_and_a_sheet_of_notes(desk):
    rows = [[], [None, "Pets"], [None, "image", "label", "wet"]]
    rows += [[None, "a.png", "007", True], [None, "b.png", None, 0], [None, "c.png", 7, 1.0]]
    book, path = workbook(desk, Notes=[["Ask the lab"]], Data=rows)
    book["Data"].merge_cells("C4:C5")
    book.save(path)
    dataset = desk.draft(path)
    assert labels_of(dataset) == ["007", "007", "7"]
    assert values_of(dataset) == {"wet": [1, 0, 1]}

    book["Data"]["B6"] = "gone.png"
    book.save(path)
    with pytest.raises(DCBMError, match="row 6, column 'image'"):
        desk.draft(path)


def test_two_sheets_of_data_need_a_choice(desk):
    sheets = {name: [["image", "label"], ["a.png", name], ["b.png", "x"]] for name in ("May", "June")}
    book, path = workbook(desk, **sheets)
    book.save(path)
    with pytest.raises(DCBMError, match="--sheet"):
        desk.draft(path)
    assert desk.draft(path, sheet="June").classes == ["June", "x"]


def test_a_far_off_cell_is_refused_before_the_sheet_is_unpacked(desk):
    book, path = workbook(desk, Data=[["image", "label"]])
    book["Data"]["XFD1000000"] = "oops"
    book.save(path)
    with pytest.raises(DCBMError, match="XFD1000000"):
        desk.draft(path)


def test_parquet_types(desk):
    columns = {
        "image": ["a.png", "b.png", "c.png"],
        "label": pa.array(["007", "NA", "NA"]).dictionary_encode(),
        "wet": [True, None, False],
        "big": [0.0, 1.0, float("nan")],
        "empty": pa.nulls(3),
        "box": [[1], [2], [3]],
        "__index_level_0__": [1, 1, 0],
    }
    pq.write_table(pa.table(columns), desk.folder / "t.parquet")
    dataset = desk.draft(desk.folder / "t.parquet")
    assert labels_of(dataset) == ["007", "NA", "NA"]
    assert values_of(dataset) == {"wet": [1, -1, 0], "big": [0, 1, -1]}


@pytest.mark.parametrize("what", list(LIMITS))
def test_limits_are_checked_before_any_image_is_read(desk, monkeypatch, what):
    monkeypatch.setattr(Picture, "read", lambda _: pytest.fail("an image was read"))
    monkeypatch.setitem(LIMITS, what, 1)
    with pytest.raises(DCBMError, match=f"limit of 1 {what}"):
        desk.draft(desk.table(wet=[0, 1], big=[1, 0]))


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("image,label,Coat,,Mood\n,,wet,long,", ["wet", "long", "Mood"]),
        ("image,label,Coat,Coat,Mood\nimage,label,wet,long,calm", ["wet", "long", "calm"]),
        (",,Left,,Right\nimage,label,wet,long,wet", ["Left wet", "long", "Right wet"]),
        (",,Coat,,Mood\nimage,label,wet,long,calm", ["wet", "long", "calm"]),
    ],
)
def test_a_header_of_two_rows(desk, header, names):
    table = desk.write("t.csv", f"{header}\na.png,cat,1,0,0\nb.png,dog,0,0,1\n")
    expected = dict(zip(names, [[1, 0], [0, 0], [0, 1]], strict=True))
    assert values_of(desk.draft(table)) == values_of(desk.draft(table, plan=desk.plan("header_rows: 2"))) == expected


def test_a_plan_says_how_many_rows_the_header_has(desk):
    table = desk.write("t.csv", "Q1,Q2,Q3\nphoto,kind,wet\na,cat,1\nb,dog,0\n")
    assert values_of(desk.draft(table, plan=desk.plan("header_rows: 2\ncolumns: {kind: label}"))) == {"wet": [1, 0]}
    with pytest.raises(DCBMError, match=r"has one\. Write 1"):
        desk.draft(desk.table(rows=2), plan=desk.plan("header_rows: 2"))


def test_formulas_without_a_result_stop_the_import_if_their_column_is_used(desk):
    rows = [["image", "label", "wet"], ["a.png", "cat", 1], ["b.png", "dog", "=1-1"], ["c.png", "dog", 0]]
    book, path = workbook(desk, Notes=[["=1+1"]], Data=rows)
    book.save(path)
    with pytest.raises(DCBMError, match="1 formula with no calculated result in 'wet', the first in C3"):
        desk.draft(path)
    assert desk.draft(path, ignore="wet").concepts == []


@pytest.mark.parametrize(
    ("cell", "recalculates", "is_named"),
    [
        ('<c r="C2"><f>1-1</f><v>0</v></c>', True, True),
        ('<c r="C2"><f>1-1</f><v>0</v></c>', False, False),
        ('<c r="C2"><f>2-1</f><v>1</v></c>', True, False),
        ('<c r="C2" t="str"><f>""</f><v></v></c>', False, False),
    ],
)
def test_a_result_of_0_is_a_placeholder_only_if_the_workbook_asks_to_be_calculated(desk, cell, recalculates, is_named):
    book, path = workbook(desk, Data=[["image", "label", "wet"], ["a.png", "cat", "=1-1"], ["b.png", "dog", 0]])
    book.calculation.fullCalcOnLoad = recalculates or None
    book.save(path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, re.sub(rb'<c r="C2".*?</c>', cell.encode(), content))
    with pytest.raises(DCBMError, match="no calculated result") if is_named else nullcontext():
        desk.draft(path)


def test_nested_parquet_columns_are_named_with_the_reason(desk):
    columns = {"path": ["a.png", "b.png", "c.png"], "label": ["cat", "dog", "dog"], "tags": [["wet", "big"], [], None]}
    columns |= {"flags": [[0, 1], [1, 1], [0, 0]], "image": [{"bytes": b"\x89PNG", "path": "a.png"}] * 3}
    pq.write_table(pa.table(columns), path := desk.folder / "t.parquet")
    assert set(desk.describe(path).columns.left_out) == {"tags", "flags", "image"}
    assert values_of(desk.draft(path, concepts="tags")) == {"tags: big": [1, 0, -1], "tags: wet": [1, 0, -1]}
    with pytest.raises(DCBMError, match="'flags' holds lists of unnamed answers"):
        desk.draft(path, concepts="flags")
    pq.write_table(pa.table(columns).drop_columns("path"), path)
    with pytest.raises(DCBMError, match="Images inside a table are not read"):
        desk.draft(path)
