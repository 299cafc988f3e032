"""What has been erased from a workspace, kept as one-way marks, so that it can be recognised and not read."""

from collections.abc import Iterable
from dataclasses import dataclass

from dcbm.data.dataset import Dataset
from dcbm.data.importing.spelling import fold
from dcbm.store.base import Store
from dcbm.store.records import Record, append_record, digest, numbered_key, read_record, record_numbers

_FOLDER = "erasures"


class Erasure(Record):
    """Written before anything is removed. It is all that is needed to finish the work."""

    FORMAT = "dcbm.erasure"

    subject: str  # the mark of the dataset's name and the id
    marks: list[str]  # of the subject, of the checksums of their images, and of stored files that held them
    trained: list[str]  # the model versions that learnt from them
    time: str


def mark(checksum: str) -> str:
    return digest(["erased", checksum])


def subject_mark(dataset: str, subject: str) -> str:
    return digest(["erased", dataset, fold(subject)])


@dataclass(frozen=True)
class Erased:
    marks: frozenset[str]

    def has(self, checksum: str) -> bool:
        return bool(self.marks) and mark(checksum) in self.marks

    def has_subject(self, dataset: str, subject: str | None) -> bool:
        return bool(self.marks and subject) and subject_mark(dataset, subject or "") in self.marks

    def rows_of(self, dataset: Dataset) -> list[int]:
        if not self.marks:
            return []
        subjects = dataset.subjects or [""] * len(dataset.images)
        gone = {subject for subject in set(subjects) if self.has_subject(dataset.name, subject)}
        return [row for row, image in enumerate(dataset.images) if subjects[row] in gone or self.has(image)]

    def with_marks(self, marks: Iterable[str]) -> "Erased":
        return Erased(self.marks.union(marks))


def read_erasures(store: Store) -> dict[int, Erasure]:
    return {n: read_record(store, numbered_key(_FOLDER, n), Erasure) for n in record_numbers(store, _FOLDER)}


def read_erased(store: Store) -> Erased:
    return Erased(frozenset(each for erasure in read_erasures(store).values() for each in erasure.marks))


def record_erasure(store: Store, erasure: Erasure) -> int:
    return append_record(store, _FOLDER, erasure)
