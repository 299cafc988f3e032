"""`import_dataset`: from tables and images to a stored dataset version."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dcbm.backbones.phrases import DEFAULT_PHRASE_MODEL, label_with_phrases, read_phrases
from dcbm.common.words import counted
from dcbm.data.dataset import Dataset, last_merge, load_dataset, same_contents, save_dataset
from dcbm.data.erasures import read_erased
from dcbm.data.importing.findings import Findings, RowProblem
from dcbm.data.importing.frames import Features, Tables, read_features, table_sources
from dcbm.data.importing.pictures import store_pictures
from dcbm.data.importing.pipeline import Draft, draft_dataset
from dcbm.data.importing.plan_history import PlanRecord, save_plan
from dcbm.data.importing.roles import Roles
from dcbm.data.importing.spelling import listing
from dcbm.data.importing.summary import (
    AttributeSummary,
    Sufficiency,
    dataset_warnings,
    sufficiency,
    summarise_attributes,
)
from dcbm.errors import DCBMError
from dcbm.options.base import Names, PathLike
from dcbm.options.importing import ImportOptions
from dcbm.store.base import Store
from dcbm.store.claims import adding
from dcbm.store.versions import VersionIndex, check_name
from dcbm.store.workspace import Workspace, open_workspace


@dataclass(frozen=True)
class ImportResult:
    dataset: str | None  # NAME@N, or None after a dry run
    created: bool  # False after a dry run, and if the newest version was the same already
    rows: int  # one per image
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


def import_dataset(
    tables: Tables,
    *,
    name: str,
    features: Features | None = None,
    format: str | None = None,
    images: PathLike | None = None,
    image_column: Names | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    subject_column: str | None = None,
    concepts: Names | None = None,
    metadata: Names | None = None,
    ignore: Names | None = None,
    categorical: Names | None = None,
    class_concepts: PathLike | None = None,
    label_map: Mapping[str, str | None] | PathLike | Sequence[PathLike] | None = None,
    split_files: Mapping[str, PathLike] | PathLike | Sequence[PathLike] | None = None,
    val_share: float = 0.15,
    test_share: float = 0.15,
    split_seed: int = 0,
    blank: str | None = None,
    unknown: Names | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    skip_bad_rows: bool = False,
    plan: PathLike | None = None,
    write_plan: PathLike | None = None,
    marks: PathLike | None = None,
    mask_column: str | None = None,
    phrases: PathLike | Sequence[str] | None = None,
    phrase_model: str | None = None,
    without_reviews: bool = False,
    dry_run: bool = False,
    workspace: Workspace = None,
) -> ImportResult:
    """Check one or several tables and their images, and store them as the next version of the dataset `name`.

    Everything is checked before the first write. Columns that are not named are guessed, where that is safe.

    Args:
        tables: CSV, TSV, xlsx or Parquet files; with `format` "cub" or "derm7pt", the download's folder.
            Or DataFrames, or Arrow tables.
        features: One vector for each row, in place of its image: an array, a tensor, or the path of a .npy file.
        images: The folder that image paths start from. By default, each table's own.
        image_column: One column, or several that hold views of one case.
        label_column: One column, or several with commas between, of which each row marks one.
        subject_column: A patient or case, whose rows never cross the splits that are made.
        concepts: The concept columns. By default, every other column of yes/no answers or categories.
        metadata: Columns that only slice the evaluation.
        categorical: Columns to read as categories, whatever they look like.
        class_concepts: A second table, with one row of concepts per class.
        label_map: Old labels to new ones, where None drops the class; or a file with those two columns.
        split_files: Splits to files that list their images, subjects or ids.
        blank: "no" or "unknown": what a blank means in a column that otherwise holds only marks such as x.
        unknown: More words that mean unknown in a concept column.
        skip_bad_rows: Leave out rows with problems, rather than raising an error that lists them.
        plan: A YAML file that says what each column means. Other arguments win over it, and later imports reuse it.
        write_plan: Where to write such a file with every decision, also if the import stops at a question.
        marks: A table that says where concepts are: image, concepts, and x and y or mask.
        mask_column: A column that names each image's mask, as the place of all concepts.
        phrases: A file with one phrase a line, or a list. `phrase_model` labels each as one more concept.
        without_reviews: Store the tables alone. By default, reviews that were merged into the dataset stay in it.
        dry_run: Check and describe, but store nothing.
    """
    options = ImportOptions(
        format=format,
        images=images,
        image_column=image_column,
        label_column=label_column,
        split_column=split_column,
        subject_column=subject_column,
        concepts=concepts,
        metadata=metadata,
        ignore=ignore,
        categorical=categorical,
        class_concepts=class_concepts,
        label_map=label_map,
        split_files=split_files,
        val_share=val_share,
        test_share=test_share,
        split_seed=split_seed,
        blank=blank,
        unknown=unknown,
        encoding=encoding,
        sheet=sheet,
        skip_bad_rows=skip_bad_rows,
        plan=plan,
        write_plan=write_plan,
        marks=marks,
        mask_column=mask_column,
        features=None if features is None else read_features(features),
    )
    if phrases is not None and features is not None:
        raise DCBMError("Phrases are matched with images, and features stand in place of those. Leave one out.")
    if phrase_model and phrases is None:
        raise DCBMError("--phrase-model has nothing to label. Give --phrases FILE too.")
    wanted = [] if phrases is None else read_phrases(phrases)
    store = open_workspace(workspace)
    draft = draft_dataset(store, check_name(name), table_sources(tables), options)
    if not draft.dataset.concepts and not wanted:
        draft.findings.warnings.append("There are no concepts. Name columns in --concepts, or give --phrases.")
    if dry_run:
        if not without_reviews and (merged := last_merge(store, name)):
            reviews = counted(len(merged.merged_reviews()), "review")
            draft.findings.notes.append(f"The import would keep the {reviews} of {merged.reference}, where they fit.")
        if wanted:
            draft.findings.notes.append(f"The import would add {len(wanted):,} model-labelled concepts from phrases.")
        return _describe(draft, draft.dataset, created=False)
    existing = VersionIndex(store, "dataset").versions(name)
    with adding(store, "images", name, f"an import of {name}"):
        if read_erased(store).rows_of(draft.dataset):
            raise DCBMError("One of its subjects was erased while the import was being checked. Run it again.")
        imported = _with_images(store, draft, wanted, phrase_model or DEFAULT_PHRASE_MODEL)
        merged = None if without_reviews else last_merge(store, name)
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
    return label_with_phrases(store, draft.dataset, phrases, phrase_model) if phrases else draft.dataset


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
            f"{dataset.reference} holds the imported rows and {counted(len(kept), 'merged review')}. "
            "To leave reviews out, add --without-reviews."
        )
    if lost := sorted(reviews - kept):
        findings.warnings.append(
            f"{dataset.reference} lacks {counted(len(lost), 'review')} of {merged.reference}, since deleted, "
            f"contradicted, held out or of a class that is gone: {listing(lost)}."
        )
    return dataset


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
    )
