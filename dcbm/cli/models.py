"""dcbm models, promote, shadow and rollback."""

from typing import TYPE_CHECKING, Annotated

import typer

from dcbm.cli import common
from dcbm.cli.common import percent
from dcbm.cli.train import MinRecall

if TYPE_CHECKING:
    from dcbm.api.models import ModelListing, Production, Shadowed, VersionListing

commands = typer.Typer()

Force = Annotated[bool, typer.Option("--force", help="Promote although a check fails.")]


@commands.command("models")
def models(
    name: Annotated[str | None, typer.Argument(help="Only this model.", show_default=False)] = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """List model versions, which is in production, and the history."""
    from dcbm.api.models import list_models

    common.emit(list_models(name, workspace=workspace), as_json, _show_models)


@commands.command("promote")
def promote(
    model: Annotated[str, typer.Argument(help="NAME@N", show_default=False)],
    force: Force = False,
    min_recall: MinRecall = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Put a version in production, if it passes the checks."""
    from dcbm.api import models as api

    result = api.promote(model, force=force, min_recall=common.read_recalls(min_recall), workspace=workspace)
    common.emit(result, as_json, show_production)


@commands.command("shadow")
def shadow(
    model: Annotated[str, typer.Argument(help="NAME@N; or NAME, with --stop.", show_default=False)],
    share: Annotated[float, typer.Option(help="Of production's images.")] = 0.25,
    stop: Annotated[bool, typer.Option("--stop", help="End it. So does a promotion or a rollback.")] = False,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Try a version on live images, without letting it answer."""
    from dcbm.api import models as api

    common.emit(api.shadow(model, share=share, stop=stop, workspace=workspace), as_json, _show_shadow)


@commands.command("rollback")
def rollback(
    name: Annotated[str, typer.Argument(help="The model's name.", show_default=False)],
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Undo the last promotion."""
    from dcbm.api import models as api

    common.emit(api.rollback(name, workspace=workspace), as_json, show_production)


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
    common.print_table(
        ["Model", "", "Dataset", "Method", "Label", "Explicit", "Concepts", "Leakage", "Created"],
        [_version_row(version, listing) for listing in listings for version in listing.versions],
        "Versions, with their accuracy on validation rows",
    )
    releases = [
        (release.time, release.action, f"{listing.name}@{release.version}", "; ".join(release.overruled) or None)
        for listing in listings
        for release in listing.history
    ]
    if releases:
        common.print_table(["Time", "Action", "Production", "Forced although"], releases, "History")


def _version_row(version: "VersionListing", listing: "ModelListing") -> list[str | None]:
    if (summary := version.summary) is None:
        return [version.model, "damaged"]
    scores = summary.validation
    leakage = summary.leakage.leakage if summary.leakage else None
    shares = map(percent, (scores.label_accuracy, scores.explicit_accuracy, scores.concept_accuracy, leakage))
    stage = {listing.production: "production", listing.shadow: "shadow"}.get(version.version, "")
    return [version.model, stage, version.dataset, version.method, *shares, version.created]
