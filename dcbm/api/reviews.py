"""`dcbm feedback`: list, export, delete and merge the reviews that experts saved."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import pyarrow as pa

from dcbm.data.importing.options import PathLike
from dcbm.data.table_writer import check_output, table_writer
from dcbm.errors import DCBMError, NotFoundError
from dcbm.messages import Review
from dcbm.models.bundles import ModelManifest, read_manifest
from dcbm.models.registry import production_version
from dcbm.progress import progress
from dcbm.reviews import records as stored
from dcbm.reviews.conflicts import ReviewReader, by_image
from dcbm.reviews.merge import Fate, plan_merge, store_merge
from dcbm.store.base import Store
from dcbm.store.versions import VersionIndex, parse_reference
from dcbm.store.workspace import Workspace, open_workspace

logger = logging.getLogger(__name__)

_TEXT_COLUMNS = ("id", "image", "label", "reviewer", "case_id", "time", "conflicts", "model")


class ListedReview(Review):
    conflicts: list[str]  # a sentence for each review of the same image that says otherwise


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


def list_reviews(
    model: str | None = None, *, conflicts: bool = False, workspace: Workspace = None
) -> list[ListedReview]:
    """The reviews of all versions of a model, or of every model, oldest first. With `conflicts`, only those."""
    store, listed = open_workspace(workspace), []
    for name in stored.reviewed_models(store) if model is None else [model]:
        reader = ReviewReader(_manifest(store, name).concepts)
        for group in by_image(stored.read_reviews(store, name)):
            found = zip(group, reader.conflicts(group), strict=True)
            listed += [ListedReview(**dict(review), conflicts=rivals) for review, rivals in found]
        if unfinished := stored.unfinished_ids(store, name):
            logger.warning(
                "A save that was cut short, or is under way, left an image without a review. To remove it: "
                "dcbm feedback delete %s %s",
                name,
                " ".join(unfinished),
            )
    return sorted((review for review in listed if review.conflicts or not conflicts), key=lambda review: review.time)


def export_reviews(model: str, output: PathLike, *, images: bool = True, workspace: Workspace = None) -> Exported:
    """Write a row per review to a .csv or .parquet file, and the images to a folder beside it."""
    store, table = open_workspace(workspace), Path(output).expanduser()
    check_output(table)
    reviews = list_reviews(model, workspace=workspace)
    folder = table.with_name(f"{table.stem}-images") if images else None
    concepts = dict.fromkeys(f"concept:{name}" for review in reviews for name in review.concepts)
    text = dict.fromkeys(_TEXT_COLUMNS, pa.string())
    schema = pa.schema(text | {"version": pa.int64()} | dict.fromkeys(concepts, pa.string()))
    plain_ascii = table.stem.isascii() and all(review.model_dump_json().isascii() for review in reviews)
    with table_writer(table, schema, plain_ascii=plain_ascii) as write:
        for review in progress("Exporting", reviews, unit="review"):
            if folder:
                folder.mkdir(exist_ok=True)
                (folder / f"{review.id}.png").write_bytes(stored.read_picture(store, review))
            image = folder and f"{folder.name}/{review.id}.png"
            said = {f"concept:{name}": _word(value) for name, value in review.concepts.items()}
            write(dict(review) | {"image": image, "conflicts": " ".join(review.conflicts)} | said)
    return Exported(len(reviews), str(table), str(folder) if folder and reviews else None)


def delete_reviews(model: str, ids: str | Sequence[str], *, workspace: Workspace = None) -> list[str]:
    """Delete reviews with their images, or none if an id is unknown. Stored dataset versions keep what they hold."""
    store, wanted = open_workspace(workspace), list(dict.fromkeys([ids] if isinstance(ids, str) else ids))
    _check_model(store, model)
    known = {*stored.review_ids(store, model), *stored.unfinished_ids(store, model)}
    if missing := [review_id for review_id in wanted if review_id not in known]:
        raise NotFoundError(
            f"{model} has no review {missing[0][:200]!r}, so nothing was deleted. See: dcbm feedback list {model}"
        )
    return [review_id for review_id in wanted if stored.delete_review(store, model, review_id)]


def merge_reviews(
    model: str, *, dataset: str | None = None, dry_run: bool = False, workspace: Workspace = None
) -> Merged:
    """Make a new version of the dataset that the model was trained on, or of `dataset`, with its reviews in training.

    A review of a validation or test image or case is left out, and so are reviews that conflict.
    """
    store = open_workspace(workspace)
    trained_on = parse_reference(_manifest(store, model).dataset)[0]
    name, version = parse_reference(dataset or trained_on)
    if version is not None:
        raise DCBMError(f"Reviews are merged into the last import of a dataset. Write {name}, not {dataset}.")
    merge, saved = (plan_merge(store, name, model), None) if dry_run else store_merge(store, name, model)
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
    )


def _check_model(store: Store, model: str) -> int:
    """Gives its newest version."""
    name, version = parse_reference(model)
    if version is not None:
        raise DCBMError(f"Reviews are kept together for all versions of a model. Write {name}, not {model}.")
    return VersionIndex(store, "model").find(name, None)


def _manifest(store: Store, model: str) -> ModelManifest:
    newest = _check_model(store, model)
    return read_manifest(store, model, production_version(store, model) or newest)


def _word(value: bool | str) -> str:
    return value if isinstance(value, str) else "yes" if value else "no"
