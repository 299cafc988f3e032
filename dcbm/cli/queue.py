"""`dcbm queue`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcbm.cli.common import Json, ModelName, Workspace, emit, percent, print_table

if TYPE_CHECKING:
    from dcbm.api.queue import Queue

commands = typer.Typer()

_MAX_SHOWN = 20


@commands.command("queue")
def queue(
    model: ModelName,
    images: Annotated[list[Path], typer.Argument(help="Folders to search, or image files.")],
    top: Annotated[int | None, typer.Option(help="Keep only this many.", show_default="all")] = None,
    output: Annotated[Path | None, typer.Option(help="Write the ranking to this .csv or .parquet file.")] = None,
    copy_to: Annotated[Path | None, typer.Option(help="Copy the images to this new folder, named by rank.")] = None,
    worklist: Annotated[
        str | None, typer.Option(help="Keep the images in the workspace, as a list for the page.")
    ] = None,
    everyone_reads_all: Annotated[
        bool, typer.Option("--everyone-reads-all", help="Each reviewer gets the whole worklist, not a share of it.")
    ] = False,
    blind: Annotated[bool, typer.Option("--blind", help="Show the model only once the reviewer has saved.")] = False,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Rank new images by how much an expert's review would help."""
    from dcbm.api.queue import review_queue

    result = review_queue(
        model,
        images,
        top=top,
        output=output,
        copy_to=copy_to,
        worklist=worklist,
        everyone_reads_all=everyone_reads_all,
        blind=blind,
        workspace=workspace,
    )
    emit(result, as_json, lambda ranking: _show_queue(ranking, top or _MAX_SHOWN, worklist))


def _show_queue(result: "Queue", most: int, worklist: str | None) -> None:
    rows = [
        (
            rank,
            each.image,
            each.label + " (by its threshold)" * (each.threshold is not None),
            percent(each.probability),
            f"{each.priority:.2f}",
            ", ".join(each.reasons),
        )
        for rank, each in enumerate(result.images[:most], 1)
    ]
    if rows:
        print_table(("", "Image", "Label", "Probability", "Priority", "Why"), rows)
    print(f"Ranked: {result.ranked:,}. In the dataset, reviewed already or repeated: {result.known:,}.")
    if result.erased:
        print(f"Left out as an erased subject's, by their pixels or the id in their name: {result.erased:,}.")
    if len(result.images) > most:
        print("--top, --output or --json gives more of the list.")
    if result.worklist:
        print(f"The worklist {worklist} is on the service's page. The workspace keeps its images and file names until:")
        print(f"  dcbm worklist delete {result.model.partition('@')[0]} {worklist}")
    elif worklist:
        print("No image is new, so no worklist was made.")
