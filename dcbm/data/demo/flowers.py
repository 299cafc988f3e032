"""The demo: drawn flowers of eight invented kinds, with concepts that are true by construction.

Traits are drawn with some scatter, so a few pictures are doubtful and a correction tells the model something new.
Two pairs of kinds differ only by a pale halo, which the table leaves out: the concepts cannot settle the label.
"""

import csv
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dcbm.common.progress import progress
from dcbm.data.demo.drawing import Flower, draw_flower
from dcbm.errors import DCBMError, unknown_name

MARK_COLUMN = "corner_mark"
MARKS_FILE = "marks.csv"  # beside the table

Cells = dict[str, str]


class Kind(NamedTuple):
    colour: str
    petal_shape: str
    many_petals: bool
    dark_centre: bool
    freckles: bool
    halo: bool = False


KINDS = {
    "ember cup": Kind("coral", "round", False, True, False),
    "ember star": Kind("coral", "pointed", False, True, False),
    "tiger star": Kind("coral", "pointed", False, True, True),
    "sun cup": Kind("gold", "round", False, False, False),
    "sunburst": Kind("gold", "pointed", True, True, False),
    "corona": Kind("gold", "pointed", True, True, False, halo=True),
    "dusk daisy": Kind("violet", "round", True, False, True),
    "moon daisy": Kind("violet", "round", True, False, True, halo=True),
}

_HUES = {"coral": 2, "gold": 40, "violet": 272}
_SPLIT_CYCLE = ("train", "val", "train", "test", "train")
_SCATTER = 0.24
_MARKED_ROWS = 40


def write_demo(folder: str | os.PathLike[str], *, rows: int = 600, seed: int = 0, shortcut: str | None = None) -> Path:
    """Draw the pictures into `folder`, and return the path of their table.

    `shortcut` plants a mark in a corner: on every picture of that kind and on no other, or with "random" on half of
    all pictures. The table then has the column `corner_mark`; import it as metadata, so that it is no concept.
    """
    if shortcut not in (None, "random", *KINDS):
        raise DCBMError(unknown_name("kind of flower", str(shortcut), [*KINDS, "random"]))
    table = Path(folder) / "flowers.csv"
    try:
        (table.parent / "images").mkdir(parents=True, exist_ok=True)
        drawn = [_draw_row(table.parent, row, seed, shortcut) for row in progress("Drawing", range(rows), unit="image")]
        _write(table, [record for record, _ in drawn])
        _write(table.with_name(MARKS_FILE), [mark for _, marks in drawn[:_MARKED_ROWS] for mark in marks])
    except OSError as error:
        raise DCBMError(f"Cannot write the demo pictures to {table.parent}: {error.strerror}.") from error
    return table


def _write(path: Path, records: list[Cells]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(records[0]) if records else [])
        writer.writeheader()
        writer.writerows(records)


def _draw_row(folder: Path, row: int, seed: int, shortcut: str | None) -> tuple[Cells, list[Cells]]:
    """Its row of the table, and its marks."""
    random = np.random.default_rng([abs(seed), row])
    label = list(KINDS)[row % len(KINDS)]
    kind, has_leaves, coin = KINDS[label], random.random() < 0.5, random.random() < 0.5
    marked = shortcut == label or (shortcut == "random" and coin)
    path = f"images/{row:04d}.jpg"
    image, places = draw_flower(_flower(kind, has_leaves, marked, random), random)
    image.save(folder / path, quality=92, subsampling=0)
    marks = [
        {"image": path, "concepts": name, "x": f"{point.real:.3f}", "y": f"{point.imag:.3f}"}
        for name, points in places.items()
        for point in points
    ]
    answers = {
        "many_petals": kind.many_petals,
        "dark_centre": kind.dark_centre,
        "freckles": kind.freckles,
        "leaves": has_leaves,
        **({MARK_COLUMN: marked} if shortcut else {}),
    }
    return {
        "image": path,
        "label": label,
        "split": _SPLIT_CYCLE[row // len(KINDS) % len(_SPLIT_CYCLE)],
        "colour": kind.colour,
        "petal_shape": kind.petal_shape,
        **{concept: "yes" if answer else "no" for concept, answer in answers.items()},
    }, marks


def _flower(kind: Kind, has_leaves: bool, marked: bool, random: np.random.Generator) -> Flower:
    def roughly(present: bool) -> float:
        return float(np.clip(random.normal(0.8 if present else 0.2, _SCATTER), 0, 1))

    return Flower(
        hue=random.normal(_HUES[kind.colour], 10),
        pointedness=roughly(kind.petal_shape == "pointed"),
        petals=round(5 + 8 * roughly(kind.many_petals)),
        darkness=roughly(kind.dark_centre),
        freckles=max(0.0, (roughly(kind.freckles) - 0.35) / 0.65),
        leaves=int(random.integers(1, 4)) * has_leaves,
        halo=kind.halo,
        corner_mark=marked,
    )
