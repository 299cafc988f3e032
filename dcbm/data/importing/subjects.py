"""Whose image each row is. Without that, one patient's images land on both sides of a split."""

import re
from dataclasses import replace

from dcbm.common.words import counted
from dcbm.data.concepts import read_yes_no
from dcbm.data.importing import headers
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.plan_file import braces, entry
from dcbm.data.importing.spelling import UNKNOWN_WORDS, fold
from dcbm.data.importing.table import Column, Table
from dcbm.errors import DCBMError

_IN_PATHS = (r"patient[-_ ]?\d+", r"subject[-_ ]?\d+", r"sub-\d+")
_MAYBE_IN_PATHS = r"\b(?:p|pt|pat|case|person|mouse|animal|donor|slide)[-_ ]?\d+"
_FEWEST_SUBJECTS = 6  # fewer values are kinds, or too few to split by


def guess_subject(plan: Plan, table: Table, findings: Findings) -> None:
    free = [column for column in table.without(plan.columns) if any(column.values)]
    ranks = {c.name: rank for c in free if (rank := headers.subject_rank(c.name, _looks_like_ids(c))) is not None}
    widest = min(ranks, key=ranks.__getitem__, default=None)
    if (stated := subject_source(plan)) is None and widest:
        plan.columns[widest] = ColumnPlan(role="subject")
    elif stated is None:
        _look_in_paths(plan, table, findings)
    source = subject_source(plan)
    subjects = None if source is None else len(subject_cells(plan, table).counts(fold))
    for column in table.without(plan.columns):
        if (column.name in ranks or headers.may_be_subject(column.name)) and _groups_rows(column):
            if subjects is None and headers.is_person(column.name):
                plan.columns[column.name] = ColumnPlan(role="undecided")
                findings.ask(
                    [column.name], f"{_may_be_subject(column)} If not, add it to --ignore.", "subject or ignore?"
                )
            elif subjects is None or len(column.counts(fold)) < subjects:
                findings.doubt([column.name], _may_be_subject(column), "may be the subject")


def subject_source(plan: Plan) -> str | None:
    return next((name for name, own in plan.columns.items() if own.role == "subject" or _in_path(own)), None)


def read_subjects(plan: Plan, table: Table, findings: Findings) -> Column | None:
    """Blank where a row has none."""
    if (name := subject_source(plan)) is None:
        if len(plan.named("image")) <= 1:
            findings.notes.append(
                "No subject was found, so each image counts as its own. If several show one patient or specimen, "
                "name that column with --subject-column, or the part of the path in the plan."
            )
        return None
    column = subject_cells(plan, table)
    column = replace(column, values=["" if fold(value) in UNKNOWN_WORDS else value for value in column.values])
    blank = len(table) - int(column.each(bool).sum())
    problem = f"The subject column {name!r} is blank"
    fix = "Fill it in on every row, or add it to --ignore."
    if _in_path(plan.columns[name]):
        problem, fix = f"The plan's {entry(name, plan.columns[name])} finds no subject", "Correct that line."
    if blank and 2 * blank >= len(table):
        raise DCBMError(
            f"{problem} in {blank:,} of {len(table):,} rows, so it cannot keep a subject's images in one split. {fix}"
        )
    if blank:
        findings.warnings.append(f"{problem} in {counted(blank, 'row')}. Each counts as its own subject.")
    return column


def _in_path(about: ColumnPlan) -> bool:
    return about.role == "image" and about.subject is not None


def subject_cells(plan: Plan, table: Table) -> Column:
    name = str(subject_source(plan))
    about = plan.columns[name]
    return _path_parts(table.find(name), str(about.subject)) if _in_path(about) else table.find(name)


def _path_parts(paths: Column, rule: str) -> Column:
    """`rule` counts a path's parts from 1, or from -1 for the file; or is a pattern, whose first group is taken."""

    def part(typed: str) -> str:
        path = typed.replace("\\", "/")
        if re.fullmatch(r"-?[0-9]{1,3}", rule):
            parts, number = [part for part in path.split("/") if part not in ("", ".")], int(rule)
            return parts[number - (number > 0)] if 0 < abs(number) <= len(parts) else ""
        match = re.search(rule, path, re.IGNORECASE)
        return (match[min(1, match.re.groups)] or "") if match else ""

    return replace(paths, values=[part(value) for value in paths.values])


def _look_in_paths(plan: Plan, table: Table, findings: Findings) -> None:
    if (name := plan.only("image")) is None:
        return
    for pattern in (*_IN_PATHS, _MAYBE_IN_PATHS):
        if not any(re.search(pattern, path, re.IGNORECASE) for path in table.find(name).values[:2]):
            continue
        parts = _path_parts(table.find(name), pattern)
        if parts.each(bool).all() and _groups_rows(parts):
            example = parts.values[parts.codes[0]]
            if pattern in _IN_PATHS:
                plan.columns[name].subject = pattern
                findings.notes.append(f"The subject was taken from the paths in {name!r}, such as {example!r}.")
            else:
                suggestion = ColumnPlan(role="image", subject=rf"\b{example.rstrip('0123456789')}\d+")
                findings.doubt(
                    [name],
                    f"Several paths in {name!r} share a part such as {example!r}. If that is a patient or a specimen, "
                    f"write {entry(name, suggestion)} in the plan.",
                    f"may hold the subject: {braces(suggestion)}",
                )
            return


def _looks_like_ids(column: Column) -> bool:
    values = [value for value in column.values if read_yes_no(fold(value)) is None]
    return len(values) > 5 or any(character.isdigit() for value in values for character in value)


def _groups_rows(column: Column) -> bool:
    counts = [count for value, count in column.counts(fold).items() if value not in UNKNOWN_WORDS]
    return len(counts) >= _FEWEST_SUBJECTS and max(counts) > 1


def _may_be_subject(column: Column) -> str:
    return (
        f"Column {column.name!r} may be a subject: its {len(column.counts(fold)):,} values repeat. If it is, name it "
        "with --subject-column, or else one subject's images can be both trained and tested on."
    )
