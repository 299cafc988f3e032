"""Worklists: images that wait for review, in order. They are kept until the list is deleted."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from dcbm.answers import InputValue
from dcbm.errors import DCBMError, NotFoundError, unknown_name
from dcbm.messages import INPUTS
from dcbm.reviews.erased import unless_erased
from dcbm.reviews.journal import announce_worklist
from dcbm.reviews.pictures import Picture
from dcbm.reviews.unsaved import remove_work_in
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import Record, encode_record, now, read_record, write_record
from dcbm.store.versions import check_name

MAX_IMAGES = 2000
CHECKSUM = r"^[0-9a-f]{64}$"

_MAX_FILENAME = 200


class WorklistError(DCBMError):
    """The list cannot be made as it was asked for."""


class WorklistItem(BaseModel):
    model_config = ConfigDict(extra="forbid")

    filename: str = Field(max_length=_MAX_FILENAME)
    image: str = Field(pattern=CHECKSUM, description="The SHA-256 of the stored picture.")
    original: str = Field(pattern=CHECKSUM, description="The SHA-256 of the file, which is not kept.")
    inputs: dict[str, FiniteFloat | str] = Field({}, description=INPUTS)


class WorklistManifest(Record):
    FORMAT = "dcbm.worklist"

    items: list[WorklistItem]
    everyone_reads_all: bool
    blind: bool
    is_sample: bool  # drawn at random, so that its reviews can check the model's promises
    created: str


@dataclass(frozen=True)
class Worklist:
    """Its images are stored first and its manifest last."""

    store: Store
    model: str
    name: str

    @property
    def folder(self) -> str:
        return f"{_root(self.model)}/{check_name(self.name)}"

    @property
    def places(self) -> str:
        return f"{self.folder}/places"

    @property
    def questions_key(self) -> str:
        """A `QuestionList` has this in place of a manifest and images."""
        return f"{self.folder}/questions.json"

    def has_questions(self) -> bool:
        return self.store.exists(self.questions_key)

    def is_complete(self) -> bool:
        return self.store.exists(self._manifest)

    def exists(self) -> bool:
        return self.is_complete() or bool(self.store.children(self._images))

    def check_free(self) -> None:
        if self.is_complete() or self.has_questions():
            raise self._taken()

    def add_picture(self, picture: Picture, filename: str, inputs: dict[str, InputValue] | None = None) -> WorklistItem:
        self.check_free()
        undo = partial(self.store.delete, f"{self._images}/{picture.checksum}")
        with unless_erased(self.store, self.model, picture.checksums, None, undo=undo):
            put_blob(self.store, self._images, picture.data)
        return WorklistItem(
            filename=filename[-_MAX_FILENAME:], image=picture.checksum, original=picture.original, inputs=inputs or {}
        )

    def complete(
        self, items: Sequence[WorklistItem], *, everyone_reads_all: bool, blind: bool, is_sample: bool = False
    ) -> None:
        """A picture that comes twice keeps its first place. Completing the same list again changes nothing."""
        distinct: dict[str, WorklistItem] = {}
        for item in items:
            distinct.setdefault(item.image, item)
        stored = set(self.store.children(self._images))
        if missing := [item.filename for item in distinct.values() if item.image not in stored]:
            self.check_free()
            raise WorklistError(f"The image of {missing[0]!r} is not stored. Add every image before the list.")
        manifest = WorklistManifest(
            items=list(distinct.values()),
            everyone_reads_all=everyone_reads_all,
            blind=blind,
            is_sample=is_sample,
            created=now(),
        )
        created = write_record(self.store, self._manifest, manifest)
        announce_worklist(self.store, self.model, self.name)
        if not created:
            if self.read().model_copy(update={"created": manifest.created}) != manifest:
                raise self._taken()
            return
        for stray in stored - distinct.keys():  # from an earlier attempt under this name
            self.store.delete(f"{self._images}/{stray}")

    def read(self) -> WorklistManifest:
        try:
            return read_record(self.store, self._manifest, WorklistManifest)
        except NotFoundError:
            raise self.unknown() from None

    def picture(self, image: str) -> bytes:
        return read_blob(self.store, f"{self._images}/{image}")

    def remove_images(self, images: Collection[str]) -> None:
        """Change the list, which only an erasure does. Places are positions in it, so they start afresh."""
        if self.is_complete():
            manifest = self.read()
            if len(items := [item for item in manifest.items if item.image not in images]) < len(manifest.items):
                for name in self.store.children(self.places):
                    self.store.delete(f"{self.places}/{name}")
                self.store.replace(self._manifest, encode_record(manifest.model_copy(update={"items": items})))
                announce_worklist(self.store, self.model, self.name)
                if not items:
                    self.delete()
        for image in images:
            self.store.delete(f"{self._images}/{image}")

    def stored_images(self) -> list[str]:
        return self.store.children(self._images)

    def delete(self) -> bool:
        """With its images and all unsaved work on them. If cut short, it is listed as unfinished until repeated."""
        existed = self.exists() or self.has_questions()
        self.store.delete(self.questions_key)
        self.store.delete(self._manifest)
        remove_work_in(self.store, self.model, self.name)
        for folder in (self.places, self._images):
            for name in self.store.children(folder):
                self.store.delete(f"{folder}/{name}")
        if existed:
            announce_worklist(self.store, self.model, self.name)
        return existed

    def unknown(self) -> NotFoundError:
        if self.has_questions():
            return NotFoundError(f"The worklist {self.name!r} has questions, and no whole images to review.")
        others = (Worklist(self.store, self.model, name) for name in self.store.children(_root(self.model)))
        names = [other.name for other in others if other.is_complete() or other.has_questions()]
        return NotFoundError(unknown_name("worklist", self.name, names))

    @property
    def _manifest(self) -> str:
        return f"{self.folder}/list.json"

    @property
    def _images(self) -> str:
        return f"{self.folder}/images"

    def _taken(self) -> WorklistError:
        return WorklistError(f"There is a worklist {self.name!r} already. Choose another name, or delete that one.")


def worklists(store: Store, model: str) -> list[Worklist]:
    """Unfinished ones included."""
    found = (Worklist(store, model, name) for name in worklist_names(store, model))
    return [worklist for worklist in found if worklist.exists()]


def worklist_names(store: Store, model: str) -> list[str]:
    """In one request. A folder still has those of deleted lists."""
    return store.children(_root(model))


def _root(model: str) -> str:
    return f"worklists/{check_name(model)}"
