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
from dcbm.tune.driver import prepare_sweep, run_sweeps
from dcbm.tune.encoders import Race
from dcbm.tune.files import load_definition
from dcbm.tune.metrics import exported
from dcbm.tune.records import SweepResult
from dcbm.tune.results import save_result, storing_model
from dcbm.tune.tracking import tracked

logger = logging.getLogger(__name__)


class SweepOutcome(SweepResult):
    """Its `table` and `study` are whole paths or URIs."""

    promoted: bool = False


@takes_options
def sweep(dataset: str, *, options: SweepOptions) -> SweepOutcome:
    """Search for the best settings, and store the winner. The same call again resumes or extends the sweep.

    `config` may be a mapping with a sweep file's keys, and `backbone` a module, or a list to choose from.
    `settings` are training settings such as `method`, `finetune` and `min_recall`, which are then fixed, not searched.

    The winner inherits production's requirements, as in `train`.
    """
    store = open_workspace(options.workspace)
    definition = load_definition(options.config, **sweep_keys(store, options), selection=options.part(Selection))
    loaded = load_dataset(store, dataset)
    definition = definition.for_label(loaded.ordered)
    check_trainable(kept := select_concepts(loaded, options.keep_concepts), definition.base)
    name = check_name(options.name or default_model_name(loaded.name, definition.base.method))
    inherited = inherit(store, name, loaded, definition.base, definition.train)
    if definition.trials and definition.wanted_trials < definition.trials:
        logger.info("No configuration is trained twice, and the search space holds only %d.", definition.wanted_trials)
    trackers = Trackers(options.mlflow, options.tensorboard)

    with exported(options.metrics) as searches, training_on(store, dataset, "a sweep"):
        race = Race(store, kept, definition)
        with ray_session(options.address):
            searches.append(search := prepare_sweep(store, loaded.reference, definition, race, options.keep_concepts))
            if options.retry_failed:
                search.ledger.forget_failures()
            search.ledger.announce()
            with trackers.open(name) as track, tracked(search, track):
                run_sweeps([search], replace(storing_model(search, name), requirements=inherited))
            result = save_result(search, race.standings)

    final = replace(search.definition.config(search.ledger.plans[result.winner]), **inherited)
    for warning in [*(too_few_cases(loaded, final) if inherited else ()), *result.warnings]:
        logger.warning("%s", warning)
    if options.promote:
        models.promote(result.model, workspace=options.workspace)
    places = {"table": f"{store.uri}/{result.table}", "study": f"{store.uri}/{result.study}"}
    return SweepOutcome(**dict(result) | places, promoted=options.promote)


def sweep_keys(store: Store, options: TrainingOptions) -> dict[str, Any]:
    """The options that override keys of a sweep's file."""
    given = options.backbone if isinstance(options.backbone, list | tuple) else [options.backbone]
    return options.part(SweepDefinition) | {
        "backbone": [backbone_name(store, backbone) for backbone in given if backbone is not None] or None,
        "plain": options.plain or None,  # without the flag, the file decides
        "train": options.settings,
    }
