"""Which column is the image, the label, the split and the subject. A guess is made only where one answer fits."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from dcbm.data.concepts import read_yes_no
from dcbm.data.decoding import SUFFIXES
from dcbm.data.importing import headers
from dcbm.data.importing.locating import ImageFolder, path_parts
from dcbm.data.importing.options import ImportOptions
from dcbm.data.importing.spelling import fold, listing, read_split
from dcbm.data.importing.table import Column, Table
from dcbm.errors import DCBMError

_SAMPLE_ROWS = 40


@dataclass
class Roles:
    """Column names by what they hold."""

    image: list[str]
    label: str
    split: str | None
    subject: str | None
    metadata: list[str]
    guessed: list[str] = field(default_factory=list)  # the roles that the user did not name
    left_out: dict[str, str] = field(default_factory=dict)  # with the reason

    def taken(self) -> set[str]:
        return {*self.image, *filter(None, (self.label, self.split, self.subject)), *self.metadata, *self.left_out}


def assign_roles(table: Table, options: ImportOptions, folders: Sequence[ImageFolder], other: set[str]) -> Roles:
    """`other` has the folded names of the columns in the table of concepts per class, which options may name too."""
    given = _given(table, options, other)
    named = {column.name for columns in given.values() for column in columns}
    free = [column for column in table.columns if column.name not in named]
    left_out = {column.name: "named in --ignore" for column in given["--ignore"]}

    def claim(flag: str, guess: Column | None) -> str | None:
        column = given[flag][0] if given[flag] else guess
        free[:] = [other for other in free if other is not column]
        return column.name if column else None

    images = [column.name for column in given["--image-column"]]
    if not images:
        image, repeats = _guess_image(table, free, folders)
        left_out |= {column.name: f"names the same files as {image.name!r}" for column in repeats}
        images = [str(claim("--image-column", image))]
    label = str(claim("--label-column", None if given["--label-column"] else _guess_label(table, free)))
    split = claim("--split-column", None if given["--split-column"] or options.split_files else _guess_split(free))
    subject = claim("--subject-column", _guess_subject(free))
    found = {"image": images, "label": label, "split": split, "subject": subject}
    guessed = [role for role, name in found.items() if name and not given[f"--{role}-column"]]
    _check_in_every_file(table, [*images, label, *filter(None, [subject])])
    return Roles(images, label, split, subject, [column.name for column in given["--metadata"]], guessed, left_out)


def _given(table: Table, options: ImportOptions, other: set[str]) -> dict[str, list[Column]]:
    given = {
        "--image-column": table.find_all(options.image_column),
        "--label-column": [table.find(options.label_column)] if options.label_column else [],
        "--split-column": [table.find(options.split_column)] if options.split_column else [],
        "--subject-column": [table.find(options.subject_column)] if options.subject_column else [],
        "--concepts": table.find_all(options.concepts, other),
        "--ignore": table.find_all(options.ignore, other),
    }
    flags: dict[str, str] = {}
    for flag, columns in given.items():
        for column in columns:
            if flags.setdefault(column.name, flag) != flag:
                raise DCBMError(f"Column {column.name!r} is named in both {flags[column.name]} and {flag}. Keep one.")
    return given | {"--metadata": table.find_all(options.metadata)}


def _check_in_every_file(table: Table, names: list[str]) -> None:
    for name in names:
        if name in table.absent:
            raise DCBMError(f"{table.absent[name][0]} has no column {name!r}. Give the tables the same headers.")


def _guess_image(table: Table, free: list[Column], folders: Sequence[ImageFolder]) -> tuple[Column, list[Column]]:
    """The image column, and any others that name the same files."""
    rows = np.unique(np.linspace(0, len(table) - 1, _SAMPLE_ROWS).astype(np.intp))
    samples = {column.name: column.take(rows).cells() for column in free}

    def has_suffixes(column: Column) -> bool:
        cells = list(filter(None, samples[column.name]))
        return 2 * sum(cell.lower().endswith(SUFFIXES) for cell in cells) > len(cells)

    def is_on_disk(column: Column) -> bool:
        cells = zip(samples[column.name], table.source_of[rows], strict=True)
        return 2 * sum(bool(cell) and folders[source].holds(cell) for cell, source in cells) > len(rows)

    likely = [column for column in free if has_suffixes(column) or headers.is_image(column.name)]
    likely.sort(key=lambda column: -sum(map(len, samples[column.name])))
    repeats = [
        b for i, b in enumerate(likely) if any(_same_files(samples[a.name], samples[b.name]) for a in likely[:i])
    ]
    distinct = [column for column in likely if not any(column is repeat for repeat in repeats)]
    if len(distinct) > 1:
        distinct = [column for column in distinct if has_suffixes(column) or is_on_disk(column)] or distinct
    elif not distinct:
        varied = [column for column in free if column.named and 2 * len(set(samples[column.name])) > len(rows)]
        distinct = list(filter(is_on_disk, varied))
    if len(distinct) > 1:
        names = [column.name for column in free if any(column is candidate for candidate in distinct)]
        raise DCBMError(
            f"{table.title}: the columns {listing(names)} all name images. Choose one with --image-column, or "
            f"give several views of one case as --image-column {','.join(names[:2])!r}."
        )
    if not distinct:
        raise DCBMError(
            f"{table.title}: none of the columns {listing(column.name for column in table.columns)} seems to name "
            "image files. Name it with --image-column, and their folder with --images."
        )
    return distinct[0], repeats


def _same_files(paths: list[str], shorter: list[str]) -> bool:
    def agree(path: str, other: str) -> bool:
        name, other_name = (("", *path_parts(cell))[-1] for cell in (path, other))
        whole = path_parts(path)[:-1]
        folders = path_parts(other)[:-1]
        return other_name in (name, name.rpartition(".")[0]) and whole[len(whole) - len(folders) :] == folders

    return 2 * sum(bool(a) and agree(a, b) for a, b in zip(paths, shorter, strict=True)) > sum(map(bool, paths))


def _guess_label(table: Table, free: list[Column]) -> Column:
    likely = [column for column in free if headers.is_label(column.name)]
    likely = [column for column in likely if fold(column.name) == "label"] or likely
    if len(likely) == 1:
        return likely[0]
    names = listing((column.name for column in likely or free or table.columns), 20)
    problem = f"any of {names} could be the label" if likely else f"no column is called label or class, among {names}"
    raise DCBMError(f"{table.title}: {problem}. Name the one to predict with --label-column.")


def _guess_split(free: list[Column]) -> Column | None:
    def holds_splits(column: Column) -> bool:
        if len(column.values) > 30:
            return False
        counts = column.counts(lambda value: read_split(value) or ("other" if value else ""))
        return counts["train"] > 0 and counts.total() - counts[""] > 2 * counts["other"]

    likely = [column for column in free if holds_splits(column)]
    called_so = [column for column in likely or free if headers.is_split(column.name)]
    if len(likely := called_so or likely) > 1:
        raise DCBMError(
            f"Any of {listing(column.name for column in likely)} could be the split. Choose with --split-column."
        )
    return likely[0] if likely else None


def _guess_subject(free: list[Column]) -> Column | None:
    def looks_like_ids(column: Column) -> bool:
        values = [value for value in column.values if read_yes_no(fold(value)) is None]
        return len(values) > 5 or any(character.isdigit() for value in values for character in value)

    ranked = [
        (rank, position)
        for position, column in enumerate(free)
        if any(column.values) and (rank := headers.subject_rank(column.name, looks_like_ids(column))) is not None
    ]
    return free[min(ranked)[1]] if ranked else None
