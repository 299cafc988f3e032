"""Finding all that a workspace holds of one subject. Nothing is changed here."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePosixPath

from dcbm.data.dataset import Dataset, every_dataset
from dcbm.data.erasures import Erased, mark, subject_mark
from dcbm.data.images import read_image
from dcbm.data.importing.spelling import fold
from dcbm.data.scans import Rendering, UnreadableImageError
from dcbm.errors import DamagedError, NotFoundError
from dcbm.importance.records import ImportanceRecord
from dcbm.models.bundles import every_manifest
from dcbm.progress import progress
from dcbm.reviews import records
from dcbm.reviews.copies import SAME_GAP, Sketch, gaps, sketch, sketch_from_text
from dcbm.reviews.unsaved import unsaved_folders
from dcbm.reviews.worklists import Worklist, worklists
from dcbm.store.base import Store
from dcbm.store.records import read_record

_MIN_TELLING_ID = 4  # characters; a shorter id turns up in other people's file names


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
    remove: Callable[[], None]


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


def find_traces(store: Store, name: str, subject: str, known: Erased) -> Traces:
    """`known` is what an earlier run for this subject found."""
    versions = [dataset for dataset in every_dataset(store) if dataset.name == name]
    paths = {dataset.paths[row] for dataset in versions for row in _rows_named(dataset, subject)}
    images = {
        dataset.images[row]: dataset.rendering for dataset in versions for row in _rows_named(dataset, subject, paths)
    }
    models = {model for model, _, manifest in every_manifest(store) if manifest.dataset.partition("@")[0] == name}
    every_copy = list(_copies(store))
    named = [
        copy
        for copy in every_copy
        if copy.model in models and (fold(copy.case or "") == fold(subject) or _mentions(copy.filename, subject))
    ]
    drawings = [partial(_sketch_of, store, image, rendering) for image, rendering in images.items()]
    sketches = [drawn for draw in drawings + [copy.sketch for copy in named] if (drawn := _try(draw)) is not None]
    searched = progress("Looking for copies", every_copy if sketches else [], unit="image")
    alike = [copy for copy in searched if _is_among(_try(copy.sketch), sketches)]
    checksums = {*images, *(checksum for copy in named + alike for checksum in copy.checksums)}
    erased = Erased(known.marks | {subject_mark(name, subject), *map(mark, checksums)})

    names = {PurePosixPath(path).name for path in paths}
    traces = Traces(
        erased,
        rows=[],
        copies=[copy for copy in every_copy if erased.has(*copy.checksums)],
        importance=list(_tests_of(store, models, lambda file: file in names or _mentions(file, subject))),
    )
    namesakes = {
        f"the reviews of {c.model}"
        for c in every_copy
        if fold(c.case or "") == fold(subject) and c not in traces.copies
    }
    for dataset in every_dataset(store):
        if rows := erased.rows_of(dataset):
            traces.rows.append((dataset, rows))
            owners = {dataset.subjects[row] for row in rows} if dataset.subjects and dataset.name == name else set()
            if others := sorted(one for one in owners if fold(one) != fold(subject) and not one.startswith("image ")):
                traces.notes.append(
                    f"{dataset.reference} has their images under {', '.join(others)} too. Those rows go as well."
                )
        if dataset.subjects and set(_rows_named(dataset, subject)) - set(rows):
            namesakes.add(f"the dataset {dataset.name}")
    traces.notes += [f"The same id is in {place}, on other images. Those stay." for place in sorted(namesakes)]
    return traces


def _rows_named(dataset: Dataset, subject: str, paths: set[str] | None = None) -> list[int]:
    """Without a subject column, each image is its own subject and is known by its path."""
    wanted = {fold(subject)}
    if dataset.subjects is None and not dataset.rendering.vector_width:
        wanted |= set(map(fold, paths or ()))
    return [row for row, own in enumerate(dataset.subjects or dataset.paths) if fold(own) in wanted]


def _mentions(filename: str, subject: str) -> bool:
    pattern = rf"(?<![^\W_]){re.escape(fold(subject))}(?![^\W_])"
    return len(fold(subject)) >= _MIN_TELLING_ID and bool(re.search(pattern, fold(filename)))


def _copies(store: Store) -> Iterator[Copy]:
    for model in records.reviewed_models(store):
        for review in records.read_reviews(store, model):
            draw = partial(_sketch_of_review, store, review)
            remove = partial(records.forget_review, store, model, review.id)
            yield Copy("review", model, review.id, (review.image, review.original), review.case_id, "", draw, remove)
    for model in store.children("unsaved"):
        for folder in unsaved_folders(store, model):
            for image in folder.images():
                if found := folder.read(image):
                    work, draw = found[1], partial(_sketch_from, folder.picture, image)
                    about = (image, work.original), work.answers.case_id, work.filename
                    yield Copy("unsaved", model, work.filename, *about, draw, partial(folder.remove, image))
    for model in store.children("worklists"):
        for worklist in worklists(store, model):
            yield from _entries(worklist)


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
            if file.name.endswith(".json") and is_theirs(read_record(store, file.key, ImportanceRecord).image or ""):
                yield file.key


def _sketch_of(store: Store, image: str, rendering: Rendering) -> Sketch:
    return sketch(read_image(store, image), rendering)


def _sketch_of_review(store: Store, review: records.StoredReview) -> Sketch:
    return sketch_from_text(review.sketch) if review.sketch else sketch(records.read_picture(store, review))


def _sketch_from(read: Callable[[str], bytes], image: str) -> Sketch:
    return sketch(read(image))


def _try(draw: Callable[[], Sketch]) -> Sketch | None:
    with suppress(NotFoundError, DamagedError, UnreadableImageError):
        return draw()
    return None


def _is_among(drawn: Sketch | None, sketches: list[Sketch]) -> bool:
    return drawn is not None and bool(gaps([drawn], sketches).min() <= SAME_GAP)
