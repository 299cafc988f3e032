"""`dcbm datasets`, `space`, `delete`, `clean`, `erase` and `doctor`."""

from collections import Counter
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

import dcbm
from dcbm.cli.common import Json, emit, print_table
from dcbm.cli.flags import with_flags
from dcbm.common.words import byte_size, counted, joined
from dcbm.errors import DCBMError
from dcbm.options.base import WorkspaceOptions
from dcbm.options.models import DeleteDatasetOptions, DeleteModelOptions, DoctorOptions, EraseOptions, RemovalOptions

if TYPE_CHECKING:
    from dcbm.api.upkeep import DatasetListing, Deleted, Space
    from dcbm.cluster.doctor import Check
    from dcbm.upkeep.erasing import ErasureReport
    from dcbm.upkeep.garbage import Cleaned

commands = typer.Typer()
deleting = typer.Typer(help="Delete a model or a dataset that production does not need.", no_args_is_help=True)
commands.add_typer(deleting, name="delete")


Versions = Annotated[str, typer.Argument(help="NAME@N, or NAME for every version.", show_default=False)]


_MAX_SHOWN = 20
_MAX_FILES = 100


@commands.command("datasets")
@with_flags
def datasets(options: WorkspaceOptions, as_json: Json = False) -> None:
    """List dataset versions, and the models trained on each."""
    emit(dcbm.list_datasets(**dict(options)), as_json, _show_datasets)


@commands.command("space")
@with_flags
def space(options: WorkspaceOptions, as_json: Json = False) -> None:
    """Show what takes the workspace's space."""
    emit(dcbm.workspace_space(**dict(options)), as_json, _show_space)


@commands.command("clean")
@with_flags
def clean(options: RemovalOptions, as_json: Json = False) -> None:
    """Free the space of lost trials and unused files."""
    emit(dcbm.clean(**dict(options)), as_json, _show_cleaned)


@deleting.command("model")
@with_flags
def delete_model(model: Versions, options: DeleteModelOptions, as_json: Json = False) -> None:
    """Delete a model's version, or all of them."""
    emit(dcbm.delete_model(model, **dict(options)), as_json, _show_deleted)


@deleting.command("dataset")
@with_flags
def delete_dataset(dataset: Versions, options: DeleteDatasetOptions, as_json: Json = False) -> None:
    """Delete a dataset's version, or all of them, with their sweeps."""
    emit(dcbm.delete_dataset(dataset, **dict(options)), as_json, _show_deleted)


@commands.command("erase")
@with_flags
def erase(
    dataset: Annotated[str, typer.Argument(help="The dataset's name.", show_default=False)],
    options: EraseOptions,
    readmit: Annotated[bool, typer.Option("--readmit", help="Let an erased subject be imported again.")] = False,
    as_json: Json = False,
) -> None:
    """Remove one patient from the workspace, for good."""
    if not readmit:
        emit(dcbm.erase(dataset, **dict(options)), as_json, _show_erasure)
    elif options.dry_run:
        raise DCBMError("--readmit removes nothing, so it has no dry run. Leave out one of the two.")
    else:
        dcbm.readmit(dataset, subject=options.subject, workspace=options.workspace)
        emit({"readmitted": options.subject}, as_json, lambda _: print(f"{options.subject} may be imported again."))


@commands.command("doctor")
@with_flags
def doctor(options: DoctorOptions, as_json: Json = False) -> None:
    """Check versions, GPUs, the workspace and the file limit."""
    checks = dcbm.doctor(**dict(options))
    emit(checks, as_json, _show_checks)
    if failed := sum(check.fix is not None for check in checks):
        raise DCBMError(f"{counted(failed, 'check')} failed. Each has its fix above.")


def _show_datasets(listings: "list[DatasetListing]") -> None:
    if not listings:
        print("No datasets were found. Make one with dcbm import.")
        return
    rows = [
        (one.dataset, *one.splits.values(), one.classes, one.concepts, one.created, joined(one.models) or None)
        if one.created
        else (one.dataset, "damaged")
        for one in listings
    ]
    print_table(["Dataset", "Train", "Val", "Test", "Classes", "Concepts", "Created", "Models"], rows)
    if waiting := [f"{one.waiting:,} in {one.dataset}" for one in listings if one.waiting]:
        print(f"Besides these, rows wait for a label: {joined(waiting)}.")


def _show_space(parts: "list[Space]") -> None:
    rows = [(part.part, f"{part.files:,}", byte_size(part.bytes)) for part in parts[:_MAX_SHOWN]]
    print_table(["Part", "Files", "Size"], rows, f"{byte_size(sum(part.bytes for part in parts))} in all")
    print("`dcbm clean --dry-run` says how much of it is not needed.")


def _show_files(keys: list[str]) -> None:
    if len(keys) <= _MAX_FILES:
        lines = keys
    else:
        folders = Counter("images" if key.startswith("images/") else key.rpartition("/")[0] for key in keys)
        lines = [f"{folder}/: {counted(count, 'file')}" for folder, count in folders.items()]
        lines.append("--json names each file.")
    if lines:
        print("These files would go:", *lines, sep="\n  ")


def _show_cleaned(cleaned: "Cleaned") -> None:
    if cleaned.dry_run:
        _show_files(cleaned.removed)
    print(f"{'Would free' if cleaned.dry_run else 'Freed'} {cleaned.bytes / 1e6:,.1f} MB in {cleaned.files} files.")
    if cleaned.waiting_for:
        print(f"What {joined(cleaned.waiting_for)} may need was left. Run `dcbm clean` when that has ended.")


def _show_deleted(deleted: "Deleted") -> None:
    for kind, references in (("model", deleted.models), ("dataset", deleted.datasets)):
        if references:
            verb = "Would delete" if deleted.dry_run else "Deleted"
            print(f"{verb} {counted(len(references), f'{kind} version')}: {', '.join(references)}.")
    _show_cleaned(deleted.freed)


def _show_erasure(report: "ErasureReport") -> None:
    lines = {
        "images": report.images and f"{report.images:,}, with their cached features",
        "rows": ", ".join(f"{count:,} of {dataset}" for dataset, count in report.rows.items()),
        "reviews": ", ".join(report.reviews),
        "worklist entries": ", ".join(report.worklist_entries),
        "unsaved answers": report.unsaved_answers,
        "files": report.removed and f"{len(report.removed):,}, with any that nothing refers to",
        "old versions": report.old_versions and f"{report.old_versions:,} that the bucket kept of earlier changes",
    }
    if any(lines.values()):
        print("This would erase:" if report.dry_run else "Erased:")
    else:
        print("Nothing is left of this subject.")
    for heading, text in lines.items():
        if text:
            print(f"  {heading:<17} {text}")
    if report.dry_run:
        _show_files(report.removed)
    if report.models:
        verb = "would lose" if report.dry_run else "have lost"
        print(
            f"These trained on the subject: {', '.join(report.models)}. They {verb} what they keep of single images, "
            "but their weights still learnt from them. Train again to leave the subject out."
        )
        if not report.dry_run:
            print("Restart any service that has one of them loaded.")
    for note in report.notes:
        print(f"Note: {note}")


def _show_checks(checks: "list[Check]") -> None:
    for node, own in groupby(checks, lambda check: check.node):
        print(node)
        for check in own:
            print(f"  {'FAILED' if check.fix else 'ok':<7} {check.name:<11} {check.found}")
            if check.fix:
                print(f"{'':22}{check.fix}")
