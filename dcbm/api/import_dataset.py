"""`import_dataset`: from tables and images to a stored dataset version."""

from dataclasses import dataclass

from dcbm.backbones.phrases import DEFAULT_PHRASE_MODEL, label_with_phrases, read_phrases
from dcbm.common.words import counted, joined
from dcbm.data.dataset import Dataset, last_merge, load_dataset, same_contents, save_dataset
from dcbm.data.erasures import read_erased
from dcbm.data.importing.apply.pictures import store_pictures
from dcbm.data.importing.findings import Findings, RowProblem
from dcbm.data.importing.infer.inference import Roles
from dcbm.data.importing.pipeline import Draft, draft_dataset
from dcbm.data.importing.plan_history import PlanRecord, save_plan
from dcbm.data.importing.read.frames import Tables, read_features, table_sources
from dcbm.data.importing.summary import (
    AttributeSummary,
    Sufficiency,
    dataset_warnings,
    sufficiency,
    summarise_attributes,
)
from dcbm.data.spelling import listing
from dcbm.errors import DCBMError
from dcbm.options.base import takes_options
from dcbm.options.importing import NewDatasetOptions
from dcbm.store.base import Store
from dcbm.store.claims import adding
from dcbm.store.versions import VersionIndex, check_name
from dcbm.store.workspace import open_workspace


@dataclass(frozen=True)
class ImportResult:
    dataset: str | None  # NAME@N, or None after a dry run
    created: bool  # False after a dry run, and if the newest version was the same already
    rows: int  # one per image that has a label
    classes: list[str]
    concepts: list[str]
    splits: dict[str, int]
    split_source: str
    columns: Roles
    attributes: list[AttributeSummary]
    sufficiency: Sufficiency | None
    skipped: list[RowProblem]
    notes: list[str]
    warnings: list[str]
    ordered: bool = False  # the classes are grades, from lowest to highest
    waiting: int = 0  # images without a label, which are in neither `rows` nor `splits`


@takes_options
def import_dataset(tables: Tables, *, options: NewDatasetOptions) -> ImportResult:
    """Check one or several tables and their images, and store them as the next version of the dataset `name`.

    Everything is checked before the first write. Columns that are not named are guessed, where that is safe.

    `tables` are CSV, TSV, xlsx or Parquet files, DataFrames or Arrow tables; with `format`, the download's folder;
    with `classes`, also a folder of images. Rows without a label are kept, and wait for `review_queue`.
    `features` may be an array or a tensor, and `phrases` a list. `label_map` may map old labels to new ones, where
    None drops the class, and `split_files` may map splits to files.
    """
    if options.features is not None:
        options = options.replace(features=read_features(options.features))
    wanted = [] if options.phrases is None else read_phrases(options.phrases)
    store, name = open_workspace(options.workspace), check_name(options.name)
    draft = draft_dataset(store, name, table_sources(tables), options)
    if not (draft.dataset.concepts or wanted or options.test_only):
        draft.findings.warnings.append("There are no concepts. Name columns in --concepts, or give --phrases.")
    if options.dry_run:
        if not options.without_reviews and (merged := last_merge(store, name)):
            reviews = _by_kind(merged.merged_reviews(), merged)
            draft.findings.notes.append(f"The import would keep the {reviews} of {merged.reference}, where they fit.")
        if wanted:
            draft.findings.notes.append(f"The import would add {len(wanted):,} model-labelled concepts from phrases.")
        return _describe(draft, draft.dataset, created=False)
    existing = VersionIndex(store, "dataset").versions(name)
    with adding(store, "images", name, f"an import of {name}"):
        if read_erased(store).rows_of(draft.dataset.whole()):
            raise DCBMError("One of its subjects was erased while the import was being checked. Run it again.")
        imported = _with_images(store, draft, wanted, options.phrase_model or DEFAULT_PHRASE_MODEL)
        merged = None if options.without_reviews else last_merge(store, name)
        dataset = (
            _save_with_reviews(store, imported, merged, draft.findings) if merged else save_dataset(store, imported)
        )
        save_plan(store, name, PlanRecord(dataset=dataset.reference, plan=draft.plan, approved=draft.approved))
    return _describe(draft, dataset, created=dataset.version not in existing)


def _with_images(store: Store, draft: Draft, phrases: list[str], phrase_model: str) -> Dataset:
    """Store the images, then add the concepts that need them."""
    if phrases and not all(picture.stored for picture in draft.pictures):
        from dcbm.backbones.vision_language import load_scorer  # loads torch

        load_scorer(store, phrases, phrase_model)  # a model that does not load must fail before the first write
    store_pictures(store, draft.pictures)
    if not phrases:
        return draft.dataset
    return label_with_phrases(store, draft.dataset.whole(), phrases, phrase_model).parted()


def _save_with_reviews(store: Store, imported: Dataset, merged: Dataset, findings: Findings) -> Dataset:
    """Store the import, and after it a version with the reviews of `merged`, unless the newest is just that."""
    from dcbm.reviews.merge import last_import, store_merge  # loads torch

    dataset, reviews = load_dataset(store, imported.name), merged.merged_reviews()
    if not (dataset.merged_reviews() and same_contents(last_import(store, dataset)[0], imported)):
        save_dataset(store, imported)
        merge, dataset = store_merge(store, imported.name, None, only=reviews)
        findings.warnings += merge.warnings
    if kept := dataset.merged_reviews():
        findings.notes.append(
            f"{dataset.reference} holds the imported rows, merged with {_by_kind(kept, dataset)}. "
            "To leave those out, add --without-reviews."
        )
    if lost := sorted(reviews - kept):
        findings.warnings.append(
            f"{dataset.reference} lacks {_by_kind(set(lost), merged)} of {merged.reference}, since deleted, "
            f"contradicted, held out or of a class that is gone: {listing(lost)}."
        )
    return dataset


def _by_kind(sources: set[str], merged: Dataset) -> str:
    """As in "2 reviews and 80 answers"."""
    answers = sources & merged.merged_answers()
    kinds = {"review": sources - answers, "answer": answers}
    return joined([counted(len(own), kind) for kind, own in kinds.items() if own])


def _describe(draft: Draft, dataset: Dataset, created: bool) -> ImportResult:
    attributes = summarise_attributes(dataset)
    return ImportResult(
        dataset=dataset.reference if dataset.version else None,
        created=created,
        rows=len(dataset.labels),
        classes=dataset.classes,
        concepts=[concept.name for concept in dataset.concepts],
        splits=dataset.split_counts(),
        split_source=draft.split_source,
        columns=draft.roles,
        attributes=attributes,
        sufficiency=sufficiency(dataset),
        skipped=draft.findings.problems,
        notes=draft.findings.notes,
        warnings=draft.findings.warnings + dataset_warnings(dataset, attributes),
        ordered=dataset.ordered,
        waiting=len(dataset.waiting.images) if dataset.waiting else 0,
    )
