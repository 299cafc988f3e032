"""A dataset from a sheet and its plan. No image is read until the table is sound, and nothing here is stored."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from dcbm.data.concepts import UNKNOWN
from dcbm.data.dataset import Dataset, EarlierSplits, earlier_splits, has_marks
from dcbm.data.erasures import Erased, read_erased
from dcbm.data.importing.apply.cases import (
    check_cases,
    join_attributes,
    join_cells,
    join_marks,
    join_readings,
    join_splits,
    reading_numbers,
)
from dcbm.data.importing.apply.concepts import Attribute, concepts_of, read_attributes, read_slices, values_of
from dcbm.data.importing.apply.inputs import join_inputs, read_input_columns
from dcbm.data.importing.apply.leaks import group_copies, measure_shortcut
from dcbm.data.importing.apply.marks import marks_summary, read_marks
from dcbm.data.importing.apply.pictures import Picture, check_pictures
from dcbm.data.importing.apply.rows import Cases, Rows, read_rows
from dcbm.data.importing.apply.showing import check_shown, with_range
from dcbm.data.importing.apply.splits import Splits, complete_splits, given_splits
from dcbm.data.importing.cells import unify
from dcbm.data.importing.findings import BadRowsError, Findings
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.plan_file import entry
from dcbm.data.importing.plan_history import last_plan
from dcbm.data.importing.read.lists import OPEN, TRAIN
from dcbm.data.importing.read.sheet import Sheet
from dcbm.data.importing.read.unlabelled import Declared
from dcbm.data.importing.table import Column, check_limit
from dcbm.data.scans import Rendering
from dcbm.data.spelling import fold, listing
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions
from dcbm.store.base import Store

_TWO_CLASSES = "A classifier needs at least two classes: check --label-column and --label-map."


@dataclass(frozen=True)
class Applied:
    """A dataset that passed every check."""

    dataset: Dataset
    pictures: list[Picture]  # one for each row of the dataset, waiting ones included
    plan: Plan  # the one that was given, with a `range` if it had none and the training images need one
    split_source: str
    findings: Findings  # its problems are the rows that were skipped, the sheet's included


def apply_plan(store: Store, name: str, sheet: Sheet, plan: Plan) -> Applied:
    """`plan` must leave no question open. The workspace is asked for erased subjects and earlier splits."""
    options, findings = sheet.options, Findings(problems=[*sheet.findings.problems])
    rows = read_rows(sheet, plan, findings)
    attributes = read_attributes(rows, sheet.per_class, plan, findings)
    inputs = read_input_columns(plan, rows.table, findings)
    slices = read_slices(plan, rows.table, findings)
    given, given_by = given_splits(sheet, rows, plan, findings)
    check_cases(rows, attributes, plan, findings)
    findings.refuse_questions()
    pictures = _sound_pictures(rows, options, findings)
    _check_table(rows.labels, attributes, given, np.unique([picture.row for picture in pictures]), sheet)

    looks = check_pictures(store, rows.table, pictures, plan.rendering, findings)
    _reject_erased(read_erased(store), name, rows, pictures, findings)
    listed = _sound_pictures(rows, options, findings)

    cases = Cases.of(listed)
    subjects = _subjects(rows, cases, findings) if rows.subjects or len(plan.named("image")) > 1 else None
    dataset = _assemble(name, listed, cases, rows, attributes, slices, plan, sheet.declared, findings)
    dataset = replace(dataset, subjects=subjects, inputs=join_inputs(cases, inputs, findings))
    pictures, given = cases.pictures, join_splits(cases, given, findings)
    dataset = replace(dataset, copies=group_copies(pictures, looks, plan.rendering, findings))
    splits = complete_splits(dataset, given, _earlier_splits(store, name, pictures), options, findings)
    trained = dataset.labels[splits == "train"]
    if readings := dataset.readings:
        trained = np.append(trained, readings.labels[splits[readings.rows] == "train"])
    if not options.test_only and not (sheet.declared.classes and UNKNOWN in dataset.labels):
        _check_trained(dataset.classes, {dataset.classes[label] for label in set(trained) - {UNKNOWN}})

    is_users_range = bool(plan.range or plan.windowless_range) and _is_users_plan(store, name, options)
    ranging = np.full(len(splits), "train") if options.test_only else splits  # a model keeps its own range
    plan = with_range(plan, [looks[picture.checksum] for picture in pictures], ranging, findings)
    rendering = check_shown(pictures, looks, plan, is_users_range, findings)
    if marks := read_marks(sheet, rows.table, listed, dataset.concepts, plan, findings):
        marks = join_marks(cases, marks)
        marks_summary(marks, splits, findings)
    elif has_marks(store, name):
        findings.warnings.append("The last version has marks, and this one has none. Give --marks to keep them.")

    rendering = rendering if options.features is None else Rendering(vector_width=options.features.shape[1])
    made = f"made with seed {options.split_seed}, or kept from earlier versions"
    rest = f"; the rest {made}" if (given == OPEN).any() else ""
    split_source = made if given_by is None else f"from {given_by}{rest}"
    dataset = replace(dataset, splits=splits, rendering=rendering, marks=marks).parted()
    return Applied(replace(dataset, shortcut=measure_shortcut(dataset, looks)), pictures, plan, split_source, findings)


def _sound_pictures(rows: Rows, options: ImportOptions, findings: Findings) -> list[Picture]:
    sound = findings.sound_rows(rows.table)
    if findings.problems and not (options.skip_bad_rows and sound.any()):
        # Skipping is no advice where a split list is at fault, since the rows that it meant would be trained on.
        tables = {str(source.path) for source in rows.table.sources}
        can_skip = bool(sound.any()) and all(problem.file in tables for problem in findings.problems)
        raise BadRowsError(sorted(findings.problems), can_skip, findings.points_to_plan)
    return [picture for picture in rows.pictures if sound[picture.row]]


def _earlier_splits(store: Store, name: str, pictures: list[Picture]) -> EarlierSplits:
    """An image keeps its split, by whichever of its checksums it was known."""
    earlier = earlier_splits(store, name)
    known = {p.checksum: earlier.images[one] for p in pictures for one in p.checksums if one in earlier.images}
    return replace(earlier, images=known | earlier.images)


def _is_users_plan(store: Store, name: str, options: ImportOptions) -> bool:
    return options.plan is not None or bool((earlier := last_plan(store, name)) and earlier.approved)


def _reject_erased(erased: Erased, name: str, rows: Rows, pictures: list[Picture], findings: Findings) -> None:
    subjects = rows.subjects.cells() if rows.subjects else [""] * len(rows.table)
    for row in sorted(
        {p.row for p in pictures if erased.has(*p.checksums) or erased.has_subject(name, subjects[p.row])}
    ):
        advice = "Take the row out, or let them back in with `dcbm erase --readmit`."
        findings.reject(rows.table, row, "", f"Its subject was erased from this workspace. {advice}")


def _check_table(
    labels: Column, attributes: list[Attribute], given: Splits, rows: NDArray[np.intp], sheet: Sheet
) -> None:
    """What can be refused without an image."""
    labels = unify(labels.take(rows), Findings())
    classes = _classes(labels, sheet.declared)
    concepts_of([attribute.take(rows) for attribute in attributes])
    if not sheet.options.test_only and not (sheet.declared.classes and "" in labels.counts()):
        _check_trained(classes, set(labels.take(np.isin(given[rows], (TRAIN, OPEN))).counts()) - {""})


def _classes(labels: Column, declared: Declared) -> list[str]:
    if declared.classes and len(labels.codes):
        return list(declared.classes)
    if labels.counts().keys() == {""}:
        raise DCBMError(f"No row has a label in {labels.name!r}. To start without labels, name them in --classes.")
    classes = sorted(labels.counts().keys() - {""}, key=lambda label: (label.casefold(), label))
    check_limit("classes", len(classes), f"Column {labels.name!r}", "Is it the label? Name that with --label-column.")
    if not classes:
        raise DCBMError(f"No rows are left. {_TWO_CLASSES}")
    return classes


def _check_trained(classes: list[str], trained: set[str]) -> None:
    if len(classes) < 2:
        raise DCBMError(f"The only label is {classes[0]!r}. {_TWO_CLASSES} If rows wait for theirs, add --classes.")
    if not trained:
        raise DCBMError("There are no training rows. If the table is only for testing a model, add --test-only.")
    if absent := [label for label in classes if label not in trained]:
        raise DCBMError(
            f"There are no training rows of {listing(absent)}, so a model could never predict that. Correct the "
            f"spelling, move some rows to train, or drop the class with --label-map {absent[0] + '='!r}."
        )


def _assemble(
    name: str,
    listed: list[Picture],
    cases: Cases,
    rows: Rows,
    attributes: list[Attribute],
    slices: list[Column],
    plan: Plan,
    declared: Declared,
    findings: Findings,
) -> Dataset:
    """One dataset row for each case, with its subjects and splits still to come."""
    pictures, apart = cases.pictures, reading_numbers(rows, plan)
    said = cases if apart is None else Cases.of(listed, apart)
    labels, attributes = join_cells(said, unify(rows.labels, findings, said.rows)), join_attributes(said, attributes)
    classes = _classes(labels, declared)
    if (grades := rows.grades) is None:
        _suggest_order(classes, plan, findings)
    elif unranked := [label for label in classes if fold(label) not in grades]:
        raise DCBMError(f"{unranked[0]!r} has no place among the grades. Write their order, as --classes 'low<high'.")
    else:
        classes.sort(key=lambda label: grades.index(fold(label)))
    positions = {label: position for position, label in enumerate(classes)}
    metadata = {
        column.name: join_cells(cases, unify(column, findings, cases.rows), blank_if_mixed=True).cells()
        for column in slices
    }
    dataset = Dataset(
        name=name,
        classes=classes,
        concepts=concepts_of(attributes),
        images=[picture.checksum for picture in pictures],
        paths=[picture.path for picture in pictures],
        labels=labels.each(lambda label: positions.get(label, UNKNOWN), np.int64),
        concept_values=values_of(attributes, len(said.pictures)),
        splits=np.array([], dtype=np.str_),
        ordered=grades is not None,
        metadata={column: [cell or None for cell in cells] for column, cells in metadata.items()},
    )
    if declared.concepts:
        dataset = dataset.with_concepts([*dataset.concepts, *declared.concepts])
    readers = rows.table.find(column) if (column := plan.only("reader")) else None
    return dataset if apart is None else join_readings(dataset, cases, said, readers, findings)


def _suggest_order(classes: list[str], plan: Plan, findings: Findings) -> None:
    name, *others = plan.named("label")
    about = plan.columns[name]
    if len(classes) > 2 and not others and (about.bins or all(len(one) == 1 and one.isdecimal() for one in classes)):
        findings.notes.append(
            f"If the classes are grades, write {entry(name, about.replace(ordered=True))} in the plan. "
            "A far miss then costs more than a near one."
        )


def _subjects(rows: Rows, cases: Cases, findings: Findings) -> list[str]:
    """A row without a subject is its own, named after its first image, so that its views stay together."""
    pictures = cases.pictures
    cells = join_cells(cases, unify(rows.subjects, findings)).cells() if rows.subjects else [""] * len(pictures)
    first = dict(zip(cases.rows[::-1].tolist(), cases.case_of[::-1].tolist(), strict=True))
    return [
        cell or f"image {pictures[first[picture.row]].checksum[:16]}"
        for cell, picture in zip(cells, pictures, strict=True)
    ]
