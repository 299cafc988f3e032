"""Finding and storing the images that a table names."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import cpu_count
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from dcbm.common.arrays import array_file
from dcbm.common.progress import progress
from dcbm.data.decoding import storable
from dcbm.data.images import image_key, put_image, read_image_file
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.locating import ImageFolder, ImageNotFoundError
from dcbm.data.importing.table import Column, Table
from dcbm.data.vectors import read_vector
from dcbm.errors import DCBMError
from dcbm.store.base import Store
from dcbm.store.blobs import sha256

DECODERS = min(8, cpu_count() or 1)
_WRITERS = 16  # they mostly wait, for the disk or the network
_BATCH = 512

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

    def read(self) -> bytes:
        if self.vector is not None:
            return array_file(read_vector(self.vector, len(self.vector), "Its vector"))
        return read_image_file(self.folder / self.path, repr(self.path))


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
