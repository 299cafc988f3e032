"""Collecting the files that no record refers to."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from dcbm.backbones.features import prune_features
from dcbm.backbones.record import BackboneRecord
from dcbm.common.progress import progress
from dcbm.data.dataset import every_dataset, read_dataset_manifest
from dcbm.errors import NotFoundError
from dcbm.models.bundles import every_manifest
from dcbm.store import claims
from dcbm.store.base import Store, StoredFile
from dcbm.store.blobs import sha256
from dcbm.store.records import read_record
from dcbm.tune.records import read_sweeps
from dcbm.upkeep.removal import Removal


@dataclass(frozen=True)
class Cleaned:
    files: int
    bytes: int
    dry_run: bool
    waiting_for: list[str] = field(default_factory=list)  # running work, for whose sake some files were left
    removed: list[str] = field(default_factory=list)  # each file's path in the workspace


@dataclass(frozen=True)
class InUse:
    images: set[str]
    blobs: set[str]
    backbones: set[str]  # ids


def in_use(store: Store) -> InUse:
    """A record that cannot be read raises, since it might refer to anything."""
    used, renderings = InUse(set(), set(), set()), set()
    for dataset in every_dataset(store):
        used.images.update(dataset.images)
        used.blobs.add(read_dataset_manifest(store, dataset.name, dataset.version).rows)
        renderings.add(dataset.rendering)
    for _, _, manifest in every_manifest(store):
        used.blobs.update(manifest.blobs)
        for backbone in (manifest.backbone, manifest.base_backbone.with_all_blocks()):
            used.backbones.update(own.id for own in (backbone, backbone.without_locator(), *backbone.held_out))
    for name in store.children("backbones/names"):
        record = read_record(store, f"backbones/names/{name}", BackboneRecord)
        used.blobs.add(record.weights)
        used.backbones.update(record.with_rendering(rendering).id for rendering in renderings)
    used.backbones.update(sweep.identity["backbone"] for sweep in read_sweeps(store))
    return used


def collect(store: Removal, running: Sequence[claims.Claim]) -> Cleaned:
    """Call it last inside `removal`, with what that gave. It reports all that the command has removed."""
    blocking = [claim for claim in running if claim.kind != "releases"]
    used, importing = in_use(store), any(claim.kind == "images" for claim in blocking)
    used.blobs.update(prune_features(store, lambda image: bool(blocking) or image in used.images))
    garbage = [file for file in _garbage(store, used, importing, is_busy=bool(blocking)) if not file.linked]
    for file in progress("Removing unused files", garbage, unit="file"):
        if _is_certainly_own(store, file):
            store.delete(file.key)
    return Cleaned(len(store.removed), store.freed, store.dry_run, [claim.work for claim in blocking], store.removed)


def _is_certainly_own(store: Store, file: StoredFile) -> bool:
    """No record vouches for it, so outside the cache a blob must match its name."""
    if file.key.startswith("features/") or file.name.startswith("."):
        return True
    with suppress(NotFoundError):
        return sha256(store.read(file.key)) == file.stem
    return False


def _garbage(store: Store, used: InUse, importing: bool, is_busy: bool) -> Iterator[StoredFile]:
    now = max(file.modified for file in store.files(claims.FOLDER))
    for file in store.files():
        area, *inner = file.key.split("/")
        # Features and drafts are written under no claim, but are named or gone within moments.
        is_settled = now - file.modified > claims.LAPSE_SECONDS
        is_loose = not file.name.endswith((".json", ".deleted")) and file.key not in used.blobs
        if file.name.startswith("."):
            is_garbage = file.name.endswith(".draft") and is_settled
        elif area == "images":
            is_garbage = not importing and file.name not in used.images
        elif area == "features":
            is_garbage = (not is_busy and inner[0] not in used.backbones) or (is_loose and is_settled)
        elif area == "checkpoints":
            is_garbage = len(inner) > 2  # a state in a folder of its own has no record, and is never resumed
        elif area == "datasets":
            is_garbage = not importing and is_loose
        else:
            is_garbage = area in ("models", "backbones") and not is_busy and is_loose
        if is_garbage:
            yield file
