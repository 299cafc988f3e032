"""`dcbm queue`: which new images an expert should see first."""

import random
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import pyarrow as pa
from torch import Tensor

from dcbm.api.load import load
from dcbm.common.progress import progress
from dcbm.data.dataset import earlier_splits
from dcbm.data.erasures import Erased, read_erased
from dcbm.data.images import read_image_file
from dcbm.data.scans import UnreadableImageError
from dcbm.data.table_writer import check_output, table_writer
from dcbm.errors import DCBMError
from dcbm.models.case_lists import list_cases
from dcbm.models.image_files import features_of_files, shown
from dcbm.models.inputs import Given, as_tensor
from dcbm.models.predictor import Predictor
from dcbm.options.base import PathLike, as_list, takes_options
from dcbm.options.reviews import QueueOptions
from dcbm.reviews.pictures import Picture
from dcbm.reviews.priority import needs_of
from dcbm.reviews.records import read_reviews
from dcbm.reviews.worklists import MAX_IMAGES, Worklist, WorklistItem
from dcbm.store.base import Store
from dcbm.store.versions import parse_reference
from dcbm.store.workspace import open_workspace

_SCHEMA = pa.schema(
    {"rank": pa.int64()}
    | dict.fromkeys(("image", "label", "reasons"), pa.string())
    | dict.fromkeys(("probability", "priority", "uncertain", "unexplained", "drifting", "threshold"), pa.float64())
    | {"confirmation": pa.float64(), "hangs_on": pa.string()}
)


@dataclass(frozen=True)
class QueuedImage:
    image: str
    label: str
    probability: float
    priority: float
    reasons: list[str]  # those of the three below that reach a half
    uncertain: float
    unexplained: float
    drifting: float
    threshold: float | None  # if one chose the label
    confirmation: float | None
    hangs_on: str | None


@dataclass(frozen=True)
class Queue:
    model: str
    images: list[QueuedImage]  # the most useful first
    ranked: int  # before `top` cut the list
    known: int  # left out: in the dataset, reviewed already, or a second copy of a file
    unreadable: list[str]
    worklist: str | None  # its name, if one was stored
    erased: int  # left out: an erased subject's images, and files named with their id


@takes_options
def review_queue(model: str, images: PathLike | Sequence[PathLike], *, options: QueueOptions) -> Queue:
    """Rank image files, and those in or below folders, or those of a table, by how much a review would help.

    With `worklist`, and only then, the workspace keeps the images, as a list of that name for the page.
    It keeps their inputs too, and no other column of a table. With `sample`, they are drawn at random and not ranked.
    """
    table, folder = (None if path is None else Path(path).expanduser() for path in (options.output, options.copy_to))
    _check_targets(table, folder)
    store, predictor = open_workspace(options.workspace), load(model, workspace=options.workspace)
    listed = list_cases(store, predictor, as_list(images), options, with_concepts=False)
    found, inputs = listed.files, {file: case.inputs for case in reversed(listed.cases) for file in case.files}
    files = _without_erased(read_erased(store), predictor, found)
    if options.worklist is not None and predictor.rendering.vector_width:
        raise DCBMError(f"{model} takes vectors, which the page cannot show. Use --output in place of --worklist.")
    target = None if options.worklist is None else Worklist(store, predictor.name, options.worklist)
    if target:
        _check_worklist(target, min(len(files), options.top or options.sample or len(files)))
    erased = len(found) - len(files)
    if options.sample:
        files = random.sample(files, min(options.sample, len(files)))
    # A sample without the images that were reviewed before would lack the hard cases that a queue picks.
    known_images = _known(store, predictor, with_reviewed=not options.sample)
    unreadable: list[str] = []
    bad_rows = [case.error for case in listed.cases if case.error]
    ranked: list[tuple[Path, QueuedImage]] = []
    for file, features, _ in features_of_files(predictor, files, "Ranking", known_images) if files else ():
        if isinstance(features, str):
            unreadable.append(features)
        else:
            ranked.append((file, _scored(predictor, file, features, inputs[file])))
    chosen = ranked if options.sample else sorted(ranked, key=lambda pair: -pair[1].priority)[: options.top]
    entries = [entry for _, entry in chosen]
    if table:
        _write(table, entries)
    if folder:
        _copy(folder, [file for file, _ in chosen])
    if target and chosen:
        pending = progress("Storing the worklist", chosen, unit="image")
        items = [_add(target, file, predictor, inputs[file]) for file, _ in pending]
        is_sample = bool(options.sample)
        blind = options.blind or is_sample
        target.complete(items, everyone_reads_all=options.everyone_reads_all, blind=blind, is_sample=is_sample)
    known, stored = len(files) - len(ranked) - len(unreadable), options.worklist if chosen else None
    unreadable += bad_rows
    return Queue(predictor.bundle.reference, entries, len(ranked), known, unreadable, stored, erased)


def _check_targets(table: Path | None, folder: Path | None) -> None:
    if table:
        check_output(table)
    if folder and folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise DCBMError(f"{folder} is there already. Name a new or empty folder for the copies.")


def _check_worklist(worklist: Worklist, images: int) -> None:
    worklist.check_free()
    if images > MAX_IMAGES:
        raise DCBMError(f"A worklist holds up to {MAX_IMAGES:,} images, not {images:,}. Add --top {MAX_IMAGES}.")


def _without_erased(erased: Erased, predictor: Predictor, files: list[Path]) -> list[Path]:
    dataset = predictor.bundle.manifest.dataset.partition("@")[0]

    def is_erased(file: Path) -> bool:
        if erased.is_named_in(dataset, shown(Path(file.name))):
            return True
        with suppress(UnreadableImageError):  # the ranking reports it
            return erased.has(*Picture.of(read_image_file(file, shown(file)), predictor.rendering).checksums)
        return False

    if not erased.marks:
        return files
    return [file for file in progress("Looking for erased subjects", files, unit="image") if not is_erased(file)]


def _add(worklist: Worklist, file: Path, predictor: Predictor, inputs: Given) -> WorklistItem:
    picture = Picture.of(read_image_file(file, shown(file)), predictor.rendering, shown(file))
    return worklist.add_picture(picture, shown(Path(file.name)), dict(inputs))


def _known(store: Store, predictor: Predictor, with_reviewed: bool) -> set[str]:
    manifest, reviews = predictor.bundle.manifest, read_reviews(store, predictor.name) if with_reviewed else []
    images = {} if manifest.imported else earlier_splits(store, parse_reference(manifest.dataset)[0]).images
    return {*images, *(r.original for r in reviews), *(r.image for r in reviews)}


def _scored(predictor: Predictor, file: Path, features: Tensor, inputs: Given) -> QueuedImage:
    needs = needs_of(predictor.bundle.model, features, as_tensor(predictor.inputs, [inputs]))
    answer = predictor.with_inputs(predictor.predict_features(features)[0], inputs)
    each = {name: need.item() for name, need in vars(needs).items()}
    each |= answer.model_dump(include={"threshold", "confirmation", "hangs_on"})
    probability = answer.probabilities[answer.label]
    priority, reasons = needs.priority.item(), needs.reasons(0)
    return QueuedImage(shown(file), answer.label, probability, priority, reasons, **each)


def _write(path: Path, entries: list[QueuedImage]) -> None:
    with table_writer(
        path, _SCHEMA, plain_ascii=all(f"{e.image}{e.label}{e.hangs_on}".isascii() for e in entries)
    ) as write:
        for rank, entry in enumerate(entries, 1):
            write(asdict(entry) | {"rank": rank, "reasons": ", ".join(entry.reasons)})


def _copy(folder: Path, files: list[Path]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for rank, file in enumerate(files, 1):
            shutil.copyfile(file, folder / f"{rank:0{len(str(len(files)))}}-{file.name}")
    except OSError as error:
        raise DCBMError(f"Cannot copy the images to {folder}: {error.strerror}. Choose another folder.") from error
