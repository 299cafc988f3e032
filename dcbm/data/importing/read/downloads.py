"""Official downloads, each as a table and the options that describe its columns."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dcbm.common.words import counted
from dcbm.data.dataset import SPLITS
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.read.grids import text_lines
from dcbm.data.importing.read.lists import TEST, TRAIN, VAL, split_lists
from dcbm.data.importing.read.tables import read_table
from dcbm.data.importing.table import Column, Source, Table, single_table
from dcbm.data.spelling import fold, listing
from dcbm.data.subsets import CUB_CONCEPTS
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions

_NOT_VISIBLE = "1"
_DERM7PT_CONCEPTS = ("blue_whitish_veil", "pigment_network", "regression_structures")
_INDEX_FILES = ("train_indexes.csv", "valid_indexes.csv", "test_indexes.csv")


def read_cub(folder: Path, options: ImportOptions, findings: Findings) -> tuple[Table, ImportOptions]:
    """Caltech-UCSD Birds-200-2011, prepared as by Koh et al. (2020)."""
    root = folder / "CUB_200_2011" if (folder / "CUB_200_2011").is_dir() else folder
    listed = list(_records(root / "images.txt", 2))
    if not listed:
        raise DCBMError(f"{root / 'images.txt'} is empty. Unpack the download again.")
    ids = [fields[0] for _, fields in listed]
    species = _look_up(root / "image_class_labels.txt", ids)
    labels = Column.of("label", _look_up(root / "classes.txt", species))
    split_file = root / "train_test_split.txt"
    is_training = np.array([_is_set(flag, split_file) for flag in _look_up(split_file, ids)])
    splits = np.where(is_training, TRAIN, TEST)
    splits[_validation_rows(ids, labels, is_training, options)] = VAL
    present = _majority(root, ids, labels, splits == TRAIN)
    columns = [Column.of("image", (fields[1] for _, fields in listed)), labels, Column.coded("split", SPLITS, splits)]
    columns += [Column.coded(name, ["0", "1"], present[labels.codes, i]) for i, name in enumerate(CUB_CONCEPTS)]
    findings.notes.append("Each concept is its species' majority vote over the training images.")
    return single_table(Source(root / "images.txt"), columns, [line for line, _ in listed]), options.replace(
        images=options.images or root / "images",
        image_column="image",
        label_column="label",
        split_column="split",
        split_files=None,
    )


def _records(path: Path, fields: int) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and first fields. Some lines of the download carry an extra one."""
    if not path.is_file():
        raise DCBMError(f"There is no {path}. Name the folder that CUB_200_2011.tgz unpacks to.")
    for number, line in enumerate(text_lines(path, None), 1):
        found = line.strip().split(maxsplit=1) if fields == 2 else line.split()
        if 0 < len(found) < fields:
            raise DCBMError(f"{path}, line {number}: there should be {fields} fields. Unpack the download again.")
        if found:
            yield number, found[:fields]


def _look_up(path: Path, keys: list[str]) -> list[str]:
    values = {key: value for _, (key, value) in _records(path, 2)}
    if missing := [key for key in keys if key not in values]:
        raise DCBMError(f"{path} has no line for {listing(dict.fromkeys(missing))}. Unpack the download again.")
    return [values[key] for key in keys]


def _is_set(flag: str, path: Path) -> bool:
    if flag not in ("0", "1"):
        raise DCBMError(f"{path} has {flag!r} where 0 or 1 should be. Unpack the download again.")
    return flag == "1"


def _validation_rows(
    ids: list[str], labels: Column, is_training: NDArray[np.bool_], options: ImportOptions
) -> list[int]:
    """Those that the user lists by image id, or else a seeded fifth of each species' training images."""
    training = np.flatnonzero(is_training)
    lists = split_lists(options)
    if not lists:
        shuffled = np.random.default_rng(abs(options.split_seed)).permutation(training)
        return shuffled[np.argsort(labels.codes[shuffled], kind="stable")][4::5].tolist()
    if any(split != VAL for split, _ in lists):
        raise DCBMError("CUB comes with its training and test splits. Give only --split-file val=FILE.")
    row_of = {ids[row]: row for row in training.tolist()}
    wanted = [word for _, path in lists for line in text_lines(path, options.encoding) for word in line.split()]
    if strangers := [word for word in wanted if word not in row_of]:
        raise DCBMError(f"The validation list must hold ids of CUB's training images, unlike {listing(strangers)}.")
    return [row_of[word] for word in wanted]


def _majority(root: Path, ids: list[str], labels: Column, votes: NDArray[np.bool_]) -> NDArray[np.uint8]:
    """[species, concepts]. "Absent" does not count where the part was not visible, and a tie is true."""
    places = [root / "attributes.txt", root / "attributes" / "attributes.txt", root.resolve().parent / "attributes.txt"]
    names_file = next(filter(Path.is_file, places), places[0])
    numbers = {name: number for _, (number, name) in _records(names_file, 2)}
    if missing := [name for name in CUB_CONCEPTS if name not in numbers]:
        raise DCBMError(f"{names_file} lacks {listing(missing)}. Unpack the download again.")
    concept_of = {numbers[name]: position for position, name in enumerate(CUB_CONCEPTS)}
    species_of = {image: code for image, code, counts in zip(ids, labels.codes.tolist(), votes, strict=True) if counts}
    margins = [[0] * len(CUB_CONCEPTS) for _ in labels.values]
    path, read = root / "attributes" / "image_attribute_labels.txt", 0
    for _, (image, attribute, is_present, certainty) in _records(path, 4):
        if attribute in concept_of and image in species_of:
            vote = 1 if _is_set(is_present, path) else 0 if certainty == _NOT_VISIBLE else -1
            margins[species_of[image]][concept_of[attribute]] += vote
            read += 1
    if read < (expected := len(species_of) * len(CUB_CONCEPTS)):
        raise DCBMError(f"{path} has only {read:,} of the {expected:,} votes needed. Unpack the download again.")
    return (np.array(margins) >= 0).astype(np.uint8)


def read_derm7pt(folder: Path, options: ImportOptions, findings: Findings) -> tuple[Table, ImportOptions]:
    """Derm7pt (Kawahara et al. 2019), as nevus against melanoma with eight concepts."""
    root = folder / "release_v0" if (folder / "release_v0").is_dir() else folder
    if not (root / "meta" / "meta.csv").is_file():
        raise DCBMError(f"There is no {root / 'meta' / 'meta.csv'}. Name the folder that release_v0.zip unpacks to.")
    table = _read_whole(root / "meta" / "meta.csv", options)
    diagnosis = table.find("diagnosis")
    labels = Column.coded("label", [_label(value) for value in diagnosis.values], diagnosis.codes)
    table = replace(table, columns=[*table.columns, labels, _splits(root / "meta", len(table), options)])
    kept = labels.each(bool)
    findings.notes.append(f"Left out {counted(int((~kept).sum()), 'case')} of neither nevus nor primary melanoma.")
    return table.take(kept), options.replace(
        images=options.images or root / "images",
        image_column=options.image_column or ("clinic", "derm"),
        label_column=options.label_column or "label",
        split_column=None if options.split_files else "split",
        subject_column="case_num",
        concepts=_DERM7PT_CONCEPTS if options.concepts is None else options.concepts,
    )


def _read_whole(path: Path, options: ImportOptions) -> Table:
    """Splits go by row number, so no row may be skipped."""
    findings = Findings()
    table = read_table(path, options, findings)
    if findings.problems:
        raise DCBMError(f"{findings.problems[0]} Unpack the download again.")
    return table


def _label(diagnosis: str) -> str:
    name = fold(diagnosis)
    if "nevus" in name:
        return "nevus"
    return "melanoma" if name.startswith("melanoma") and name != "melanoma metastasis" else ""


def _splits(folder: Path, cases: int, options: ImportOptions) -> Column:
    codes = np.full(cases, len(SPLITS))
    for split, name in enumerate(_INDEX_FILES):
        listed = _read_whole(folder / name, options)
        for position, cell in enumerate(listed.find("indexes").cells()):
            if not cell.isdecimal() or int(cell) >= cases or codes[int(cell)] != len(SPLITS):
                raise DCBMError(
                    f"{listed.place(position)}: {cell!r} must be a row of meta.csv, 0 to {cases - 1}, and be listed "
                    "once. Unpack the download again."
                )
            codes[int(cell)] = split
    return Column.coded("split", [*SPLITS, ""], codes)
