"""Finding all that a workspace holds of one subject. Nothing is changed here."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath
from typing import Self, TypeVar

from dcbm.common.progress import progress
from dcbm.data.dataset import Dataset, every_dataset
from dcbm.data.erasures import Erased, ids_in, mark, spellings_mark, subject_mark
from dcbm.data.holdout import case_key
from dcbm.data.images import read_image
from dcbm.data.likeness import SAME_GAP, Sketch, gaps
from dcbm.data.scans import Rendering, UnreadableImageError
from dcbm.data.spelling import fold, listing
from dcbm.errors import DamagedError, NotFoundError
from dcbm.importance.records import ImportanceRecord
from dcbm.models.bundles import every_manifest
from dcbm.reviews import records
from dcbm.reviews.cells import delete_answer, read_answers
from dcbm.reviews.conflicts import sketch_of
from dcbm.reviews.pictures import Picture, sketch
from dcbm.reviews.questions import question_lists
from dcbm.reviews.unsaved import unsaved_folders
from dcbm.reviews.worklists import Worklist, worklists
from dcbm.store.base import Store
from dcbm.store.records import read_record
from dcbm.store.versions import VersionIndex

T = TypeVar("T")

_POSITION = re.compile(r"row [0-9]+")  # the name of a vector that came without one
_UNNAMED = re.compile(r"image [0-9a-f]{16}")


@dataclass(frozen=True)
class Copy:
    """A picture that the service keeps: with a review, in a worklist, or with unsaved answers."""

    kind: str
    model: str
    title: str
    checksums: tuple[str, ...]
    case: str | None
    filename: str
    sketch: Callable[[], Sketch]
    remove: Callable[[], object]


@dataclass
class Traces:
    erased: Erased  # the marks of the subject and their images
    rows: list[tuple[Dataset, list[int]]]
    copies: list[Copy]
    importance: list[str]  # the keys of betting tests on one of their images
    notes: list[str] = field(default_factory=list)

    @property
    def images(self) -> set[str]:
        return {dataset.images[row] for dataset, rows in self.rows for row in rows}


@dataclass(frozen=True)
class _Subject:
    """Whom an id stands for."""

    id: str  # folded
    rivals: set[str]  # ids that differ only in leading zeros, which the dataset gives to other rows

    @classmethod
    def among(cls, given: str, versions: list[Dataset], was_erased: bool) -> Self:
        """Once an id is erased, a spelling that is left in the dataset is someone else's."""
        ids = {fold(own) for dataset in versions for own in set(dataset.subjects or ())}
        spellings = {own for own in ids if case_key(given) and case_key(own) == case_key(given)}
        meant = min(spellings) if len(spellings) == 1 and not was_erased else fold(given)
        return cls(meant, spellings - {meant})

    def is_called(self, case: str | None) -> bool:
        if fold(case or "") in {self.id, *self.rivals}:
            return fold(case or "") == self.id
        return not self.rivals and bool(case_key(case)) and case_key(case) == case_key(self.id)

    def is_another(self, case: str | None) -> bool:
        """A row that came without an id is named after its image, and may be anyone's."""
        return bool(case_key(case)) and not self.is_called(case) and not _UNNAMED.fullmatch(case or "")

    def is_named_in(self, filename: str) -> bool:
        return self.id in ids_in(filename)


def find_traces(store: Store, name: str, given: str, known: Erased) -> Traces:
    """`known` is what an earlier run for this subject found."""
    versions = [dataset for dataset in every_dataset(store) if dataset.name == name]
    subject = _Subject.among(given, versions, was_erased=bool(known.marks))
    models, every_copy, rows = _models_of(store, name), list(_copies(store)), _rows_named(versions, subject)
    images = {dataset.images[row]: dataset.rendering for dataset, row in rows}
    pictures = [own for image in images if (own := _try(partial(_picture_of, store, image, images[image])))]
    theirs = {*images, *(picture.checksum for picture in pictures)}
    theirs |= _checksums(copy for copy in every_copy if copy.model in models and subject.is_called(copy.case))

    # A file's name and a likeness are only hints. Another id, wherever it was given to the picture, outweighs them.
    others = _images_of_others(versions, subject) | _checksums(c for c in every_copy if subject.is_another(c.case))
    others -= theirs
    hinted = [copy for copy in every_copy if copy.model in models and subject.is_named_in(copy.filename)]
    theirs |= _checksums(copy for copy in hinted if others.isdisjoint(copy.checksums))
    hinted += _lookalikes(every_copy, theirs, pictures)
    theirs |= _checksums(copy for copy in hinted if others.isdisjoint(copy.checksums))

    marks = {subject_mark(name, given), subject_mark(name, subject.id), *map(mark, theirs)}
    if not subject.rivals and any(dataset.subjects for dataset in versions):
        marks.add(spellings_mark(name, subject.id))
    erased = Erased(known.marks | marks)
    spared = [copy for copy in hinted if not erased.has(*copy.checksums)]
    own_files = {PurePosixPath(dataset.paths[row]).name for dataset, row in rows}
    other_files = {copy.filename for copy in spared} | _file_names(versions, others)

    def is_their_file(file: str) -> bool:
        return file in own_files or (subject.is_named_in(file) and file not in other_files)

    copies = [copy for copy in every_copy if erased.has(*copy.checksums)]
    traces = Traces(erased, rows=[], copies=copies, importance=list(_tests_of(store, models, is_their_file)))
    namesakes = {f"the reviews of {c.model}" for c in every_copy if subject.is_called(c.case) and c not in copies}
    for dataset in every_dataset(store):
        if gone := erased.rows_of(dataset):
            traces.rows.append((dataset, gone))
            owners = {dataset.subjects[row] for row in gone} if dataset.subjects and dataset.name == name else set()
            if aliases := sorted(filter(subject.is_another, owners)):
                traces.notes.append(
                    f"{dataset.reference} has their images under {', '.join(aliases)} too. Those rows go as well."
                )
        if dataset.subjects and {row for _, row in _rows_named([dataset], subject)} - set(gone):
            namesakes.add(f"the dataset {dataset.name}")
    traces.notes += [f"The same id is in {place}, on other images. Those stay." for place in sorted(namesakes)]
    traces.notes += _doubts(name, given, subject, spared)
    return traces


def _lookalikes(every_copy: list[Copy], checksums: set[str], pictures: list[Picture]) -> list[Copy]:
    """The copies that look like one of the pictures, or like a copy with one of the checksums."""
    drawings: list[Callable[[], Sketch]] = [partial(sketch, picture.data) for picture in pictures]
    drawings += [copy.sketch for copy in every_copy if not checksums.isdisjoint(copy.checksums)]
    sketches = [drawn for draw in drawings if (drawn := _try(draw)) is not None]
    searched = progress("Looking for copies", every_copy if sketches else [], unit="image")
    return [copy for copy in searched if _is_among(_try(copy.sketch), sketches)]


def _doubts(name: str, given: str, subject: _Subject, spared: list[Copy]) -> Iterator[str]:
    if subject.id != fold(given):
        yield f"{name} spells this id {subject.id!r}."
    if subject.rivals:
        yield f"{name} also has {listing(sorted(subject.rivals))}. If that is the same person, erase that id too."
    if titles := list(dict.fromkeys(f"{copy.model}/{copy.title}" for copy in spared)):
        yield (
            "These are named like the subject or look like their images, but have another id, and stay: "
            f"{', '.join(titles)}. If they are the subject's, erase that id too."
        )


def copies_of(store: Store, name: str, erased: Erased) -> list[Copy]:
    """Those that an erasure's marks recognise."""
    models = _models_of(store, name)
    return [
        copy
        for copy in _copies(store)
        if erased.has(*copy.checksums) or (copy.model in models and erased.has_subject(name, copy.case))
    ]


def _models_of(store: Store, name: str) -> set[str]:
    """Reviews that were made before any model go by the dataset's own name."""
    models = {model for model, _, manifest in every_manifest(store) if manifest.dataset.partition("@")[0] == name}
    return models if VersionIndex(store, "model").versions(name) else models | {name}


def _rows_named(versions: list[Dataset], subject: _Subject) -> list[tuple[Dataset, int]]:
    """Without a subject column, each image is its own subject and is known by its path."""
    rows = []
    for dataset in versions:
        if dataset.subjects:
            ids = set(filter(subject.is_called, set(dataset.subjects)))
            rows += [(dataset, row) for row, own in enumerate(dataset.subjects) if own in ids]
    paths = {fold(dataset.paths[row]) for dataset, row in rows}
    for dataset in versions:
        # A position is another row's once the table is sorted, so it counts in the newest version alone.
        if dataset.subjects is None and (dataset is versions[-1] or not _POSITION.fullmatch(subject.id)):
            wanted = {subject.id} if dataset.rendering.vector_width else {subject.id, *paths}
            rows += [(dataset, row) for row, path in enumerate(dataset.paths) if fold(path) in wanted]
    return rows


def _file_names(versions: list[Dataset], images: set[str]) -> set[str]:
    rows = (row for dataset in versions for row in zip(dataset.paths, dataset.images, strict=True))
    return {path.rpartition("/")[2] for path, image in rows if image in images}


def _images_of_others(versions: list[Dataset], subject: _Subject) -> set[str]:
    images: set[str] = set()
    for dataset in versions:
        if dataset.subjects:
            ids = set(filter(subject.is_another, set(dataset.subjects)))
            images.update(image for image, own in zip(dataset.images, dataset.subjects, strict=True) if own in ids)
    return images


def _checksums(copies: Iterable[Copy]) -> set[str]:
    return {checksum for copy in copies for checksum in copy.checksums}


def _copies(store: Store) -> Iterator[Copy]:
    for model in records.reviewed_models(store):
        if not any(store.is_own(file.key) for file in store.files(f"reviews/{model}")):
            continue
        for review in records.read_reviews(store, model):
            draw = partial(sketch_of, store, review)
            remove = partial(records.forget_review, store, model, review.id)
            about = (review.image, review.original), review.case_id, review.filename
            yield Copy("review", model, review.id, *about, draw, remove)
    for model in store.children("unsaved"):
        for folder in unsaved_folders(store, model):
            for image in folder.images():
                if found := folder.read(image):
                    work, draw = found[1], partial(_sketch_from, folder.picture, image)
                    about = (image, work.original), work.answers.case_id, work.filename
                    yield Copy("unsaved", model, work.filename, *about, draw, partial(folder.remove, image))
    for model in store.children("worklists"):
        for worklist in worklists(store, model):
            if store.is_own(f"{worklist.folder}/list.json"):
                yield from _entries(worklist)
    yield from _about_rows(store)


def _about_rows(store: Store) -> Iterator[Copy]:
    """Answers and questions name an image of a dataset, and keep no picture."""
    for model in store.children("answers"):
        for answer in read_answers(store, model):
            remove = partial(delete_answer, store, model, answer.id)
            yield Copy("review", model, answer.id, (answer.image,), None, "", _no_sketch, remove)
    for model in store.children("worklists"):
        for own in (own for own in question_lists(store, model) if store.is_own(own.questions_key)):
            for image, path in {question.image: question.path for question in own.questions().questions}.items():
                title, take_out = f"{own.name}: {path}", partial(own.remove_images, [image])
                yield Copy("worklist", model, title, (image,), None, "", _no_sketch, take_out)


def _no_sketch() -> Sketch:
    raise NotFoundError("It keeps no picture.")


def _entries(worklist: Worklist) -> Iterator[Copy]:
    """An unfinished list has pictures and no items."""
    items = {item.image: item for item in worklist.read().items} if worklist.is_complete() else {}
    for image in dict.fromkeys([*items, *worklist.stored_images()]):
        item = items.get(image)
        checksums, filename = ((image, item.original), item.filename) if item else ((image,), "")
        draw, remove = partial(_sketch_from, worklist.picture, image), partial(worklist.remove_images, [image])
        yield Copy("worklist", worklist.model, f"{worklist.name}: {filename}", checksums, None, filename, draw, remove)


def _tests_of(store: Store, models: set[str], is_theirs: Callable[[str], bool]) -> Iterator[str]:
    for model in sorted(models):
        for file in store.files(f"importance/{model}"):
            is_test = file.name.endswith(".json") and store.is_own(file.key)
            if is_test and is_theirs(read_record(store, file.key, ImportanceRecord).image or ""):
                yield file.key


def _picture_of(store: Store, image: str, rendering: Rendering) -> Picture:
    return Picture.of(read_image(store, image), rendering)


def _sketch_from(read: Callable[[str], bytes], image: str) -> Sketch:
    return sketch(read(image))


def _try(read: Callable[[], T]) -> T | None:
    with suppress(NotFoundError, DamagedError, UnreadableImageError):
        return read()
    return None


def _is_among(drawn: Sketch | None, sketches: list[Sketch]) -> bool:
    return drawn is not None and bool(gaps([drawn], sketches).min() <= SAME_GAP)
