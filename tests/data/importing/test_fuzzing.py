"""Seeded damage to tables and plans gives a result or a clear error, and nothing else."""

import io
import os
import random
import zipfile

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from support.sheets import Desk, as_csv, contents

from dcbm.errors import DCBMError

ROUNDS = int(os.environ.get("DCBM_FUZZ_ROUNDS", "60"))

HEADER = ["image", "label", "part", "patient", "veil", "grade", "signs", "age"]
ROWS = [
    [
        f"p{row // 2}/{row}.png",
        ["cat", "dog"][row % 2],
        str(max(row // 4 - 1, 0)),
        f"P{row // 2}",
        ["1", "-1", "0"][row % 3],
        ["mild", "severe", "moderate"][row % 3],
        ["dots", "dots, ulcer", "ulcer", ""][row % 4],
        str(30 + 3 * row),
    ]
    for row in range(16)
]
PLAN = """\
header_rows: 1
unknown: [not available]
range: [0, 4095]
columns:
  image: {role: image}
  label: {role: label, rename: {cat: feline}}
  part: {role: split, train: [0], val: [1], test: [2]}
  patient: subject
  veil: {role: concept, yes: [1], no: [-1], unknown: [0]}
  grade: {role: concept, values: [mild, moderate, severe], ordered: true}
  signs: {role: concept, separator: ',', blank: no}
  age: {role: metadata, bins: [40, 60]}
"""
WORDS = [
    *("", " ", "?", "NA", "-1", "0", "1", "2", "1.250", "1e999", "nan", "²", "9" * 5000, "yes", "x", "train", "=A1"),
    *(
        "\0",
        "[",
        "[]",
        "['a', 1]",
        "[[1]]",
        "{}",
        "(",
        "(a)|b",
        "*a",
        "&",
        ",",
        ";",
        "#",
        '"',
        "a\nb",
        "a: b",
        "a=b",
        "\\",
    ),
    *("\u202e", "İß", "../x.png", "/", ".", "list", "null", "mild", "dots", "cat", "is_valid", "class", *HEADER),
]
KEYS = ["yes", "no", "values", "separator", "bins", "unknown", "blank", "ordered", "train", "subject", "metadata"]
TOP_KEYS = ["sheet", "header_rows", "unknown", "blank", "decimal", "split_lists", "range", "channels", "class_columns"]
ROLES = ["image", "label", "split", "subject", "concept", "metadata", "ignore", "undecided"]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("desk"))
    desk.images(*(row[0] for row in ROWS))
    return desk


def scramble(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        start, length = chance.randrange(len(data) + 1), chance.choice([1, 1, 1, 2, 8, 40])
        source = chance.randrange(len(data) + 1)
        pieces = [b"", chance.randbytes(length), data[source : source + length], chance.choice(WORDS).encode()[:50]]
        data[start : start + length] = chance.choice(pieces)
    return bytes(data)


def odd_rows(chance):
    rows = [list(row) for row in (HEADER, *ROWS)]
    for _ in range(chance.randint(1, 3)):
        row, column, words = chance.randrange(len(rows)), chance.randrange(len(HEADER)), chance.sample(WORDS, 2)
        for cells in chance.choice([rows[:1], rows[1:], rows[row : row + 1]]):
            cells[column] = chance.choice(words)
    return rows


def workbook(chance):
    """With a part damaged inside the archive, whose checksums would otherwise catch everything."""
    book, whole, damaged = openpyxl.Workbook(), io.BytesIO(), io.BytesIO()
    for row in (HEADER, *ROWS):
        book.active.append(row)
    book.save(whole)
    with zipfile.ZipFile(whole) as source, zipfile.ZipFile(damaged, "w", zipfile.ZIP_DEFLATED) as target:
        victim = chance.choice([name for name in source.namelist() if name.startswith("xl/")])
        for name in source.namelist():
            part = b"" if name == "docProps/core.xml" else source.read(name)  # it holds the time
            target.writestr(zipfile.ZipInfo(name), scramble(part, chance) if name == victim else part)
    return damaged.getvalue()


def parquet(rows):
    file = io.BytesIO()
    pq.write_table(pa.table([pa.array(cells) for cells in zip(*rows[1:], strict=True)], names=rows[0]), file)
    return file.getvalue()


def odd_plan(chance):
    def value():
        words = chance.sample(WORDS, 2)
        return chance.choice([words[0], words, [], {words[0]: words[1]}, True, [1, 50], chance.randint(-3, 3)])

    plan = yaml.load(PLAN, yaml.BaseLoader)
    name = chance.choice(HEADER)
    column = plan["columns"][name] = chance.choice([{"role": chance.choice(ROLES)}, plan["columns"][name]])
    if isinstance(column, dict) and chance.random() < 0.7:
        column[chance.choice([*KEYS, "rename"])] = value()
    if chance.random() < 0.2:
        plan[chance.choice(TOP_KEYS)] = value()
    return yaml.safe_dump(plan)


TABLES = {
    "cells.csv": lambda chance: as_csv(odd_rows(chance)),
    "cells.parquet": lambda chance: parquet(odd_rows(chance)),
    "bytes.csv": lambda chance: scramble(as_csv([HEADER, *ROWS]).encode(), chance),
    "bytes.parquet": lambda chance: scramble(parquet([HEADER, *ROWS]), chance),
    "parts.xlsx": workbook,
    "bytes.xlsx": lambda chance: scramble(workbook(chance), chance),
}
PLANS = {"values": odd_plan, "bytes": lambda chance: scramble(PLAN.encode(), chance)}


def imports(desk, table, seed, **options):
    """Whether it does. If so, the plan that it writes must give the same dataset."""
    written = desk.folder / "written.yaml"
    written.unlink(missing_ok=True)
    try:
        dataset = desk.draft(table, write_plan=written, **options)
    except DCBMError:
        return False
    except BaseException as error:
        error.add_note(f"seed {seed}")
        raise
    assert contents(desk.draft(table, **options | {"plan": written})) == contents(dataset), f"seed {seed}"
    return True


@pytest.mark.parametrize("name", TABLES)
def test_a_damaged_table_is_imported_or_refused(desk, name):
    outcomes, plan = set(), desk.plan(PLAN)
    for seed in range(ROUNDS):
        table = desk.write(name, TABLES[name](random.Random(seed)))
        outcomes.add(imports(desk, table, seed, plan=plan if seed % 2 else None, skip_bad_rows=seed % 4 > 1))
    assert False in outcomes
    assert True in outcomes or name in ("bytes.xlsx", "bytes.parquet")


@pytest.mark.parametrize("name", PLANS)
def test_a_damaged_plan_is_followed_or_refused(desk, name):
    table = desk.write("sound.csv", as_csv([HEADER, *ROWS]))
    plans = (desk.plan(PLANS[name](random.Random(seed))) for seed in range(2 * ROUNDS))
    assert {imports(desk, table, seed, plan=plan) for seed, plan in enumerate(plans)} == {True, False}
