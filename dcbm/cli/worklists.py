"""`dcbm worklist`."""

from typing import TYPE_CHECKING, Annotated

import typer

from dcbm.cli.common import Json, Workspace, emit, print_table
from dcbm.cli.reviews import Reviewed

if TYPE_CHECKING:
    from dcbm.messages import WorklistSummary

commands = typer.Typer()
worklist = typer.Typer(help="List and delete the sets of images that wait for review.", no_args_is_help=True)
commands.add_typer(worklist, name="worklist")


@worklist.command("list")
def list_(
    model: Reviewed,
    reviewer: Annotated[str | None, typer.Option(help="Where everyone reads all, count this person's reviews.")] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """List worklists with their progress."""
    from dcbm.api.worklists import list_worklists

    def show(worklists: "list[WorklistSummary]") -> None:
        if worklists:
            print_table(
                ("Worklist", "Done", "Images", "Reading"), [(w.name, w.done, w.total, _manner(w)) for w in worklists]
            )
        else:
            print(f"There are no worklists. Make one with: dcbm queue {model} FOLDER --worklist NAME")

    emit(list_worklists(model, reviewer=reviewer, workspace=workspace), as_json, show)


@worklist.command("delete")
def delete(
    model: Reviewed,
    name: Annotated[str, typer.Argument(help="The worklist's name.", show_default=False)],
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Delete a worklist, its images and the unsaved work on them."""
    from dcbm.api.worklists import delete_worklist

    delete_worklist(model, name, workspace=workspace)
    emit(name, as_json, lambda _: print(f"Deleted {name} and its images. Saved reviews keep their own copies."))


def _manner(worklist: "WorklistSummary") -> str:
    if worklist.created is None:
        return "unfinished; it keeps some images"
    return ("everyone reads all" if worklist.everyone_reads_all else "shared out") + ", blind" * worklist.blind
