"""What stands in for a model until there is one: a dataset whose rows wait for labels.

Its reviews and worklists go under the dataset's name, which is also the one that its first model gets.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import ClassVar

from dcbm.data.dataset import DatasetManifest, read_dataset_manifest
from dcbm.data.inputs import Input
from dcbm.data.scans import Rendering
from dcbm.store.base import Store
from dcbm.store.versions import VersionIndex, is_name

NO_MODEL = 0  # the version in a review that was made before any model could be shown


@dataclass(frozen=True)
class Untrained:
    version: ClassVar[int] = NO_MODEL

    name: str
    dataset: str  # NAME@N, the newest
    manifest: DatasetManifest

    @property
    def rendering(self) -> Rendering:
        return self.manifest.rendering

    @property
    def inputs(self) -> list[Input]:
        return self.manifest.inputs


def find_untrained(store: Store, name: str) -> Untrained | None:
    """If a version of the dataset `name` has rows without a label. Whether a model exists is not asked."""
    versions = VersionIndex(store, "dataset").versions(name)
    if not any(read_dataset_manifest(store, name, version).waiting for version in versions):
        return None
    return Untrained(name, f"{name}@{versions[-1]}", read_dataset_manifest(store, name, versions[-1]))


def being_labelled(store: Store, names: Iterable[str], released: Iterable[str]) -> dict[str, Untrained]:
    """Of `names`, those with no release. Without names, all such that someone has made a worklist or a review for."""
    wanted = set(names) or {*store.children("worklists"), *store.children("reviews")}
    found = (find_untrained(store, name) for name in sorted(wanted.difference(released)) if is_name(name))
    return {each.name: each for each in found if each}
