"""`dcbm train`: one model. Only a fine-tuning on several workers needs Ray."""

import logging
import secrets
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

from dcbm.api import models
from dcbm.backbones.features import Map
from dcbm.backbones.own import backbone_name
from dcbm.cluster import parallel_map, ray_session
from dcbm.cluster.fine_tuning import fine_tune, worker_resources
from dcbm.cluster.storage import check_shared
from dcbm.common.yaml_files import read_mapping
from dcbm.data.dataset import load_dataset
from dcbm.errors import DCBMError
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import best_device, device_name
from dcbm.method.families import AnyChoices
from dcbm.models.bundles import Bundle, default_model_name, load_bundle, save_bundle
from dcbm.models.inheritance import inherit
from dcbm.models.summary import Summary
from dcbm.options.base import takes_options
from dcbm.options.training import TrainOptions
from dcbm.store.base import Store
from dcbm.store.versions import check_name, parse_reference
from dcbm.store.workspace import open_workspace
from dcbm.training.checkpoints import Rung
from dcbm.training.fit import fit
from dcbm.training.settings import train_config
from dcbm.training.tasks import Task, prepare_task, training_on
from dcbm.training.tracking import Track, TrackedRun, Trackers

logger = logging.getLogger(__name__)

OnEpoch = Callable[[Rung], None] | None


@dataclass(frozen=True)
class TrainResult:
    model: str
    dataset: str
    config: dict[str, Any]
    choices: AnyChoices
    summary: Summary
    promoted: bool
    reading: str | None  # how it reads its backbone, in words
    inputs: list[str]

    @classmethod
    def of(cls, bundle: Bundle, promoted: bool) -> "TrainResult":
        manifest = bundle.manifest
        details = manifest.dataset, manifest.config, manifest.choices, manifest.summary
        inputs = [own.name for own in manifest.inputs]
        return cls(bundle.reference, *details, promoted, manifest.backbone.reading_in_words, inputs)


@takes_options
def train(dataset: str, *, options: TrainOptions) -> TrainResult:
    """Train and store one model.

    `settings` are training settings such as `method`, `alpha`, `beta` and `seed`; they override those in the YAML file
    `config`. With `plain`, the ones not given follow the paper's method. `backbone` may be a module.

    Production's `min_recall`, `recall_confidence` and `error_level` are inherited unless they are given; 0 lifts one.
    """
    store = open_workspace(options.workspace)
    given = (read_mapping(options.config) if options.config else {}) | options.settings
    chosen = train_config(given, plain=options.plain)
    name = check_name(options.name or default_model_name(parse_reference(dataset)[0], chosen.method))
    trackers = Trackers(options.mlflow, options.tensorboard)
    on_ray = options.workers != 1 or options.address is not None
    if on_ray and not (chosen.finetune and options.workers >= 1):
        raise DCBMError("--workers (1 or more) and --address are for a fine-tuning. Add --finetune, or leave them out.")
    chosen = replace(chosen, **inherit(store, name, load_dataset(store, dataset), chosen, given))
    with training_on(store, dataset, "training"), ray_session(options.address) if on_ray else nullcontext():
        spread = _spread_for(store, options.workers) if on_ray else map
        backbone = backbone_name(store, options.backbone)
        task = prepare_task(store, dataset, backbone, options.keep_concepts, config=chosen, map=spread)

        def store_model(on_epoch: OnEpoch) -> Bundle:
            if on_ray:
                return load_bundle(store, fine_tune(name, task, chosen, options.workers, on_epoch))
            logger.info("Training on %s.", device_name(best_device()))
            return save_bundle(name, task, chosen, fit(task, chosen, on_epoch))

        with trackers.open(name) as track:
            bundle = _tracked(task, chosen, track, store_model) if track else store_model(None)
    if options.promote:
        models.promote(bundle.reference, workspace=options.workspace)
    return TrainResult.of(bundle, options.promote)


def _spread_for(store: Store, workers: int) -> Map:
    need = worker_resources(workers)
    check_shared(store)
    return partial(parallel_map, cpus=need.cpus, gpus=need.gpus)


def _tracked(task: Task, config: TrainConfig, track: Track, store_model: Callable[[OnEpoch], Bundle]) -> Bundle:
    params = {"dataset": task.dataset.reference, "backbone": task.backbone.name, **asdict(config)}
    key = f"train-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    run = TrackedRun(key, key, params)

    def on_epoch(rung: Rung) -> None:
        nonlocal run
        track(run := replace(run, history=[*run.history, rung]))

    try:
        bundle = store_model(on_epoch)
    except BaseException:
        track(replace(run, state="failed"))
        raise
    track(replace(run, state="complete", model=bundle.reference))
    return bundle
