"""The images that a table names: finding them, decoding each to see what is wrong or lost, and storing them."""

import hashlib
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dcbm.common.arrays import array_file
from dcbm.common.progress import progress
from dcbm.data.decoding import cautions_of, is_dicom, read_scan, render, storable
from dcbm.data.images import checksums_of, holds_image, image_key, put_image, read_image, read_image_file
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.read.folders import ImageFolder, ImageNotFoundError
from dcbm.data.importing.table import Column, Table
from dcbm.data.likeness import grey_sketch
from dcbm.data.scans import NO_CAUTION, Caution, Rendering, UnreadableImageError
from dcbm.data.vectors import read_vector
from dcbm.errors import DCBMError
from dcbm.store.base import Store
from dcbm.store.blobs import sha256

DECODERS = min(8, os.cpu_count() or 1)
_WRITERS = 16  # they mostly wait, for the disk or the network
_BATCH = 512
_GREY_WITHIN = 2  # levels between a pixel's bands, as compression leaves them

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

    cautions: Caution = NO_CAUTION
    burned_in: str = ""
    redrawn: bool = False  # see `Rendering`
    windowed: bool = False
    extremes: tuple[float, float] | None = None  # these two only if it has more than 8 bits
    full_range: tuple[float, float] = (0, 0)
    digest: bytes | None = None  # of the picture; None until the range is known
    sketch: bytes = b""  # see `grey_sketch`
    size: tuple[int, int] = (0, 0)
    format: str = ""  # equal for files of one kind
    is_grey: bool = False

    @property
    def needs_range(self) -> bool:
        return self.extremes is not None and not self.windowed

    @property
    def has_contrast(self) -> bool:
        """Whether it is a deep scan of which some range would show something."""
        return self.extremes is not None and self.extremes[0] < self.extremes[1]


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
            held = _held_copy(store, picture.checksums, data)
            picture.checksum, picture.stored = held or picture.checksums[0], held is not None
            if picture.vector is not None:
                return Look(digest=picture.checksum.encode())
            return look_at(picture, data, rendering, is_final=bool(rendering.range or rendering.windowless_range))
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


def _held_copy(store: Store, checksums: tuple[str, ...], data: bytes) -> str | None:
    """An image that the workspace holds with its metadata keeps that checksum, unless the copy lacks a DICOM tag."""
    bare, with_metadata = checksums
    if with_metadata != bare and holds_image(store, with_metadata):
        lacks_tag = is_dicom(data) and sha256(storable(read_image(store, with_metadata))) != bare
        if not lacks_tag:
            return with_metadata
    return bare if holds_image(store, bare) else None


def look_at(picture: Picture, data: bytes, rendering: Rendering, is_final: bool = True) -> Look:
    """Until the rendering is final, an image that needs a range is only measured and sketched."""
    scan = read_scan(data, repr(picture.path), rendering)
    redrawn = scan.is_dicom or Caution.ONE_OF_A_SET in scan.cautions
    look = Look(burned_in=scan.burned_in, redrawn=redrawn, windowed=scan.unwindowed is not None)
    if samples := scan.deep_samples:
        look = replace(look, extremes=samples.extremes(), full_range=samples.full_range)
    shown = render(scan, repr(picture.path), rendering if is_final else for_sketches(rendering))
    colours = np.asarray(shown.resize((16, 16), Image.Resampling.NEAREST))
    look = replace(
        look,
        sketch=grey_sketch(shown),
        size=shown.size,
        format=("DICOM" if scan.is_dicom else data[:2].hex()) + " deep" * bool(samples),
        is_grey=bool(np.ptp(colours, axis=2).max() <= _GREY_WITHIN),
    )
    if look.needs_range and not is_final:
        return look
    digest = hashlib.sha1(repr(shown.size).encode() + shown.tobytes(), usedforsecurity=False).digest()
    return replace(look, cautions=cautions_of(scan, shown), digest=digest)


def for_sketches(rendering: Rendering) -> Rendering:
    """The range is chosen from the training rows, and copies must be known before those are drawn."""
    return rendering if rendering.range or rendering.windowless_range else replace(rendering, windowless_range="own")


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
