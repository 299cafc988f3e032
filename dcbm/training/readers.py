"""How often experts err on each attribute, from two readers' descriptions of the same images."""

import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dcbm.data.concepts import read_yes_no
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.options import ImportOptions
from dcbm.data.importing.reading import read_table
from dcbm.data.importing.spelling import UNKNOWN_WORDS, fold
from dcbm.errors import DCBMError

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_SHAPE = "Give one table with two rows for each image, or two with one each. The first column names the image."


def error_rates(tables: Paths) -> dict[str, float]:
    """For each column, the share of images on which the two differ: how far one reader is from another's labels."""
    readings: dict[str, list[dict[str, str]]] = defaultdict(list)
    for path in _paths(tables):
        for image, cells in _rows(path):
            readings[image].append(cells)
    if crowded := [image for image, own in readings.items() if len(own) > 2]:
        raise DCBMError(f"In readers, {crowded[0]!r} has {len(readings[crowded[0]])} rows. {_SHAPE}")
    differences: dict[str, list[bool]] = defaultdict(list)
    for one, other in (own for own in readings.values() if len(own) == 2):
        for column in one:
            if column in other:
                differences[column].append(one[column] != other[column])
    if not differences:
        raise DCBMError(f"In readers, no image has answers from two readers. {_SHAPE}")
    # The half keeps a few agreements from making an expert infallible.
    return {column: round((sum(flags) + 0.5) / (len(flags) + 1), 4) for column, flags in differences.items()}


def _paths(tables: Paths) -> list[Path]:
    if isinstance(tables, str) and not Path(tables).expanduser().exists():
        tables = [part.strip() for part in tables.split(",")]
    return [Path(table).expanduser() for table in ([tables] if isinstance(tables, str | os.PathLike) else tables)]


def _rows(path: Path) -> list[tuple[str, dict[str, str]]]:
    """Each row's image, and its known answers in one spelling."""
    findings = Findings()
    table = read_table(path, ImportOptions(), findings)
    if findings.problems:
        raise DCBMError(f"In readers: {findings.problems[0]}")
    images, *answers = table.columns
    names = [column.name for column in answers]
    return [
        (
            image,
            {
                name: _meaning(cell)
                for name, cell in zip(names, cells, strict=True)
                if cell and fold(cell) not in UNKNOWN_WORDS
            },
        )
        for image, *cells in zip(*(column.cells() for column in (images, *answers)), strict=True)
        if image
    ]


def _meaning(cell: str) -> str:
    answer = read_yes_no(cell)
    return fold(cell) if answer is None else str(answer)
