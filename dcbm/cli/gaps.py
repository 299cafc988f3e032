"""dcbm gaps."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcbm.cli.common import Json, ModelName, Workspace, emit
from dcbm.common.words import joined

if TYPE_CHECKING:
    from dcbm.answers import Gap

commands = typer.Typer()


@commands.command("gaps")
def gaps(
    model: ModelName,
    output: Annotated[Path | None, typer.Option(help="Write the images to this new folder.")] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Show what the concepts miss."""
    from dcbm.api.gaps import concept_gaps

    emit(concept_gaps(model, output=output, workspace=workspace), as_json, lambda found: _show(found, output))


def _show(found: "list[Gap]", folder: Path | None) -> None:
    if not found:
        print("No set of classes is left open by the true concepts on enough held-out images to show.")
        return
    for number, gap in enumerate(found, 1):
        print(f"{number}. {gap.summary}")
        for letter, side in zip("ab", gap.sides, strict=True):
            images = folder / f"{number}{letter}" if folder else ", ".join(image.path for image in side.images[:3])
            print(f"   Most like {joined(side.classes, 'or')}: {images}")
    print(
        "What differs between two sides is a concept to add." + " --output FOLDER writes their images." * (not folder)
    )
