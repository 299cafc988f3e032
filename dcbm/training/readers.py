"""How often experts err on each attribute, from tables in which several readers describe the same images."""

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
from dcbm.data.readings import Agreement, error_rates
from dcbm.data.spelling import UNKNOWN_WORDS, fold, listing, roughly
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions

logger = logging.getLogger(__name__)

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_SHAPE = (
    "Give a table with a row for each reading, or one table for each reader. The column that names the image is the "
    "one with file names or a header such as `image`, or else the first."
)
_MIN_PAIRS_FOR_CODES = 5


def error_rates_in(tables: Paths) -> dict[str, float]:
    """For each column, as a dataset's own readings would give them."""
    answers: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))  # by column and image
    names: dict[str, str] = {}  # as the first table spells them
    for path in _paths(tables):
        for image, cells in _rows(path):
            for name, cell in cells.items():
                answers[names.setdefault(fold(name), name)][image].append(cell)
    repeated = {name: [words for words in own.values() if len(words) > 1] for name, own in answers.items()}
    if not any(repeated.values()):
        raise DCBMError(f"In readers, no image has answers from two readers. {_SHAPE}")
    if apart := [name for name, images in repeated.items() if _share_no_word(images)]:
        logger.info("In readers, no two use the same word in %s, which is left out.", listing(apart))
    agreements = {name: Agreement.of_words(images) for name, images in repeated.items() if name not in apart}
    return error_rates(agreements, min_pairs=1)


def _share_no_word(images: list[list[str]]) -> bool:
    """As where each has a code of their own, or the column holds their names."""
    firsts, others = {words[0] for words in images}, {word for words in images for word in words[1:]}
    return len(images) >= _MIN_PAIRS_FOR_CODES and firsts.isdisjoint(others)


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
