"""The steps of an import, in order. No image is read until the table is sound, and nothing here is stored."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dcbm.data.dataset import Dataset, earlier_splits, has_marks
from dcbm.data.erasures import Erased, read_erased
from dcbm.data.importing.concept_columns import concepts_of, values_of
from dcbm.data.importing.findings import BadRowsError, Findings, UndecidedError
from dcbm.data.importing.frames import TableSource
from dcbm.data.importing.given_splits import OPEN, TRAIN
from dcbm.data.importing.image_checks import Look, check_pictures, guess_range, image_warnings
from dcbm.data.importing.limits import check_limit
from dcbm.data.importing.marks import marks_summary, read_marks
from dcbm.data.importing.pictures import Picture
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.plan_file import HOW_TO_EDIT, check_plan_target, read_plan, write_plan
from dcbm.data.importing.plan_history import PlanRecord, changes, last_plan
from dcbm.data.importing.roles import Roles, roles_of
from dcbm.data.importing.sheet import Sheet, read_sheet
from dcbm.data.importing.spelling import fold, listing
from dcbm.data.importing.splitting import complete_splits
from dcbm.data.importing.table import Column
from dcbm.data.scans import Rendering
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions
from dcbm.store.base import Store


@dataclass(frozen=True)
class Draft:
    """A dataset that passed every check, and what is needed to store and to describe it."""

    dataset: Dataset
    pictures: list[Picture]
    plan: Plan
    approved: bool  # the plan goes back to a file that the user gave
    roles: Roles
    split_source: str
    findings: Findings


@dataclass(frozen=True)
class Preview:
    """What an import would take for the label and the concepts, and where that is a guess among several."""

    label: list[str]  # empty if the import would stop
    concepts: list[str]
    possible_labels: list[str]
    possible_leaks: list[str]


def preview_columns(store: Store, name: str, paths: Sequence[TableSource], options: ImportOptions) -> Preview:
    """From the tables alone. What is wrong with them is left for the import to report."""
    attempt = _Attempt.first(last_plan(store, name), options)
    plan, findings = attempt.plan, attempt.findings
    stated = {fold(column) for column in plan.named("concept")}
    try:
        read_sheet(paths, plan, options, findings)
    except DCBMError:
        return Preview([], [], findings.possible_labels if findings.questions else [], [])
    concepts = [column for column, about in (plan.columns | plan.class_columns).items() if about.role == "concept"]
    leaks = [column for column in findings.possible_leaks if options.concepts is None and fold(column) not in stated]
    return Preview(plan.named("label"), concepts, findings.possible_labels, leaks)


def draft_dataset(store: Store, name: str, paths: Sequence[TableSource], options: ImportOptions) -> Draft:
    """Starts from the plan file, or else from an approved earlier plan. Any other answers only what is left open."""
    if options.write_plan is not None:
        check_plan_target(Path(options.write_plan).expanduser())
    earlier = last_plan(store, name)
    attempt = _Attempt.first(earlier, options)
    try:
        try:
            draft = attempt.draft(store, name, paths)
        except UndecidedError:
            if earlier is None or attempt.approved:
                raise
            attempt = _Attempt.following(earlier, options)
            draft = attempt.draft(store, name, paths)
    except DCBMError as error:
        if attempt.findings.is_planned:
            leads_to_plan = isinstance(error, UndecidedError) or "the plan" in str(error)
            _add_advice(error, attempt.hand_over_plan(leads_to_plan))
        raise
    if earlier:
        draft.findings.warnings += changes(earlier.plan, draft.plan, f"The plan of {earlier.dataset}")
    if advice := attempt.hand_over_plan(any("the plan" in warning for warning in draft.findings.warnings)):
        draft.findings.notes.append(advice)
    return draft


def _add_advice(error: DCBMError, advice: str) -> None:
    if isinstance(error, BadRowsError):
        error.advice = advice
    elif advice:
        error.args = (f"{error}\n{advice}",)


class _Attempt:
    """One pass over the tables, which completes `plan` as far as it gets."""

    def __init__(self, options: ImportOptions, plan: Plan, approved: bool) -> None:
        self.options, self.plan, self.approved = options, plan, approved
        self.findings = Findings()

    @classmethod
    def first(cls, earlier: PlanRecord | None, options: ImportOptions) -> "_Attempt":
        if options.plan is not None:
            return cls(options, read_plan(Path(options.plan).expanduser()), approved=True)
        if earlier and earlier.approved:
            return cls.following(earlier, options)
        attempt = cls(options, Plan(), approved=False)
        if earlier:  # the same picture must look the same in every version
            attempt.plan.range, attempt.plan.channels = earlier.plan.range, earlier.plan.channels
        return attempt

    @classmethod
    def following(cls, earlier: PlanRecord, options: ImportOptions) -> "_Attempt":
        attempt = cls(options, earlier.plan.model_copy(deep=True), earlier.approved)
        attempt.findings.notes.append(f"The plan of {earlier.dataset} was followed. Another can be given with --plan.")
        return attempt

    def hand_over_plan(self, is_needed: bool) -> str:
        """Write the plan if that was asked for. Gives a sentence on where it is, or how to get it."""
        if self.options.write_plan is None:
            return HOW_TO_EDIT if is_needed and self.options.plan is None else ""
        path = Path(self.options.write_plan).expanduser()
        remarks = {name: list(own) for name, own in self.findings.remarks.items()}
        for name, reason in self.findings.left_out.items():
            remarks.setdefault(name, []).insert(0, reason)
        kept = write_plan(path, self.plan, remarks, has_lists=bool(self.options.split_files))
        before = f" The file that was there is now {kept}." if kept else ""
        return f"The plan is in {path}. Edit it, and import with --plan {path}.{before}"

    def draft(self, store: Store, name: str, paths: Sequence[TableSource]) -> Draft:
        plan, options, findings = self.plan, self.options, self.findings
        sheet = read_sheet(paths, plan, options, findings)
        pictures = self._sound_pictures(sheet)
        _check_table(sheet, np.unique([picture.row for picture in pictures]))
        looks = check_pictures(store, sheet.table, pictures, plan.rendering, findings)
        _reject_erased(read_erased(store), name, sheet, pictures, findings)
        pictures = self._sound_pictures(sheet)

        dataset = _assemble(name, sheet, pictures, findings)
        given = sheet.splits[[picture.row for picture in pictures]]
        splits = complete_splits(dataset, given, earlier_splits(store, name), options, findings)
        _check_trained(dataset.classes, {dataset.classes[label] for label in set(dataset.labels[splits == "train"])})
        self._choose_range([looks[picture.checksum] for picture in pictures], splits)
        findings.warnings += image_warnings(pictures, looks, plan.rendering)
        if marks := read_marks(sheet, pictures, dataset.concepts, plan, options, findings):
            marks_summary(marks, splits, findings)
        elif has_marks(store, name):
            findings.warnings.append("The last version has marks, and this one has none. Give --marks to keep them.")
        width = None if options.features is None else options.features.shape[1]
        rendering = plan.rendering if width is None else Rendering(vector_width=width)
        made = f"made with seed {options.split_seed}, or kept from earlier versions"
        rest = f"; the rest {made}" if (given == OPEN).any() else ""
        return Draft(
            replace(dataset, splits=splits, rendering=rendering, marks=marks),
            pictures,
            plan,
            self.approved,
            roles_of(plan, sheet.guessed, findings),
            made if sheet.split_source is None else f"from {sheet.split_source}{rest}",
            findings,
        )

    def _sound_pictures(self, sheet: Sheet) -> list[Picture]:
        self.findings.problems.sort()
        sound = self.findings.sound_rows(sheet.table)
        if self.findings.problems and not (self.options.skip_bad_rows and sound.any()):
            raise BadRowsError(self.findings.problems, can_skip=_skipping_helps(sheet, sound, self.findings))
        return [picture for picture in sheet.pictures if sound[picture.row]]

    def _choose_range(self, looks: list[Look], splits: NDArray[np.str_]) -> None:
        if self.plan.range is None:
            self.plan.range = guess_range([looks[row] for row in np.flatnonzero(splits == "train")], looks)
        if self.plan.range and any(look.extremes for look in looks):
            self.findings.notes.append(
                f"Images of more than 8 bits are shown from {self.plan.range[0]:g} (black) to {self.plan.range[1]:g} "
                "(white), in training and by the model. To change that, set `range` in the plan."
            )


def _reject_erased(erased: Erased, name: str, sheet: Sheet, pictures: list[Picture], findings: Findings) -> None:
    subjects = sheet.subjects.cells() if sheet.subjects else [""] * len(sheet.table)
    for row in sorted(
        {p.row for p in pictures if erased.has(*p.checksums) or erased.has_subject(name, subjects[p.row])}
    ):
        advice = "Take the row out, or let them back in with `dcbm erase --readmit`."
        findings.reject(sheet.table, row, "", f"Its subject was erased from this workspace. {advice}")


def _skipping_helps(sheet: Sheet, sound: NDArray[np.bool_], findings: Findings) -> bool:
    """Not where a split list is at fault, since the rows that it meant would then be trained on."""
    tables = {str(source.path) for source in sheet.table.sources}
    return bool(sound.any()) and all(problem.file in tables for problem in findings.problems)


def _check_table(sheet: Sheet, rows: NDArray[np.intp]) -> None:
    """What can be refused without an image."""
    labels = Findings().unify(sheet.labels.take(rows))
    classes = _classes(labels)
    concepts_of([attribute.take(rows) for attribute in sheet.attributes])
    _check_trained(classes, set(labels.take(np.isin(sheet.splits[rows], (TRAIN, OPEN))).counts()))


def _classes(labels: Column) -> list[str]:
    classes = sorted(labels.counts(), key=lambda label: (label.casefold(), label))
    check_limit("classes", len(classes), f"Column {labels.name!r}", "Is it the label? Name that with --label-column.")
    if len(classes) < 2:
        found = f"Every row has the label {classes[0]!r}" if classes else "No rows are left"
        raise DCBMError(f"{found}. A classifier needs at least two classes: check --label-column and --label-map.")
    return classes


def _check_trained(classes: list[str], trained: set[str]) -> None:
    if absent := [label for label in classes if label not in trained]:
        raise DCBMError(
            f"There are no training rows of {listing(absent)}, so a model could never predict that. Correct the "
            f"spelling, move some rows to train, or drop the class with --label-map {absent[0] + '='!r}."
        )


def _assemble(name: str, sheet: Sheet, pictures: list[Picture], findings: Findings) -> Dataset:
    """One dataset row per picture, with its splits still to come."""
    rows = np.array([picture.row for picture in pictures], dtype=np.intp)
    labels = findings.unify(sheet.labels.take(rows))
    classes = _classes(labels)
    positions = {label: position for position, label in enumerate(classes)}
    attributes = [attribute.take(rows) for attribute in sheet.attributes]
    metadata = {column.name: findings.unify(column.take(rows)).cells() for column in sheet.slices}
    return Dataset(
        name=name,
        classes=classes,
        concepts=concepts_of(attributes),
        images=[picture.checksum for picture in pictures],
        paths=[picture.path for picture in pictures],
        labels=labels.each(lambda label: positions.get(label, -1), np.int64),
        concept_values=values_of(attributes, len(rows)),
        splits=np.array([], dtype=np.str_),
        subjects=_subjects(sheet, pictures, findings),
        metadata={column: [cell or None for cell in cells] for column, cells in metadata.items()},
    )


def _subjects(sheet: Sheet, pictures: list[Picture], findings: Findings) -> list[str] | None:
    """A row without a subject is its own, named after its first image, so that its views stay together."""
    if sheet.subjects is None and sheet.views == 1:
        return None
    cells = findings.unify(sheet.subjects).cells() if sheet.subjects else [""] * len(sheet.table)
    first = {picture.row: picture.checksum[:16] for picture in reversed(pictures)}
    return [cells[picture.row] or f"image {first[picture.row]}" for picture in pictures]
