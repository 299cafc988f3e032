"""Answers that a reviewer has given and not saved. They outlast a reload, and are never trained on."""

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from dcbm.errors import StaleStateError
from dcbm.messages import INPUTS, MARKS
from dcbm.reviews.series import Series
from dcbm.reviews.vocabulary import person
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob, sha256
from dcbm.store.records import Record, write_record
from dcbm.store.versions import check_name


class Answers(BaseModel):
    model_config = ConfigDict(extra="forbid")

    label: str | None = None
    concepts: dict[str, bool | str] = Field({}, description="A concept to true or false, or a group to a value.")
    unsure: list[str] = Field([], description="Those of `concepts` that the reviewer doubts.")
    certain: list[str] = Field([], description="Those of `concepts` that the reviewer insists on.")
    marks: dict[str, tuple[FiniteFloat, FiniteFloat] | None] = Field({}, description=MARKS)
    inputs: dict[str, FiniteFloat | str] = Field({}, description=INPUTS)
    case_id: str = ""


class UnsavedWork(Record):
    FORMAT = "dcbm.unsaved"

    answers: Answers
    stamp: str = Field(description="Of the review that it changes. Once that has moved on, this is void.")
    worklist: str | None
    filename: str
    original: str
    time: str


class UnsavedChangedError(StaleStateError):
    """Another window has changed the unsaved answers since the caller read them."""

    def __init__(self) -> None:
        super().__init__("The unsaved answers have changed since they were read. Read them again, and send that stamp.")


def unsaved_stamp(work: UnsavedWork | None) -> str:
    """Stands for what is kept, so that a change can say which answers it was made from."""
    return sha256(work.answers.model_dump_json().encode())[:16] if work else "none"


def check_seen(work: UnsavedWork | None, seen: str | None) -> None:
    """`seen` is the `unsaved_stamp` that the caller last read. Without one, whatever is kept may be replaced."""
    if seen is not None and seen != unsaved_stamp(work):
        raise UnsavedChangedError


def reviewer_key(reviewer: str) -> str:
    """Stands for the reviewer in the names of files."""
    return sha256(person(reviewer).encode())[:32]


class UnsavedFolder:
    """One reviewer's unsaved work, by image. It holds a picture only if no worklist or review of theirs does."""

    def __init__(self, store: Store, model: str, key: str) -> None:
        self._store, self._series = store, Series(store, f"{_root(model)}/{key}")

    def images(self) -> list[str]:
        return list(self._series.heads())

    def read(self, image: str) -> tuple[int, UnsavedWork] | None:
        """With the number to give to `remove`."""
        return self._series.latest(image, UnsavedWork)

    def write(self, image: str, work: UnsavedWork, picture: bytes | None, seen: str | None = None) -> None:
        """Of two writers who have `seen` the same work, one is refused."""
        while True:
            number, before = self.read(image) or (self._series.heads().get(image, 0), None)
            if before is None and number and self.read(image):  # it was written between the two looks
                continue
            check_seen(before, seen)
            if write_record(self._store, self._series.key(image, number + 1), work):
                break
        self._series.remove(image, up_to=number)
        if picture:  # last, so that no picture is ever kept without being listed
            put_blob(self._store, self._series.folder, picture)

    def holds_picture(self, image: str) -> bool:
        return self._store.exists(self._picture_key(image))

    def picture(self, image: str) -> bytes:
        return read_blob(self._store, self._picture_key(image))

    def remove(self, image: str, up_to: int | None = None) -> None:
        """With `up_to`, work that was written since stays."""
        head = self._series.heads().get(image, 0)
        if up_to is None or head <= up_to:
            self._store.delete(self._picture_key(image))
        self._series.remove(image, head if up_to is None else up_to)

    def _picture_key(self, image: str) -> str:
        return f"{self._series.folder}/{image}"


def unsaved_folders(store: Store, model: str) -> list[UnsavedFolder]:
    return [UnsavedFolder(store, model, key) for key in store.children(_root(model))]


def remove_work_in(store: Store, model: str, worklist: str) -> None:
    """Every reviewer's."""
    for folder in unsaved_folders(store, model):
        for image in folder.images():
            if (found := folder.read(image)) and found[1].worklist == worklist:
                folder.remove(image)


def _root(model: str) -> str:
    return f"unsaved/{check_name(model)}"
