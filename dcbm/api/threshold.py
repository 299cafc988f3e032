"""`dcbm threshold`: another operating point for a trained model, as a new version."""

import logging
from dataclasses import replace

import torch

from dcbm.api import models
from dcbm.api.train import TrainResult
from dcbm.data.holdout import judging_rows, together
from dcbm.errors import DCBMError
from dcbm.method.core.decisions import set_decisions
from dcbm.method.families import family_of
from dcbm.models.bundles import load_bundle, read_manifest, save_bundle
from dcbm.models.samples import rows_for, task_of
from dcbm.options.base import takes_options
from dcbm.options.training import ThresholdOptions
from dcbm.store.workspace import open_workspace
from dcbm.training.requirements import check_recalls, recalled_class, shortfalls
from dcbm.training.run import Finished
from dcbm.training.settings import typed
from dcbm.training.tasks import training_on

logger = logging.getLogger(__name__)


@takes_options
def set_thresholds(model: str, *, options: ThresholdOptions) -> TrainResult:
    """Store the model again with other requirements, without training. One that is not given stays; 0 lifts it."""
    changes = options.min_recall, options.recall_confidence, options.error_level, options.prevalence
    if all(change is None for change in changes):
        raise DCBMError("Say what to change: --min-recall CLASS=RECALL, --confidence, --error-level or --prevalence.")
    store = open_workspace(options.workspace)
    bundle = load_bundle(store, model)
    manifest, before = bundle.manifest, bundle.manifest.train_config
    for name in options.min_recall or ():
        recalled_class(name, manifest.classes, manifest.ordered)
    if before.refit:
        raise DCBMError(
            f"{bundle.reference} trained on all its rows, so none can set a threshold. Train without refit."
        )
    recalls = {
        name: recall
        for name, recall in {**before.min_recall, **typed("min_recall", options.min_recall or {})}.items()
        if recall
    }
    if (recall_confidence := options.recall_confidence) is None:
        recall_confidence = before.recall_confidence if recalls else 0.0
    shares = {**before.prevalence, **typed("prevalence", options.prevalence or {})}
    config = replace(
        before,
        min_recall=recalls,
        recall_confidence=typed("recall_confidence", recall_confidence),
        error_level=before.error_level if options.error_level is None else typed("error_level", options.error_level),
        prevalence={name: share for name, share in shares.items() if share},
    )
    family_of(config)

    with training_on(store, manifest.dataset, "a change of thresholds"):
        if read_manifest(store, bundle.name, bundle.version) != manifest:
            raise DCBMError(f"An erasure changed {bundle.reference} meanwhile. Run the same command again.")
        task = task_of(store, manifest, manifest.backbone)
        judging = judging_rows(task.dataset, bool(manifest.held_out))
        val = rows_for(store, manifest, task.dataset, judging)
        check_recalls(config, task.dataset, judging)
        for shortfall in shortfalls(config, task.dataset, judging):
            logger.warning("%s", shortfall)
        data = replace(task.problem(), val=val, val_subjects=torch.from_numpy(together(task.dataset)[judging]))
        data = replace(data, train=val) if manifest.held_out and not data.is_local else data
        set_decisions(bundle.model, data, replace(config, balance_classes=manifest.balances_by_thresholds))
        moved = save_bundle(
            bundle.name,
            replace(task, backbone=manifest.base_backbone),
            config,
            Finished(bundle.model, manifest.backbone, data),
            sweep=manifest.sweep,
            based_on=manifest.based_on or bundle.reference,
            erasures=manifest.erasures,
            outdated=manifest.outdated,
        )
    if options.promote:
        models.promote(moved.reference, workspace=options.workspace)
    return TrainResult.of(moved, options.promote)
