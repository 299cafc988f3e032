"""What in the pictures would flatter the scores: copies of one another, and a label that the files give away."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from dcbm.common.words import counted
from dcbm.data.dataset import Dataset
from dcbm.data.decoding import decode_image
from dcbm.data.holdout import pooled_rows, together
from dcbm.data.importing.apply.pictures import DECODERS, Look, Picture, for_sketches, in_threads
from dcbm.data.importing.findings import Findings
from dcbm.data.likeness import Pair, copy_groups, is_turned_copy
from dcbm.data.scans import Rendering
from dcbm.data.shortcuts import Shortcut, find_shortcut
from dcbm.data.spelling import listing


def group_copies(
    pictures: Sequence[Picture], looks: Mapping[str, Look], rendering: Rendering, findings: Findings
) -> dict[str, int]:
    """As `Dataset.copies`. The order of the rows makes no difference."""
    by_checksum = {picture.checksum: picture for picture in pictures if looks[picture.checksum].sketch}
    files, rendering = [by_checksum[checksum] for checksum in sorted(by_checksum)], for_sketches(rendering)

    def is_copy(pair: Pair) -> bool:
        one, other = (decode_image(files[at].read(), repr(files[at].path), rendering) for at in pair[:2])
        return is_turned_copy(one, other, pair[2])

    def confirm(pairs: list[Pair]) -> Iterator[bool]:
        return in_threads("Comparing likely copies", is_copy, pairs, DECODERS)

    groups = copy_groups([looks[picture.checksum].sketch for picture in files], confirm)
    copied = np.flatnonzero(np.bincount(groups)[groups] > 1).tolist()
    if copied:
        example = [files[at].path for at in copied if groups[at] == groups[copied[0]]]
        findings.notes.append(
            f"{counted(len(copied), 'file')} are copies of {counted(len(set(groups[copied])), 'picture')}, perhaps "
            f"mirrored, turned or scaled, such as {listing(example, 3)}. Splits and folds that dcbm draws keep them "
            "together."
        )
    return {files[at].checksum: int(groups[at]) for at in copied}


def measure_shortcut(dataset: Dataset, looks: Mapping[str, Look]) -> Shortcut | None:
    """On training and validation rows."""
    if not len(rows := pooled_rows(dataset)):
        return None
    own = [looks[dataset.images[row]] for row in rows]
    sizes = np.array([look.size for look in own])
    traits = {
        "size": np.column_stack([sizes, sizes[:, 0] / sizes[:, 1].clip(1)]),
        "file format": np.unique([look.format for look in own], return_inverse=True)[1][:, None],
        "being grey or in colour": np.array([[look.is_grey] for look in own]),
    }
    varying = {name: numbers for name, numbers in traits.items() if (numbers != numbers[0]).any()}
    return find_shortcut(varying, dataset.labels[rows], together(dataset)[rows], dataset.classes) if varying else None
