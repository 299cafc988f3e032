"""The user's tables, read wholly by their plan. Images are found here, but none is opened."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dcbm.common.words import counted
from dcbm.data.importing import headers
from dcbm.data.importing.class_table import class_attributes, read_class_table
from dcbm.data.importing.concept_columns import Attribute, ConceptReader, read_slices
from dcbm.data.importing.concept_guesses import ConceptGuesser
from dcbm.data.importing.cub import read_cub
from dcbm.data.importing.derm7pt import read_derm7pt
from dcbm.data.importing.findings import BadRowsError, Findings
from dcbm.data.importing.flags import apply_flags, match_headers
from dcbm.data.importing.frames import TableSource
from dcbm.data.importing.given_splits import Splits, given_splits
from dcbm.data.importing.labels import is_no_label, read_labels, rename_labels
from dcbm.data.importing.locating import image_folders
from dcbm.data.importing.pictures import Picture, find_pictures, vector_pictures
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.plan_file import entry
from dcbm.data.importing.reading import read_table
from dcbm.data.importing.roles import guess_roles
from dcbm.data.importing.spelling import fold, listing
from dcbm.data.importing.subjects import read_subjects
from dcbm.data.importing.table import Column, Table, stack
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions


@dataclass(frozen=True)
class Sheet:
    """Each part has one entry for each row of `table`, bad rows included; only `pictures` has one for each view."""

    table: Table
    pictures: list[Picture]
    views: int
    labels: Column
    subjects: Column | None
    attributes: list[Attribute]
    slices: list[Column]
    splits: Splits
    split_source: str | None
    guessed: list[str]  # roles


def read_sheet(sources: Sequence[TableSource], plan: Plan, options: ImportOptions, findings: Findings) -> Sheet:
    """Completes `plan`: from the flags, and then by guessing."""
    plan.sheet = options.sheet if options.sheet is not None else plan.sheet
    whole, options = _read(sources, plan, options.replace(sheet=plan.sheet), findings)
    if options.features is not None:
        _check_alignment(whole, len(options.features), findings)
    per_class = read_class_table(options, findings)
    source = None if options.plan is None else str(options.plan)
    plan.columns = match_headers(plan.columns, whole, source)
    plan.class_columns = match_headers(plan.class_columns, per_class, source)
    if plan.columns and (new := [column.name for column in whole.without(plan.columns)]):
        findings.notes.append(f"The plan does not list {listing(new)}, so flags and guesses decide there.")
    apply_flags(plan, options, whole, per_class, findings)
    for name, about in plan.columns.items():
        if whole.find(name).unread and about.role not in ("ignore", "undecided"):
            raise DCBMError(f"{whole.title}: {whole.unreadable(name)}")
    folders, elsewhere = image_folders(whole, options), per_class.keys() if per_class else set()
    guessed = guess_roles(plan, whole, folders, options, findings)
    _ask_about_undecided(plan, findings)
    if findings.questions:  # the rest is still guessed, for a plan in which only those are left to answer
        ConceptGuesser(plan, whole, options, findings, elsewhere).complete(plan.columns, None)
        _doubt_concepts(plan, whole, findings)
        _finish(plan, whole, findings)

    typed = read_labels(plan, whole, findings)
    labels, dropped = rename_labels(plan, typed, options, findings)
    table = whole
    if dropped.any():
        table, typed, labels = whole.take(~dropped), typed.take(~dropped), labels.take(~dropped)
        findings.notes.append(f"Dropped {counted(int(dropped.sum()), 'row')}, by --label-map or the plan's rename.")
    is_computed = len(plan.named("label")) > 1 or plan.columns[plan.named("label")[0]].bins is not None
    unlabelled = labels.each(is_no_label) & (findings.sound_rows(table) if is_computed else True)
    findings.reject_cells(table, labels, unlabelled, lambda _: "It has no label.")
    subjects = read_subjects(plan, table, findings)
    image_columns = [table.find(name) for name in plan.named("image")]
    if options.features is None:
        pictures = find_pictures(table, image_columns, folders, findings)
    else:
        pictures = vector_pictures(options.features, np.flatnonzero(~dropped), image_columns)

    ConceptGuesser(plan, table, options, findings, elsewhere).complete(plan.columns, labels)
    attributes = ConceptReader(plan, table, findings).read(plan.columns)
    if per_class is not None:
        sound_labels = labels.overwrite(~findings.sound_rows(table), "")
        by_class = class_attributes(plan, per_class, typed, sound_labels, options, findings, table.keys())
        if both := {fold(a.name) for a in attributes} & {fold(a.name) for a in by_class}:
            raise DCBMError(f"{listing(sorted(both))} is given both per image and per class. Remove it from one table.")
        attributes += by_class
    _doubt_concepts(plan, table, findings)
    _finish(plan, whole, findings)
    slices = read_slices(plan, table, findings)
    splits, split_source = given_splits(plan, table, whole, pictures, options, findings)
    return Sheet(
        table, pictures, len(image_columns) or 1, labels, subjects, attributes, slices, splits, split_source, guessed
    )


def _read(
    sources: Sequence[TableSource], plan: Plan, options: ImportOptions, findings: Findings
) -> tuple[Table, ImportOptions]:
    if not sources:
        raise DCBMError("Name at least one table to import.")
    paths = [source for source in sources if isinstance(source, Path)]
    if len({path.resolve() for path in paths}) < len(paths):
        raise DCBMError(f"A table is named twice in {listing(paths)}. Name each once.")
    if options.format in ("cub", "derm7pt"):
        if len(sources) > 1 or not (paths and paths[0].is_dir()):
            raise DCBMError(f"--format {options.format} takes one folder, the unpacked download, not {listing(paths)}.")
        table, described = (read_cub if options.format == "cub" else read_derm7pt)(paths[0], options, findings)
        return table, described.replace(concepts=options.concepts) if plan.named("concept") else described
    # The plan's image and label columns help to find the header, as the flags' do.
    hints = options.replace(
        image_column=options.image_column or plan.named("image"),
        label_column=options.label_column or plan.only("label"),
    )
    table = stack([read_table(source, hints, findings, plan.header_rows) for source in sources])
    if all(source.header_rows == 2 for source in table.sources):
        plan.header_rows = 2
    if not len(table):
        raise BadRowsError(findings.problems, can_skip=False)
    return table, options


def _check_alignment(table: Table, vectors: int, findings: Findings) -> None:
    """Features are matched with rows by position, which a row that could not be read would shift."""
    if findings.problems:
        raise BadRowsError(findings.problems, can_skip=False)
    if vectors != len(table):
        raise DCBMError(
            f"{table.title} has {counted(len(table), 'row')}, not counting empty ones, and the features have "
            f"{vectors:,}. Give one vector for each row, in the same order."
        )


def _ask_about_undecided(plan: Plan, findings: Findings) -> None:
    for name, about in (plan.class_columns | plan.columns).items():
        if about.role == "undecided" and name not in findings.remarks:
            findings.ask([name], f"The plan has {entry(name, about)}. Give it a role, or ignore.", "give it a role")


def _doubt_concepts(plan: Plan, table: Table, findings: Findings) -> None:
    concepts = plan.named("concept")
    if partial := [name for name in concepts if name in table.absent]:
        findings.warnings.append(
            f"Some tables lack {listing(partial)} ({table.absent[partial[0]][0]}, for one), so their rows are unknown "
            "there. If two headers are one concept, spell them alike."
        )
    advice = "If so, it leaks the label: give it the role ignore or metadata in the plan, or add it to --ignore."
    for name in concepts:
        if headers.is_label(name) or headers.may_be_label(name):
            findings.doubt([name], f"The concept {name!r} may be a second label. {advice}", "a second label?")
            findings.possible_leaks.append(name)
        elif headers.may_follow_label(name, plan.columns[name].values or ()):
            warning = f"The concept {name!r} may follow from the label, as a treatment does. {advice}"
            findings.doubt([name], warning, "may follow from the label")
            findings.possible_leaks.append(name)


def _finish(plan: Plan, table: Table, findings: Findings) -> None:
    """Put the plan in the table's order, and stop if it has open questions. Views and slices keep their own order."""
    names = [column.name for column in table.columns]
    for in_group in (lambda about: about.is_slice, lambda about: about.role == "image"):
        as_given = iter([name for name, about in plan.columns.items() if in_group(about)])
        names = [next(as_given) if in_group(plan.columns[name]) else name for name in names]
    plan.columns = {name: plan.columns[name] for name in names}
    findings.is_planned = True
    findings.raise_questions()
