"""How often experts err on each attribute, from two readers' descriptions of the same images."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from dcbm.data.concepts import read_yes_no
from dcbm.data.decoding import SUFFIXES
from dcbm.data.importing import headers
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.infer.roles import names_masks
from dcbm.data.importing.read.folders import path_parts
from dcbm.data.importing.read.tables import read_table
from dcbm.data.importing.table import Column
from dcbm.data.spelling import UNKNOWN_WORDS, fold, listing, roughly
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions

logger = logging.getLogger(__name__)

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_SHAPE = (
    "Give one table with two rows for each image, or two with one each. The column that names the image is the one "
    "with file names or a header such as `image`, or else the first."
)
_MIN_PAIRS_FOR_CODES = 5


def error_rates(tables: Paths) -> dict[str, float]:
    """For each column, the share of images on which the two differ: how far one reader is from another's labels."""
    readings: dict[str, list[dict[str, str]]] = defaultdict(list)
    names: dict[str, str] = {}  # as the first table spells them
    for path in _paths(tables):
        for image, cells in _rows(path):
            readings[image].append({names.setdefault(fold(name), name): cell for name, cell in cells.items()})
    if crowded := [image for image, own in readings.items() if len(own) > 2]:
        raise DCBMError(f"In readers, {crowded[0]!r} has {len(readings[crowded[0]])} rows. {_SHAPE}")
    answers: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for one, other in (own for own in readings.values() if len(own) == 2):
        for column in one:
            if column in other:
                answers[column].append((one[column], other[column]))
    if not answers:
        raise DCBMError(f"In readers, no image has answers from two readers. {_SHAPE}")
    if apart := [column for column, pairs in answers.items() if _share_no_word(pairs)]:
        logger.info("In readers, the two never use the same word in %s, which is left out.", listing(apart))
    return {
        column: error_rate(sum(one != other for one, other in pairs), len(pairs))
        for column, pairs in answers.items()
        if column not in apart
    }


def error_rate(disagreements: int, pairs: int) -> float:
    """The half keeps a few agreements from making an expert infallible."""
    return round((disagreements + 0.5) / (pairs + 1), 4)


def _share_no_word(pairs: list[tuple[str, str]]) -> bool:
    """As where each has a code of their own, or the column holds their names."""
    ones, others = zip(*pairs, strict=True)
    return len(pairs) >= _MIN_PAIRS_FOR_CODES and set(ones).isdisjoint(others)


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
    images = max(table.columns, key=_names_images)
    answers = [column for column in table.columns if column is not images]
    names = [column.name for column in answers]
    return [
        (
            "/".join(path_parts(image)),
            {
                name: _meaning(cell)
                for name, cell in zip(names, cells, strict=True)
                if cell and fold(cell) not in UNKNOWN_WORDS
            },
        )
        for image, *cells in zip(*(column.cells() for column in (images, *answers)), strict=True)
        if image
    ]


def _names_images(column: Column) -> tuple[bool, bool]:
    has_files = any(value.lower().endswith(SUFFIXES) for value in column.values)
    return has_files and not names_masks(column), headers.is_image(column.name)


def _meaning(cell: str) -> str:
    word = roughly(cell)
    answer = read_yes_no(word)
    return word if answer is None else str(answer)
