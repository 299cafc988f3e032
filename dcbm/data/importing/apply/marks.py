"""Marks from a table of their own, and from the dataset's mask columns."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.concepts import Concept
from dcbm.data.decoding import upright_size
from dcbm.data.images import read_image_file
from dcbm.data.importing.apply.pictures import DECODERS, Picture, in_threads
from dcbm.data.importing.findings import BadRowsError, Findings, Question, UndecidedError
from dcbm.data.importing.plan import Plan
from dcbm.data.importing.read.folders import ImageFolder, ImageNotFoundError, image_folders
from dcbm.data.importing.read.sheet import Sheet
from dcbm.data.importing.read.tables import read_table
from dcbm.data.importing.table import Table
from dcbm.data.marks import MAX_REGIONS, WHOLE_EDGE, Mark, Marks, check_region, edge_of, read_mask
from dcbm.data.spelling import fold, listing
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions

_SHAPE = "A table of marks has the columns image and concepts, and either x and y or mask."


@dataclass(frozen=True)
class _Entry:
    """One mark as it was typed."""

    table: Table
    row: int
    pictures: list[int]  # positions in the dataset
    region: str
    x: str = ""
    y: str = ""
    mask: str = ""
    folders: Sequence[ImageFolder] = ()  # where the mask may be


@dataclass(frozen=True)
class _Cover:
    """How much of its picture a mask holds, as it was read."""

    file: str
    share: float
    of_edge: float
    levels: dict[float, float]  # its commonest values with their shares, the ground's first


def read_marks(
    sheet: Sheet, table: Table, pictures: list[Picture], concepts: list[Concept], plan: Plan, findings: Findings
) -> list[Marks] | None:
    """For each picture. A mark that is refused loses its row nothing but the mark."""
    options = sheet.options
    if options.marks is None and not plan.named("mask"):
        return None
    if options.features is not None:
        raise DCBMError("Marks are places in images, and features stand in place of those. Leave one out.")
    own = Findings(warnings=findings.warnings, notes=findings.notes, questions=findings.questions)
    entries = [*_in_columns(table, pictures, plan, sheet.folders), *_in_table(pictures, sheet.folders, options, own)]
    spellings = {fold(entry.region): entry.region for entry in reversed(entries)}

    def read(entry: _Entry) -> tuple[Mark, _Cover | None] | DCBMError:
        try:
            check_region(entry.region, concepts)
            return _mark(replace(entry, region=spellings[fold(entry.region)]), pictures[entry.pictures[0]], plan)
        except DCBMError as error:
            return error

    marks: list[Marks] = [()] * len(pictures)
    covers = []
    for entry, outcome in zip(entries, in_threads("Reading marks", read, entries, DECODERS), strict=True):
        if isinstance(outcome, DCBMError):
            own.reject(entry.table, entry.row, "", str(outcome))
            continue
        mark, cover = outcome
        covers += [cover] if cover else []
        for position in entry.pictures:
            marks[position] += (mark,) * (mark not in marks[position])
    if own.problems and not options.skip_bad_rows:
        raise BadRowsError(sorted(own.problems))
    _check_covers(covers, plan)
    findings.warnings += [f"A mark was left out. {problem}" for problem in sorted(own.problems)]
    if len(regions := {mark.region for each in marks for mark in each}) > MAX_REGIONS:
        raise DCBMError(f"The marks name {len(regions)} regions, and the limit is {MAX_REGIONS}. Join some with a *.")
    return marks


def marks_summary(marks: list[Marks], splits: NDArray[np.str_], findings: Findings) -> None:
    taught: dict[str, int] = {}
    for own, split in zip(marks, splits.tolist(), strict=True):
        shown = {mark.region for mark in own if mark.present and split == "train"}
        for region in {mark.region for mark in own}:
            taught[region] = taught.get(region, 0) + (region in shown)
    if learnt := [f"{region} ({count})" for region, count in sorted(taught.items()) if count]:
        findings.notes.append(
            f"Regions, with their marked training images: {', '.join(learnt)}. Other marks only score."
        )
    findings.warnings += [
        f"No training image shows where {region!r} is, so it gets no region. Mark about five."
        for region, count in sorted(taught.items())
        if not count
    ]


def _in_columns(table: Table, pictures: list[Picture], plan: Plan, folders: list[ImageFolder]) -> Iterator[_Entry]:
    beside = image_folders(table)
    for name in plan.named("mask"):
        if len(plan.named("image")) > 1:
            raise DCBMError(f"A row has several images, so it is unclear which {name!r} is of. Use a --marks table.")
        cells, region = table.find(name).cells(), plan.columns[name].concepts or "*"
        for position, picture in enumerate(pictures):
            if (cell := cells[picture.row]) and fold(cell) not in plan.unknown_words():
                source = table.source_of[picture.row]
                yield _Entry(
                    table, picture.row, [position], region, mask=cell, folders=[folders[source], beside[source]]
                )


def _in_table(
    pictures: list[Picture], folders: list[ImageFolder], options: ImportOptions, findings: Findings
) -> Iterator[_Entry]:
    if options.marks is None:
        return
    path = Path(options.marks).expanduser()
    table = read_table(path, ImportOptions(image_column="image", encoding=options.encoding), findings)
    has = {name: table.has(name) for name in ("image", "concepts", "x", "y", "mask")}
    if not (has["image"] and has["concepts"] and has["x"] == has["y"] and (has["x"] or has["mask"])):
        raise DCBMError(f"{path} has the columns {', '.join(column.name for column in table.columns[:8])}. {_SHAPE}")
    places = [*{id(folder): folder for folder in folders}.values(), ImageFolder(path.parent)]
    positions: dict[str, list[int]] = {}
    for position, picture in enumerate(pictures):
        positions.setdefault(os.path.normpath(picture.folder / picture.path), []).append(position)
    columns, strangers = [table.find(name).cells() if has[name] else [""] * len(table) for name in has], 0
    for row, (image, region, x, y, mask) in enumerate(zip(*columns, strict=True)):
        try:
            if there := positions.get(os.path.normpath(_find(image, places))):
                yield _Entry(table, row, there, region, x, y, mask, places[::-1])
            strangers += not there
        except ImageNotFoundError as error:
            findings.reject(table, row, "image", str(error))
    if strangers:
        findings.warnings.append(f"Left out {counted(strangers, 'mark')} of images that are not in the dataset.")


def _find(typed: str, folders: Sequence[ImageFolder]) -> Path:
    first = ImageNotFoundError("It names no image.")
    for number, folder in enumerate(folders if typed else ()):
        try:
            return folder.root / folder.locate(typed)
        except ImageNotFoundError as error:
            first = first if number else error
    raise first


def _mark(entry: _Entry, picture: Picture, plan: Plan) -> tuple[Mark, _Cover | None]:
    if entry.mask and (entry.x or entry.y):
        raise DCBMError("It has both a point and a mask. Keep one.")
    if entry.mask:
        name = f"The mask {entry.mask!r}"
        inside, levels = read_mask(read_image_file(_find(entry.mask, entry.folders), name), name, plan.inside)
        _check_shape(inside, upright_size(picture.read(), repr(picture.path), plan.rendering), name)
        return Mark.of_mask(entry.region, inside), _Cover(entry.mask, inside.mean(), edge_of(inside).mean(), levels)
    if entry.x or entry.y:
        return Mark(entry.region, _fraction(entry.x, "x"), _fraction(entry.y, "y")), None
    return Mark(entry.region), None


def _fraction(cell: str, axis: str) -> float:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        raise DCBMError(f"Its {axis} is {cell[:50]!r}. Give x and y, or leave both blank for 'not there'.") from None
    if not 0 <= value <= 1:
        raise DCBMError(f"Its {axis} of {cell[:50]} is outside the picture. Give fractions from 0 to 1, not pixels.")
    return value


def _check_covers(covers: list[_Cover], plan: Plan) -> None:
    """A trimap, or a mask on a white ground, would be read as the whole picture and then be found everywhere."""
    marked = [cover for cover in covers if cover.share]
    if plan.inside and covers and not marked:
        raise UndecidedError([Question(f"No mask has a value that the plan calls `inside`. {_values_in(covers[0])}")])
    # A thing may fill its picture now and then, and that mask has one value. Hardly any dataset has mostly such.
    doubtful = [cover for cover in marked if cover.of_edge >= WHOLE_EDGE and len(cover.levels) > 1]
    if 2 * len(wide := [cover for cover in marked if cover.of_edge > 0.5 or cover.share > 0.9]) > len(marked):
        doubtful = sorted(wide, key=lambda cover: len(cover.levels) == 1)
    if plan.inside or not doubtful:
        return
    ground, *others = (f"{value:g}" for value in doubtful[0].levels)
    likely = others[:1] if len(others) > 2 else others or [ground]  # more values are those of soft edges
    text = (
        f"With all that is not black taken as inside, {counted(len(doubtful), 'mask')} of {len(covers):,} "
        f"({listing([cover.file for cover in doubtful], 3)}) would hold most of the picture or of its edge. "
        f"{_values_in(doubtful[0])} Say in the plan which values are inside, in all masks, as in "
        f"`inside: [{', '.join(likely)}]`. If the masks differ in that, save them all white on black."
    )
    raise UndecidedError([Question(text)])


def _values_in(cover: _Cover) -> str:
    shares = ", ".join(f"{value:g} ({share:.0%})" for value, share in cover.levels.items())
    return f"{cover.file!r} has the values {shares}, with the first at its edge."


def _check_shape(inside: NDArray[np.bool_], size: tuple[int, ...], name: str) -> None:
    if (own := inside.shape[::-1]) != size:
        fix = "Turn it as the image is shown." if own[::-1] == size else "Save it at that size."
        raise DCBMError(f"{name} is {own[0]} by {own[1]} pixels, and its image {size[0]} by {size[1]}. {fix}")
