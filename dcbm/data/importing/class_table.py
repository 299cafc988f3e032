"""Concepts that are given per class, in a second table."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dcbm.data.importing.concept_columns import Attribute, ConceptReader
from dcbm.data.importing.concept_guesses import ConceptGuesser
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import ColumnPlan, Plan
from dcbm.data.importing.reading import read_table
from dcbm.data.importing.spelling import fold, listing
from dcbm.data.importing.table import Column, Table
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions

_SHAPE = "It needs one row per class, with the class's name in one column and a concept in each of the others."


def read_class_table(options: ImportOptions, findings: Findings) -> Table | None:
    if options.class_concepts is None:
        return None
    own = Findings(warnings=findings.warnings)
    table = read_table(Path(options.class_concepts).expanduser(), options.replace(sheet=None), own)
    _refuse_problems(own)
    return table


def class_attributes(
    plan: Plan,
    table: Table,
    typed: Column,
    labels: Column,
    options: ImportOptions,
    findings: Findings,
    elsewhere: set[str],
) -> list[Attribute]:
    """Spread the table over the images. A class may be listed under its label as typed, or as it is renamed."""
    wanted = (set(typed.counts(fold)) | set(labels.counts(fold))) - {""}
    stated = [table.find(name) for name, about in plan.class_columns.items() if about.role == "label"]
    key = max(stated or table.columns, key=lambda c: (len(wanted & set(c.counts(fold))), c.name == typed.name))
    if not wanted & set(key.counts(fold)):
        raise DCBMError(f"{table.title} has no column of class names, such as {listing(labels.counts(), 2)}. {_SHAPE}")
    plan.class_columns[key.name] = ColumnPlan(role="label")
    findings.notes.append(f"The classes in {table.title} were matched by its column {key.name!r}.")
    is_used = key.each(lambda name: fold(name) in wanted)
    table = table.take(is_used)
    rows: dict[str, int] = {}
    for row, name in enumerate(key.take(is_used).cells()):
        if rows.setdefault(fold(name), row) != row:
            raise DCBMError(f"{table.place(row)}: the class {name!r} is listed twice. {_SHAPE}")
    as_typed, as_mapped = (column.each(lambda name: rows.get(fold(name), -1), np.intp) for column in (typed, labels))
    row_of = np.where(as_typed >= 0, as_typed, as_mapped)
    if missing := sorted(set(labels.take(row_of < 0).counts()) - {""}):
        raise DCBMError(f"{table.title} has no row for {listing(missing)}. {_SHAPE}")
    own = replace(findings, problems=[])
    ConceptGuesser(plan, table, options, own, elsewhere).complete(plan.class_columns, None, per_class=True)
    attributes = ConceptReader(plan, table, own).read(plan.class_columns)
    _refuse_problems(own)
    return [attribute.take(row_of) for attribute in attributes]


def _refuse_problems(findings: Findings) -> None:
    """Skipping such a row would skip a whole class."""
    if findings.problems:
        raise DCBMError("\n".join(map(str, findings.problems)))
