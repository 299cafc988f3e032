"""`dcbm datasets`, `dcbm space`, `dcbm delete`, `dcbm clean` and `dcbm erase`."""

import logging
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from dcbm.common.words import joined
from dcbm.data.dataset import read_dataset_manifest
from dcbm.errors import DamagedError, DCBMError
from dcbm.models.bundles import read_manifest
from dcbm.options.base import takes_options
from dcbm.options.models import DeleteDatasetOptions, DeleteModelOptions, EraseOptions, RemovalOptions
from dcbm.store.base import Store
from dcbm.store.versions import VersionIndex, no_workspace, parse_reference
from dcbm.store.workspace import Workspace, open_to_list, open_workspace
from dcbm.tune.records import losing_checkpoints
from dcbm.upkeep import deletion, erasing
from dcbm.upkeep.erasing import ErasureReport
from dcbm.upkeep.garbage import Cleaned, collect
from dcbm.upkeep.removal import removal

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class DatasetListing:
    """A damaged version has only its name."""

    dataset: str  # NAME@N
    splits: dict[str, int] = field(default_factory=dict)
    classes: int = 0
    concepts: int = 0
    created: str | None = None
    models: list[str] = field(default_factory=list)  # the versions that were trained on it
    waiting: int = 0  # rows without a label, which `splits` does not count


@dataclass(frozen=True)
class Space:
    part: str  # a folder of the workspace
    files: int
    bytes: int


@dataclass(frozen=True)
class Deleted:
    models: list[str]
    datasets: list[str]
    dry_run: bool
    freed: Cleaned


def list_datasets(*, workspace: Workspace = None) -> list[DatasetListing]:
    store = open_to_list(workspace)
    index, models = VersionIndex(store, "dataset"), _models_by_dataset(store)
    listings = []
    for name, version in index.every():
        listing = DatasetListing(f"{name}@{version}", models=models.get(f"{name}@{version}", []))
        try:
            manifest = read_dataset_manifest(store, name, version)
            counts = len(manifest.classes), len(manifest.concepts)
            details = manifest.splits, *counts, manifest.created, listing.models, manifest.waiting
            listing = DatasetListing(listing.dataset, *details)
        except DamagedError as error:
            logger.warning("%s", error)
        listings.append(listing)
    return listings


def workspace_space(*, workspace: Workspace = None) -> list[Space]:
    """What takes the space, the most first."""
    files, sizes = Counter[str](), Counter[str]()
    for file in (store := _existing(workspace)).files():
        if not file.key.startswith(".") and store.is_own(file.key):
            area, *inner = file.key.split("/")
            part = f"{area}/{inner[0]}" if area in ("datasets", "models", "reviews", "sweeps", "worklists") else area
            files[part] += 1
            sizes[part] += file.size
    return [Space(part, files[part], size) for part, size in sizes.most_common()]


@takes_options
def clean(*, options: RemovalOptions) -> Cleaned:
    """Delete the checkpoints of trials that lost, and the files that nothing refers to. Other work may be running."""
    store = _existing(options.workspace)
    with removal(store, "a cleaning", options.dry_run) as (store, running):
        for folder in losing_checkpoints(store):
            deletion.delete_folder(store, folder)
        return collect(store, running)


@takes_options
def delete_model(model: str, *, options: DeleteModelOptions) -> Deleted:
    """Delete NAME@N, or every version of NAME. Production is refused; without `force`, so is its fallback."""
    store = open_workspace(options.workspace)
    name, versions = deletion.named_versions(store, "model", model)
    with removal(store, "a deletion", options.dry_run) as (store, running):
        deletion.check_models(store, running, name, versions, options.force)
        deletion.delete_models(store, name, versions)
        return Deleted([f"{name}@{version}" for version in versions], [], options.dry_run, collect(store, running))


@takes_options
def delete_dataset(dataset: str, *, options: DeleteDatasetOptions) -> Deleted:
    """Delete NAME@N, or every version of NAME, with its sweeps. Models that trained on it need `with_models`."""
    store = open_workspace(options.workspace)
    name, versions = deletion.named_versions(store, "dataset", dataset)
    with removal(store, "a deletion", options.dry_run) as (store, running):
        deletion.check_datasets(store, running, name, versions)
        models = deletion.models_on(store, name, versions)
        for model, own in models.items():
            deletion.check_models(store, running, model, own, options.force)
        references = [f"{model}@{version}" for model, own in models.items() for version in own]
        if references and not options.with_models:
            raise DCBMError(
                f"{dataset} has models: {joined(references, most=12)}. To delete them too, add --with-models."
            )
        for model, own in models.items():
            deletion.delete_models(store, model, own)
        deletion.delete_datasets(store, name, versions)
        return Deleted(
            references, [f"{name}@{version}" for version in versions], options.dry_run, collect(store, running)
        )


@takes_options
def erase(dataset: str, *, options: EraseOptions) -> ErasureReport:
    """Remove one subject from every version of a dataset, and from all that was made of it. It cannot be undone."""
    store = open_workspace(options.workspace)
    return erasing.erase(store, _whole_dataset(store, dataset), _an_id(options.subject), options.dry_run)


def readmit(dataset: str, *, subject: str, workspace: Workspace = None) -> None:
    """Let an erased subject be imported again. Nothing is restored."""
    store = open_workspace(workspace)
    erasing.readmit(store, _whole_dataset(store, dataset), _an_id(subject))


def _whole_dataset(store: Store, dataset: str) -> str:
    name, version = parse_reference(dataset)
    if version is not None:
        raise DCBMError(f"A subject is erased from every version. Write {name}, not {dataset}.")
    if not VersionIndex(store, "dataset").deleted(name):
        VersionIndex(store, "dataset").find(name, None)
    return name


def _an_id(subject: str) -> str:
    if not (subject := str(subject).strip()):
        raise DCBMError("--subject is empty. Give the id as the dataset's subject column has it.")
    return subject


def _existing(workspace: Workspace) -> Store:
    store = open_workspace(workspace)
    if store.is_absent():
        raise DCBMError(no_workspace(store))
    return store


def _models_by_dataset(store: Store) -> dict[str, list[str]]:
    index, models = VersionIndex(store, "model"), dict[str, list[str]]()
    for name, version in index.every():
        with suppress(DamagedError):
            models.setdefault(read_manifest(store, name, version).dataset, []).append(f"{name}@{version}")
    return models
