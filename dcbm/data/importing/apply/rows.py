"""Each row's label, subject and image files, and which rows are of one image. No image is opened here."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.concepts import UNKNOWN
from dcbm.data.importing.apply.pictures import Picture, find_pictures, vector_pictures
from dcbm.data.importing.cells import by_size, cut_into_bins, question_likenesses, renamed, truth_reader
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.plan_file import entry
from dcbm.data.importing.read.sheet import Sheet
from dcbm.data.importing.table import Column, Table
from dcbm.data.spelling import FORMULA_ERRORS, MARKS, UNKNOWN_WORDS, fold, listing
from dcbm.errors import DCBMError

MARKED = ColumnPlan(role="label", yes=sorted(MARKS), no=[""])
BY_STEM = "stem"

VARIANT = (  # words for an augmented copy, a side or a view
    r"aug(?:mented)?|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?|orig(?:inals?)?|copy|blur(?:red)?|zoom(?:ed)?"
    r"|crop(?:ped)?|shift(?:ed)?|shear(?:ed)?|(?:re)?scaled|resized|nois[ey]|bright(?:ness)?|contrast"
    r"|left|right|l|r|od|os|cc|mlo|ap|pa|lat(?:eral)?|front(?:al)?|back|side|top|bottom|dorsal|ventral"
)
_BEFORE_STEM = re.compile(rf"^(?:(?:aug[-_]\d|{VARIANT})\d*[-_ ]+)+")
_AFTER_STEM = re.compile(
    rf"(?:(?:[-_ ]|(?<=\d))(?:{VARIANT})(?:[-_ ]?\d+)?|(?<=\d\d)[a-z]| ?\(\d+\)|(?:_[a-z]{{3,4}})?\.rf\.\w+)$"
)


@dataclass(frozen=True)
class Rows:
    """Those that renaming has not dropped, bad ones included. Only `pictures` has an entry for each view."""

    table: Table
    positions: NDArray[np.intp]  # in the sheet's table
    typed_labels: Column  # before renaming
    labels: Column  # blank in a row that waits for one
    subjects: Column | None
    pictures: list[Picture]
    grades: list[str] | None  # of an ordered label, folded, from lowest to highest


@dataclass(frozen=True)
class Cases:
    """One for each image file, which a table may list once for each box, finding or reader.

    The methods take a number for each row of the table, UNKNOWN where it has no say, and give one for each case.
    """

    pictures: list[Picture]  # each case's first
    rows: NDArray[np.intp]  # [listed pictures], the table's row
    case_of: NDArray[np.intp]  # [listed pictures], positions in `pictures`

    @classmethod
    def of(cls, listed: Sequence[Picture], apart: NDArray[Any] | None = None) -> Self:
        """With `apart`, which has a number for each row of the table, one for each image and number."""
        numbers: dict[object, int] = {}
        keys = (picture.file if apart is None else (picture.file, apart[picture.row]) for picture in listed)
        case_of = np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.intp)
        firsts = np.unique(case_of, return_index=True)[1].tolist()
        return cls([listed[first] for first in firsts], np.array([p.row for p in listed], dtype=np.intp), case_of)

    @property
    def has_repeats(self) -> bool:
        return len(self.pictures) < len(self.rows)

    def highest(self, numbers: NDArray[Any]) -> NDArray[np.int64]:
        highest = np.full(len(self.pictures), UNKNOWN, dtype=np.int64)
        np.maximum.at(highest, self.case_of, numbers[self.rows].astype(np.int64))
        return highest

    def lowest(self, numbers: NDArray[Any]) -> NDArray[np.int64]:
        lowest, own = self.highest(numbers), numbers[self.rows].astype(np.int64)
        np.minimum.at(lowest, self.case_of[own != UNKNOWN], own[own != UNKNOWN])
        return lowest

    def differ(self, numbers: NDArray[Any]) -> NDArray[np.bool_]:
        return self.lowest(numbers) < self.highest(numbers)


def read_rows(sheet: Sheet, plan: Plan, findings: Findings) -> Rows:
    """This needs no more of the plan than the roles of the image, the label and the subject."""
    table, typed = sheet.table, read_labels(plan, sheet.table, findings)
    labels = _rename_labels(plan, typed, findings)
    kept = np.flatnonzero(labels.each(bool) | ~typed.each(bool))
    if dropped := len(table) - len(kept):
        table, typed, labels = table.take(kept), typed.take(kept), labels.take(kept)
        findings.notes.append(f"Dropped {counted(dropped, 'row')}, by --label-map or the plan's rename.")
    is_computed = len(plan.named("label")) > 1 or plan.columns[plan.named("label")[0]].bins is not None
    labels = labels.respelled(value if value.strip("?") else "" for value in labels.values)
    # A row that marks none of several label columns may as well be of a class that has no column.
    is_bad = labels.each(lambda cell: fold(cell) in FORMULA_ERRORS if cell else len(plan.named("label")) > 1)
    for row in np.flatnonzero(is_bad & (findings.sound_rows(table) if is_computed else True)).tolist():
        findings.reject(table, row, labels.name, "It has no label.")
    if sheet.declared.classes:
        labels = _as_declared(table, labels, sheet.declared.classes, findings)
    elif not is_computed:
        _question_labels(labels.take(labels.each(bool) & ~is_bad), plan.columns[labels.name], findings)
    subjects = _read_subjects(plan, table, findings)
    image_columns = [table.find(name) for name in plan.named("image")]
    if sheet.options.features is None:
        pictures = find_pictures(table, image_columns, sheet.folders, findings)
    else:
        pictures = vector_pictures(sheet.options.features, kept, image_columns)
    _reject_partly_labelled(table, labels, pictures, findings)
    grades = [*map(fold, sheet.declared.classes)] * sheet.declared.ordered or _read_grades(
        plan, table, labels, findings
    )
    return Rows(table, kept, typed, labels, subjects, pictures, grades)


def _as_declared(table: Table, labels: Column, classes: list[str], findings: Findings) -> Column:
    spellings = {fold(name): name for name in classes} | {"": ""}
    strays = labels.each(lambda label: fold(label) not in spellings) & findings.sound_rows(table)
    advice = f"is not one of {listing(classes)}. Correct it, leave it blank, or add it to --classes."
    findings.reject_cells(table, labels, strays, lambda cell: f"{cell[:200]!r} {advice}")
    return labels.respelled(spellings.get(fold(value), value) for value in labels.values)


def _reject_partly_labelled(table: Table, labels: Column, pictures: list[Picture], findings: Findings) -> None:
    """An image waits only if none of its rows has a label."""
    if not (has_label := labels.each(bool)).all():
        labelled, sound = {own.file for own in pictures if has_label[own.row]}, findings.sound_rows(table)
        for row in sorted({own.row for own in pictures if not has_label[own.row] and own.file in labelled}):
            if sound[row]:
                findings.reject(table, row, labels.name, "It has no label, though another row of its image has one.")


def _read_grades(plan: Plan, table: Table, labels: Column, findings: Findings) -> list[str] | None:
    names = plan.named("label")
    if (about := next((plan.columns[name] for name in names if plan.columns[name].ordered), None)) is None:
        return None
    if about.values:
        grades = renamed(about.values, about.rename or {})
    elif about.bins or len(names) > 1:  # these come in the order of the bins, or of the columns
        grades = labels.values
    else:
        grades = by_size(sorted(labels.take(findings.sound_rows(table)).counts().keys() - {""}), labels.name)
    folded = list(dict.fromkeys(map(fold, grades)))
    strays = labels.each(lambda label: bool(label) and fold(label) not in folded) & findings.sound_rows(table)
    advice = f"is not one of the grades {listing(grades)}. Correct it, or add it to the label's `values` in the plan."
    findings.reject_cells(table, labels, strays, lambda cell: f"{cell[:200]!r} {advice}")
    return folded


def read_labels(plan: Plan, table: Table, findings: Findings) -> Column:
    """Each row's label before renaming. It is blank in a row that was rejected here."""
    names = plan.named("label")
    if len(names) > 1:
        return _read_one_hot(plan, table, findings)
    column, about = table.find(names[0]), plan.columns[names[0]]
    if about.yes or about.no:
        raise DCBMError(f"The label {names[0]!r} is one column, and so takes no yes or no in the plan. Use rename.")
    return cut_into_bins(table, column, plan, about, findings) if about.bins else column


def _read_one_hot(plan: Plan, table: Table, findings: Findings) -> Column:
    names = plan.named("label")
    marked = np.stack([_read_marks(table, name, plan.columns[name], findings) for name in names], axis=1)
    for row in np.flatnonzero(marked.sum(axis=1) > 1).tolist():
        several = listing(np.array(names)[marked[row]])
        findings.reject(table, row, "", f"It is marked as {several}, and a model gives one label for each image.")
    codes = np.where(marked.sum(axis=1) == 1, marked.argmax(axis=1), len(names))
    return Column.coded(", ".join(names), [*names, ""], codes)


def _read_marks(table: Table, name: str, about: ColumnPlan, findings: Findings) -> NDArray[np.bool_]:
    if about.bins:
        raise DCBMError(f"{name!r} is one of several label columns, and so takes no bins in the plan.")
    column, truth = table.find(name), truth_reader(about if about.yes or about.no else MARKED)
    stray = column.each(lambda cell: bool(cell) and truth(fold(cell)) is None)
    advice = "Several label columns take a 1, a yes or an x in one of them. For other marks, use `yes` in the plan."
    findings.reject_cells(table, column, stray, lambda cell: f"{cell!r} is no mark. {advice}")
    return column.each(lambda cell: truth(fold(cell)))


def _rename_labels(plan: Plan, typed: Column, findings: Findings) -> Column:
    renames = {old: new for name in plan.named("label") for old, new in (plan.columns[name].rename or {}).items()}
    present = typed.counts(fold)
    if absent := [old for old in renames if fold(old) not in present]:
        findings.warnings.append(f"The plan renames {listing(absent)}, and no row has such a label.")
    return typed.respelled(renamed(typed.values, renames))


def _question_labels(labels: Column, about: ColumnPlan, findings: Findings) -> None:
    question_likenesses(labels, about, findings)
    named = {fold(label) for label in (about.rename or {}).values()}
    doubtful = [label for label in labels.counts() if fold(label) in UNKNOWN_WORDS - named]
    if doubtful and len(labels.counts(fold).keys() - UNKNOWN_WORDS) > 1:  # else it is needed for a second class
        dropped, kept = (
            entry(labels.name, about.replace(rename=(about.rename or {}) | {label: label * keep for label in doubtful}))
            for keep in (False, True)
        )
        findings.ask(
            [labels.name],
            f"The label {listing(doubtful)} may mean that there is none. To leave those rows out, write {dropped} in "
            f"the plan, or add --label-map {doubtful[0] + '='!r}. If it is a class, write {kept}.",
            f"is {doubtful[0]} a class?",
        )


def _read_subjects(plan: Plan, table: Table, findings: Findings) -> Column | None:
    """Blank where a row has none."""
    if (name := plan.subject_source) is None:
        if len(plan.named("image")) <= 1:
            findings.notes.append(
                "No subject was found, so each image counts as its own. If several show one patient or specimen, "
                "name that column with --subject-column, or the part of the path in the plan."
            )
        return None
    column = subject_cells(plan, table)
    cells = renamed(column.values, plan.columns[name].rename or {})
    column = column.respelled("" if fold(value) in UNKNOWN_WORDS else value for value in cells)
    question_likenesses(column, plan.columns[name], findings)
    blank = len(table) - int(column.each(bool).sum())
    problem = f"The subject column {name!r} is blank"
    fix = "Fill it in on every row, or add it to --ignore."
    if plan.columns[name].has_subject_in_path:
        problem, fix = f"The plan's {entry(name, plan.columns[name])} finds no subject", "Correct that line."
    if blank and 2 * blank >= len(table):
        raise DCBMError(
            f"{problem} in {blank:,} of {len(table):,} rows, so it cannot keep a subject's images in one split. {fix}"
        )
    if blank:
        findings.warnings.append(f"{problem} in {counted(blank, 'row')}. Each counts as its own subject.")
    return column


def subject_cells(plan: Plan, table: Table) -> Column:
    name = str(plan.subject_source)
    about = plan.columns[name]
    return subjects_in_paths(table.find(name), str(about.subject)) if about.has_subject_in_path else table.find(name)


def subjects_in_paths(paths: Column, rule: str) -> Column:
    """`rule` counts a path's parts from 1, or from -1 for the file; or is BY_STEM; or is a pattern."""

    def part(typed: str) -> str:
        path = typed.replace("\\", "/")
        if rule == BY_STEM:
            return _stem(path)
        if re.fullmatch(r"-?[0-9]{1,3}", rule):
            parts, number = [part for part in path.split("/") if part not in ("", ".")], int(rule)
            return parts[number - (number > 0)] if 0 < abs(number) <= len(parts) else ""
        match = re.search(rule, path, re.IGNORECASE)
        return (match[min(1, match.re.groups)] or "") if match else ""

    return paths.respelled(map(part, paths.values))


def _stem(path: str) -> str:
    """A file's name without what marks a side, a view or an augmented copy."""
    name = _BEFORE_STEM.sub("", re.sub(r"\.\w{2,4}$", "", path.rpartition("/")[2].casefold()))
    while (shorter := _AFTER_STEM.sub("", name).rstrip("-_ ")) not in ("", name):
        name = shorter
    return name
