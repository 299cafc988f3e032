"""`dcbm train`: one model, without Ray."""

import os
from dataclasses import dataclass
from typing import Any

from torch import nn

from dcbm.api import models
from dcbm.backbones.own import backbone_name
from dcbm.method.fitted import Choices
from dcbm.models.bundles import Bundle, default_model_name, save_bundle
from dcbm.models.summary import Summary
from dcbm.store.versions import check_name, parse_reference
from dcbm.store.workspace import Workspace, open_workspace
from dcbm.training.fit import fit
from dcbm.training.settings import read_yaml, train_config
from dcbm.training.tasks import KeptConcepts, prepare_task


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
    workspace: Workspace = None,
    **settings: Any,
) -> TrainResult:
    """Train and store one model.

    `settings` are training settings such as `method`, `alpha`, `beta` and `seed`; they override those in the YAML file
    `config`. With `plain`, the ones not given follow the paper's method.
    """
    store = open_workspace(workspace)
    given = {key: value for key, value in settings.items() if value is not None}
    chosen = train_config((read_yaml(config) if config else {}) | given, plain=plain)
    name = check_name(name or default_model_name(parse_reference(dataset)[0], chosen.method))
    task = prepare_task(store, dataset, backbone_name(store, backbone), keep_concepts, config=chosen)
    bundle = save_bundle(name, task, chosen, fit(task, chosen))
    if promote:
        models.promote(bundle.reference, workspace=workspace)
    return TrainResult.of(bundle, promote)
