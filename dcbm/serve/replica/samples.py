"""The validation images that a visitor may try a model on."""

from functools import lru_cache
from typing import NamedTuple

from dcbm.data.dataset import load_dataset, read_dataset_manifest
from dcbm.method.core.rows import NO_FOLD
from dcbm.models.bundles import ModelManifest
from dcbm.models.held_out import HeldOut
from dcbm.store.base import Store
from dcbm.store.blobs import read_blob
from dcbm.store.versions import VersionIndex, parse_reference


class SampleRow(NamedTuple):
    image: str
    label: str
    fold: int  # of the member that did not train on it; NO_FOLD if none did


def samples_of(store: Store, manifest: ModelManifest) -> list[SampleRow]:
    """None for a refitted model: it learnt from them all, so they would flatter it."""
    if manifest.imported or manifest.backbone.rendering.vector_width or manifest.config["refit"]:
        return []
    name, version = parse_reference(manifest.dataset)
    table = read_dataset_manifest(store, name, VersionIndex(store, "dataset").find(name, version)).rows
    return _samples(store, manifest.dataset, manifest.held_out, table)


def fold_of_sample(store: Store, manifest: ModelManifest, image: str) -> int:
    """Only of a sample, so that nobody can ask whether another image was trained on."""
    return next((row.fold for row in samples_of(store, manifest) if row.image == image), NO_FOLD)


@lru_cache(maxsize=16)
def _samples(store: Store, reference: str, held_out: str | None, _table: str) -> list[SampleRow]:
    """An erasure gives the version another table, which is then read."""
    dataset, folds = load_dataset(store, reference), {}
    if held_out:
        answers = HeldOut.from_bytes(read_blob(store, held_out))
        folds = dict(zip(answers.checksums, answers.folds.tolist(), strict=True))
    rows = ((dataset.images[row], dataset.classes[dataset.labels[row]]) for row in dataset.rows_of("val"))
    return [SampleRow(image, label, folds.get(image, NO_FOLD)) for image, label in rows]
