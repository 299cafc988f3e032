"""Which column names the images."""

from collections.abc import Sequence

import numpy as np

from dcbm.data.decoding import SUFFIXES
from dcbm.data.importing import headers
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.locating import ImageFolder, path_parts
from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.spelling import listing
from dcbm.data.importing.table import HOLDS_FILES, Column, Table
from dcbm.errors import DCBMError

_SAMPLE_ROWS = 40


def guess_images(plan: Plan, table: Table, folders: Sequence[ImageFolder], findings: Findings) -> None:
    if plan.named("image"):
        return
    found, repeats = _candidates(table, table.without(plan.columns), folders)
    found = [column for column in found if not names_masks(column)] or found
    names = [column.name for column in table.columns if any(column is candidate for candidate in found)]
    if len(names) == 1:
        plan.columns[names[0]] = ColumnPlan(role="image")
        for column in repeats:
            plan.columns[column.name] = ColumnPlan(role="ignore")
            findings.left_out[column.name] = f"names the same files as {names[0]!r}"
    elif names:
        plan.columns |= {name: ColumnPlan(role="undecided") for name in names}
        findings.ask(
            names,
            f"The columns {listing(names)} all name images. Choose one with --image-column, or give several views of "
            f"one case as --image-column {','.join(names[:2])!r}.",
            "names images: image or ignore?",
        )
    elif embedded := [column.name for column in table.columns if column.unread == HOLDS_FILES]:
        raise DCBMError(f"{table.title}: {table.unreadable(embedded[0])}")
    elif not plan.named("undecided"):
        findings.ask(
            [],
            f"{table.title}: none of the columns {listing(column.name for column in table.columns)} seems to name "
            "image files. Name it with --image-column, and their folder with --images.",
        )


def guess_row_names(plan: Plan, table: Table) -> None:
    """Beside features, a column of file names says which row is which. No file is opened."""
    named = [column for column in table.without(plan.columns) if headers.is_image(column.name) and not column.unread]
    if named and not plan.named("image"):
        plan.columns[named[0].name] = ColumnPlan(role="image")


def names_masks(column: Column) -> bool:
    paths = [value for value in column.values[:_SAMPLE_ROWS] if value.lower().endswith(SUFFIXES)]
    return bool(paths) and (headers.mentions_mask(column.name) or all(map(headers.mentions_mask, paths)))


def _candidates(table: Table, free: list[Column], folders: Sequence[ImageFolder]) -> tuple[list[Column], list[Column]]:
    """The columns that name distinct images, and any others that name the same files less fully."""
    rows = np.unique(np.linspace(0, len(table) - 1, _SAMPLE_ROWS).astype(np.intp))
    free = [column for column in free if not column.unread and not column.lists]
    samples = {column.name: column.take(rows).cells() for column in free}

    def has_suffixes(column: Column) -> bool:
        cells = list(filter(None, samples[column.name]))
        return 2 * sum(cell.lower().endswith(SUFFIXES) for cell in cells) > len(cells)

    def is_on_disk(column: Column) -> bool:
        cells = zip(samples[column.name], table.source_of[rows], strict=True)
        return 2 * sum(bool(cell) and folders[source].holds(cell) for cell, source in cells) > len(rows)

    likely = [column for column in free if has_suffixes(column) or headers.is_image(column.name)]
    likely.sort(key=lambda column: -sum(map(len, samples[column.name])))
    repeats = [
        b for i, b in enumerate(likely) if any(_same_files(samples[a.name], samples[b.name]) for a in likely[:i])
    ]
    distinct = [column for column in likely if not any(column is repeat for repeat in repeats)]
    if len(distinct) > 1:
        distinct = [column for column in distinct if has_suffixes(column) or is_on_disk(column)] or distinct
    elif not distinct:
        varied = [column for column in free if column.named and 2 * len(set(samples[column.name])) > len(rows)]
        distinct = list(filter(is_on_disk, varied))
    return distinct, repeats


def _same_files(paths: list[str], shorter: list[str]) -> bool:
    def agree(path: str, other: str) -> bool:
        name, other_name = (("", *path_parts(cell))[-1] for cell in (path, other))
        whole = path_parts(path)[:-1]
        folders = path_parts(other)[:-1]
        return other_name in (name, name.rpartition(".")[0]) and whole[len(whole) - len(folders) :] == folders

    return 2 * sum(bool(a) and agree(a, b) for a, b in zip(paths, shorter, strict=True)) > sum(map(bool, paths))
