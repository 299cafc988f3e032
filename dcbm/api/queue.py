"""`dcbm queue`: which new images an expert should see first."""

import random
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from torch import Tensor

from dcbm.answers import InputValue
from dcbm.api.load import load
from dcbm.backbones.features import feature_source, features_at
from dcbm.common.progress import progress
from dcbm.data.dataset import Dataset, earlier_splits, load_dataset
from dcbm.data.erasures import Erased, read_erased
from dcbm.data.images import read_image, read_image_file
from dcbm.data.inputs import that_fit
from dcbm.data.scans import UnreadableImageError
from dcbm.data.table_writer import check_output, table_writer
from dcbm.errors import DCBMError
from dcbm.models.case_lists import list_cases
from dcbm.models.image_files import features_of_files, shown
from dcbm.models.inputs import Given, as_tensor
from dcbm.models.predictor import Predictor
from dcbm.models.registry import released_names
from dcbm.models.untrained import being_labelled
from dcbm.options.base import PathLike, as_list, takes_options
from dcbm.options.reviews import QueueOptions
from dcbm.reviews.pictures import Picture, bare_picture
from dcbm.reviews.priority import needs_of
from dcbm.reviews.records import read_reviews
from dcbm.reviews.waiting import in_turns, open_rows, varied_rows
from dcbm.reviews.worklists import MAX_IMAGES, Worklist, WorklistItem
from dcbm.store.base import Store
from dcbm.store.versions import parse_reference
from dcbm.store.workspace import open_workspace

_OWN_BACKBONE = "A model ranks with its own backbone. Leave out --backbone."
_SCHEMA = pa.schema(
    {"rank": pa.int64()}
    | dict.fromkeys(("image", "label", "reasons"), pa.string())
    | dict.fromkeys(("probability", "priority", "uncertain", "unexplained", "drifting", "threshold"), pa.float64())
    | {"confirmation": pa.float64(), "hangs_on": pa.string()}
)


@dataclass(frozen=True)
class QueuedImage:
    """One that no model was asked about has only a reason: `varied`, or `random` if it is held out."""

    image: str
    label: str | None = None
    probability: float | None = None
    priority: float | None = None
    reasons: list[str] = field(default_factory=list)  # those of the three below that reach a half
    uncertain: float | None = None
    unexplained: float | None = None
    drifting: float | None = None
    threshold: float | None = None  # if one chose the label
    confirmation: float | None = None
    hangs_on: str | None = None


@dataclass(frozen=True)
class Queue:
    model: str  # NAME@N; a bare name before there is one
    images: list[QueuedImage]  # the most useful first
    ranked: int  # before `top` cut the list
    known: int  # left out: in the dataset, reviewed already, or a second copy of a file
    unreadable: list[str]
    worklist: str | None  # its name, if one was stored
    erased: int  # left out: an erased subject's images, and files named with their id


@takes_options
def review_queue(model: str, images: PathLike | Sequence[PathLike] | None = None, *, options: QueueOptions) -> Queue:
    """Rank image files, and those in or below folders, or those of a table, by how much a review would help.

    With `worklist`, and only then, the workspace keeps the images, as a list of that name for the page.
    It keeps their inputs too, and no other column of a table. With `sample`, they are drawn at random and not ranked.

    Without `images` it takes the dataset's rows that have no label. Before there is a model, `model` names the dataset,
    varied images come first, and the list is blind. A blind list also draws its share of the held-out rows, at random.
    """
    table, folder = (None if path is None else Path(path).expanduser() for path in (options.output, options.copy_to))
    _check_targets(table, folder)
    store = open_workspace(options.workspace)
    is_untrained = bool(being_labelled(store, [model], released_names(store)))
    if images is None:
        return _queue_waiting(store, model, None if is_untrained else load(model, workspace=options.workspace), options)
    if is_untrained:
        raise DCBMError(f"{model} has no model in production to rank files with. For its own rows, name no folder.")
    if options.backbone:
        raise DCBMError(_OWN_BACKBONE)
    predictor = load(model, workspace=options.workspace)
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
    chosen = ranked if options.sample else sorted(ranked, key=lambda pair: -(pair[1].priority or 0))[: options.top]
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


def _queue_waiting(store: Store, model: str, predictor: Predictor | None, options: QueueOptions) -> Queue:
    if options.sample or options.copy_to or options.inputs:
        raise DCBMError("--sample, --copy-to and --input are for files. Name their folder, or leave these out.")
    if predictor and options.backbone:
        raise DCBMError(_OWN_BACKBONE)
    name = predictor.name if predictor else model
    newest = load_dataset(store, parse_reference(predictor.bundle.manifest.dataset)[0] if predictor else model)
    if newest.waiting is None:
        raise DCBMError(f"Every row of {newest.reference} has a label. Name a folder of new images.")
    if options.worklist is not None and newest.rendering.vector_width:
        raise DCBMError(f"{model} holds vectors, which the page cannot show. Use --output in place of --worklist.")
    dataset, blind = newest.whole(), options.blind or predictor is None
    unreviewed = open_rows(dataset, {review.original for review in read_reviews(store, name)})
    rows = [row for row in unreviewed if blind or dataset.splits[row] == "train"]
    count = min(options.top or len(rows), len(rows))
    target = None if options.worklist is None else Worklist(store, name, options.worklist)
    if target:
        _check_worklist(target, count)
    if not predictor and count > MAX_IMAGES:
        raise DCBMError(f"Varied images are chosen up to {MAX_IMAGES:,} at a time. Add --top {MAX_IMAGES}, or fewer.")
    scored: dict[int, QueuedImage] = {}
    if predictor:
        chosen = in_turns(dataset, rows, count, partial(_most_needed, store, predictor, dataset, scored))
    else:
        chosen = in_turns(dataset, rows, count, partial(varied_rows, store, dataset, options.backbone))
    entries = [
        scored.get(row) or QueuedImage(dataset.paths[row], reasons=["varied" if split == "train" else "random"])
        for row, split in zip(chosen, dataset.splits[chosen], strict=True)
    ]
    if options.output:
        _write(Path(options.output).expanduser(), entries)
    if target and chosen:
        items = [_add_row(target, dataset, row) for row in progress("Storing the worklist", chosen, unit="image")]
        target.complete(items, everyone_reads_all=options.everyone_reads_all, blind=blind)
    known, stored = len(newest.waiting.images) - len(unreviewed), options.worklist if chosen else None
    return Queue(predictor.bundle.reference if predictor else model, entries, len(rows), known, [], stored, 0)


def _most_needed(
    store: Store, predictor: Predictor, dataset: Dataset, scored: dict[int, QueuedImage], rows: list[int], count: int
) -> list[int]:
    """Their entries are added to `scored`."""
    source = feature_source(store, predictor.bundle.manifest.backbone, [dataset.images[row] for row in rows])
    for at, row in enumerate(progress("Ranking", rows, unit="image")):
        inputs = that_fit(_inputs_of(dataset, row), predictor.inputs)
        scored[row] = _scored(predictor, Path(dataset.paths[row]), features_at(source, np.array([at])), inputs)
    return sorted(rows, key=lambda row: -(scored[row].priority or 0))[:count]


def _add_row(worklist: Worklist, dataset: Dataset, row: int) -> WorklistItem:
    picture = Picture(
        bare_picture(read_image(worklist.store, dataset.images[row]), dataset.rendering), dataset.images[row]
    )
    return worklist.add_picture(picture, Path(dataset.paths[row]).name, _inputs_of(dataset, row))


def _inputs_of(dataset: Dataset, row: int) -> dict[str, InputValue]:
    return {own.name: value for own, cells in dataset.inputs.items() if (value := cells[row]) is not None}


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
    images: set[str] = set()
    if not manifest.imported:
        newest = load_dataset(store, parse_reference(manifest.dataset)[0])
        images = set(earlier_splits(store, newest.name).images)
        if waiting := newest.waiting:  # its training rows are as good as new
            images -= {waiting.images[row] for row in waiting.rows_of("train")} - set(newest.images)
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
