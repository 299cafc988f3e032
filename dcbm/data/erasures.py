"""What has been erased from a workspace, kept as hashes, so that it is recognised if it comes back."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from dcbm.data.dataset import Dataset
from dcbm.data.holdout import case_key
from dcbm.data.spelling import fold
from dcbm.store.base import Store
from dcbm.store.records import Record, digest, numbered_key, read_record, record_numbers

FOLDER = "erasures"

_MIN_TELLING_ID = 4  # characters; a shorter id turns up in other people's file names
_MAX_PIECES = 12  # of an id in a file's name, counting words and the signs between them


class Erasure(Record):
    """Written before anything is removed, so that the work can be finished."""

    FORMAT = "dcbm.erasure"

    subject: str  # the mark of the dataset's name and the id
    marks: list[str]  # of the subject, their images' checksums and the weights that held them; none if readmitted
    time: str


def mark(checksum: str) -> str:
    return digest(["erased", checksum])


def subject_mark(dataset: str, subject: str) -> str:
    return digest(["erased", dataset, fold(subject)])


def spellings_mark(dataset: str, subject: str) -> str:
    """Stands for the id with any number of leading zeros."""
    return digest(["erased spellings", dataset, case_key(subject) or fold(subject)])


def ids_in(filename: str) -> Iterator[str]:
    """Each run of whole words in a file's name that is long enough to be someone's id, folded."""
    pieces = re.findall(r"[^\W_]+|[\W_]", fold(filename))
    for start in range(len(pieces)):
        for end in range(start + 1, min(start + _MAX_PIECES, len(pieces)) + 1):
            if len(run := "".join(pieces[start:end])) >= _MIN_TELLING_ID:
                yield run


@dataclass(frozen=True)
class Erased:
    marks: frozenset[str]

    def has(self, *checksums: str) -> bool:
        return bool(self.marks) and any(mark(checksum) in self.marks for checksum in checksums)

    def has_subject(self, dataset: str, subject: str | None) -> bool:
        if not (self.marks and subject):
            return False
        return subject_mark(dataset, subject) in self.marks or spellings_mark(dataset, subject) in self.marks

    def is_named_in(self, dataset: str, filename: str) -> bool:
        """A counter in a file's name is padded with zeros too, so here the id must be spelt as it was erased."""
        return bool(self.marks) and any(subject_mark(dataset, run) in self.marks for run in ids_in(filename))

    def rows_of(self, dataset: Dataset) -> list[int]:
        if not self.marks:
            return []
        subjects = dataset.subjects or [""] * len(dataset.images)
        gone = {subject for subject in set(subjects) if self.has_subject(dataset.name, subject)}
        return [row for row, image in enumerate(dataset.images) if subjects[row] in gone or self.has(image)]


def read_erasures(store: Store) -> dict[int, Erasure]:
    return {n: read_record(store, numbered_key(FOLDER, n), Erasure) for n in record_numbers(store, FOLDER)}


def read_erased(store: Store) -> Erased:
    return Erased(frozenset(each for erasure in read_erasures(store).values() for each in erasure.marks))
