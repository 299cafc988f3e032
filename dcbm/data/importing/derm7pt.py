"""The official download of Derm7pt (Kawahara et al. 2019), as nevus against melanoma with eight concepts."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from dcbm.common.words import counted
from dcbm.data.dataset import SPLITS
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.reading import read_table
from dcbm.data.importing.spelling import fold
from dcbm.data.importing.table import Column, Table
from dcbm.errors import DCBMError
from dcbm.options.importing import ImportOptions

_CONCEPTS = ("blue_whitish_veil", "pigment_network", "regression_structures")
_INDEX_FILES = ("train_indexes.csv", "valid_indexes.csv", "test_indexes.csv")


def read_derm7pt(folder: Path, options: ImportOptions, findings: Findings) -> tuple[Table, ImportOptions]:
    """The download as a table, and the options that describe its columns."""
    root = folder / "release_v0" if (folder / "release_v0").is_dir() else folder
    if not (root / "meta" / "meta.csv").is_file():
        raise DCBMError(f"There is no {root / 'meta' / 'meta.csv'}. Name the folder that release_v0.zip unpacks to.")
    table = _read_whole(root / "meta" / "meta.csv", options)
    diagnosis = table.find("diagnosis")
    labels = Column("label", [_label(value) for value in diagnosis.values], diagnosis.codes)
    table = replace(table, columns=[*table.columns, labels, _splits(root / "meta", len(table), options)])
    kept = labels.each(bool)
    findings.notes.append(f"Left out {counted(int((~kept).sum()), 'case')} of neither nevus nor primary melanoma.")
    return table.take(kept), options.replace(
        images=options.images or root / "images",
        image_column=options.image_column or ("clinic", "derm"),
        label_column=options.label_column or "label",
        split_column=None if options.split_files else "split",
        subject_column="case_num",
        concepts=_CONCEPTS if options.concepts is None else options.concepts,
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
    return Column("split", [*SPLITS, ""], codes)
