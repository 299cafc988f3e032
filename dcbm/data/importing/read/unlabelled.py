"""Starting without labels: a folder as a table, and the classes and concepts that only the flags name."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from dcbm.common.words import counted
from dcbm.data.concepts import Concept, declared_concepts, declared_values
from dcbm.data.decoding import FORMAT_NAMES
from dcbm.data.images import is_image_file, visible_files
from dcbm.data.importing import headers
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.table import Column, Source, Table, check_limit, single_table
from dcbm.data.spelling import fold, listing
from dcbm.errors import DCBMError
from dcbm.options.base import as_list
from dcbm.options.importing import ImportOptions
from dcbm.store.layout import MARKER

_LABEL = "label"


@dataclass(frozen=True)
class Declared:
    """Without --classes there is none of this."""

    classes: list[str] = field(default_factory=list)
    ordered: bool = False
    concepts: list[Concept] = field(default_factory=list)  # of which no row says anything yet


def read_folder(folder: Path, findings: Findings) -> Table:
    """A row for each image in or below it, apart from those of a workspace that lies there."""
    workspaces = [marker.parent for marker in folder.rglob(MARKER)]
    paths, others = list[str](), list[str]()
    for file in (file for file in visible_files(folder) if not any(map(file.is_relative_to, workspaces))):
        path = os.fsencode(file.relative_to(folder)).decode(errors="replace")
        (paths if is_image_file(file) else others).append(path)
    if not paths:
        raise DCBMError(f"There are no {FORMAT_NAMES} images in {folder}. Check the path.")
    check_limit("rows", len(paths), folder)
    if others:
        findings.notes.append(f"Passed over {counted(len(others), 'file')} of another kind: {listing(others)}.")
    return single_table(Source(folder, "image"), [Column.of("image", paths)], range(1, len(paths) + 1))


def with_declared(
    table: Table, plan: Plan, options: ImportOptions, findings: Findings
) -> tuple[Table, ImportOptions, Declared]:
    """The table gets a blank label if it has none, and the options keep only the concepts that it has answers for."""
    if options.classes is None:
        return table, options, Declared()
    classes, ordered = _read_classes(as_list(options.classes))
    named = [part for item in as_list(options.concepts) for part in ([item] if table.has(item) else item.split(","))]
    new = [name for name in filter(str.strip, named) if not _has_answers(table, name)]
    concepts = declared_concepts([] if options.class_concepts else new)
    if concepts:
        asked = list(dict.fromkeys(concept.attribute for concept in concepts))
        if filled := [name for name in asked if _has_answers(table, name)]:
            raise DCBMError(f"The table gives the values of {filled[0]!r}. In --concepts, write only its name.")
        table = replace(table, columns=table.without({table.find(name).name for name in asked if table.has(name)}))
        options = options.replace(concepts=[name for name in named if name not in new])
        findings.notes.append(f"No row says anything of {listing(asked, 20)} yet. Reviewers will be asked.")
    if not (options.label_column or any(map(table.has, plan.named("label"))) or _may_hold_labels(table, classes)):
        table = replace(table, columns=[*table.columns, Column.blank(_LABEL, len(table))])
        options = options.replace(label_column=_LABEL)
        _warn_of_class_folders(table, classes, findings)
    return table, options, Declared(classes, ordered, concepts)


def _read_classes(given: list[str]) -> tuple[list[str], bool]:
    """Several items are the names as they stand."""
    classes, ordered = declared_values(given[0], ",") if len(given) == 1 else ([name.strip() for name in given], False)
    if not all(name.strip("?") for name in classes) or not 2 <= len(set(map(fold, classes))) == len(classes):
        raise DCBMError(
            f"--classes takes two or more different names, such as nevus,melanoma, or grades such as 'mild<severe', "
            f"not {listing(given)}."
        )
    check_limit("classes", len(classes), "--classes")
    return classes, ordered


def _warn_of_class_folders(table: Table, classes: list[str], findings: Findings) -> None:
    paths = table.find("image").values if table.has("image") else []
    folders = {fold(folder) for path in paths for folder in path.split("/")[:-1]}
    if named := [name for name in classes if fold(name) in folders]:
        findings.warnings.append(
            f"A folder's name is no label, so the images in {listing(named)} wait for one too. "
            "To keep those labels, import a table with the columns image and label."
        )


def _has_answers(table: Table, name: str) -> bool:
    return table.has(name) and bool(table.find(name).unread or table.find(name).each(bool).any())


def _may_hold_labels(table: Table, classes: list[str]) -> bool:
    """Such a column is the label, or the import asks. Taken for a concept, it would give the label away."""
    folded = set(map(fold, classes))
    return any(headers.is_label(own.name) or not folded.isdisjoint(map(fold, own.values)) for own in table.columns)
