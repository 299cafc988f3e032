"""`dcbm train`: one model, without Ray."""

import os
import secrets
import time
from dataclasses import asdict, dataclass, replace
from typing import Any

from torch import nn

from dcbm.api import models
from dcbm.backbones.own import backbone_name
from dcbm.method.config import TrainConfig
from dcbm.method.fitted import Choices
from dcbm.models.bundles import Bundle, default_model_name, save_bundle
from dcbm.models.summary import Summary
from dcbm.store.versions import check_name, parse_reference
from dcbm.store.workspace import Workspace, open_workspace
from dcbm.training.checkpoints import Rung
from dcbm.training.fit import fit
from dcbm.training.settings import read_yaml, train_config
from dcbm.training.tasks import KeptConcepts, Task, prepare_task, training_on
from dcbm.training.tracking import Track, TrackedRun, Trackers


@dataclass(frozen=True)
class TrainResult:
    model: str
    dataset: str
    config: dict[str, Any]
    choices: Choices
    summary: Summary
    promoted: bool

    @classmethod
    def of(cls, bundle: Bundle, promoted: bool) -> "TrainResult":
        manifest = bundle.manifest
        return cls(bundle.reference, manifest.dataset, manifest.config, manifest.choices, manifest.summary, promoted)


def train(
    dataset: str,
    *,
    name: str | None = None,
    backbone: str | nn.Module | None = None,
    keep_concepts: KeptConcepts = None,
    config: str | os.PathLike[str] | None = None,
    plain: bool = False,
    promote: bool = False,
    mlflow: str | None = None,
    tensorboard: str | os.PathLike[str] | None = None,
    workspace: Workspace = None,
    **settings: Any,
) -> TrainResult:
    """Train and store one model.

    `settings` are training settings such as `method`, `alpha`, `beta` and `seed`; they override those in the YAML file
    `config`. With `plain`, the ones not given follow the paper's method. Each epoch's validation scores go to the
    `mlflow` server and the `tensorboard` folder, if those are given.
    """
    store = open_workspace(workspace)
    given = {key: value for key, value in settings.items() if value is not None}
    chosen = train_config((read_yaml(config) if config else {}) | given, plain=plain)
    name = check_name(name or default_model_name(parse_reference(dataset)[0], chosen.method))
    trackers = Trackers(mlflow, tensorboard)
    with training_on(store, dataset, "training"):
        task = prepare_task(store, dataset, backbone_name(store, backbone), keep_concepts, config=chosen)
        with trackers.open(name) as track:
            bundle = (
                _tracked(name, task, chosen, track) if track else save_bundle(name, task, chosen, fit(task, chosen))
            )
    if promote:
        models.promote(bundle.reference, workspace=workspace)
    return TrainResult.of(bundle, promote)


def _tracked(name: str, task: Task, config: TrainConfig, track: Track) -> Bundle:
    params = {"dataset": task.dataset.reference, "backbone": task.backbone.name, **asdict(config)}
    key = f"train-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    run = TrackedRun(key, key, params)

    def on_epoch(rung: Rung) -> None:
        nonlocal run
        track(run := replace(run, history=[*run.history, rung]))

    try:
        bundle = save_bundle(name, task, config, fit(task, config, on_epoch))
    except BaseException:
        track(replace(run, state="failed"))
        raise
    track(replace(run, state="complete", model=bundle.reference))
    return bundle
