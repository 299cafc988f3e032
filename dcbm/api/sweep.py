"""`dcbm sweep`."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from dcbm.api import models
from dcbm.backbones.own import backbone_name
from dcbm.cluster import ray_session
from dcbm.data.dataset import load_dataset
from dcbm.data.subsets import keep_concepts as select_concepts
from dcbm.models.bundles import default_model_name
from dcbm.models.inheritance import inherit
from dcbm.store.versions import check_name
from dcbm.store.workspace import Workspace, open_workspace
from dcbm.training.tasks import KeptConcepts, check_trainable, too_few_cases, training_on
from dcbm.training.tracking import Trackers
from dcbm.tune.driver import prepare_on_cluster, run_sweeps
from dcbm.tune.files import Config, load_definition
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


def sweep(
    dataset: str,
    *,
    config: Config = None,
    trials: int | None = None,
    backbone: str | nn.Module | None = None,
    keep_concepts: KeptConcepts = None,
    name: str | None = None,
    seed: int | None = None,
    metric: str | None = None,
    seeds: int | None = None,
    folds: int | None = None,
    time_budget: float | str | None = None,
    plain: bool = False,
    retry_failed: bool = False,
    address: str | None = None,
    promote: bool = False,
    mlflow: str | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    sizes: Sequence[int] | None = None,
    latency_budget_ms: float | None = None,
    metrics: str | int | None = None,
    workspace: Workspace = None,
    **settings: Any,
) -> SweepOutcome:
    """Search for the best settings, and store the winner. The same call again resumes or extends the sweep.

    `config` is a YAML file, or a mapping with its keys; the other options override it. `settings` are training settings
    such as `method`, `finetune`, `refit` and `min_recall`, which are then fixed rather than searched. Each trial goes
    to the `mlflow` server and the `tensorboard` folder, if those are given. `sizes` are input sizes to weigh against
    their latency. `metrics` is a port, or HOST:PORT, on which Prometheus can follow the sweep.

    The winner inherits production's requirements, as in `train`.
    """
    store = open_workspace(workspace)
    definition = load_definition(
        config,
        trials=trials,
        backbone=backbone_name(store, backbone),
        sizes=None if sizes is None else list(sizes),
        latency_budget_ms=latency_budget_ms,
        seed=seed,
        time_budget=time_budget,
        plain=plain or None,
        selection={"metric": metric, "seeds": seeds, "folds": folds},
        train=settings,
    )
    loaded = load_dataset(store, dataset)
    check_trainable(select_concepts(loaded, keep_concepts), definition.base)
    name = check_name(name or default_model_name(loaded.name, definition.base.method))
    inherited = inherit(store, name, loaded, definition.base, definition.train)
    if definition.trials and definition.wanted_trials < definition.trials:
        logger.info("No configuration is trained twice, and the search space holds only %d.", definition.wanted_trials)
    trackers = Trackers(mlflow, tensorboard)

    with exported(metrics) as searches, training_on(store, dataset, "a sweep"):
        timed = timed_sizes(store, loaded.rendering, definition)
        fitting = [each for each in timed if each.within_budget]
        with ray_session(address):
            for backbone in [each.backbone for each in fitting] or [None]:
                own = definition.model_copy(update={"backbone": backbone})
                searches.append(Sweep(prepare_on_cluster(store, loaded.reference, own, keep_concepts), own))
                if retry_failed:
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
    if promote:
        models.promote(result.model, workspace=workspace)
    places = {"table": f"{store.uri}/{result.table}", "study": f"{store.uri}/{result.study}"}
    return SweepOutcome(**dict(result) | places, promoted=promote)


def _scored(sizes: list[SizeStanding], searches: list[Sweep]) -> list[SizeStanding]:
    for size, search in zip(sizes, searches, strict=False):  # a dataset of features has no size
        size.sweep, size.scores = search.id, search.standings[0].scores
    return sizes
