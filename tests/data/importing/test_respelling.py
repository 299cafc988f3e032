"""A random clean table, respelled as people and programs do, imports to the same dataset."""

import random
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support.sheets import Desk, as_csv, contents, labels_of, values_of

LABELS = ["NA", "007", "7", "none", "Café au lait", "黒色腫", "a, b; c", 'the "odd" one']
CATEGORIES = [["absent", "typical", "atypical"], ["none", "some"], ["round", "long oval", "épi"], ["0", "1", "2", "3"]]
SPELLINGS = {
    "1": ["1", "1.0", "yes", "Y", "TRUE", "Present"],
    "0": ["0", "0.0", "No", "n", "False", "ABSENT"],
    "": ["", "?", "NA", "unsure", "N/A"],
    "train": ["train", "Training"],
    "val": ["val", "valid", "Validation", "dev"],
    "test": ["test", "TEST"],
}
IMAGES = [f"Photos/Set {row % 3}/Img_{row}.png" for row in range(40)]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    desk = Desk(tmp_path_factory.mktemp("desk"))
    desk.images(*IMAGES)
    return desk


def clean_table(chance):
    count = chance.randint(24, len(IMAGES))

    def cells(values, unknown=True):
        """Every value at least three times, on the first rows, which are for training."""
        return values * 3 + chance.choices(values + [""] * unknown, k=count - 3 * len(values))

    columns = {"image": chance.sample(IMAGES, count), "label": cells(chance.sample(LABELS, 3), unknown=False)}
    if chance.random() < 0.7:
        columns["split"] = ["train"] * 12 + chance.choices(["train", "val", "test"], k=count - 12)
    columns |= {f"is größer {number}": cells(["1", "0"]) for number in range(chance.randint(1, 4))}
    return columns | {f"form {number}": cells(chance.choice(CATEGORIES)) for number in range(chance.randint(0, 3))}


def respell(columns, chance):
    def path(cell):
        for change in (str.upper, lambda p: p.rpartition("/")[2], lambda p: p[:-4], lambda p: p.replace("/", "\\")):
            cell = change(cell) if chance.random() < 0.3 else cell
        return cell

    def word(header, cell, row):
        if header == "image":
            return path(cell)
        if header == "split" or header.startswith("is ") or not cell:
            return chance.choice(SPELLINGS[cell])
        return cell.upper() if row < 2 else cell  # the usual spelling stays the commonest

    def padded(cell):
        return chance.choice(["", " ", "\u00a0"]) + unicodedata.normalize(chance.choice(["NFC", "NFD"]), cell) + " "

    headers = ["label", *(header for header in columns if header != "label")]
    rows = [[padded(header) for header in headers]]
    rows += [[padded(word(h, columns[h][row], row)) for h in headers] for row in range(len(columns["image"]))]
    if chance.random() < 0.5:
        rows = [[str(row - 1) if row else "", *cells] for row, cells in enumerate(rows)]
    gap = chance.randint(1, len(headers))
    rows = [[*cells[:gap], "", *cells[gap:]] for cells in rows]
    rows.insert(chance.randint(1, len(rows)), [""] * len(rows[0]))
    return rows


def save(desk, rows, chance):
    kind = chance.choice(["csv", "csv", "csv", "xlsx", "parquet"])
    path = desk.folder / f"respelled.{kind}"
    titles = chance.choice([[], [["Survey, spring; 2024"], []], [["Site:", "North"]]])
    if kind == "parquet":
        pq.write_table(
            pa.table({name or f"Unnamed: {i}": cells for i, (name, *cells) in enumerate(zip(*rows, strict=True))}), path
        )
    elif kind == "xlsx":
        book = openpyxl.Workbook()
        for row in titles + rows:
            book.active.append([{"1": 1, "0.0": 0.0, "TRUE": True}.get(cell.strip(), cell) for cell in row])
        book.save(path)
    else:
        dialect = {"delimiter": chance.choice(",;\t"), "lineterminator": chance.choice(["\n", "\r\n"])}
        desk.write(path.name, chance.choice(["", "\ufeff"]) + as_csv(titles + rows, **dialect))
    return path


@pytest.mark.parametrize("seed", range(40))
def test_a_respelled_table_gives_the_same_dataset(desk, seed):
    chance = random.Random(seed)
    columns = clean_table(chance)
    clean = desk.draft(desk.table("clean.csv", **columns))
    assert (clean.paths, labels_of(clean)) == (columns["image"], columns["label"])
    assert {concept.attribute for concept in clean.concepts} == columns.keys() - {"image", "label", "split"}
    for concept, values in zip(clean.concepts, values_of(clean).values(), strict=True):
        assert values == [int(cell == (concept.value or "1")) if cell else -1 for cell in columns[concept.attribute]]

    assert contents(desk.draft(save(desk, respell(columns, chance), chance))) == contents(clean)
