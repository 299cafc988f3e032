"""`dcbm queue` and `dcbm worklist`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dcbm
from dcbm.cli.common import Json, ModelName, emit, percent, print_table
from dcbm.cli.flags import with_flags
from dcbm.cli.reviews import Reviewed
from dcbm.common.words import counted
from dcbm.options.base import WorkspaceOptions
from dcbm.options.reviews import ListWorklistsOptions, QueueOptions

if TYPE_CHECKING:
    from dcbm.api.queue import Queue
    from dcbm.messages import WorklistSummary

commands = typer.Typer()
worklist = typer.Typer(help="List and delete the sets of images that wait for review.", no_args_is_help=True)
commands.add_typer(worklist, name="worklist")

_MAX_SHOWN = 20


@commands.command("queue")
@with_flags
def queue(
    model: ModelName,
    options: QueueOptions,
    images: Annotated[
        list[Path] | None,
        typer.Argument(
            help="Folders to search, image files, or a table with their inputs.",
            show_default="the dataset's rows without a label",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Rank new images by how much an expert's review would help."""
    result = dcbm.review_queue(model, images or None, **dict(options))
    if options.sample and result.worklist:  # the model's answers would unblind whoever reads the list
        advice = f"Once some are reviewed on the service's page: dcbm check {model}"
        emit(
            result,
            as_json,
            lambda _: print(f"The blind worklist {result.worklist} has {result.ranked:,} images. {advice}"),
        )
    elif "@" not in result.model:
        emit(result, as_json, _show_first)
    else:
        emit(result, as_json, lambda ranking: _show_queue(ranking, options.top or _MAX_SHOWN, options.worklist))


@worklist.command("list")
@with_flags
def list_(model: Reviewed, options: ListWorklistsOptions, as_json: Json = False) -> None:
    """List worklists with their progress."""

    def show(worklists: "list[WorklistSummary]") -> None:
        if worklists:
            print_table(
                ("Worklist", "Done", "Images", "Reading"), [(w.name, w.done, w.total, _manner(w)) for w in worklists]
            )
        else:
            print("There are no worklists. To make one:")
            print(f"  of the dataset's rows that have no label: dcbm queue {model} --worklist NAME")
            print(f"  of new images, once a model is in production: dcbm queue {model} FOLDER --worklist NAME")

    emit(dcbm.list_worklists(model, **dict(options)), as_json, show)


@worklist.command("delete")
@with_flags
def delete(
    model: Reviewed,
    name: Annotated[str, typer.Argument(help="The worklist's name.", show_default=False)],
    options: WorkspaceOptions,
    as_json: Json = False,
) -> None:
    """Delete a worklist, its images and the unsaved work on them."""
    dcbm.delete_worklist(model, name, **dict(options))
    emit(name, as_json, lambda _: print(f"Deleted {name} and any images that it kept. Saved reviews and answers stay."))


def _show_first(result: "Queue") -> None:
    chosen, drawn = len(result.images), sum(each.reasons == ["random"] for each in result.images)
    print(
        f"{result.model} has no model yet. Of {counted(result.ranked, 'image')} that wait, {chosen - drawn:,} were "
        f"chosen for their variety, to train on, and {drawn:,} at random, to validate and test on."
    )
    if result.worklist:
        print(f"They are the worklist {result.worklist}. To label them on the page: dcbm serve {result.model}")
    elif chosen:
        print("--worklist NAME puts them on the page, and --output or --json lists them.")


def _show_queue(result: "Queue", most: int, worklist: str | None) -> None:
    rows = [
        (
            rank,
            each.image,
            each.label and each.label + " (by its threshold)" * (each.threshold is not None),
            percent(each.probability),
            None if each.priority is None else f"{each.priority:.2f}",
            ", ".join(each.reasons),
            each.hangs_on,
        )
        for rank, each in enumerate(result.images[:most], 1)
    ]
    if rows:
        print_table(("", "Image", "Label", "Probability", "Priority", "Why", "Hangs on"), rows)
    print(f"Ranked: {result.ranked:,}. In the dataset, reviewed already or repeated: {result.known:,}.")
    if result.erased:
        print(f"Left out as an erased subject's, by their pixels or the id in their name: {result.erased:,}.")
    if len(result.images) > most:
        print("--top, --output or --json gives more of the list.")
    if result.worklist:
        print(f"The worklist {worklist} is on the service's page. The workspace keeps its images and file names until:")
        print(f"  dcbm worklist delete {result.model.partition('@')[0]} {worklist}")
    elif worklist:
        print("No image is new, so no worklist was made. For the dataset's own, see dcbm audit and dcbm concept add.")


def _manner(worklist: "WorklistSummary") -> str:
    if worklist.created is None:
        return "unfinished; it keeps some images"
    if worklist.asks:
        return worklist.asks + " Blind." * worklist.blind
    return ("everyone reads all" if worklist.everyone_reads_all else "shared out") + ", blind" * worklist.blind
