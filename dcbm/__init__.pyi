# Written by `make stub` from the functions and the models of their options. Do not edit.

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from numpy.typing import ArrayLike

from dcbm.answers import Gap, ImageLike
from dcbm.api.backbones import add_backbone as add_backbone
from dcbm.api.export import ExportedModel, ImportedModel
from dcbm.api.import_dataset import ImportResult
from dcbm.api.importance import compare_importance as compare_importance
from dcbm.api.load import load as load
from dcbm.api.models import Production, Shadowed
from dcbm.api.models import list_models as list_models
from dcbm.api.models import rollback as rollback
from dcbm.api.predict import FileResult
from dcbm.api.questions import Audit
from dcbm.api.questions import delete_concept as delete_concept
from dcbm.api.questions import list_concepts as list_concepts
from dcbm.api.queue import Queue
from dcbm.api.report import ReportResult
from dcbm.api.reviews import Exported, ListedReview, Merged
from dcbm.api.reviews import delete_reviews as delete_reviews
from dcbm.api.reviews import review_agreement as review_agreement
from dcbm.api.run import RunResult, Step
from dcbm.api.serve import Service
from dcbm.api.sites import Adaptation, ShiftCheck
from dcbm.api.sweep import SweepOutcome
from dcbm.api.train import TrainResult
from dcbm.api.upkeep import Deleted
from dcbm.api.upkeep import list_datasets as list_datasets
from dcbm.api.upkeep import readmit as readmit
from dcbm.api.upkeep import workspace_space as workspace_space
from dcbm.api.worklists import delete_worklist as delete_worklist
from dcbm.client import Client as Client
from dcbm.cluster.doctor import Check
from dcbm.data.importing.read.frames import Tables
from dcbm.errors import DCBMError as DCBMError
from dcbm.evaluation.scores import Evaluation
from dcbm.importance.evidence import Finding
from dcbm.importance.inputs import Function
from dcbm.messages import Review, SimilarCases, WorklistSummary
from dcbm.method.paper.network import DCBM as DCBM
from dcbm.options.base import PathLike
from dcbm.research.comparison.records import MethodScores
from dcbm.reviews.cells import CellAnswer
from dcbm.reviews.promises import PromiseCheck
from dcbm.upkeep.erasing import ErasureReport
from dcbm.upkeep.garbage import Cleaned

def adapt(
    model: str,
    dataset: str,
    *,
    workspace: str | os.PathLike[str] | None = None,
    name: str | None = None,
    other_subjects: bool = False,
    promote: bool = False,
) -> Adaptation:
    """Train the model's settings on its own rows and a new site's. Only the site's set its calibration and thresholds.

    The rows are stored as the dataset MODEL-DATASET, and the model under that name too, unless it is given another.
    """

def add_concept(
    model: str,
    name: str,
    *,
    workspace: str | os.PathLike[str] | None = None,
    values: str | Sequence[str] | None = None,
    ordered: bool = False,
    gap: int | None = None,
    worklist: str | None = None,
) -> WorklistSummary:
    """Name a new concept, and make a worklist that asks about it in the model's training images.

    The images that the concepts do not settle come first, mostly. `merge_reviews` makes it a column of the dataset.
    """

def audit(
    model: str,
    *,
    workspace: str | os.PathLike[str] | None = None,
    column: str | Sequence[str] | None = None,
    top: int | None = None,
    output: str | os.PathLike[str] | None = None,
    worklist: str | None = None,
    test_rows: bool = False,
    dry_run: bool = False,
) -> Audit:
    """Rank the labels and concepts of the model's dataset that are likely wrong, and make a worklist of them.

    Each row is judged by a part of the model that did not learn from it. Test rows are never ranked: with
    `test_rows`, the worklist asks about all of them, blind and in random order, and the result is empty.
    """

def check_promises(model: str, *, workspace: str | os.PathLike[str] | None = None) -> PromiseCheck:
    """Test the required recalls and the error level, and estimate the prevalence, on blind reviews of random samples.

    It may be asked after every review. Only worklists that were made with `sample` count.
    """

def check_shift(
    model: str, images: PathLike | Sequence[PathLike], *, workspace: str | os.PathLike[str] | None = None
) -> ShiftCheck:
    """Test whether image files, and those in or below folders, come from where the model's own did."""

def clean(*, workspace: str | os.PathLike[str] | None = None, dry_run: bool = False) -> Cleaned:
    """Delete the checkpoints of trials that lost, and the files that nothing refers to. Other work may be running."""

def compare(
    dataset: str,
    *,
    workspace: str | os.PathLike[str] | None = None,
    backbone: str | object | None = None,
    keep_concepts: str | Sequence[str] | float | None = None,
    plain: bool = False,
    address: str | None = None,
    methods: str | Sequence[str] | None = None,
    trials: int | None = None,
    seeds: int = 3,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    metric: str | None = None,
    seed: int | None = None,
    retry_failed: bool = False,
    **settings: Any,
) -> list[MethodScores]:
    """Tune DCBM and the baselines alike on validation rows, and score each winner on test rows. No model is stored.

    `config` may be a mapping with a sweep file's keys. `settings` are training settings that all methods share, such as
    `finetune`. The same call again resumes, and `dcbm report` shows the result.
    """

def concept_gaps(
    model: str, *, workspace: str | os.PathLike[str] | None = None, output: str | os.PathLike[str] | None = None
) -> list[Gap]:
    """The classes that the concepts cannot tell apart, with images from which an expert can name what is missing.

    `output` is a new folder for those images: gap 1's two sides are in `1a` and `1b`, the most telling first.
    """

def concept_importance(
    model: str | Function | ArrayLike,
    *,
    workspace: str | os.PathLike[str] | None = None,
    test: str = "global",
    classes: str | int | Sequence[str | int] | None = None,
    concepts: str | int | Sequence[str | int] | None = None,
    image: Any = None,
    given: str | int | Sequence[str | int] | None = None,
    bank: Any = None,
    head: str = "full",
    phrases: str | os.PathLike[str] | Sequence[str] | None = None,
    phrase_model: str | None = None,
    dataset: str | None = None,
    other_subjects: bool = False,
    embeddings: Any = None,
    scores: Any = None,
    class_names: Sequence[str] | None = None,
    concept_names: Sequence[str] | None = None,
    level: float = 0.05,
    shuffles: int = 100,
    rounds: int | None = None,
    sampler: Any = None,
    neighbours: int = 200,
    seed: int = 0,
    ray: bool = False,
    address: str | None = None,
    output: str | os.PathLike[str] | None = None,
) -> list[Finding]:
    """Test by betting which concepts each class score depends on. Findings come by class, and then by rank.

    `test` is "global", "conditional" (given the other concepts) or "local" (for one `image`, beside the `given`
    concepts). The false discovery rate among one class's concepts is at most `level`.

    For a stored model, `model` is its name. `head` is "full", "explicit" or "implicit"; `bank` is "model" or "probes",
    or give `phrases`. It is tested on the test rows of `dataset`, by default its own, and the result is stored.
    Rows of subjects that it learned from are left out, unless `other_subjects` says that only their ids are the same.

    For any other predictor, `model` is a callable from `embeddings` [rows, features] to class scores, or those scores.
    Concept scores come from `bank`, a [features, concepts] matrix or a callable, or are given as `scores`. Rows must be
    independent, and unseen by the predictor and the bank. `image` is a row number or an embedding.
    """

def delete_dataset(
    dataset: str,
    *,
    workspace: str | os.PathLike[str] | None = None,
    dry_run: bool = False,
    force: bool = False,
    with_models: bool = False,
) -> Deleted:
    """Delete NAME@N, or every version of NAME, with its sweeps. Models that trained on it need `with_models`."""

def delete_model(
    model: str, *, workspace: str | os.PathLike[str] | None = None, dry_run: bool = False, force: bool = False
) -> Deleted:
    """Delete NAME@N, or every version of NAME. Production is refused; without `force`, so is its fallback."""

def doctor(*, workspace: str | os.PathLike[str] | None = None, address: str | None = None) -> list[Check]:
    """Check this machine or, with `address`, every running node of a cluster. A check with a `fix` has failed."""

def erase(
    dataset: str, *, workspace: str | os.PathLike[str] | None = None, dry_run: bool = False, subject: str
) -> ErasureReport:
    """Remove one subject from every version of a dataset, and from all that was made of it. It cannot be undone."""

def evaluate(
    model: str,
    *,
    workspace: str | os.PathLike[str] | None = None,
    split: str = "test",
    folds: int | None = None,
    folds_by: str | None = None,
    dataset: str | None = None,
    other_subjects: bool = False,
) -> Evaluation:
    """Score a model on a split of its own dataset, or of another whose classes and concepts have the same names.

    Rows of another dataset that share an image or a subject's id with what the model learned from are left out.
    `other_subjects` says that the same ids name other subjects there.

    With `folds`, train its settings afresh in that many, and score every row of its dataset once. No model is stored.
    `folds_by` does so with one fold for each value of a metadata column.
    """

def export_model(
    model: str,
    file: str | os.PathLike[str],
    *,
    workspace: str | os.PathLike[str] | None = None,
    intended_use: str | None = None,
) -> ExportedModel:
    """Write a model as one file: `.onnx`, or a `.zip` archive for `import_model`. `intended_use` goes in its card."""

def export_reviews(
    model: str, output: PathLike, *, workspace: str | os.PathLike[str] | None = None, images: bool = True
) -> Exported:
    """Write a row per review to a .csv or .parquet file, and the images to a folder beside it."""

def import_dataset(
    tables: Tables,
    *,
    workspace: str | os.PathLike[str] | None = None,
    format: str | None = None,
    plan: str | os.PathLike[str] | None = None,
    write_plan: str | os.PathLike[str] | None = None,
    images: str | os.PathLike[str] | None = None,
    features: Any = None,
    image_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    subject_column: str | None = None,
    concepts: str | Sequence[str] | None = None,
    classes: str | Sequence[str] | None = None,
    inputs: str | Sequence[str] | None = None,
    metadata: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    class_concepts: str | os.PathLike[str] | None = None,
    label_map: Mapping[Any, Any] | str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    split_files: Mapping[str, str | os.PathLike[str]]
    | str
    | os.PathLike[str]
    | Sequence[str | os.PathLike[str]]
    | None = None,
    val_share: float = 0.15,
    test_share: float = 0.15,
    test_only: bool = False,
    split_seed: int = 0,
    blank: str | None = None,
    unknown: str | Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    marks: str | os.PathLike[str] | None = None,
    mask_column: str | None = None,
    phrases: str | os.PathLike[str] | Sequence[str] | None = None,
    phrase_model: str | None = None,
    skip_bad_rows: bool = False,
    without_reviews: bool = False,
    name: str,
    dry_run: bool = False,
) -> ImportResult:
    """Check one or several tables and their images, and store them as the next version of the dataset `name`.

    Everything is checked before the first write. Columns that are not named are guessed, where that is safe.

    `tables` are CSV, TSV, xlsx or Parquet files, DataFrames or Arrow tables; with `format`, the download's folder;
    with `classes`, also a folder of images. Rows without a label are kept, and wait for `review_queue`.
    `features` may be an array or a tensor, and `phrases` a list. `label_map` may map old labels to new ones, where
    None drops the class, and `split_files` may map splits to files.
    """

def import_model(
    file: str | os.PathLike[str], *, workspace: str | os.PathLike[str] | None = None, name: str | None = None
) -> ImportedModel:
    """Store the model of an archive as the next version of `name`, by default of the name that it had."""

def list_answers(
    model: str, *, workspace: str | os.PathLike[str] | None = None, output: str | os.PathLike[str] | None = None
) -> list[CellAnswer]:
    """The answers to audits and to questions about added concepts, oldest first. `delete_reviews` takes their ids."""

def list_reviews(
    model: str | None = None, *, workspace: str | os.PathLike[str] | None = None, conflicts: bool = False
) -> list[ListedReview]:
    """The reviews of all versions of a model, or of every model, oldest first. With `conflicts`, only those."""

def list_worklists(
    model: str, *, workspace: str | os.PathLike[str] | None = None, reviewer: str | None = None
) -> list[WorklistSummary]:
    """In a list that everyone reads in full, `done` counts the reviews of `reviewer`, if one is given."""

def merge_reviews(
    model: str, *, workspace: str | os.PathLike[str] | None = None, dataset: str | None = None, dry_run: bool = False
) -> Merged:
    """Make a new version of the dataset that the model was trained on, or of `dataset`, with its reviews in training.

    A review of a validation or test image or case is left out, and so are reviews that conflict.
    A row that waited for its label gets it in its own split: if that is held out, only from a blind reading.
    Answers to audits and about added concepts are written into their rows; into a test row, only blind ones.
    """

def predict_files(
    model: str,
    images: PathLike | Sequence[PathLike],
    *,
    workspace: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    inputs: Mapping[str, Any] | None = None,
    image_column: str | Sequence[str] | None = None,
    image_folder: str | os.PathLike[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    regions: bool = False,
    overlays: str | os.PathLike[str] | None = None,
    marks: Mapping[str, Any] | None = None,
) -> Iterator[FileResult]:
    """Yield a result for each image file, each image in or below a folder, or each row of a table.

    A table names the images, and may hold inputs and concepts that are known already. It is an error if no image can
    be read. With `output`, a .csv, .xlsx or .parquet file, the results are also written there once the last has been
    yielded, with the table's own columns.
    """

def promote(
    model: str,
    *,
    workspace: str | os.PathLike[str] | None = None,
    force: bool = False,
    min_recall: Mapping[str, float] | None = None,
) -> Production:
    """Make NAME@N production, if it passes the checks on validation rows or `force` overrules them."""

def review_queue(
    model: str,
    images: PathLike | Sequence[PathLike] | None = None,
    *,
    workspace: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    inputs: Mapping[str, Any] | None = None,
    image_column: str | Sequence[str] | None = None,
    image_folder: str | os.PathLike[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    sheet: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    top: int | None = None,
    copy_to: str | os.PathLike[str] | None = None,
    worklist: str | None = None,
    everyone_reads_all: bool = False,
    blind: bool = False,
    sample: int | None = None,
    backbone: str | None = None,
) -> Queue:
    """Rank image files, and those in or below folders, or those of a table, by how much a review would help.

    With `worklist`, and only then, the workspace keeps the images, as a list of that name for the page.
    It keeps their inputs too, and no other column of a table. With `sample`, they are drawn at random and not ranked.

    Without `images` it takes the dataset's rows that have no label. Before there is a model, `model` names the dataset,
    varied images come first, and the list is blind. A blind list also draws its share of the held-out rows, at random.
    """

def run(
    tables: Tables,
    *,
    on_step: Callable[[Step], object] = ...,
    format: str | None = None,
    plan: str | os.PathLike[str] | None = None,
    write_plan: str | os.PathLike[str] | None = None,
    images: str | os.PathLike[str] | None = None,
    features: Any = None,
    image_column: str | Sequence[str] | None = None,
    label_column: str | None = None,
    split_column: str | None = None,
    subject_column: str | None = None,
    concepts: str | Sequence[str] | None = None,
    classes: str | Sequence[str] | None = None,
    inputs: str | Sequence[str] | None = None,
    metadata: str | Sequence[str] | None = None,
    ignore: str | Sequence[str] | None = None,
    categorical: str | Sequence[str] | None = None,
    class_concepts: str | os.PathLike[str] | None = None,
    label_map: Mapping[Any, Any] | str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    split_files: Mapping[str, str | os.PathLike[str]]
    | str
    | os.PathLike[str]
    | Sequence[str | os.PathLike[str]]
    | None = None,
    val_share: float = 0.15,
    test_share: float = 0.15,
    test_only: bool = False,
    split_seed: int = 0,
    blank: str | None = None,
    unknown: str | Sequence[str] | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
    marks: str | os.PathLike[str] | None = None,
    mask_column: str | None = None,
    phrases: str | os.PathLike[str] | Sequence[str] | None = None,
    phrase_model: str | None = None,
    skip_bad_rows: bool = False,
    without_reviews: bool = False,
    workspace: str | os.PathLike[str] | None = None,
    backbone: str | object | list[str | object] | None = None,
    keep_concepts: str | Sequence[str] | float | None = None,
    plain: bool = False,
    address: str | None = None,
    name: str,
    promote: bool = False,
    mlflow: str | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    trials: int | None = None,
    time_budget: float | str | None = None,
    metric: str | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    sizes: Sequence[int] | None = None,
    latency_budget_ms: float | None = None,
    retry_failed: bool = False,
    metrics: str | int | None = None,
    token: str | None = None,
    allow_unauthenticated: bool = False,
    host: str = "127.0.0.1",
    port: int | None = None,
    exit: bool = False,
    force: bool = False,
    **settings: Any,
) -> RunResult:
    """Import, sweep, evaluate, promote and serve. The same call again skips what is done.

    It takes the options of `import_dataset` and of `sweep`. `on_step` is given each step's result as it comes.
    """

def set_thresholds(
    model: str,
    *,
    workspace: str | os.PathLike[str] | None = None,
    min_recall: Mapping[str, float] | None = None,
    recall_confidence: float | None = None,
    error_level: float | None = None,
    prevalence: Mapping[str, float] | None = None,
    promote: bool = False,
) -> TrainResult:
    """Store the model again with other requirements, without training. One that is not given stays; 0 lifts it."""

def settle_review(model: str, id: str, *, workspace: str | os.PathLike[str] | None = None, reviewer: str) -> Review:
    """Rule that this review is right wherever others of its image contradict it. They stay, but are overruled.

    Gives the settlement, which is a review by `reviewer`. Deleting it reopens the disagreement.
    """

def shadow(
    model: str, *, workspace: str | os.PathLike[str] | None = None, share: float = 0.25, stop: bool = False
) -> Shadowed:
    """Have services try NAME@N on that share of production's images, answering nobody, until the next release."""

def similar_cases(
    model: str,
    image: ImageLike,
    *,
    workspace: str | os.PathLike[str] | None = None,
    label: str | None = None,
    concept: str | None = None,
    count: int = 4,
) -> SimilarCases:
    """The training images that look most like `image`, with the dataset's labels and concepts.

    Each list has one image of a subject, and never the file itself. Validation and test rows are not searched.
    """

def start_service(
    *names: str | Iterable[str],
    workspace: str | os.PathLike[str] | None = None,
    token: str | None = None,
    allow_unauthenticated: bool = False,
    host: str = "127.0.0.1",
    user_header: str | None = None,
    min_replicas: int = 1,
    max_replicas: int | None = None,
    cpus: float | None = None,
    gpus: float | None = None,
    threads: int | None = None,
    target_requests: float = 8,
    upscale_delay_s: float = 10,
    downscale_delay_s: float = 300,
    max_batch_size: int | None = None,
    max_queued_images: int = 64,
    max_body_mb: float = 64,
    access_log: bool = True,
    port: int = 8000,
    address: str | None = None,
) -> Service:
    """Serve the production versions of these models, or of all, and return once a prediction would work.

    A dataset whose rows wait for labels is served for reviews alone, until a model of its name is promoted.
    """

def sweep(
    dataset: str,
    *,
    workspace: str | os.PathLike[str] | None = None,
    backbone: str | object | list[str | object] | None = None,
    keep_concepts: str | Sequence[str] | float | None = None,
    plain: bool = False,
    address: str | None = None,
    name: str | None = None,
    promote: bool = False,
    mlflow: str | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    trials: int | None = None,
    time_budget: float | str | None = None,
    metric: str | None = None,
    seed: int | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    sizes: Sequence[int] | None = None,
    latency_budget_ms: float | None = None,
    retry_failed: bool = False,
    metrics: str | int | None = None,
    **settings: Any,
) -> SweepOutcome:
    """Search for the best settings, and store the winner. The same call again resumes or extends the sweep.

    `config` may be a mapping with a sweep file's keys, and `backbone` a module, or a list to choose from.
    `settings` are training settings such as `method`, `finetune` and `min_recall`, which are then fixed, not searched.

    The winner inherits production's requirements, as in `train`.
    """

def train(
    dataset: str,
    *,
    workspace: str | os.PathLike[str] | None = None,
    backbone: str | object | None = None,
    keep_concepts: str | Sequence[str] | float | None = None,
    plain: bool = False,
    address: str | None = None,
    name: str | None = None,
    promote: bool = False,
    mlflow: str | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    config: str | os.PathLike[str] | None = None,
    workers: int = 1,
    **settings: Any,
) -> TrainResult:
    """Train and store one model.

    `settings` are training settings such as `method`, `alpha`, `beta` and `seed`; they override those in the YAML file
    `config`. With `plain`, the ones not given follow the paper's method. `backbone` may be a module.

    Production's `min_recall`, `recall_confidence` and `error_level` are inherited unless they are given; 0 lifts one.
    """

def write_report(
    model: str,
    *,
    workspace: str | os.PathLike[str] | None = None,
    split: str = "test",
    folds: int | None = None,
    folds_by: str | None = None,
    output: str | os.PathLike[str] | None = None,
    card: bool = False,
    intended_use: str | None = None,
    seeds: int = 3,
    pictures: bool = False,
    experiments: str | None = None,
    config: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    retry_failed: bool = False,
    address: str | None = None,
) -> ReportResult:
    """Write one self-contained HTML file about a model, with all that is stored about it and its dataset.

    `model` is NAME@N, or NAME for production, or for the newest version while none is in production. Without
    `pictures` the file holds no image. An `output` that ends in .md gets the model card.
    """
