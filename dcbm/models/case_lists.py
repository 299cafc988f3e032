"""The cases that a command is given: image files, or the rows of a table, with their inputs and known concepts."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, cast

import numpy as np

from dcbm.answers import InputValue
from dcbm.common.words import counted
from dcbm.data.concepts import UNKNOWN, CorrectionReader, attributes
from dcbm.data.importing.apply.concepts import read_concept_column
from dcbm.data.importing.apply.pictures import find_pictures
from dcbm.data.importing.cells import read_numbers, renamed
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.infer.questions import Inquiry
from dcbm.data.importing.infer.roles import guess_images
from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.plan_history import last_plan
from dcbm.data.importing.read.grids import WORKBOOK_SUFFIXES
from dcbm.data.importing.read.sheet import Sheet, read_sheet
from dcbm.data.importing.table import Column
from dcbm.data.inputs import Input, read_inputs
from dcbm.data.spelling import fold, listing, roughly
from dcbm.errors import DCBMError
from dcbm.models.image_files import find_images, shown
from dcbm.models.predictor import Predictor
from dcbm.options.importing import ImportOptions
from dcbm.options.models import CaseOptions
from dcbm.store.base import Store
from dcbm.store.versions import parse_reference

logger = logging.getLogger(__name__)

_TABLES = (".csv", ".tsv", ".txt", ".parquet", *WORKBOOK_SUFFIXES)
_IN_EVERY_OUTPUT = ("explanation", "explained", "explicit_label", "model", "version")


@dataclass
class ListedCase:
    image: str  # as it was given
    files: list[Path]  # its views; none if it has an error
    inputs: dict[str, InputValue]
    concepts: dict[str, bool | str] = field(default_factory=dict)
    error: str | None = None


@dataclass(frozen=True)
class CaseList:
    cases: list[ListedCase]
    columns: dict[str, list[str]] = field(default_factory=dict)  # the table's, with a cell for each case

    @property
    def files(self) -> list[Path]:
        return [file for case in self.cases for file in case.files]


def is_table(path: str | Path) -> bool:
    return Path(path).suffix.lower() in _TABLES and not Path(path).expanduser().is_dir()


def list_cases(
    store: Store, predictor: Predictor, given: Sequence[str], options: CaseOptions, *, with_concepts: bool = True
) -> CaseList:
    """`given` are image files and folders, or tables. A bad row gets an `error`, and loses no other."""
    shared = read_inputs(options.inputs, predictor.inputs)
    if not (tables := [Path(path).expanduser() for path in given if is_table(path)]):
        if stray := options.about_tables:
            raise DCBMError(f"{stray[0]} says how to read a table, and none is given. Leave it out.")
        files = find_images(list(given), predictor.rendering)
        _warn_of_missing([own.name for own in predictor.inputs if own.name not in shared] * (len(files) > 1))
        return CaseList([ListedCase(shown(file), [file], shared) for file in files])
    if len(tables) < len(given):
        raise DCBMError("Give tables, or images and folders, and not both. Name a table's folder with --image-folder.")
    if options.output and Path(options.output).expanduser().resolve() in (table.resolve() for table in tables):
        raise DCBMError(f"--output would replace {options.output}, which is being read. Choose another name.")
    reader = _TableReader(tables, _import_plan(store, predictor), options)
    reader.read_inputs(predictor.inputs, shared)
    if with_concepts:
        reader.read_concepts(predictor)
    return reader.finish()


def _import_plan(store: Store, predictor: Predictor) -> Plan:
    """So that a column's codes mean what they meant in training. An archive brings no plan."""
    manifest = predictor.bundle.manifest
    record = None if manifest.imported else last_plan(store, parse_reference(manifest.dataset)[0])
    return record.plan if record else Plan()


def _warn_of_missing(names: Sequence[str]) -> None:
    if names:
        logger.warning("No case has the input %s. Give a table with such a column, or --input.", listing(names))


class _TableReader:
    """No error repeats an input or a concept, since they are logged."""

    def __init__(self, tables: list[Path], plan: Plan, options: CaseOptions) -> None:
        self._plan, self._about = plan, {fold(name): about for name, about in plan.columns.items()}
        if options.decimal not in (None, ".", ","):
            raise DCBMError("--decimal takes a point or a comma.")
        self._decimal = cast(Literal[".", ","] | None, options.decimal)
        reading = ImportOptions(**options.part(ImportOptions) | {"images": options.image_folder, "inputs": None})
        sheet = read_sheet(tables, Plan(), reading)
        sheet.findings.refuse_problems()  # such a row has no columns to keep
        for warning in sheet.findings.warnings:
            logger.warning("%s", warning)
        self._table, self._findings = sheet.table, Findings()
        self._ignored = {column.name for column in self._table.find_all(options.ignore)}
        views = self._image_columns(sheet)
        names = zip(*(column.cells() for column in views), strict=True)
        self._cases = [ListedCase("; ".join(filter(None, cells)), [], {}) for cells in names]
        try:
            pictures = find_pictures(self._table, views, sheet.folders, self._findings)
        except DCBMError as error:
            raise DCBMError(str(error).replace("--images", "--image-folder")) from None
        for picture in pictures:
            self._cases[picture.row].files.append(picture.folder / picture.path)

    def _image_columns(self, sheet: Sheet) -> list[Column]:
        names = sheet.options.image_column or [name for name in self._plan.named("image") if sheet.table.has(name)]
        names = names or guess_images(Plan(), sheet, Inquiry()).named("image")
        if not names:
            raise DCBMError(
                f"{sheet.table.title}: it is not clear which column names the images. Give --image-column, and their "
                "folder with --image-folder."
            )
        return sheet.table.find_all(names)

    def read_inputs(self, inputs: Sequence[Input], shared: dict[str, InputValue]) -> None:
        table = self._table
        found = {own: column for own in inputs if (column := self._column_of(own.name)) is not None}
        present = [own for own, column in found.items() if column.name not in self._ignored]
        if twice := [own.name for own in present if own.name in shared]:
            raise DCBMError(f"{listing(twice)} is in the table and in --input. Leave one out, or add --ignore.")
        _warn_of_missing([own.name for own in inputs if own.name not in shared and own not in found])
        for case in self._cases:
            case.inputs |= shared
        for own in present:
            column, about = found[own], self._about.get(fold(own.name)) or ColumnPlan(role="input")
            unknown, words = self._plan.unknown_words(about), renamed(column.values, about.rename or {})
            column = column.respelled("" if fold(word) in unknown else word for word in words)
            cells: Sequence[object] = column.cells() if own.values else self._numbers(column, about)
            for row, (case, cell) in enumerate(zip(self._cases, cells, strict=True)):
                try:
                    case.inputs |= read_inputs({own.name: cell}, [own])
                except DCBMError as error:
                    self._findings.reject(table, row, column.name, str(error))

    def _column_of(self, name: str) -> Column | None:
        """Size mm will do for size_mm."""
        if self._table.has(name):
            return self._table.find(name)
        alike = [column for column in self._table.columns if roughly(column.name) == roughly(name)]
        return alike[0] if len(alike) == 1 else None

    def _numbers(self, column: Column, about: ColumnPlan) -> list[float]:
        numbers = read_numbers(self._table, column, Plan(decimal=self._decimal), about, Findings())
        advice = "Write it without a unit. If it has three decimals, give its decimal mark in --decimal."
        for row in np.flatnonzero(np.isnan(numbers) & column.each(bool)).tolist():
            self._findings.reject(self._table, row, column.name, f"It is not a plain number. {advice}")
        return numbers.tolist()

    def read_concepts(self, predictor: Predictor) -> None:
        """A blank is never an answer here, whatever it meant in training: the column may not be filled in yet."""
        known = {fold(name): name for name in attributes(predictor.concepts)}
        used = [column.name for column in self._table.without(self._ignored) if self._read_column(column, known)]
        if used and all(map(self._table.has, _IN_EVERY_OUTPUT)):
            raise DCBMError(
                f"{self._table.title} holds a model's own answers, which would be taken for an expert's. Give the "
                "table that it was made from, or delete its column 'explanation' if an expert has checked every value."
            )
        if used:
            logger.info("Taken as an expert's word: %s. To have the model read them, add --ignore.", listing(used, 30))
        corrections = CorrectionReader(predictor.concepts)
        for row, case in enumerate(self._cases):
            for name, value in case.concepts.items():
                try:
                    corrections.read({name: value})
                except DCBMError:
                    values = [own.value or "yes or no" for own in predictor.concepts if own.attribute == name]
                    self._findings.reject(self._table, row, name, f"It takes {listing(values, 30)}, or a blank.")

    def _read_column(self, column: Column, known: dict[str, str]) -> bool:
        """Whether it gave any concept. A cell that the plan cannot read is left as it is, for the model to read."""
        about, own = self._about.get(fold(column.name)), known.get(fold(column.name))
        unknown = self._plan.unknown_words(about)
        is_open = column.each(lambda cell: bool(cell) and fold(cell) not in unknown)
        is_used = False
        if about and about.role == "concept":
            findings, filled = Findings(), column.overwrite(~is_open, "?")
            read = read_concept_column(self._plan.replace(decimal=self._decimal), self._table, filled, about, findings)
            for attribute in (attribute for attribute in read if fold(attribute.name) in known):
                is_read = is_open & findings.sound_rows(self._table) & (attribute.codes != UNKNOWN)
                for row in np.flatnonzero(is_read).tolist():
                    value = attribute.values[attribute.codes[row]] if attribute.values else bool(attribute.codes[row])
                    self._cases[row].concepts[known[fold(attribute.name)]], is_used = value, True
            is_open &= ~findings.sound_rows(self._table)
            if not own and any(fold(attribute.name) in known for attribute in read):
                for row in np.flatnonzero(is_open).tolist():
                    self._findings.reject(self._table, row, column.name, f"It takes {listing(about.values or (), 30)}.")
        for row in np.flatnonzero(is_open).tolist() if own else ():
            self._cases[row].concepts[str(own)], is_used = column.values[column.codes[row]], True
        return is_used

    def finish(self) -> CaseList:
        table, problems = self._table, self._findings.problems
        places = zip(table.source_of.tolist(), table.lines.tolist(), strict=True)
        by_place = {
            (str(table.sources[own].path), line): case for (own, line), case in zip(places, self._cases, strict=True)
        }
        for problem in reversed(problems):
            case = by_place[problem.file, problem.line]
            case.files, case.error = [], str(problem)
        errors = [case.error for case in self._cases if case.error]
        if len(errors) == len(self._cases):
            raise DCBMError("\n".join([f"None of the {counted(len(errors), 'row')} can be read.", *errors[:10]]))
        for error in errors:
            logger.warning("Skipped: %s", error)
        if unread := [column.name for column in table.columns if column.unread]:
            logger.warning("The columns %s hold no plain text or numbers, and are not kept.", listing(unread))
        return CaseList(self._cases, {column.name: column.cells() for column in table.columns if not column.unread})
