"""`dcbm sweep`."""

import logging
from dataclasses import replace
from typing import Any

from dcbm.api import models
from dcbm.backbones.own import backbone_name
from dcbm.cluster import ray_session
from dcbm.data.dataset import load_dataset
from dcbm.data.subsets import keep_concepts as select_concepts
from dcbm.models.bundles import default_model_name
from dcbm.models.inheritance import inherit
from dcbm.options.base import takes_options
from dcbm.options.training import SweepOptions, TrainingOptions
from dcbm.store.base import Store
from dcbm.store.versions import check_name
from dcbm.store.workspace import open_workspace
from dcbm.training.tasks import check_trainable, too_few_cases, training_on
from dcbm.training.tracking import Trackers
from dcbm.tune.definition import Selection, SweepDefinition
from dcbm.tune.driver import prepare_on_cluster, run_sweeps
from dcbm.tune.files import load_definition
from dcbm.tune.metrics import exported
from dcbm.tune.records import SizeStanding, SweepResult
from dcbm.tune.results import save_result, storing_model
from dcbm.tune.sizes import best_size, timed_sizes
from dcbm.tune.sweep import Sweep
from dcbm.tune.tracking import tracked

logger = logging.getLogger(__name__)


class SweepOutcome(SweepResult):
    """Its `table` and `study` are whole paths or URIs."""

    promoted: bool = False


@takes_options
def sweep(dataset: str, *, options: SweepOptions) -> SweepOutcome:
    """Search for the best settings, and store the winner. The same call again resumes or extends the sweep.

    `config` may be a mapping with a sweep file's keys, and `backbone` a module. `settings` are training settings such
    as `method`, `finetune`, `refit` and `min_recall`, which are then fixed rather than searched.

    The winner inherits production's requirements, as in `train`.
    """
    store = open_workspace(options.workspace)
    definition = load_definition(options.config, **sweep_keys(store, options), selection=options.part(Selection))
    loaded = load_dataset(store, dataset)
    definition = definition.for_label(loaded.ordered)
    check_trainable(select_concepts(loaded, options.keep_concepts), definition.base)
    name = check_name(options.name or default_model_name(loaded.name, definition.base.method))
    inherited = inherit(store, name, loaded, definition.base, definition.train)
    if definition.trials and definition.wanted_trials < definition.trials:
        logger.info("No configuration is trained twice, and the search space holds only %d.", definition.wanted_trials)
    trackers = Trackers(options.mlflow, options.tensorboard)

    with exported(options.metrics) as searches, training_on(store, dataset, "a sweep"):
        timed = timed_sizes(store, loaded.rendering, definition)
        fitting = [each for each in timed if each.within_budget]
        with ray_session(options.address):
            for backbone in [each.backbone for each in fitting] or [None]:
                own = definition.model_copy(update={"backbone": backbone})
                searches.append(Sweep(prepare_on_cluster(store, loaded.reference, own, options.keep_concepts), own))
                if options.retry_failed:
                    searches[-1].ledger.forget_failures()
                searches[-1].ledger.announce()
            search = searches[0]
            if len(searches) > 1:
                run_sweeps(searches)
                search = searches[fitting.index(best_size(_scored(fitting, searches), definition.selection))]
            with trackers.open(name) as track, tracked(search, track):
                run_sweeps([search], replace(storing_model(search, name), requirements=inherited))
            _scored(fitting, searches)
            result = save_result(search, timed)

    final = replace(search.definition.config(search.ledger.plans[result.winner]), **inherited)
    for warning in [*(too_few_cases(loaded, final) if inherited else ()), *result.warnings]:
        logger.warning("%s", warning)
    if options.promote:
        models.promote(result.model, workspace=options.workspace)
    places = {"table": f"{store.uri}/{result.table}", "study": f"{store.uri}/{result.study}"}
    return SweepOutcome(**dict(result) | places, promoted=options.promote)


def sweep_keys(store: Store, options: TrainingOptions) -> dict[str, Any]:
    """The options that override keys of a sweep's file."""
    return options.part(SweepDefinition) | {
        "backbone": backbone_name(store, options.backbone),
        "plain": options.plain or None,  # without the flag, the file decides
        "train": options.settings,
    }


def _scored(sizes: list[SizeStanding], searches: list[Sweep]) -> list[SizeStanding]:
    for size, search in zip(sizes, searches, strict=False):  # a dataset of features has no size
        size.sweep, size.scores = search.id, search.standings[0].scores
    return sizes
