"""Deleting versions of models and datasets. Call these inside `removal`, and collect afterwards."""

from collections.abc import Sequence
from contextlib import suppress

from dcbm.common.words import joined
from dcbm.data.dataset import load_dataset, read_dataset_manifest
from dcbm.errors import DamagedError, DCBMError
from dcbm.models.bundles import every_manifest
from dcbm.models.registry import standing_versions
from dcbm.reviews.cells import added_concepts, answer_ids
from dcbm.reviews.questions import question_lists
from dcbm.reviews.records import review_ids
from dcbm.reviews.unsaved import unsaved_folders
from dcbm.reviews.worklists import worklists
from dcbm.store.base import Store
from dcbm.store.claims import Claim
from dcbm.store.records import read_record
from dcbm.store.versions import VersionIndex, parse_reference
from dcbm.tune.ledger import Concluded
from dcbm.tune.records import read_sweeps, sweep_folder


def named_versions(store: Store, kind: str, reference: str) -> tuple[str, list[int]]:
    """NAME@N is that version, and a bare NAME all of them."""
    index, (name, version) = VersionIndex(store, kind), parse_reference(reference)
    index.find(name, version)
    return name, [version] if version else index.versions(name)


def check_idle(running: Sequence[Claim], names: set[str], kinds: Sequence[str]) -> None:
    if works := [claim.work for claim in running if claim.name in names and claim.kind in kinds]:
        raise DCBMError(
            f"Nothing was removed, because {joined(works)} is running. Let it end. If it was killed, wait two minutes."
        )


def check_models(store: Store, running: Sequence[Claim], name: str, versions: list[int], force: bool) -> None:
    check_idle(running, {name}, ["releases"])
    production, fallback, *_ = *standing_versions(store, name), None, None
    if production in versions:
        raise DCBMError(f"{name}@{production} is in production. Promote another version first.")
    if fallback in versions and not force:
        raise DCBMError(
            f"{name}@{fallback} is what a rollback would return to. To delete it all the same, add --force."
        )
    if set(versions) == set(VersionIndex(store, "model").versions(name)):
        _check_no_work(store, name)


def _check_no_work(store: Store, name: str) -> None:
    kinds = review_ids, worklists, question_lists, answer_ids, added_concepts
    if any(found(store, name) for found in kinds) or any(f.images() for f in unsaved_folders(store, name)):
        raise DCBMError(
            f"Experts' work on {name} needs one of its versions. Keep one, or first remove that work with "
            "`dcbm feedback delete`, `dcbm concept delete` and `dcbm worklist delete`."
        )


def delete_models(store: Store, name: str, versions: list[int]) -> None:
    """The version goes last, so that the same command finishes one that was cut short."""
    references = {f"{name}@{version}" for version in versions}
    for version in versions:
        store.check_own(VersionIndex(store, "model").key(name, version))
    for sweep in store.children("sweeps"):
        for file in list(store.files(f"{sweep_folder(sweep)}/conclusions/model-{name}")):
            with suppress(DamagedError):
                if read_record(store, file.key, Concluded).value in references:
                    store.delete(file.key)  # the sweep then stores its winner again, if it is run again
    for version in versions:
        for area in ("importance", "pushes"):
            delete_folder(store, f"{area}/{name}/{version}")
        VersionIndex(store, "model").delete(name, version)


def models_on(store: Store, name: str, versions: list[int]) -> dict[str, list[int]]:
    references, models = {f"{name}@{version}" for version in versions}, dict[str, list[int]]()
    for model, version, manifest in every_manifest(store):
        if manifest.dataset in references:
            models.setdefault(model, []).append(version)
    return models


def check_datasets(store: Store, running: Sequence[Claim], name: str, versions: list[int]) -> None:
    check_idle(running, {name}, ["images", "models"])
    waited = [n for n in VersionIndex(store, "dataset").versions(name) if _has_waiting_rows(store, name, n)]
    if waited and set(waited) <= set(versions) and not VersionIndex(store, "model").versions(name):
        _check_no_work(store, name)
    later = [n for n in VersionIndex(store, "dataset").versions(name) if n > max(versions)]
    if later and load_dataset(store, f"{name}@{later[0]}").merged_reviews():
        with suppress(DamagedError):
            if not load_dataset(store, f"{name}@{versions[0]}").merged_reviews():
                raise DCBMError(f"{name}@{later[0]} is {name}@{versions[0]} with reviews merged in. Delete it first.")


def _has_waiting_rows(store: Store, name: str, version: int) -> bool:
    with suppress(DamagedError):
        return bool(read_dataset_manifest(store, name, version).waiting)
    return False


def delete_datasets(store: Store, name: str, versions: list[int]) -> None:
    index, references = VersionIndex(store, "dataset"), {f"{name}@{version}" for version in versions}
    for sweep in read_sweeps(store):
        if sweep.dataset in references:
            delete_folder(store, sweep_folder(sweep.id), last="sweep.json")
    if set(versions) == set(index.versions(name)):
        delete_folder(store, f"{index.folder(name)}/plans")
    for version in reversed(versions):  # a merged version never outlasts its import
        delete_folder(store, f"studies/{name}/{version}")
        index.delete(name, version)


def delete_folder(store: Store, folder: str, last: str = "") -> None:
    for file in sorted(store.files(folder), key=lambda file: file.name == last):
        if not file.linked and store.is_own(file.key):
            store.delete(file.key)
