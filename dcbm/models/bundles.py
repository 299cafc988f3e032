"""A stored model version: a manifest and its weights, both checksummed."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Literal, Self, cast

from safetensors import SafetensorError

from dcbm.answers import Gap
from dcbm.backbones.record import BackboneRecord
from dcbm.data.concepts import Concept
from dcbm.data.holdout import judging_rows
from dcbm.data.inputs import Input, categories_of
from dcbm.errors import DamagedError, DCBMError
from dcbm.method.core.config import DEFAULT_METHOD, TrainConfig
from dcbm.method.core.family import Family
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.rows import Shape
from dcbm.method.families import AnyChoices, family_of
from dcbm.models.files import ModelFiles
from dcbm.models.gaps import find_gaps
from dcbm.models.held_out import HeldOut
from dcbm.models.registry import resolve
from dcbm.models.summary import Summary, summarise
from dcbm.models.weights import load_weights, weights_of
from dcbm.store.base import Store
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import Record, append_record, digest, now, read_record, write_record
from dcbm.store.versions import ELSEWHERE, VersionIndex
from dcbm.training.regions import layout_of
from dcbm.training.run import Finished
from dcbm.training.tasks import Task, groups_of, scales_of


class ModelManifest(Record):
    FORMAT = ModelFiles.FORMAT

    dataset: str  # NAME@N
    classes: list[str]
    concepts: list[Concept]
    inputs: list[Input]
    backbone: BackboneRecord
    base_backbone: BackboneRecord  # before any fine-tuning
    config: dict[str, Any]
    choices: AnyChoices
    weights: str
    summary: Summary
    sweep: str | None  # the sweep that found it
    created: str
    held_out: str | None  # the key of a cross-fitted model's out-of-fold answers
    gaps: list[Gap] | None
    based_on: str | None  # NAME@N, which was trained; this version only has other thresholds
    card: str | None  # the key of the card that it came with, if it came in an archive
    erasures: list[int]  # the workspace's erasures of subjects whom it learnt from
    recalls_hold_on: Literal["new cases", "validation rows"] = "new cases"  # what its thresholds were fitted for
    outdated: bool = False  # trained by a release whose calibration and checks were weaker
    ordered: bool = False  # its classes are grades, from lowest to highest

    @property
    def train_config(self) -> TrainConfig:
        if unknown := sorted(self.config.keys() - TrainConfig.__dataclass_fields__.keys()):
            raise DCBMError(f"This was trained with the setting {unknown[0]!r}, which is newer. Upgrade dcbm.")
        return TrainConfig(**self.config)

    @property
    def family(self) -> Family:
        return family_of(self.train_config)

    @property
    def balances_by_thresholds(self) -> bool:
        """An outdated version weighed its classes in training, and must not be balanced twice."""
        return self.train_config.balance_classes and not self.outdated

    @property
    def imported(self) -> bool:
        """Then its dataset is not in this workspace."""
        return self.dataset.endswith(ELSEWHERE)

    @property
    def learnt_splits(self) -> tuple[str, ...]:
        return ("train", "val") if self.held_out or self.config["refit"] else ("train",)

    @property
    def blobs(self) -> set[str]:
        return {
            key
            for key in (self.weights, self.held_out, self.card, self.backbone.weights, self.base_backbone.weights)
            if key
        }

    @property
    def checksum(self) -> str:
        """Of what decides the model's answers."""
        return digest([self.weights, self.backbone.weights, self.classes, [concept.name for concept in self.concepts]])

    def without_gap_images(self, goes: Callable[[str], bool]) -> Self:
        gaps = self.gaps and [gap.model_copy(deep=True) for gap in self.gaps]
        for side in (side for gap in gaps or () for side in gap.sides):
            side.images = [one for one in side.images if not goes(one.image)]
        return self.model_copy(update={"gaps": gaps})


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
    erasures: Sequence[int] = (),
    outdated: bool = False,
) -> Bundle:
    """Store a finished run as the next version of `name`."""
    folder = VersionIndex(task.store, "model").folder(name)
    summary = summarise(finished.model, finished.problem, config)
    model, val, held_out = finished.model, finished.problem.val, None
    positions = judging_rows(task.dataset, val.folds is not None)
    if val.folds is not None:
        answers = HeldOut.of(model, val, [task.dataset.images[row] for row in positions])
        held_out = put_blob(task.store, folder, answers.to_bytes(), ".safetensors")
    manifest = ModelManifest(
        dataset=task.dataset.reference,
        classes=task.dataset.classes,
        concepts=task.dataset.concepts if finished.problem.concepts else [],
        inputs=list(task.dataset.inputs) if family_of(config).takes_inputs else [],
        backbone=finished.backbone,
        base_backbone=task.backbone,
        config=asdict(config),
        choices=cast(AnyChoices, model.choices),
        weights=put_weights(task.store, name, model),
        summary=summary,
        sweep=sweep,
        created=now(),
        held_out=held_out,
        based_on=based_on,
        card=None,
        erasures=list(erasures),
        outdated=outdated,
        ordered=task.dataset.ordered,
        gaps=None if config.refit else find_gaps(model, val, task.dataset, positions),
    )
    if sweep and not based_on:
        return read_bundle(task.store, name, _append_winner(task.store, name, manifest))
    return Bundle(name, append_record(task.store, folder, manifest), manifest, finished.model)


def put_weights(store: Store, name: str, model: FittedModel) -> str:
    return put_blob(store, VersionIndex(store, "model").folder(name), weights_of(model), ".safetensors")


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
        version = index.following(name, max(versions, default=0))
        if write_record(store, index.key(name, version), manifest):
            return version


def read_manifest(store: Store, name: str, version: int) -> ModelManifest:
    return read_record(store, VersionIndex(store, "model").key(name, version), ModelManifest)


def every_manifest(store: Store) -> Iterator[tuple[str, int, ModelManifest]]:
    return ((name, n, read_manifest(store, name, n)) for name, n in VersionIndex(store, "model").every())


def read_bundle(store: Store, name: str, version: int) -> Bundle:
    manifest = read_manifest(store, name, version)
    return Bundle(
        name, version, manifest, build_model(manifest, read_blob(store, manifest.weights), f"{name}@{version}")
    )


def load_bundle(store: Store, reference: str) -> Bundle:
    return read_bundle(store, *resolve(store, reference))


def build_model(manifest: ModelManifest, weights: bytes, name: str) -> FittedModel:
    backbone, concepts = manifest.backbone, manifest.concepts
    sizes = backbone.width, len(concepts), len(manifest.classes)
    shape = Shape(
        *sizes,
        groups_of(concepts),
        layout_of(backbone, concepts),
        scales_of(concepts),
        manifest.ordered,
        categories_of(manifest.inputs),
    )
    try:
        model = manifest.family.blank_model(manifest.train_config, shape, manifest.choices)
        load_weights(model, weights)
    except (KeyError, RuntimeError, SafetensorError) as error:
        raise DamagedError(f"The weights of {name} do not fit its manifest. Train it again.") from error
    return model
