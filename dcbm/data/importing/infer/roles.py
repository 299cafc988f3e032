"""Which columns give the images, the label and the reader."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from dcbm.data.decoding import SUFFIXES
from dcbm.data.importing import headers
from dcbm.data.importing.apply.rows import MARKED
from dcbm.data.importing.cells import truth_reader
from dcbm.data.importing.infer.questions import Inquiry
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.read.folders import ImageFolder, path_parts
from dcbm.data.importing.read.sheet import Sheet
from dcbm.data.importing.table import HOLDS_FILES, Column, Table
from dcbm.data.readings import tally
from dcbm.data.spelling import fold, listing
from dcbm.errors import DCBMError

_SAMPLE_ROWS = 40
_ENOUGH_ROWS = 12  # with fewer, columns fit each other by chance
_FOLLOWS = 0.95


def guess_images(plan: Plan, sheet: Sheet, findings: Inquiry) -> Plan:
    table, free = sheet.table, sheet.table.without(plan.columns)
    if plan.named("image"):
        return plan
    if sheet.options.features is not None:  # a column of file names then only says which row is which
        return plan.with_role("image", *[c.name for c in free if headers.is_image(c.name) and not c.unread][:1])
    found, repeats = _image_candidates(table, free, sheet.folders)
    found = [column for column in found if not names_masks(column)] or found
    names = [column.name for column in table.columns if column in found]
    if len(names) == 1:
        findings.left_out |= {column.name: f"names the same files as {names[0]!r}" for column in repeats}
        return plan.with_role("image", *names).with_role("ignore", *(column.name for column in repeats))
    if names:
        findings.ask(
            names,
            f"The columns {listing(names)} all name images. Choose one with --image-column, or give several views of "
            f"one case as --image-column {','.join(names[:2])!r}.",
            "names images: image or ignore?",
        )
    elif embedded := [column.name for column in table.columns if column.unread == HOLDS_FILES]:
        raise DCBMError(f"{table.title}: {table.unreadable(embedded[0])}")
        return plan.with_role("undecided", *names)
    if not plan.named("undecided"):
        findings.ask(
            [],
            f"{table.title}: none of the columns {listing(column.name for column in table.columns)} seems to name "
            "image files. Name it with --image-column, and their folder with --images.",
        )
    return plan.with_role("undecided", *names)


def names_masks(column: Column) -> bool:
    paths = [value for value in column.values[:_SAMPLE_ROWS] if value.lower().endswith(SUFFIXES)]
    return bool(paths) and (headers.mentions_mask(column.name) or all(map(headers.mentions_mask, paths)))


def _image_candidates(
    table: Table, free: list[Column], folders: Sequence[ImageFolder]
) -> tuple[list[Column], list[Column]]:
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
    distinct = [column for column in likely if column not in repeats]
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


def guess_label(plan: Plan, table: Table, findings: Inquiry) -> Plan:
    free = [column for column in table.without(plan.columns) if not column.unread]
    if not plan.named("label"):
        return _choose_label(plan, table, free, findings)
    if len(plan.named("label")) == 1 and len(table) >= _ENOUGH_ROWS:
        return _leave_out_other_classes(plan, table, free, findings)
    return plan


def _choose_label(plan: Plan, table: Table, free: list[Column], findings: Inquiry) -> Plan:
    likely = [column for column in free if headers.is_label(column.name)]
    likely = [column for column in likely if fold(column.name) == "label"] or likely
    if len(likely) == 1 and fold(likely[0].name) != "label" and len(table) >= _ENOUGH_ROWS:
        likely += [other for other in free if _is_coarser_label(other, likely[0])]
    rivals = [column for column in free if headers.is_label(column.name) or headers.may_be_label(column.name)]
    findings.possible_labels = list(dict.fromkeys(column.name for column in (*likely, *rivals)))
    one_hot = [] if likely else next(iter(_one_hot_runs(free)), [])
    has_rivals = any(len(c.values) * 2 <= len(table) and c.name not in one_hot for c in free)
    if len(likely) == 1:
        return plan.with_role("label", likely[0].name)
    if one_hot and not has_rivals:
        return plan.with_role("label", *one_hot)
    if likely:
        names = [column.name for column in likely]
        question = f"any of {listing(names, 20)} could be the label. Name the one to predict with --label-column."
        findings.ask(names, f"{table.title}: {question}", "could be the label: label or ignore?")
        return plan.with_role("undecided", *names)
    if not plan.named("undecided"):
        names = [column.name for column in free or table.columns]
        together = f" If it is whichever is marked, write --label-column {','.join(one_hot)!r}." if one_hot else ""
        findings.ask(
            [],
            f"{table.title}: no column is called label or class, among {listing(names, 20)}. Name the one to predict "
            f"with --label-column.{together}",
        )
    return plan


def guess_reader(plan: Plan, table: Table) -> Plan:
    """A column with such a header, if some image has rows of two of its values."""
    if plan.named("reader") or (name := plan.only("image")) is None:
        return plan
    images = table.find(name).numbers(str)
    for column in table.without(plan.columns):
        if headers.is_reader(column.name):
            read = tally(images[images >= 0], column.numbers(fold)[images >= 0])[0]
            if len(np.unique(read)) < len(read):
                return plan.with_role("reader", column.name)
    return plan


def _is_coarser_label(column: Column, label: Column) -> bool:
    """As benign and malignant are, beside a diagnosis."""
    column, label = (own.take(label.each(bool)) for own in (column, label))
    if not headers.may_be_label(column.name) or not 1 < len(column.counts(fold)) < len(label.counts(fold)):
        return False
    pairs, counts = np.unique(np.stack([label.codes, column.codes]).astype(np.int64), axis=1, return_counts=True)
    commonest = np.zeros(len(label.values), dtype=np.int64)
    np.maximum.at(commonest, pairs[0], counts)
    return bool(commonest.sum() >= _FOLLOWS * len(label.codes))


def _leave_out_other_classes(plan: Plan, table: Table, free: list[Column], findings: Inquiry) -> Plan:
    """With one column of a one-hot label as the label, the others would give it away."""
    label = str(plan.only("label"))
    if _marks(table.find(label)) is None:
        return plan
    offered = {label, *(column.name for column in free)}
    for run in _one_hot_runs([column for column in table.columns if column.name in offered]):
        if label in run and len(run) > 2:
            others = [name for name in run if name != label]
            findings.left_out |= dict.fromkeys(others, "restates the label")
            findings.doubt(
                others,
                f"Every row has exactly one of {listing(run)}, so they look like one label, and only {label!r} was "
                f"used. For a class each, write --label-column {','.join(run)!r}.",
                "give it the role label too, for a class of its own",
            )
            return plan.with_role("ignore", *others)
    return plan


def _marks(column: Column) -> NDArray[np.bool_] | None:
    """Which rows are marked, if the column holds only marks, yes, no and blanks."""
    truth = truth_reader(MARKED)
    return None if any(truth(fold(value)) is None for value in column.values) else column.each(lambda c: truth(fold(c)))


def _one_hot_runs(columns: Sequence[Column]) -> list[list[str]]:
    """Neighbouring columns of which every row marks exactly one."""
    marks, runs = [_marks(column) for column in columns], []
    for start in range(len(columns)):
        total, end = np.zeros(len(columns[start].codes), dtype=bool), start
        while end < len(columns) and (own := marks[end]) is not None and not (total & own).any():
            total, end = total | own, end + 1
        if total.all() and sum(own is not None and bool(own.any()) for own in marks[start:end]) > 1:
            runs.append([column.name for column in columns[start:end]])
    return runs
