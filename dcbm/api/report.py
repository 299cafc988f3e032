"""`dcbm report`."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from dcbm.api.compare import check_testable
from dcbm.backbones.features import feature_source
from dcbm.cluster import ray_session
from dcbm.data.dataset import load_dataset
from dcbm.errors import DCBMError
from dcbm.evaluation.directions import directions
from dcbm.evaluation.runs import check_folds, evaluate_bundle
from dcbm.models.bundles import Bundle, read_bundle
from dcbm.models.registry import production_version
from dcbm.options.base import takes_options
from dcbm.options.evaluation import ReportOptions
from dcbm.report.card import render_card
from dcbm.report.page import render_report
from dcbm.research.paper.spaces import Recipe
from dcbm.store.base import Store
from dcbm.store.versions import VersionIndex, parse_reference
from dcbm.store.workspace import open_workspace
from dcbm.training.tasks import Task, check_trainable, training_on

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReportResult:
    path: str
    model: str
    sections: list[str]

    def __fspath__(self) -> str:
        return self.path


@takes_options
def write_report(model: str, *, options: ReportOptions) -> ReportResult:
    """Write one self-contained HTML file about a model, with all that is stored about it and its dataset.

    `model` is NAME@N, or NAME for production, or for the newest version while none is in production. Without
    `pictures` the file holds no image. An `output` that ends in .md gets the model card.
    """
    store, card = open_workspace(options.workspace), options.writes_card
    check_folds(options.folds, options.split, folds_by=options.folds_by)
    recipe = Recipe(options.experiments, options.config) if options.experiments else None
    bundle = _find(store, model)
    path = _destination(options.output, f"{bundle.name}-{bundle.version}-{'card.md' if card else 'report.html'}")
    evaluation = evaluate_bundle(store, bundle, options.split, folds=options.folds, folds_by=options.folds_by)
    if recipe:
        _run_experiments(store, bundle, recipe, options.address, options.retry_failed)
    if card:
        text, sections = render_card(store, bundle, evaluation, options.intended_use)
    else:
        pushes = directions(store, bundle, options.seeds) if bundle.model.decides_by_concepts else None
        text, sections = render_report(store, bundle, evaluation, pushes, options.pictures, options.intended_use)
    try:
        path.write_text(text, "utf-8")
    except OSError as error:
        raise DCBMError(f"Cannot write {path}: {error.strerror}. Choose another --output.") from error
    return ReportResult(str(path), bundle.reference, sections)


def _find(store: Store, reference: str) -> Bundle:
    name, version = parse_reference(reference)
    newest = VersionIndex(store, "model").find(name, version)
    if version is None and (version := production_version(store, name)) is None:
        logger.info("No version of %s is in production, so this is about the newest, %s@%d.", name, name, newest)
    return read_bundle(store, name, version or newest)


def _destination(output: str | os.PathLike[str] | None, usual_name: str) -> Path:
    """Checked first, because experiments can take hours."""
    path = Path(output or ".").expanduser().absolute()
    if path.is_dir():
        path /= usual_name
    if not (path.parent.is_dir() and os.access(path if path.exists() else path.parent, os.W_OK)):
        raise DCBMError(f"Cannot write {output or path}: its folder is missing or read-only. Choose another --output.")
    return path


def _run_experiments(store: Store, bundle: Bundle, recipe: Recipe, address: str | None, retry_failed: bool) -> None:
    dataset, backbone = load_dataset(store, bundle.manifest.dataset), bundle.manifest.base_backbone
    check_trainable(dataset, recipe.shared.base)
    check_testable(dataset)
    with training_on(store, dataset.reference, "experiments"), ray_session(address):
        from dcbm.cluster.storage import check_shared
        from dcbm.research.paper.runs import run_experiments
        from dcbm.tune.driver import prepare_on_cluster

        if recipe.shared.backbone:
            task = prepare_on_cluster(store, dataset.reference, recipe.shared)
        else:  # by its record, because the folder that it came from may be gone
            check_shared(store)
            task = Task(store, dataset, backbone, feature_source(store, backbone, dataset.images))
        run_experiments(task, recipe, retry_failed=retry_failed)
