import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dcbm.data import table_writer as exporting
from dcbm.data.table_writer import table_writer

SCHEMA = pa.schema({"=name": pa.string(), "push": pa.float64()})
NAMES = ["=1+1", "+1", "-1+1", "@SUM(A1)", "\t=1", " =1"]


def test_names_stay_text_in_a_spreadsheet_and_numbers_stay_numbers(tmp_path):
    with table_writer(tmp_path / "out.csv", SCHEMA, plain_ascii=False) as write:
        for name in [*NAMES, "é;=1"]:
            write({"=name": name, "push": -0.5})
    text = (tmp_path / "out.csv").read_text(encoding="utf-8")
    assert text.startswith("\ufeff")
    assert text.endswith('"é;=1",-0.5\n')
    assert list(csv.reader(text[1:].splitlines()))[:-1] == [["'=name", "push"], *([f"'{n}", "-0.5"] for n in NAMES)]


def test_parquet_keeps_names_as_they_are(tmp_path, monkeypatch):
    monkeypatch.setattr(exporting, "_ROW_GROUP", 4)
    with table_writer(tmp_path / "out.parquet", SCHEMA) as write:
        for name in NAMES:
            write({"=name": name})
    assert pq.read_table(tmp_path / "out.parquet").to_pydict() == {"=name": NAMES, "push": [None] * 6}


def test_an_interrupted_run_leaves_the_earlier_file(tmp_path):
    (tmp_path / "out.csv").write_text("earlier")
    with pytest.raises(KeyboardInterrupt), table_writer(tmp_path / "out.csv", SCHEMA):
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
