"""Which columns give the label, and each row's class."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dcbm.data.importing import headers
from dcbm.data.importing.bins import cut_into_bins
from dcbm.data.importing.cells import renamed, truth_reader
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.label_map import read_label_map
from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.spelling import FORMULA_ERRORS, MARKS, fold, listing
from dcbm.data.importing.table import Column, Table
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions

_ENOUGH_ROWS = 12  # with fewer, columns fit each other by chance
_FOLLOWS = 0.95
_MARKED = ColumnPlan(role="label", yes=sorted(MARKS), no=[""])


def guess_label(plan: Plan, table: Table, findings: Findings) -> None:
    free = [column for column in table.without(plan.columns) if not column.unread]
    if not plan.named("label"):
        _choose(plan, table, free, findings)
    elif len(plan.named("label")) == 1 and len(table) >= _ENOUGH_ROWS:
        _leave_out_other_classes(plan, table, free, findings)


def _choose(plan: Plan, table: Table, free: list[Column], findings: Findings) -> None:
    likely = [column for column in free if headers.is_label(column.name)]
    likely = [column for column in likely if fold(column.name) == "label"] or likely
    if len(likely) == 1 and fold(likely[0].name) != "label" and len(table) >= _ENOUGH_ROWS:
        likely += [other for other in free if _is_coarser_label(other, likely[0])]
    rivals = [column for column in free if headers.is_label(column.name) or headers.may_be_label(column.name)]
    findings.possible_labels = list(dict.fromkeys(column.name for column in (*likely, *rivals)))
    one_hot = [] if likely else next(iter(_one_hot_runs(free)), [])
    has_rivals = any(len(c.values) * 2 <= len(table) and c.name not in one_hot for c in free)
    if len(likely) == 1:
        plan.columns[likely[0].name] = ColumnPlan(role="label")
    elif one_hot and not has_rivals:
        plan.columns |= {name: ColumnPlan(role="label") for name in one_hot}
    elif likely:
        names = [column.name for column in likely]
        plan.columns |= {name: ColumnPlan(role="undecided") for name in names}
        question = f"any of {listing(names, 20)} could be the label. Name the one to predict with --label-column."
        findings.ask(names, f"{table.title}: {question}", "could be the label: label or ignore?")
    elif not plan.named("undecided"):
        names = [column.name for column in free or table.columns]
        together = f" If it is whichever is marked, write --label-column {','.join(one_hot)!r}." if one_hot else ""
        findings.ask(
            [],
            f"{table.title}: no column is called label or class, among {listing(names, 20)}. Name the one to predict "
            f"with --label-column.{together}",
        )


def _is_coarser_label(column: Column, label: Column) -> bool:
    """As benign and malignant are, beside a diagnosis."""
    if not headers.may_be_label(column.name) or not 1 < len(column.counts(fold)) < len(label.counts(fold)):
        return False
    pairs, counts = np.unique(np.stack([label.codes, column.codes]).astype(np.int64), axis=1, return_counts=True)
    commonest = np.zeros(len(label.values), dtype=np.int64)
    np.maximum.at(commonest, pairs[0], counts)
    return bool(commonest.sum() >= _FOLLOWS * len(label.codes))


def _leave_out_other_classes(plan: Plan, table: Table, free: list[Column], findings: Findings) -> None:
    """With one column of a one-hot label as the label, the others would give it away."""
    label = str(plan.only("label"))
    if _marks(table.find(label)) is None:
        return
    offered = {label, *(column.name for column in free)}
    for run in _one_hot_runs([column for column in table.columns if column.name in offered]):
        if label in run and len(run) > 2:
            others = [name for name in run if name != label]
            plan.columns |= {name: ColumnPlan(role="ignore") for name in others}
            findings.left_out |= dict.fromkeys(others, "restates the label")
            findings.doubt(
                others,
                f"Every row has exactly one of {listing(run)}, so they look like one label, and only {label!r} was "
                f"used. For a class each, write --label-column {','.join(run)!r}.",
                "give it the role label too, for a class of its own",
            )
            return


def _marks(column: Column) -> NDArray[np.bool_] | None:
    """Which rows are marked, if the column holds only marks, yes, no and blanks."""
    truth = truth_reader(_MARKED)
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
    return Column(", ".join(names), [*names, ""], np.where(marked.sum(axis=1) == 1, marked.argmax(axis=1), len(names)))


def _read_marks(table: Table, name: str, about: ColumnPlan, findings: Findings) -> NDArray[np.bool_]:
    if about.bins:
        raise DCBMError(f"{name!r} is one of several label columns, and so takes no bins in the plan.")
    column, truth = table.find(name), truth_reader(about if about.yes or about.no else _MARKED)
    stray = column.each(lambda cell: bool(cell) and truth(fold(cell)) is None)
    advice = "Several label columns take a 1, a yes or an x in one of them. For other marks, use `yes` in the plan."
    findings.reject_cells(table, column, stray, lambda cell: f"{cell!r} is no mark. {advice}")
    return column.each(lambda cell: truth(fold(cell)))


def rename_labels(
    plan: Plan, typed: Column, options: ImportOptions, findings: Findings
) -> tuple[Column, NDArray[np.bool_]]:
    """The labels after the plan's `rename` and --label-map, and which rows those drop."""
    columns = [plan.columns[name] for name in plan.named("label")]
    if flagged := read_label_map(options, typed.counts()):
        folded = {fold(old) for old in flagged}
        for column in columns:
            column.rename = {old: new for old, new in (column.rename or {}).items() if fold(old) not in folded} or None
        columns[0].rename = (columns[0].rename or {}) | flagged
    renames = {old: new for column in columns for old, new in (column.rename or {}).items()}
    present = typed.counts(fold)
    if absent := [old for old in renames if fold(old) not in present]:
        findings.warnings.append(f"The plan renames {listing(absent)}, and no row has such a label.")
    labels = replace(typed, values=renamed(typed.values, renames))
    return labels, typed.each(bool) & ~labels.each(bool)


def is_no_label(cell: str) -> bool:
    return not cell.strip("?") or fold(cell) in FORMULA_ERRORS
