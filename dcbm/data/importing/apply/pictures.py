"""The images that a table names: finding them, decoding each to see what is wrong or lost, and storing them."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dcbm.common.arrays import array_file
from dcbm.common.progress import progress
from dcbm.common.words import counted
from dcbm.data.decoding import read_scan, render, storable
from dcbm.data.images import checksums_of, holds_image, image_key, put_image, read_image_file
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.read.folders import ImageFolder, ImageNotFoundError
from dcbm.data.importing.table import Column, Table
from dcbm.data.scans import Rendering, Samples, Scan, UnreadableImageError
from dcbm.data.spelling import listing
from dcbm.data.vectors import read_vector
from dcbm.errors import DCBMError
from dcbm.store.base import Store
from dcbm.store.blobs import sha256

DECODERS = min(8, os.cpu_count() or 1)
_WRITERS = 16  # they mostly wait, for the disk or the network
_BATCH = 512

_UNUSED_BITS = 2  # with so many to spare, a range is chosen
_FEW_LEVELS = 16  # of 256

T = TypeVar("T")
R = TypeVar("R")


@dataclass(slots=True)
class Picture:
    row: int
    column: str
    folder: Path
    path: str  # relative to `folder`, as it is spelled on disk
    checksum: str = ""
    checksums: tuple[str, ...] = ()  # all by which the workspace may know it
    stored: bool = False
    vector: NDArray[Any] | None = None  # in place of a file

    @property
    def file(self) -> str | int:
        """Equal for the rows of one image. Each vector is its own."""
        return self.row if self.vector is not None else os.path.join(self.folder, self.path)  # noqa: PTH118 - faster

    @property
    def is_tiff(self) -> bool:
        """The plan's `channels` choose what is shown of such a file."""
        return self.path.lower().endswith((".tif", ".tiff"))

    def read(self) -> bytes:
        if self.vector is not None:
            return array_file(read_vector(self.vector, len(self.vector), "Its vector"))
        return read_image_file(self.folder / self.path, repr(self.path))


@dataclass(frozen=True, slots=True)
class Look:
    """What decoding one image showed."""

    cautions: tuple[str, ...] = ()
    windowed: bool = False
    extremes: tuple[float, float] | None = None  # these two only if a range applies to it
    full_range: tuple[float, float] = (0, 0)
    digest: bytes | None = None  # of the picture; None until the range is known


def find_pictures(
    table: Table, columns: Sequence[Column], folders: Sequence[ImageFolder], findings: Findings
) -> list[Picture]:
    """One picture per filled cell, row by row. A row needs at least one of its views."""
    pictures, misses = [], []
    for row, (source, *cells) in enumerate(zip(table.source_of.tolist(), *(c.cells() for c in columns), strict=True)):
        if not any(cells):
            findings.reject(table, row, columns[0].name, "It names no image.")
        for column, cell in zip(columns, cells, strict=True):
            try:
                if cell:
                    pictures.append(Picture(row, column.name, folders[source].root, folders[source].locate(cell)))
            except ImageNotFoundError as error:
                findings.reject(table, row, column.name, str(error))
                misses.append(findings.problems[-1])
    if misses and not pictures:
        raise DCBMError(
            f"None of the images was found. {misses[0]} Name their folder with --images, or the right column with "
            "--image-column."
        )
    return pictures


def vector_pictures(features: NDArray[Any], positions: NDArray[np.intp], columns: Sequence[Column]) -> list[Picture]:
    """`positions` are the table's rows in `features`. An image column only names them."""
    if len(columns) > 1:
        raise DCBMError("With features, a row is one vector and has no views. Give at most one image column.")
    names = columns[0].cells() if columns else [""] * len(positions)
    return [
        Picture(row, "", Path(), name or f"row {position}", vector=features[position])
        for row, (position, name) in enumerate(zip(positions.tolist(), names, strict=True))
    ]


def check_pictures(
    store: Store, table: Table, pictures: Sequence[Picture], rendering: Rendering, findings: Findings
) -> dict[str, Look]:
    """Fill in each picture's checksum, and report those that do not decode. Gives the others' looks, by checksum."""

    def check(picture: Picture) -> Look | str:
        try:
            data = picture.read()
            picture.checksums = checksums_of(data, repr(picture.path))
            # An image that the workspace holds with its metadata keeps that checksum, and with it its split.
            held = next((one for one in dict.fromkeys(picture.checksums[::-1]) if holds_image(store, one)), None)
            picture.checksum, picture.stored = held or picture.checksums[0], held is not None
            if picture.vector is not None:
                return Look(digest=picture.checksum.encode())
            return _look(read_scan(data, repr(picture.path), rendering), repr(picture.path), rendering)
        except UnreadableImageError as error:
            return str(error)

    looks = {}
    for picture, outcome in zip(pictures, in_threads("Checking images", check, pictures, DECODERS), strict=True):
        if isinstance(outcome, str):
            findings.reject(table, picture.row, picture.column, outcome)
            findings.points_to_plan |= picture.is_tiff
        else:
            looks[picture.checksum] = outcome
    return looks


def _look(scan: Scan, name: str, rendering: Rendering) -> Look:
    look, samples = Look(scan.cautions, scan.windowed), scan.pixels
    if isinstance(samples, Samples) and samples.deep:
        look = replace(look, extremes=samples.extremes(), full_range=samples.full_range)
        if rendering.range is None:
            return look
    return replace(look, digest=_digest(scan, name, rendering))


def _digest(scan: Scan, name: str, rendering: Rendering) -> bytes:
    picture = render(scan, name, rendering)
    return hashlib.sha1(repr(picture.size).encode() + picture.tobytes(), usedforsecurity=False).digest()


def guess_range(training: Sequence[Look], everything: Sequence[Look]) -> tuple[float, float] | None:
    """None where the files' own range will do. Held-out images count only if they could not be shown otherwise."""
    extremes = np.array([look.extremes for look in training if look.extremes])
    outside = [look.extremes for look in everything if look.extremes and not _within(look.extremes, look.full_range)]
    if outside:
        values = extremes if len(extremes) and np.ptp(extremes) else np.array(outside)
        return min(0.0, float(values.min())), max(1.0, float(values.max()))
    if not len(extremes) or any(look.windowed for look in everything):  # a range would replace their windows
        return None
    if any(look.full_range == (0, 1) for look in everything):  # floats from 0 to 1 have a scale already
        return None
    lowest, highest = float(extremes.min()), float(extremes.max())
    black, white = (lowest, highest) if lowest < 0 else (0.0, 2.0 ** int(highest).bit_length() - 1)
    widest = max(look.full_range[1] - look.full_range[0] for look in training)
    return (black, white) if 0 < (white - black) * 2**_UNUSED_BITS <= widest else None


def warn_of_images(
    pictures: Sequence[Picture], looks: dict[str, Look], rendering: Rendering, findings: Findings
) -> None:
    files = {picture.checksum: picture for picture in pictures}
    by_caution: dict[str, list[str]] = defaultdict(list)
    for checksum, picture in files.items():
        cautions, about_range = looks[checksum].cautions, _about_range(looks[checksum], rendering)
        findings.points_to_plan |= bool(about_range or (cautions and picture.is_tiff))
        for caution in (*cautions, *about_range):
            by_caution[caution].append(picture.path)
    findings.warnings += [
        f"In {counted(len(paths), 'image')} ({listing(paths, 3)}), {caution}." for caution, paths in by_caution.items()
    ]
    if twins := _same_pictures(list(files.values()), looks, rendering):
        findings.points_to_plan = True
        findings.warnings.append(
            f"Different files decode to one picture ({counted(sum(map(len, twins)), 'file')}): "
            f"{'; '.join(listing(paths, 3) for paths in twins[:3])}. If they are copies, keep one, since they may be "
            "in two splits. If not, set `range` or `channels` in the plan."
        )


def _about_range(look: Look, rendering: Rendering) -> list[str]:
    if look.extremes is None:
        return []
    black, white = limits = rendering.range or look.full_range
    fix = "To change that, set `range` in the plan"
    if not _within(look.extremes, limits):
        return [f"values outside {black:g} to {white:g} are shown as plain black or white. {fix}"]
    if 0 < (look.extremes[1] - look.extremes[0]) * 256 < _FEW_LEVELS * (white - black):
        return [f"the range {black:g} to {white:g} leaves under {_FEW_LEVELS} grey levels, so little shows. {fix}"]
    return []


def _same_pictures(files: list[Picture], looks: dict[str, Look], rendering: Rendering) -> list[list[str]]:
    def digest(picture: Picture) -> bytes:
        name = repr(picture.path)
        return _digest(read_scan(picture.read(), name, rendering), name, rendering)

    waiting = [picture for picture in files if looks[picture.checksum].digest is None]
    late = in_threads("Checking the range", digest, waiting, DECODERS)
    digests = dict(zip((picture.checksum for picture in waiting), late, strict=True))
    paths: dict[bytes, list[str]] = defaultdict(list)
    for picture in files:
        paths[looks[picture.checksum].digest or digests[picture.checksum]].append(picture.path)
    return [own for own in paths.values() if len(own) > 1]


def _within(values: tuple[float, float], limits: tuple[float, float]) -> bool:
    return limits[0] <= values[0] and values[1] <= limits[1]


def store_pictures(store: Store, pictures: Sequence[Picture]) -> None:
    def copy(picture: Picture) -> None:
        if picture.stored and store.exists(image_key(picture.checksum)):  # unless it has been collected since
            return
        data = storable(picture.read(), repr(picture.path))
        if sha256(data) != picture.checksum:
            raise DCBMError(f"{picture.folder / picture.path} changed during the import. Run the import again.")
        put_image(store, data)

    distinct = {picture.checksum: picture for picture in pictures}
    list(in_threads("Storing images", copy, list(distinct.values()), _WRITERS))


def in_threads(description: str, work: Callable[[T], R], items: Sequence[T], threads: int) -> Iterator[R]:
    """In batches, so that memory stays flat and Ctrl-C takes effect at once."""
    with ThreadPoolExecutor(threads) as pool, progress(description, total=len(items), unit="image") as bar:
        for start in range(0, len(items), _BATCH):
            for result in pool.map(work, items[start : start + _BATCH]):
                bar.update()
                yield result
