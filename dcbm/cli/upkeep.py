"""dcbm datasets, space, delete, clean and erase."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from dcbm.cli import common
from dcbm.common.words import byte_size, counted, joined
from dcbm.errors import DCBMError

if TYPE_CHECKING:
    from dcbm.api.upkeep import DatasetListing, Deleted, Space
    from dcbm.upkeep.erasing import ErasureReport
    from dcbm.upkeep.garbage import Cleaned

commands = typer.Typer()
deleting = typer.Typer(help="Delete a model or a dataset that production does not need.", no_args_is_help=True)
commands.add_typer(deleting, name="delete")

DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be removed.")]
Versions = Annotated[str, typer.Argument(help="NAME@N, or NAME for every version.", show_default=False)]
Force = Annotated[bool, typer.Option("--force", help="Also the version that a rollback would return to.")]

_MAX_SHOWN = 20
_MAX_FILES = 100


@commands.command("datasets")
def datasets(workspace: common.Workspace = None, as_json: common.Json = False) -> None:
    """List dataset versions, and the models trained on each."""
    from dcbm.api.upkeep import list_datasets

    common.emit(list_datasets(workspace=workspace), as_json, _show_datasets)


@commands.command("space")
def space(workspace: common.Workspace = None, as_json: common.Json = False) -> None:
    """Show what takes the workspace's space."""
    from dcbm.api.upkeep import workspace_space

    common.emit(workspace_space(workspace=workspace), as_json, _show_space)


@commands.command("clean")
def clean(dry_run: DryRun = False, workspace: common.Workspace = None, as_json: common.Json = False) -> None:
    """Free the space of lost trials and unused files."""
    from dcbm.api import upkeep as api

    common.emit(api.clean(dry_run=dry_run, workspace=workspace), as_json, _show_cleaned)


@deleting.command("model")
def delete_model(
    model: Versions,
    force: Force = False,
    dry_run: DryRun = False,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Delete a model's version, or all of them."""
    from dcbm.api import upkeep as api

    common.emit(api.delete_model(model, force=force, dry_run=dry_run, workspace=workspace), as_json, _show_deleted)


@deleting.command("dataset")
def delete_dataset(
    dataset: Versions,
    with_models: Annotated[bool, typer.Option("--with-models", help="Also the models trained on it.")] = False,
    force: Force = False,
    dry_run: DryRun = False,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Delete a dataset's version, or all of them, with their sweeps."""
    from dcbm.api import upkeep as api

    deleted = api.delete_dataset(dataset, with_models=with_models, force=force, dry_run=dry_run, workspace=workspace)
    common.emit(deleted, as_json, _show_deleted)


@commands.command("erase")
def erase(
    dataset: Annotated[str, typer.Argument(help="The dataset's name.", show_default=False)],
    subject: Annotated[str, typer.Option(metavar="ID", help="As in the subject column.", show_default=False)],
    dry_run: DryRun = False,
    readmit: Annotated[bool, typer.Option("--readmit", help="Let an erased subject be imported again.")] = False,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Remove one patient from the workspace, for good."""
    from dcbm.api import upkeep as api

    if not readmit:
        common.emit(api.erase(dataset, subject=subject, dry_run=dry_run, workspace=workspace), as_json, _show_erasure)
    elif dry_run:
        raise DCBMError("--readmit removes nothing, so it has no dry run. Leave out one of the two.")
    else:
        api.readmit(dataset, subject=subject, workspace=workspace)
        common.emit({"readmitted": subject}, as_json, lambda _: print(f"{subject} may be imported again."))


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
    common.print_table(["Dataset", "Train", "Val", "Test", "Classes", "Concepts", "Created", "Models"], rows)


def _show_space(parts: "list[Space]") -> None:
    rows = [(part.part, f"{part.files:,}", byte_size(part.bytes)) for part in parts[:_MAX_SHOWN]]
    common.print_table(["Part", "Files", "Size"], rows, f"{byte_size(sum(part.bytes for part in parts))} in all")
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
