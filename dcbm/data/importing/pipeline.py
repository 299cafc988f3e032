"""The steps of an import, in order. Nothing here writes to the workspace."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dcbm.data.dataset import Dataset, earlier_splits
from dcbm.data.importing.concept_columns import Attribute, ConceptReader, expand
from dcbm.data.importing.cub import read_cub
from dcbm.data.importing.derm7pt import read_derm7pt
from dcbm.data.importing.findings import BadRowsError, Findings
from dcbm.data.importing.given_splits import OPEN, given_splits
from dcbm.data.importing.labels import class_attributes, map_labels
from dcbm.data.importing.limits import check_limit
from dcbm.data.importing.locating import image_folders
from dcbm.data.importing.options import ImportOptions
from dcbm.data.importing.pictures import Picture, check_pictures, find_pictures
from dcbm.data.importing.reading import read_table
from dcbm.data.importing.roles import Roles, assign_roles
from dcbm.data.importing.spelling import FORMULA_ERRORS, UNKNOWN_WORDS, counted, fold, listing
from dcbm.data.importing.splitting import complete_splits
from dcbm.data.importing.table import Column, Table, stack
from dcbm.errors import DCBMError
from dcbm.store.base import Store


@dataclass(frozen=True)
class Draft:
    """A dataset that passed every check, and what is needed to store and to describe it."""

    dataset: Dataset
    pictures: list[Picture]
    roles: Roles
    split_source: str
    findings: Findings


def draft_dataset(store: Store, name: str, paths: Sequence[Path], options: ImportOptions) -> Draft:
    findings = Findings()
    whole, options = _read(paths, options, findings)
    per_class = _read_class_table(options, findings)
    folders = image_folders(whole, options)
    roles = assign_roles(whole, options, folders, _keys(per_class))
    labels, dropped = map_labels(whole.find(roles.label), options)
    table, labels = (whole.take(~dropped), labels.take(~dropped)) if dropped.any() else (whole, labels)
    if dropped.any():
        findings.notes.append(f"--label-map dropped {counted(int(dropped.sum()), 'row')}.")
    findings.reject_cells(table, labels, labels.each(_is_no_label), lambda _: "It has no label.")
    _check_subjects(table, roles, findings)
    pictures = find_pictures(table, [table.find(column) for column in roles.image], folders, findings)
    attributes = _read_concepts(table, per_class, labels, roles, options, findings)
    given, source = given_splits(table, whole, roles, pictures, options, findings)
    check_pictures(store, table, pictures, findings)

    findings.problems.sort()
    sound = findings.sound_rows(table)
    if findings.problems and not (options.skip_bad_rows and sound.any()):
        raise BadRowsError(findings.problems)
    pictures = [picture for picture in pictures if sound[picture.row]]
    dataset = _assemble(name, table, roles, labels, attributes, pictures, findings)
    given = given[[picture.row for picture in pictures]]
    dataset = replace(dataset, splits=complete_splits(dataset, given, earlier_splits(store, name), options, findings))
    _check_classes(dataset)
    made = f"made with seed {options.split_seed}, or kept from earlier versions"
    source = made if source is None else f"from {source}" + (f"; the rest {made}" if (given == OPEN).any() else "")
    return Draft(dataset, pictures, roles, source, findings)


def _read(paths: Sequence[Path], options: ImportOptions, findings: Findings) -> tuple[Table, ImportOptions]:
    if not paths:
        raise DCBMError("Name at least one table to import.")
    if len({path.resolve() for path in paths}) < len(paths):
        raise DCBMError(f"A table is named twice in {listing(paths)}. Name each once.")
    if options.format in ("cub", "derm7pt"):
        if len(paths) > 1 or not paths[0].is_dir():
            raise DCBMError(f"--format {options.format} takes one folder, the unpacked download, not {listing(paths)}.")
        return (read_cub if options.format == "cub" else read_derm7pt)(paths[0], options, findings)
    table = stack([read_table(path, options, findings) for path in paths])
    if not len(table):
        raise BadRowsError(findings.problems)
    return table, options


def _read_class_table(options: ImportOptions, findings: Findings) -> Table | None:
    if options.class_concepts is None:
        return None
    own = Findings(warnings=findings.warnings)
    table = read_table(Path(options.class_concepts).expanduser(), replace(options, sheet=None), own)
    if own.problems:
        raise DCBMError("\n".join(map(str, own.problems)))
    return table


def _keys(table: Table | None) -> set[str]:
    return set() if table is None else {fold(column.name) for column in table.columns}


def _read_concepts(
    table: Table, per_class: Table | None, labels: Column, roles: Roles, options: ImportOptions, findings: Findings
) -> list[Attribute]:
    reader = ConceptReader(table, options, findings, _keys(per_class))
    named = {column.name for column in table.find_all(options.concepts, _keys(per_class))}
    taken = roles.taken() - named  # a column may be a concept and slice the evaluation too
    attributes = reader.read([column for column in table.columns if column.name not in taken], labels)
    roles.left_out |= reader.left_out
    if partial := [attribute.name for attribute in attributes if attribute.name in table.absent]:
        findings.warnings.append(
            f"Some tables lack {listing(partial)} ({table.absent[partial[0]][0]}, for one), so their rows are unknown "
            "there. If two headers are one concept, spell them alike."
        )
    if per_class is None:
        return attributes
    typed = table.find(roles.label)
    labels = labels.overwrite(~findings.sound_rows(table), "")
    by_class, left_out = class_attributes(per_class, typed, labels, options, findings, _keys(table))
    if both := {fold(a.name) for a in attributes} & {fold(a.name) for a in by_class}:
        raise DCBMError(f"{listing(sorted(both))} is given both per image and per class. Remove it from one table.")
    roles.left_out |= left_out
    return attributes + by_class


def _is_no_label(cell: str) -> bool:
    return not cell.strip("?") or fold(cell) in FORMULA_ERRORS


def _has_no_subject(cell: str) -> bool:
    return fold(cell) in UNKNOWN_WORDS


def _check_subjects(table: Table, roles: Roles, findings: Findings) -> None:
    blank = int(table.find(roles.subject).each(_has_no_subject).sum()) if roles.subject else 0
    if blank and 2 * blank >= len(table):
        raise DCBMError(
            f"The subject column {roles.subject!r} is blank in {blank:,} of {len(table):,} rows, so it cannot keep a "
            "subject's images in one split. Fill it in on every row, or add it to --ignore."
        )
    if blank:
        findings.warnings.append(
            f"The subject column {roles.subject!r} is blank in {counted(blank, 'row')}. Each counts as its own subject."
        )


def _assemble(
    name: str,
    table: Table,
    roles: Roles,
    labels: Column,
    attributes: list[Attribute],
    pictures: list[Picture],
    findings: Findings,
) -> Dataset:
    """One dataset row per picture, with its splits still to come."""
    rows = np.array([picture.row for picture in pictures], dtype=np.intp)
    labels = findings.unify(labels.take(rows))
    classes = sorted(labels.counts(), key=lambda label: (label.casefold(), label))
    check_limit("classes", len(classes), f"Column {labels.name!r}", "Is it the label? Name that with --label-column.")
    if len(classes) < 2:
        found = f"Every row has the label {classes[0]!r}" if classes else "No rows are left"
        raise DCBMError(f"{found}. A classifier needs at least two classes: check --label-column and --label-map.")
    positions = {label: position for position, label in enumerate(classes)}
    concepts, values = expand([attribute.take(rows) for attribute in attributes], len(rows))
    metadata = {column: findings.unify(table.find(column).take(rows)).cells() for column in roles.metadata}
    return Dataset(
        name=name,
        classes=classes,
        concepts=concepts,
        images=[picture.checksum for picture in pictures],
        paths=[picture.path for picture in pictures],
        labels=labels.each(lambda label: positions.get(label, -1), np.int64),
        concept_values=values,
        splits=np.array([], dtype=np.str_),
        subjects=_subjects(table, roles, pictures, findings),
        metadata={column: [cell or None for cell in cells] for column, cells in metadata.items()},
    )


def _subjects(table: Table, roles: Roles, pictures: list[Picture], findings: Findings) -> list[str] | None:
    """A row without a subject is its own, named after its first image, so that its views stay together."""
    if roles.subject is None and len(roles.image) == 1:
        return None
    cells = findings.unify(table.find(roles.subject)).cells() if roles.subject else [""] * len(table)
    first = {picture.row: picture.checksum[:16] for picture in reversed(pictures)}
    return [f"image {first[p.row]}" if _has_no_subject(cells[p.row]) else cells[p.row] for p in pictures]


def _check_classes(dataset: Dataset) -> None:
    trained = set(dataset.labels[dataset.rows_of("train")].tolist())
    if absent := [label for position, label in enumerate(dataset.classes) if position not in trained]:
        raise DCBMError(
            f"There are no training rows of {listing(absent)}, so a model could never predict that. Correct the "
            f"spelling, move some rows to train, or drop the class with --label-map {absent[0] + '='!r}."
        )
