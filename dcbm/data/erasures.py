"""What has been erased from a workspace, kept as hashes, so that it is recognised if it comes back."""

from dataclasses import dataclass

from dcbm.data.dataset import Dataset
from dcbm.data.importing.spelling import fold
from dcbm.store.base import Store
from dcbm.store.records import Record, digest, numbered_key, read_record, record_numbers

FOLDER = "erasures"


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


@dataclass(frozen=True)
class Erased:
    marks: frozenset[str]

    def has(self, *checksums: str) -> bool:
        return bool(self.marks) and any(mark(checksum) in self.marks for checksum in checksums)

    def has_subject(self, dataset: str, subject: str | None) -> bool:
        return bool(self.marks and subject and subject_mark(dataset, subject) in self.marks)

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
