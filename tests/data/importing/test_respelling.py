"""A random clean table, respelled as people and programs do, imports to the same dataset."""

import json
import random
import unicodedata

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from support.sheets import Desk, as_csv, contents, labels_of, values_of

LABELS = ["N.A", "007", "7", "none", "Café au lait", "黒色腫", "a, b; c", 'the "odd" one']
CATEGORIES = [["absent", "typical", "atypical"], ["none", "some"], ["round", "long oval", "épi"], ["0", "1", "2", "3"]]
SPELLINGS = {
    "1": ["1", "1.0", "yes", "Y", "TRUE", "Present"],
    "0": ["0", "0.0", "No", "n", "False", "ABSENT"],
    "": ["", "?", "NA", "unsure", "N/A"],
    "train": ["train", "Training"],
    "val": ["val", "valid", "Validation", "dev"],
    "test": ["test", "TEST"],
}
SIGNS = ["blue veil", "dots", "úlcera"]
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

    table, plan = save(desk, respell(columns, chance), chance), desk.folder / f"{seed}.yaml"
    assert contents(desk.draft(table, write_plan=plan)) == contents(clean)
    assert contents(desk.draft(table, plan=plan)) == contents(clean)


def recode(columns, ticks, chance):
    """The table in a lab's own codes, and the plan that explains them."""
    table, plan = {"image": columns["image"]}, {}
    for header, cells in columns.items():
        if header.startswith("is "):
            yes, no, unknown = chance.choice(
                [("1", "-1", "0"), ("Checked", "", "?"), ("1", "2", "9"), ("ja", "nee", "")]
            )
            table[header] = [{"1": yes, "0": no, "": unknown}[cell] for cell in cells]
            plan[header] = {"role": "concept", "yes": [yes], "unknown": [unknown]}
            plan[header] |= {"no": [no]} if no else {"blank": "no"}
        elif header.startswith("form "):
            codes = {value: f"c{number}" for number, value in enumerate(sorted(set(cells) - {""}))}
            table[header] = [codes.get(cell, "") for cell in cells]
            plan[header] = {"role": "concept", "rename": {code: value for value, code in codes.items()}}
        elif header == "split":
            codes = dict(zip(["train", "val", "test"], chance.sample(["0", "1", "2", "A"], 3), strict=True))
            table["part"] = [codes[cell] for cell in cells]
            plan["part"] = {"role": "split"} | {split: [code] for split, code in codes.items()}
    mark, unmarked = chance.choice([("1", "0"), ("X", ""), ("1.0", "0.0")])
    for number, label in enumerate(sorted(set(columns["label"]))):
        table[f"k{number}"] = [mark if cell == label else unmarked for cell in columns["label"]]
        plan[f"k{number}"] = {"role": "label", "rename": {f"k{number}": label}}
    separator = chance.choice([",", ";", " & ", "list"])
    joined = chance.choice([json.dumps, repr]) if separator == "list" else separator.join
    table["signs"] = [joined(chance.sample(own, len(own))) for own in ticks]
    plan["signs"] = {"role": "concept", "separator": separator, "values": SIGNS, "blank": "no"}
    return table, plan


@pytest.mark.parametrize("seed", range(30))
def test_a_table_in_its_own_codes_gives_the_same_dataset_with_a_plan(desk, seed):
    chance = random.Random(seed)
    columns = clean_table(chance)
    ticks = [chance.sample(SIGNS, chance.randint(0, 3)) for _ in columns["image"]]
    signs = {f"signs: {sign}": [int(sign in own) for own in ticks] for sign in SIGNS}
    clean = desk.draft(desk.table("clean.csv", **columns, **signs))

    table, plan = recode(columns, ticks, chance)
    rows = [list(table), *map(list, zip(*table.values(), strict=True))]
    path = save(desk, rows, chance)
    if has_two_rows := path.suffix != ".parquet" and chance.random() < 0.5:
        rows[:1] = [["image", "Findings", *[""] * (len(table) - 2)], ["", *rows[0][1:]]]
        path = desk.write("two.csv", as_csv(rows))
    text = yaml.safe_dump({"header_rows": 1 + has_two_rows, "columns": plan}, default_flow_style=chance.random() < 0.5)
    assert contents(desk.draft(path, plan=desk.plan(text))) == contents(clean)
