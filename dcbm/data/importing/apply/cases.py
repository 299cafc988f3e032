"""The rows of one image become one case. Where they differ, they are findings of one reader, or readings of several."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.concepts import UNKNOWN
from dcbm.data.dataset import Dataset
from dcbm.data.holdout import case_key
from dcbm.data.importing.apply.concepts import Attribute
from dcbm.data.importing.apply.rows import Cases, Rows
from dcbm.data.importing.cells import unify
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.read.lists import OPEN
from dcbm.data.importing.table import Column
from dcbm.data.marks import Marks
from dcbm.data.readings import Readings, consensus, majority
from dcbm.data.spelling import fold, listing


def reading_numbers(rows: Rows, plan: Plan) -> NDArray[np.int64] | None:
    """[rows]: equal for an image's rows that are one reading. None if the table holds no readings."""
    if plan.repeated_rows == "readings":
        return np.arange(len(rows.table))
    return rows.table.find(name).numbers(fold) if (name := plan.only("reader")) else None


def check_cases(rows: Rows, attributes: Sequence[Attribute], plan: Plan, findings: Findings) -> None:
    """Ask what an image's rows are if they differ, and reject those that cannot be joined. No image is read."""
    if not Cases.of(rows.pictures).has_repeats:
        return
    sound, apart = findings.sound_rows(rows.table), reading_numbers(rows, plan)
    listed = [picture for picture in rows.pictures if sound[picture.row]]
    images, cases, everything = Cases.of(listed), Cases.of(listed, apart), Cases.of(rows.pictures, apart)

    def reject(among: Cases, which: NDArray[np.bool_], column: str, message: str) -> None:
        for row in np.unique(among.rows[which[among.case_of]]).tolist():
            if sound[row]:
                findings.reject(rows.table, row, column, message)

    if rows.subjects and (mixed := images.differ(rows.subjects.numbers(case_key))).any():
        findings.ask(
            [rows.subjects.name],
            f"The rows of {_examples(images, mixed)} name different subjects in {rows.subjects.name!r}, and an image "
            "has one. Correct them, or add that column to --ignore.",
        )
    labels = rows.labels.numbers(fold)
    differing = {rows.labels.name: cases.differ(labels)} | {one.name: cases.differ(one.codes) for one in attributes}
    differing = {name: which for name, which in differing.items() if which.any()}
    if differing and plan.repeated_rows is None:
        whose = "the" if apart is None else "one reader's"
        examples = _examples(cases, np.any(list(differing.values()), axis=0))
        findings.ask(
            [],
            f"{rows.table.title}: {whose} rows of {examples} differ in "
            f"{listing(differing)}. Say at the top of the plan what such rows are: `repeated_rows: findings` if each "
            "is a box or a finding, so that the image has them all, or `repeated_rows: readings` if each is one "
            "reader's opinion. A column that names the readers takes the role reader.",
        )
    elif plan.repeated_rows == "findings":
        problem = "Its image has another label in another row, and a model gives one label for each image."
        reject(cases, cases.differ(labels), rows.labels.name, problem)
        incomplete = everything.highest(~sound) > 0
        reject(everything, incomplete, "", "Another row of its image is bad, so the image would lack a finding.")
    if cases.has_repeats:
        counts = ", ".join(f"{name!r} for {which.sum():,}" for name, which in list(differing.items())[:20])
        joined = counted(len(cases.pictures), "image" if apart is None else "reading")
        findings.notes.append(
            f"{counted(len(cases.rows), 'row')} were joined into {joined}"
            + (f", as findings. They differ in {counts}." if differing else ". The rows of each agree.")
        )


def _examples(cases: Cases, which: NDArray[np.bool_]) -> str:
    paths = [cases.pictures[case].path for case in np.flatnonzero(which)]
    return f"{counted(len(paths), 'image')} ({listing(paths, 3)})"


def join_attributes(cases: Cases, attributes: Sequence[Attribute]) -> list[Attribute]:
    """With a code for each case. A row that does not know has no say."""
    if not cases.has_repeats:
        return [attribute.take(cases.rows) for attribute in attributes]
    return [joined for attribute in attributes for joined in _as_findings(cases, attribute)]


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


def join_readings(dataset: Dataset, images: Cases, said: Cases, readers: Column | None, findings: Findings) -> Dataset:
    """The dataset comes with answers for each of `said`. Those become its readings, and it gets their consensus."""
    rows, count = np.empty(len(said.pictures), dtype=np.intp), len(images.pictures)
    rows[said.case_of] = images.case_of
    names = join_cells(said, unify(readers, findings)).cells() if readers else [""] * len(rows)
    order = np.lexsort((np.array(names), rows))
    labels, values = dataset.labels[order], dataset.concept_values[order]
    readings = Readings(rows[order], [names[reading] or None for reading in order], labels, values)
    lots = np.array([int(image[:8], 16) for image in dataset.images])  # so that no class gains, and no order matters
    how, read = "median" if dataset.ordered else "majority", np.unique(readings.rows[labels != UNKNOWN])
    kept = readings.of_rows(read)
    note = f"{counted(len(kept.rows), 'reading')} of {counted(len(read), 'image')} are kept."
    note += f" An image's label is their {how}."
    if not dataset.ordered and (tied := int((majority(readings.rows, labels, count)[read] == UNKNOWN).sum())):
        note += f" For {counted(tied, 'image')} they are tied, and one of the tied labels was drawn to score by."
    findings.notes.append(note)
    return replace(
        dataset,
        labels=consensus(readings.rows, labels, count, dataset.ordered, lots),
        concept_values=readings.joined_values(dataset.concepts, count),
        readings=kept,
    )


def join_cells(cases: Cases, column: Column, blank_if_mixed: bool = False) -> Column:
    """Each case's commonest value, or a blank. All spellings of a value must be one already."""
    if not cases.has_repeats:
        return column.take(cases.rows)
    numbers = column.numbers(str)
    count = len(cases.pictures)
    commonest = majority(cases.case_of, numbers[cases.rows], count, lots=np.zeros(count, dtype=np.intp))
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
