"""Finding and storing the images that a table names."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from os import cpu_count
from pathlib import Path
from typing import TypeVar

from dcbm.data.images import put_image, read_image_file
from dcbm.data.importing.findings import Findings
from dcbm.data.importing.locating import ImageFolder, ImageNotFoundError
from dcbm.data.importing.table import Column, Table
from dcbm.errors import DCBMError
from dcbm.progress import progress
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
    stored: bool = False

    def read(self) -> bytes:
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


def store_pictures(store: Store, pictures: Sequence[Picture]) -> None:
    def copy(picture: Picture) -> None:
        data = picture.read()
        if sha256(data) != picture.checksum:
            raise DCBMError(f"{picture.folder / picture.path} changed during the import. Run the import again.")
        put_image(store, data)

    new = {picture.checksum: picture for picture in pictures if not picture.stored}
    list(in_threads("Storing images", copy, list(new.values()), _WRITERS))


def in_threads(description: str, work: Callable[[T], R], items: Sequence[T], threads: int) -> Iterator[R]:
    """In batches, so that memory stays flat and Ctrl-C takes effect at once."""
    with ThreadPoolExecutor(threads) as pool, progress(description, total=len(items), unit="image") as bar:
        for start in range(0, len(items), _BATCH):
            for result in pool.map(work, items[start : start + _BATCH]):
                bar.update()
                yield result
