"""All the tables of one import, as one."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dcbm.common.words import counted
from dcbm.data.importing.findings import BadRowsError, Findings
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.read.downloads import read_cub, read_derm7pt
from dcbm.data.importing.read.folders import ImageFolder, image_folders
from dcbm.data.importing.read.frames import TableSource
from dcbm.data.importing.read.tables import read_table
from dcbm.data.importing.read.unlabelled import Declared, read_folder, with_declared
from dcbm.data.importing.table import Table, stack
from dcbm.data.spelling import listing
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions


@dataclass(frozen=True)
class Sheet:
    """What the user gave, with no meaning put on it yet."""

    table: Table
    per_class: Table | None  # the table of --class-concepts
    folders: list[ImageFolder]  # where the paths start from, for each of the table's sources
    options: ImportOptions  # the user's, and those by which an official download describes its columns
    findings: Findings
    declared: Declared


def read_sheet(sources: Sequence[TableSource], plan: Plan, options: ImportOptions) -> Sheet:
    """`plan` is what the user has stated. It only helps to find the workbook's sheet and the header."""
    findings = Findings()
    options = options.replace(sheet=plan.sheet if options.sheet is None else options.sheet)
    table, options = _read(sources, plan, options, findings)
    table, options, declared = with_declared(table, plan, options, findings)
    if options.features is not None:
        _check_alignment(table, len(options.features), findings)
    per_class, own = None, Findings()
    if options.class_concepts is not None:
        per_class = read_table(Path(options.class_concepts).expanduser(), options.replace(sheet=None), own)
        own.refuse_problems()
    return Sheet(table, per_class, image_folders(table, options.images), options, findings + own, declared)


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
    if options.classes is not None and len(sources) == len(paths) == 1 and paths[0].is_dir():
        return read_folder(paths[0], findings), options.replace(images=paths[0], image_column="image")
    # The plan's image and label columns help to find the header, as the flags' do.
    hints = options.replace(
        image_column=options.image_column or plan.named("image"),
        label_column=options.label_column or plan.only("label"),
    )
    table = stack([read_table(source, hints, findings, plan.header_rows) for source in sources])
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
