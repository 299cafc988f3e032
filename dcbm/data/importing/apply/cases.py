"""The rows of one image become one case. Where they differ, the plan says whether they are findings or readings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.concepts import UNKNOWN
from dcbm.data.holdout import case_key
from dcbm.data.importing.apply.concepts import Attribute
from dcbm.data.importing.apply.rows import Cases, Rows
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.read.lists import OPEN
from dcbm.data.importing.table import Column
from dcbm.data.marks import Marks
from dcbm.data.spelling import fold, listing


def check_cases(rows: Rows, attributes: Sequence[Attribute], plan: Plan, findings: Findings) -> None:
    """Ask what an image's rows are if they differ, and reject those that cannot be joined. No image is read."""
    sound, everything = findings.sound_rows(rows.table), Cases.of(rows.pictures)
    if not everything.has_repeats:
        return
    cases = Cases.of([picture for picture in rows.pictures if sound[picture.row]])

    def reject(among: Cases, which: NDArray[np.bool_], column: str, message: str) -> None:
        for row in np.unique(among.rows[which[among.case_of]]).tolist():
            if sound[row]:
                findings.reject(rows.table, row, column, message)

    if rows.subjects and (mixed := cases.differ(rows.subjects.numbers(case_key))).any():
        findings.ask(
            [rows.subjects.name],
            f"The rows of {_examples(cases, mixed)} name different subjects in {rows.subjects.name!r}, and an image "
            "has one. Correct them, or add that column to --ignore.",
        )
    labels = rows.labels.numbers(fold)
    differing = {rows.labels.name: cases.differ(labels)} | {one.name: cases.differ(one.codes) for one in attributes}
    differing = {name: which for name, which in differing.items() if which.any()}
    if differing and plan.repeated_rows is None:
        findings.ask(
            [],
            f"{rows.table.title}: the rows of {_examples(cases, np.any(list(differing.values()), axis=0))} differ in "
            f"{listing(differing)}. Say at the top of the plan what such rows are: `repeated_rows: findings` if each "
            "is a box or a finding, so that the image has them all, or `repeated_rows: readings` if each is one "
            "reader's opinion, so that the majority decides.",
        )
    elif plan.repeated_rows == "findings":
        problem = "Its image has another label in another row, and a model gives one label for each image."
        reject(cases, cases.differ(labels), rows.labels.name, problem)
        incomplete = everything.highest(~sound) > 0
        reject(everything, incomplete, "", "Another row of its image is bad, so the image would lack a finding.")
    elif plan.repeated_rows == "readings":
        problem = "Its image's readings are tied between labels. Add a row that settles it."
        reject(cases, cases.commonest(labels)[1], rows.labels.name, problem)
    if cases.has_repeats:
        counts = ", ".join(f"{name!r} for {which.sum():,}" for name, which in list(differing.items())[:20])
        findings.notes.append(
            f"{counted(len(cases.rows), 'row')} were joined into {counted(len(cases.pictures), 'image')}"
            + (f", as {plan.repeated_rows}. They differ in {counts}." if differing else ". An image's rows agree.")
        )


def _examples(cases: Cases, which: NDArray[np.bool_]) -> str:
    paths = [cases.pictures[case].path for case in np.flatnonzero(which)]
    return f"{counted(len(paths), 'image')} ({listing(paths, 3)})"


def join_attributes(cases: Cases, attributes: Sequence[Attribute], plan: Plan) -> list[Attribute]:
    """With a code for each case. A row that does not know has no say."""
    if not cases.has_repeats:
        return [attribute.take(cases.rows) for attribute in attributes]
    if plan.repeated_rows == "findings":
        return [joined for attribute in attributes for joined in _as_findings(cases, attribute)]
    return [_by_majority(cases, attribute) for attribute in attributes]


def _as_findings(cases: Cases, attribute: Attribute) -> list[Attribute]:
    """An image has what any of its rows has. So where it can have two values, each becomes a yes/no concept."""
    codes = attribute.codes
    if attribute.values is None or not cases.differ(codes).any():
        return [replace(attribute, codes=cases.highest(codes).astype(np.int16))]
    return [
        Attribute(
            f"{attribute.name}: {attribute.values[position]}",
            None,
            cases.highest(np.where(codes == UNKNOWN, UNKNOWN, codes == position)).astype(np.int16),
        )
        for position in attribute.take(cases.rows).positions()
    ]


def _by_majority(cases: Cases, attribute: Attribute) -> Attribute:
    commonest, tied = cases.commonest(attribute.codes)
    return replace(attribute, codes=np.where(tied, UNKNOWN, commonest).astype(np.int16))


def join_cells(cases: Cases, column: Column, blank_if_mixed: bool = False) -> Column:
    """Each case's commonest value, or a blank. All spellings of a value must be one already."""
    if not cases.has_repeats:
        return column.take(cases.rows)
    numbers = column.numbers(str)
    commonest = cases.commonest(numbers)[0]
    is_blank = (commonest == UNKNOWN) | (cases.differ(numbers) & blank_if_mixed)
    return Column.coded(column.name, [*column.values, ""], np.where(is_blank, len(column.values), commonest))


def join_splits(cases: Cases, given: NDArray[np.int8], findings: Findings) -> NDArray[np.int8]:
    """Of several, training wins: what is trained on cannot be held out."""
    numbers = np.where(given == OPEN, UNKNOWN, given)
    if (mixed := cases.differ(numbers)).any():
        findings.warnings.append(
            f"The rows of {_examples(cases, mixed)} are in several splits. Each image went to the first of train, val "
            "and test that one of its rows has."
        )
    lowest = cases.lowest(numbers)
    return np.where(lowest == UNKNOWN, OPEN, lowest).astype(np.int8)


def join_marks(cases: Cases, marks: Sequence[Marks]) -> list[Marks]:
    """`marks` are those of the pictures that the cases were made of."""
    joined: list[Marks] = [()] * len(cases.pictures)
    for case, own in zip(cases.case_of.tolist(), marks, strict=True):
        joined[case] += tuple(mark for mark in own if mark not in joined[case])
    return joined
