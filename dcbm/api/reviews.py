"""`dcbm feedback`: list, export, delete, settle and merge the reviews that experts saved."""

import csv
import json
import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import pyarrow as pa
import pyarrow.parquet as pq

from dcbm.common.progress import progress
from dcbm.data.inputs import in_words
from dcbm.data.readings import Agreement, error_rates
from dcbm.data.spelling import listing
from dcbm.data.table_writer import check_output, spreadsheet_text, table_writer
from dcbm.data.vectors import SUFFIX, is_vector
from dcbm.errors import DCBMError
from dcbm.messages import Review
from dcbm.models.bundles import read_manifest
from dcbm.models.registry import production_version
from dcbm.models.untrained import NO_MODEL, find_untrained
from dcbm.options.base import PathLike, takes_options
from dcbm.options.reviews import ExportReviewsOptions, ListReviewsOptions, MergeOptions, SettleOptions
from dcbm.reviews import records as stored
from dcbm.reviews.cells import answer_ids, delete_answer
from dcbm.reviews.conflicts import ReviewReader, by_image, standing
from dcbm.reviews.disagreements import (
    attribute_agreement,
    draft_settlement,
    label_agreement,
    reviews_of_image,
    save_settlement,
)
from dcbm.reviews.files import picture_files
from dcbm.reviews.ids import find_id
from dcbm.reviews.merge import plan_merge, store_merge
from dcbm.reviews.placing import Fate
from dcbm.reviews.vocabulary import vocabulary
from dcbm.store.base import Store
from dcbm.store.versions import VersionIndex, parse_reference
from dcbm.store.workspace import Workspace, open_workspace

logger = logging.getLogger(__name__)

_TEXT_COLUMNS = (
    *("id", "image", "label", "reviewer", "case_id", "time", "conflicts", "model"),
    *("unsure", "certain", "overruled", "marks", "blind", "blind_label", "blind_unsure", "filename", "worklist"),
)
_IN_EVERY_EXPORT = {"id", "image", "label", "reviewer", "case_id", "time", "conflicts", "model", "version"}


class ListedReview(Review):
    conflicts: list[str]  # a sentence for each review of the same image that says otherwise
    same_image: str  # equal for the reviews of one picture and its copies
    disputed: dict[str, str | None]  # this review's answer on each attribute on which those contradict each other
    overruled: bool  # by a settlement


@dataclass(frozen=True)
class ReviewAgreement:
    label: Agreement
    attributes: dict[str, Agreement]
    error_rates: dict[str, float]  # for the training setting of that name; only attributes with enough pairs


@dataclass(frozen=True)
class Exported:
    reviews: int
    table: str
    images: str | None


@dataclass(frozen=True)
class Outcome:
    id: str
    model: str
    outcome: Fate
    reason: str | None


@dataclass(frozen=True)
class Merged:
    dataset: str | None  # NAME@N; None after a dry run
    created: bool  # false if the newest version held just these rows already
    base: str  # the imported version that the reviews were added to
    splits: dict[str, int]
    counts: dict[str, int]  # of reviews, by outcome
    reviews: list[Outcome]
    warnings: list[str]
    answers: list[Outcome]  # to audits, and about added concepts
    added_concepts: list[str]


@takes_options
def list_reviews(model: str | None = None, *, options: ListReviewsOptions) -> list[ListedReview]:
    """The reviews of all versions of a model, or of every model, oldest first. With `conflicts`, only those."""
    store, listed = open_workspace(options.workspace), []
    for name in stored.reviewed_models(store) if model is None else [model]:
        if model is None and not (picture_files(store, name) or stored.review_ids(store, name)):
            continue  # the model itself may have been deleted since
        reader = ReviewReader(vocabulary(store, name, check_model(store, name)).concepts)
        for same_image in by_image(store, stored.read_reviews(store, name)):
            listed += _listed(same_image, reader)
        if unfinished := stored.unfinished_ids(store, name):
            logger.warning(
                "A save that was cut short, or is under way, left an image without a review. To remove it: "
                "dcbm feedback delete %s %s",
                name,
                " ".join(unfinished),
            )
    return sorted(
        (review for review in listed if review.conflicts or not options.conflicts), key=lambda review: review.time
    )


@takes_options
def export_reviews(model: str, output: PathLike, *, options: ExportReviewsOptions) -> Exported:
    """Write a row per review to a .csv or .parquet file, and the images to a folder beside it."""
    store, table = open_workspace(options.workspace), Path(output).expanduser()
    check_output(table, workbook=False)
    reviews = list_reviews(model, workspace=options.workspace)
    folder = _images_folder(table) if options.images else None
    concepts = [f"concept:{name}" for review in reviews for name in review.concepts]
    concepts += [f"blind_concept:{name}" for review in reviews if review.blind for name in review.blind.concepts]
    text = dict.fromkeys(_TEXT_COLUMNS, pa.string())
    inputs = {f"input:{name}": pa.string() for review in reviews for name in review.inputs}
    schema = pa.schema(text | {"version": pa.int64()} | dict.fromkeys(concepts, pa.string()) | inputs)
    plain_ascii = table.stem.isascii() and all(review.model_dump_json().isascii() for review in reviews)
    written_before, files = _exported_images(table), set()
    with table_writer(table, schema, plain_ascii=plain_ascii) as write:
        for review in progress("Exporting", reviews, unit="review"):
            image = None
            if folder:
                picture = stored.read_picture(store, review)
                files.add(name := review.id + (SUFFIX if is_vector(picture) else ".png"))
                _write_image(folder / name, picture, written_before)
                image = f"{folder.name}/{name}"
            said = {f"concept:{name}": _word(value) for name, value in review.concepts.items()}
            said |= {f"input:{name}": in_words(value) for name, value in review.inputs.items()}
            notes = {"conflicts": " ".join(review.conflicts)}
            notes |= {"unsure": "; ".join(review.unsure), "certain": "; ".join(review.certain)}
            notes["marks"] = json.dumps(review.marks, ensure_ascii=False) if review.marks else ""
            notes["overruled"] = _word(review.overruled)
            write(dict(review) | {"image": image} | notes | said | _blind(review))
    _remove_stale(_images_folder(table), written_before, files or {f"{review.id}.png" for review in reviews})
    return Exported(len(reviews), str(table), str(folder) if folder and reviews else None)


def delete_reviews(model: str, ids: str | Sequence[str], *, workspace: Workspace = None) -> list[str]:
    """Delete reviews with their images, or answers; none if an id is unknown.

    The start of an id will do, if only one has it. Stored dataset versions keep what they hold.
    """
    store = open_workspace(workspace)
    check_model(store, model)
    answers = set(answer_ids(store, model))
    known = {*stored.review_ids(store, model), *stored.unfinished_ids(store, model), *answers}
    wanted = [find_id(model, typed, known, "deleted") for typed in ([ids] if isinstance(ids, str) else ids)]
    return [
        own
        for own in dict.fromkeys(wanted)
        if (delete_answer if own in answers else stored.delete_review)(store, model, own)
    ]


@takes_options
def settle_review(model: str, id: str, *, options: SettleOptions) -> Review:
    """Rule that this review is right wherever others of its image contradict it. They stay, but are overruled.

    Gives the settlement, which is a review by `reviewer`. Deleting it reopens the disagreement.
    """
    store = open_workspace(options.workspace)
    about = vocabulary(store, model, _version_in_use(store, model))
    right = stored.read_review(store, model, find_id(model, id, stored.review_ids(store, model), "settled"))
    reviews, reader = reviews_of_image(store, model, right.image), ReviewReader(about.concepts)
    disputed = reader.disputed(reviews)
    if not disputed and len({review.label for review in reviews}) == 1:
        raise DCBMError(f"No review contradicts {right.id}, so there is nothing to settle.")
    names = {*disputed, *(concept.name for concept in about.concepts if concept.attribute in disputed)}
    concepts = {name: value for name, value in right.concepts.items() if name in names.difference(right.unsure)}
    draft = draft_settlement(store, about, reviews, label=right.label, concepts=concepts, reviewer=options.reviewer)
    return Review(**dict(save_settlement(store, *draft)))


def review_agreement(model: str, *, workspace: Workspace = None) -> ReviewAgreement:
    """How often two reviewers of one image disagree, on the label and on each attribute that both answered."""
    store = open_workspace(workspace)
    concepts = vocabulary(store, model, check_model(store, model)).concepts
    images = by_image(store, stored.read_reviews(store, model))
    attributes = attribute_agreement(images, concepts)
    return ReviewAgreement(label_agreement(images), attributes, error_rates(attributes))


@takes_options
def merge_reviews(model: str, *, options: MergeOptions) -> Merged:
    """Make a new version of the dataset that the model was trained on, or of `dataset`, with its reviews in training.

    A review of a validation or test image or case is left out, and so are reviews that conflict.
    A row that waited for its label gets it in its own split: if that is held out, only from a blind reading.
    Answers to audits and about added concepts are written into their rows; into a test row, only blind ones.
    """
    store = open_workspace(options.workspace)
    in_use = _version_in_use(store, model)
    trained_on = model if in_use == NO_MODEL else parse_reference(read_manifest(store, model, in_use).dataset)[0]
    name, version = parse_reference(options.dataset or trained_on)
    if version is not None:
        raise DCBMError(f"Reviews are merged into the last import of a dataset. Write {name}, not {options.dataset}.")
    merge, saved = (plan_merge(store, name, model), None) if options.dry_run else store_merge(store, name, model)
    for warning in merge.warnings:
        logger.warning("%s", warning)
    outcomes = [Outcome(r.id, r.model, image.fate, image.reason) for image in merge.images for r in image.reviews]
    counts = Counter(outcome.outcome for outcome in outcomes)
    return Merged(
        dataset=saved.reference if saved else None,
        created=saved is not None and saved.version != merge.newest,
        base=merge.base.reference,
        splits=merge.dataset.split_counts(),
        counts={fate: counts[fate] for fate in get_args(Fate)},
        reviews=outcomes,
        warnings=merge.warnings,
        answers=[Outcome(own.id, own.model, cell.fate, cell.reason) for cell in merge.cells for own in cell.answers],
        added_concepts=merge.added,
    )


def check_model(store: Store, model: str) -> int:
    """Gives its newest version, or NO_MODEL while a dataset of that name gets its first labels."""
    name, version = parse_reference(model)
    if version is not None:
        raise DCBMError(f"Reviews are kept together for all versions of a model. Write {name}, not {model}.")
    index = VersionIndex(store, "model")
    return NO_MODEL if not index.versions(name) and find_untrained(store, name) else index.find(name, None)


def _version_in_use(store: Store, model: str) -> int:
    newest = check_model(store, model)
    return production_version(store, model) or newest


def _listed(same_image: Sequence[Review], reader: ReviewReader) -> list[ListedReview]:
    disputed, stands = reader.disputed(same_image), {review.id for review in standing(same_image)}
    return [
        ListedReview(
            **dict(review),
            conflicts=conflicts,
            same_image=same_image[0].image,
            disputed={attribute: reader.in_words(review, attribute) for attribute in disputed},
            overruled=review.id not in stands,
        )
        for review, conflicts in zip(same_image, reader.conflicts(same_image), strict=True)
    ]


def _blind(review: Review) -> dict[str, str]:
    """The export's columns for what was said blind, and for whether the review still says so."""
    columns = {"blind": _word(review.is_blind)}
    if first := review.blind:
        columns |= {"blind_label": first.label, "blind_unsure": "; ".join(first.unsure)}
        columns |= {f"blind_concept:{name}": _word(value) for name, value in first.concepts.items()}
    return columns


def _images_folder(table: Path) -> Path:
    return table.with_name(f"{table.stem}-images")


def _exported_images(table: Path) -> set[str]:
    """The files that an earlier export, in either format, wrote to the same folder. Other tables do not count."""
    rows: list[dict[str, Any]] = []
    with suppress(OSError, ValueError, csv.Error):
        rows += csv.DictReader(table.with_suffix(".csv").read_text("utf-8-sig").splitlines())
    with suppress(OSError, ValueError):
        rows += pq.read_table(table.with_suffix(".parquet")).to_pylist()
    folder = _images_folder(table).name
    return {
        name
        for row in rows
        if row.keys() >= _IN_EVERY_EXPORT
        for name in (f"{row['id']}.png", f"{row['id']}{SUFFIX}")
        if row["image"] in (f"{folder}/{name}", spreadsheet_text(f"{folder}/{name}"))
    }


def _write_image(file: Path, picture: bytes, written_before: set[str]) -> None:
    if file.name in written_before:
        file.unlink(missing_ok=True)
    file.parent.mkdir(exist_ok=True)
    try:
        with file.open("xb") as new:
            new.write(picture)
    except FileExistsError:
        if not (file.is_file() and file.read_bytes() == picture):  # as an export that was cut short leaves it
            raise DCBMError(f"{file} is there already, and no export wrote it. Give the table another name.") from None


def _remove_stale(folder: Path, written_before: set[str], current: set[str]) -> None:
    """Only what an export wrote is removed."""
    others = sorted(file for file in folder.glob("*") if file.suffix in (".png", SUFFIX) and file.name not in current)
    for file in others:
        if file.name in written_before:
            file.unlink()
    if left := [file.name for file in others if file.name not in written_before]:
        logger.warning("%s also holds %s, of no review. Delete what you do not need.", folder, listing(left))


def _word(value: bool | str) -> str:
    return value if isinstance(value, str) else "yes" if value else "no"
