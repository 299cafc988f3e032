"""dcbm export and dcbm import-model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcbm.cli import common
from dcbm.common.words import byte_size

if TYPE_CHECKING:
    from dcbm.api.export import ExportedModel, ImportedModel

commands = typer.Typer()


@commands.command("export")
def export(
    model: common.ModelName,
    file: Annotated[Path, typer.Argument(help="NAME.onnx, or NAME.zip for an archive.", show_default=False)],
    intended_use: Annotated[str | None, typer.Option(help="What the model is for, for an archive's card.")] = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Write a model as ONNX, or as an archive."""
    from dcbm.api.export import export_model

    common.emit(export_model(model, file, intended_use=intended_use, workspace=workspace), as_json, _show_exported)


@commands.command("import-model")
def import_model(
    file: Annotated[Path, typer.Argument(help="An archive from dcbm export.", show_default=False)],
    name: Annotated[str | None, typer.Option(help="The model's name here.", show_default="the one that it had")] = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Store the model of an archive."""
    from dcbm.api import export as api

    common.emit(api.import_model(file, name=name, workspace=workspace), as_json, _show_imported)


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
