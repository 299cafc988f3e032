"""Erasing one subject. The datasets' rows go last, so a run that was cut short finds all that is left."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from dcbm.backbones.features import prune_features
from dcbm.data import erasures
from dcbm.data.dataset import load_dataset, remove_rows
from dcbm.data.erasures import Erased, Erasure, mark, read_erasures, subject_mark
from dcbm.data.images import image_key
from dcbm.errors import DCBMError, NotFoundError, StoreError, unknown_name
from dcbm.importance.records import delete_findings
from dcbm.models.bundles import every_manifest
from dcbm.reviews.journal import journal_of
from dcbm.reviews.records import reviewed_models
from dcbm.store.base import Store
from dcbm.store.claims import Claim, removing
from dcbm.store.records import append_record, encode_record, now, numbered_key
from dcbm.tune.records import answers_root, checkpoints_root, read_sweeps
from dcbm.upkeep.deletion import check_idle, delete_folder
from dcbm.upkeep.forgetting import Affected, affected_models, forget
from dcbm.upkeep.garbage import collect
from dcbm.upkeep.removal import Removal, removal
from dcbm.upkeep.traces import Traces, copies_of, find_traces


@dataclass(frozen=True)
class ErasureReport:
    """What this run found. After an earlier one for the same subject, that may be nothing."""

    dry_run: bool
    images: int
    rows: dict[str, int]  # by dataset version
    reviews: list[str]  # each as MODEL/ID
    worklist_entries: list[str]
    unsaved_answers: int
    models: list[str]  # the versions that trained on them
    notes: list[str]
    removed: list[str]  # each file's path in the workspace
    old_versions: int  # that a bucket with versioning had kept before this run


def erase(workspace: Store, dataset: str, subject: str, dry_run: bool) -> ErasureReport:
    with removal(workspace, "an erasure", dry_run) as (store, running):
        traces, models, number = _survey(store, dataset, subject)
        _check_reachable(store)
        if not dry_run:
            check_idle(running, {claim.name for claim in running}, ["images"])
            check_idle(running, {own.name for own, _ in traces.rows}, ["models"])
        old_versions = _count_history(store, traces)
        keys = [key for m in models if m.learnt and number not in m.manifest.erasures for key in _own_blobs(m)]
        marks = traces.erased.marks | {mark(PurePosixPath(key).stem) for key in keys}
        number = _record(
            store, number, Erasure(subject=subject_mark(dataset, subject), marks=sorted(marks), time=now())
        )
        for model in models:
            forget(store, model, traces, number)
        _remove(store, dataset, traces, Erased(marks), running)
        _remove_history(store)
        return _report(store, traces, models, number, old_versions)


def readmit(store: Store, dataset: str, subject: str) -> None:
    with removing(store, "a readmission"):
        number, erasure = _earlier(store, dataset, subject)
        if erasure is None:
            raise NotFoundError(f"No subject {subject[:200]!r} is erased from {dataset}.")
        _record(store, number, erasure.model_copy(update={"subject": "", "marks": []}))


def _survey(store: Store, dataset: str, subject: str) -> tuple[Traces, list[Affected], int | None]:
    number, earlier = _earlier(store, dataset, subject)
    traces = find_traces(store, dataset, subject, Erased(frozenset(earlier.marks if earlier else ())))
    if not (earlier or traces.rows or traces.copies):
        newest = load_dataset(store, dataset).whole()
        if newest.subjects is None:
            raise NotFoundError(
                f"{dataset} has no subject column, and no image with the path {subject[:200]!r}. Give the path as "
                f"the table had it, such as {newest.paths[0]!r}, or import it with --subject-column first."
            )
        raise NotFoundError(unknown_name("subject", subject, dict.fromkeys(newest.subjects)))
    return traces, affected_models(store, traces), number


def _check_reachable(store: Store) -> None:
    if linked := next((file for file in store.files() if file.linked and store.is_own(file.key)), None):
        raise DCBMError(
            f"Nothing was erased. The workspace reaches {linked.key} through a symbolic link, and dcbm removes nothing "
            "through one. Put what the link points to in its place, or mount it there."
        )


def _count_history(store: Removal, traces: Traces) -> int:
    try:
        return store.remove_history(dry_run=True)
    except StoreError as error:  # which is no reason to keep the current files
        traces.notes.append(f"{error} Until then an erasure removes the current files, and fails.")
        return 0


def _remove_history(store: Removal) -> None:
    """All of it, since what was deleted long ago may hold the subject too, and no record is left to say so."""
    try:
        if not store.dry_run:
            store.remove_history()
    except StoreError as error:
        raise StoreError(
            f"The erasure is not complete, though the subject's current files are gone. {error} "
            "Then run the same command again."
        ) from error


def _earlier(store: Store, dataset: str, subject: str) -> tuple[int | None, Erasure | None]:
    own = subject_mark(dataset, subject)
    return next((pair for pair in read_erasures(store).items() if pair[1].subject == own), (None, None))


def _own_blobs(model: Affected) -> list[str]:
    return [key for key in (model.manifest.weights, model.manifest.held_out) if key]


def _record(store: Store, number: int | None, erasure: Erasure) -> int:
    if number is None:
        return append_record(store, erasures.FOLDER, erasure)
    store.replace(numbered_key(erasures.FOLDER, number), encode_record(erasure))
    return number


def _remove(store: Removal, name: str, traces: Traces, erased: Erased, running: Sequence[Claim]) -> None:
    # A service refuses the subject from the record on, but may have saved something since the survey.
    for copy in copies_of(store, name, erased):
        copy.remove()
    for model in reviewed_models(store):
        if (journal := journal_of(store, model)).names_anything():  # such as the ids of deleted reviews
            journal.start_afresh()
    for key in traces.importance:
        delete_findings(store, key)
    if traces.rows:
        _delete_runs(store, {dataset.reference for dataset, _ in traces.rows})
    prune_features(store, lambda image: not erased.has(image))
    for image in traces.images:
        store.delete(image_key(image))
    for dataset, rows in traces.rows:
        remove_rows(store, dataset, rows)
    # Other training may be running, and `collect` then leaves models' files alone.
    used = {key for _, _, manifest in every_manifest(store) for key in manifest.blobs}
    for area in ("models", "reviews", "unsaved", "worklists"):
        for file in list(store.files(area)):
            if erased.has(file.stem) and file.key not in used:
                store.delete(file.key)
    collect(store, running)


def _delete_runs(store: Store, datasets: set[str]) -> None:
    """Trials' answers by subject, and checkpoints that learnt from this one. A fine-tuning's name no dataset."""
    delete_folder(store, "checkpoints")
    for sweep in read_sweeps(store):
        if sweep.dataset in datasets:
            delete_folder(store, checkpoints_root(sweep.id))
            delete_folder(store, answers_root(sweep.id))


def _report(store: Removal, traces: Traces, models: list[Affected], number: int, old_versions: int) -> ErasureReport:
    manifests = every_manifest(store)
    trained = [f"{name}@{version}" for name, version, manifest in manifests if number in manifest.erasures]
    return ErasureReport(
        dry_run=store.dry_run,
        images=len(traces.images),
        rows={dataset.reference: len(rows) for dataset, rows in traces.rows},
        reviews=[f"{copy.model}/{copy.title}" for copy in traces.copies if copy.kind == "review"],
        worklist_entries=[f"{copy.model}/{copy.title}" for copy in traces.copies if copy.kind == "worklist"],
        unsaved_answers=Counter(copy.kind for copy in traces.copies)["unsaved"],
        models=list(dict.fromkeys([*trained, *(model.reference for model in models if model.learnt)])),
        notes=traces.notes,
        removed=store.removed,
        old_versions=old_versions,
    )
