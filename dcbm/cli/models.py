"""`dcbm models`, `promote`, `shadow`, `rollback`, `export` and `import-model`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dcbm
from dcbm.cli.common import Json, ModelName, emit, percent, print_table
from dcbm.cli.flags import with_flags
from dcbm.common.words import byte_size, joined
from dcbm.options.base import WorkspaceOptions
from dcbm.options.models import ExportOptions, ImportModelOptions, PromoteOptions, ShadowOptions

if TYPE_CHECKING:
    from dcbm.api.export import ExportedModel, ImportedModel
    from dcbm.api.models import ModelListing, Production, Shadowed, VersionListing

commands = typer.Typer()

_OUTDATED = (
    "An earlier release trained these, and they answer as they did. They may miss concepts and unfamiliar images, and "
    "a required recall may not hold by patient or after corrections."
)


@commands.command("models")
@with_flags
def models(
    options: WorkspaceOptions,
    name: Annotated[str | None, typer.Argument(help="Only this model.", show_default=False)] = None,
    as_json: Json = False,
) -> None:
    """List model versions, which is in production, and the history."""
    emit(dcbm.list_models(name, **dict(options)), as_json, _show_models)


@commands.command("promote")
@with_flags
def promote(
    model: Annotated[str, typer.Argument(help="NAME@N", show_default=False)],
    options: PromoteOptions,
    as_json: Json = False,
) -> None:
    """Put a version in production, if it passes the checks."""
    emit(dcbm.promote(model, **dict(options)), as_json, show_production)


@commands.command("shadow")
@with_flags
def shadow(
    model: Annotated[str, typer.Argument(help="NAME@N; or NAME, with --stop.", show_default=False)],
    options: ShadowOptions,
    as_json: Json = False,
) -> None:
    """Try a version on live images, without letting it answer."""
    emit(dcbm.shadow(model, **dict(options)), as_json, _show_shadow)


@commands.command("rollback")
@with_flags
def rollback(
    name: Annotated[str, typer.Argument(help="The model's name.", show_default=False)],
    options: WorkspaceOptions,
    as_json: Json = False,
) -> None:
    """Undo the last promotion."""
    emit(dcbm.rollback(name, **dict(options)), as_json, show_production)


@commands.command("export")
@with_flags
def export(
    model: ModelName,
    file: Annotated[Path, typer.Argument(help="NAME.onnx, or NAME.zip for an archive.", show_default=False)],
    options: ExportOptions,
    as_json: Json = False,
) -> None:
    """Write a model as ONNX, or as an archive."""
    emit(dcbm.export_model(model, file, **dict(options)), as_json, _show_exported)


@commands.command("import-model")
@with_flags
def import_model(
    file: Annotated[Path, typer.Argument(help="An archive from dcbm export.", show_default=False)],
    options: ImportModelOptions,
    as_json: Json = False,
) -> None:
    """Store the model of an archive."""
    emit(dcbm.import_model(file, **dict(options)), as_json, _show_imported)


def show_production(result: "Production") -> None:
    print(f"{result.model} is in production" + (f", in place of {result.previous}." if result.previous else "."))


def _show_shadow(result: "Shadowed") -> None:
    if result.model is None:
        print(f"{result.production} has no shadow.")
        return
    print(f"Services will try {result.model} on {percent(result.share)} of the images of {result.production}.")
    print("It answers nobody. The dashboard 'dcbm releases' and /metrics show how the two differ.")


def _show_models(listings: "list[ModelListing]") -> None:
    if not listings:
        print("No models were found. Make one with dcbm train or dcbm sweep.")
        return
    print_table(
        ["Model", "", "Dataset", "Method", "Label", "Explicit", "Concepts", "Leakage", "Created"],
        [_version_row(version, listing) for listing in listings for version in listing.versions],
        "Versions, with their accuracy on validation rows",
    )
    if outdated := [version.model for listing in listings for version in listing.versions if version.outdated]:
        print(f"Outdated, so train again: {joined(outdated, most=12)}.\n{_OUTDATED}")
    releases = [
        (release.time, release.action, f"{listing.name}@{release.version}", "; ".join(release.overruled) or None)
        for listing in listings
        for release in listing.history
    ]
    if releases:
        print_table(["Time", "Action", "Production", "Forced although"], releases, "History")


def _version_row(version: "VersionListing", listing: "ModelListing") -> list[str | None]:
    if (summary := version.summary) is None:
        return [version.model, "damaged"]
    scores = summary.validation
    leakage = summary.leakage.leakage if summary.leakage else None
    shares = map(percent, (scores.label_accuracy, scores.explicit_accuracy, scores.concept_accuracy, leakage))
    stage = {listing.production: "production", listing.shadow: "shadow"}.get(version.version, "")
    return [version.model, stage, version.dataset, version.method, *shares, version.created]


def _show_exported(result: "ExportedModel") -> None:
    print(f"Wrote {result.model} to {result.path} ({byte_size(result.bytes)}).")
    if result.largest_difference is None:
        print("It holds features of training images, so guard it as you do the data. To load it: dcbm import-model")
    else:
        print(
            f"In a check, ONNX Runtime gave the model's answers; probabilities within {result.largest_difference:.1e}."
        )


def _show_imported(result: "ImportedModel") -> None:
    print(f"Stored {result.model}." if result.created else f"{result.model} is this model already.")
    print(f"Its validation rows are not here to check it on. To serve it: dcbm promote {result.model} --force")
