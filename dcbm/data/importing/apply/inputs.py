"""Reading the columns that are known before the image is: numbers, or categories."""

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.concepts import read_yes_no
from dcbm.data.importing.apply.rows import Cases
from dcbm.data.importing.cells import holds_numbers, read_numbers, renamed, tidy, unify
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.table import Column, Table
from dcbm.data.inputs import YES_NO, Input, InputColumns
from dcbm.data.spelling import fold, listing
from dcbm.errors import DCBMError

_MAX_INPUTS = 200
_MAX_VALUES = 100

InputCells = dict[Input, NDArray[np.float64]]  # for each row of the table, as `as_numbers` gives them


def read_input_columns(plan: Plan, table: Table, findings: Findings) -> InputCells:
    if len(names := plan.named("input")) > _MAX_INPUTS:
        raise DCBMError(f"There are {len(names):,} inputs, and the limit is {_MAX_INPUTS}. Choose some.")
    cells = {}
    for name in names:
        column, about = table.find(name), plan.columns[name]
        unknown = plan.unknown_words(about)
        words = renamed(column.values, about.rename or {})
        column = column.respelled("" if fold(word) in unknown else word for word in words)
        known = column.take(findings.sound_rows(table)).counts(fold).keys() - {""}
        if not known:
            raise DCBMError(f"The input {name!r} has no known value. Fill it in, or add it to --ignore.")
        if about.values is None and all(read_yes_no(word) is not None for word in known):
            cells[Input(name, YES_NO)] = column.each(read_yes_no, np.float64)
        elif about.values is None and holds_numbers(known):
            cells[Input(name)] = read_numbers(table, column, plan, about, findings)
        else:
            cells.update([_category(table, column, about, findings)])
    return cells


def _category(table: Table, column: Column, about: ColumnPlan, findings: Findings) -> tuple[Input, NDArray[np.float64]]:
    sound = findings.sound_rows(table)
    column = unify(column.respelled(map(tidy, column.values)), findings, sound)
    values = about.values or sorted(column.take(sound).counts().keys() - {""}, key=str.casefold)
    if len(values) > _MAX_VALUES:
        raise DCBMError(
            f"The input {column.name!r} holds no plain numbers, and has {len(values):,} different values, such as "
            f"{listing(values, 3)}. A category has up to {_MAX_VALUES}. Write numbers without a unit, or leave it out."
        )
    positions = {fold(value): position for position, value in enumerate(values)}
    numbers = column.each(lambda cell: positions.get(fold(cell)), np.float64)
    problem = f"is not one of {listing(values)}. Correct it, or add it to the column's `values` in the plan."
    is_stray = np.isnan(numbers) & column.each(bool) & sound
    findings.reject_cells(table, column, is_stray, lambda cell: f"{cell[:200]!r} {problem}")
    return Input(column.name, tuple(values)), numbers


def join_inputs(cases: Cases, cells: InputCells, findings: Findings) -> InputColumns:
    """Where the rows of an image differ, a number is their mean, and a category is missing."""
    joined: InputColumns = {}
    for own, numbers in cells.items():
        given, (lowest, highest) = numbers[cases.rows], np.full((2, len(cases.pictures)), np.nan)
        np.fmin.at(lowest, cases.case_of, given)
        np.fmax.at(highest, cases.case_of, given)
        differ, is_given = lowest < highest, ~np.isnan(given)
        means = np.bincount(cases.case_of, np.nan_to_num(given)) / np.bincount(cases.case_of, is_given).clip(min=1)
        joined[own] = [own.value_of(number) for number in np.where(differ, np.nan if own.values else means, lowest)]
        if differ.any():
            outcome = "where it counts as missing" if own.values else "which get their mean"
            images = counted(int(differ.sum()), "image")
            findings.notes.append(f"The input {own.name!r} differs between the rows of {images}, {outcome}.")
    return joined
