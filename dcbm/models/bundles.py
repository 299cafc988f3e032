"""A stored model version: a manifest and its weights, both checksummed."""

from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import safetensors.torch
from safetensors import SafetensorError

from dcbm.answers import Gap
from dcbm.backbones.backbone import BackboneRecord
from dcbm.data.concepts import Concept
from dcbm.data.holdout import judging_rows
from dcbm.errors import DamagedError
from dcbm.method.config import DEFAULT_METHOD, TrainConfig
from dcbm.method.fitted import Choices, FittedModel
from dcbm.models.gaps import find_gaps
from dcbm.models.held_out import HeldOut
from dcbm.models.summary import Summary, summarise
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import Record, append_record, digest, now, read_record, write_record
from dcbm.store.versions import ELSEWHERE, VersionIndex
from dcbm.training.run import Finished
from dcbm.training.tasks import Task, groups_of


class ModelManifest(Record):
    FORMAT = "dcbm.model"
    FORMAT_VERSION = 2  # version 1 had only heads that read logits, and none of the fields with a default

    dataset: str  # NAME@N
    classes: list[str]
    concepts: list[Concept]
    backbone: BackboneRecord
    base_backbone: BackboneRecord  # before any fine-tuning
    config: dict[str, Any]
    choices: Choices
    weights: str
    summary: Summary
    sweep: str | None  # the sweep that found it
    created: str
    held_out: str | None = None  # the key of a cross-fitted model's out-of-fold answers
    gaps: list[Gap] | None = None
    based_on: str | None = None  # NAME@N, which was trained; this version only has other thresholds
    card: str | None = None  # the key of the card that it came with, if it came in an archive
    erasure: int = 0  # the last of the workspace's erasures that changed it

    @property
    def train_config(self) -> TrainConfig:
        return TrainConfig.from_record(self.config)

    @property
    def imported(self) -> bool:
        """Then its dataset is not in this workspace."""
        return self.dataset.endswith(ELSEWHERE)

    @property
    def learnt_splits(self) -> tuple[str, ...]:
        return ("train", "val") if self.held_out or self.config["refit"] else ("train",)

    @property
    def checksum(self) -> str:
        """Of what decides the model's answers."""
        return digest([self.weights, self.backbone.weights, self.classes, [concept.name for concept in self.concepts]])


@dataclass(frozen=True)
class Bundle:
    name: str
    version: int
    manifest: ModelManifest
    model: FittedModel

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.version}"


def default_model_name(dataset: str, method: str) -> str:
    return dataset if method == DEFAULT_METHOD else f"{dataset}-{method}"


def save_bundle(
    name: str,
    task: Task,
    config: TrainConfig,
    finished: Finished,
    *,
    sweep: str | None = None,
    based_on: str | None = None,
) -> Bundle:
    """Store a finished run as the next version of `name`."""
    folder = VersionIndex(task.store, "model").folder(name)
    summary = summarise(finished.model, finished.problem, config)
    weights = safetensors.torch.save({key: value.contiguous() for key, value in finished.model.state_dict().items()})
    model, val, held_out = finished.model, finished.problem.val, None
    if val.folds is not None:
        held_out = put_blob(task.store, folder, HeldOut.of(model, val).to_bytes(), ".safetensors")
    positions = judging_rows(task.dataset, bool(held_out))
    manifest = ModelManifest(
        dataset=task.dataset.reference,
        classes=task.dataset.classes,
        concepts=task.dataset.concepts if finished.problem.concepts else [],
        backbone=finished.backbone,
        base_backbone=task.backbone,
        config=asdict(config),
        choices=finished.model.choices,
        weights=put_blob(task.store, folder, weights, ".safetensors"),
        summary=summary,
        sweep=sweep,
        created=now(),
        held_out=held_out,
        based_on=based_on,
        gaps=None if config.refit else find_gaps(model, val, task.dataset, positions),
    )
    if sweep and not based_on:
        return read_bundle(task.store, name, _append_winner(task.store, name, manifest))
    return Bundle(name, append_record(task.store, folder, manifest), manifest, finished.model)


def _append_winner(store: Store, name: str, manifest: ModelManifest) -> int:
    """A sweep's winner becomes one version, however many drivers finish it."""
    index = VersionIndex(store, "model")
    while True:
        versions = index.versions(name)
        for version in reversed(versions):
            with suppress(DamagedError):
                other = read_manifest(store, name, version)
                if other.sweep == manifest.sweep and other.train_config == manifest.train_config:
                    return version
        version = max(versions, default=0) + 1
        if write_record(store, index.key(name, version), manifest):
            return version


def read_manifest(store: Store, name: str, version: int) -> ModelManifest:
    return read_record(store, VersionIndex(store, "model").key(name, version), ModelManifest)


def read_bundle(store: Store, name: str, version: int) -> Bundle:
    manifest = read_manifest(store, name, version)
    return Bundle(
        name, version, manifest, build_model(manifest, read_blob(store, manifest.weights), f"{name}@{version}")
    )


def build_model(manifest: ModelManifest, weights: bytes, name: str) -> FittedModel:
    sizes = manifest.backbone.width, len(manifest.concepts), len(manifest.classes)
    config = manifest.train_config
    try:
        model = config.family.blank_model(
            config, manifest.choices, lambda chosen: chosen.family.build(chosen, *sizes, groups_of(manifest.concepts))
        )
        model.restore(safetensors.torch.load(weights))
    except (KeyError, RuntimeError, SafetensorError) as error:
        raise DamagedError(f"The weights of {name} do not fit its manifest. Train it again.") from error
    return model
