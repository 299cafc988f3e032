"""`dcbm feedback`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcbm.cli.common import Json, Workspace, emit, print_table

if TYPE_CHECKING:
    from dcbm.api.reviews import Exported, ListedReview, Merged
    from dcbm.messages import Review

commands = typer.Typer()
feedback = typer.Typer(
    help="List, export, delete, settle and merge the reviews that experts saved.", no_args_is_help=True
)
commands.add_typer(feedback, name="feedback")

Reviewed = Annotated[str, typer.Argument(help="The model's name.", show_default=False)]


@feedback.command("list")
def list_(
    model: Annotated[str | None, typer.Argument(help="Only this model's.", show_default=False)] = None,
    conflicts: Annotated[bool, typer.Option("--conflicts", help="Only reviews that another contradicts.")] = False,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """List reviews, with disagreements side by side."""
    from dcbm.api.reviews import list_reviews
    from dcbm.cli.review_tables import show_reviews

    def show(reviews: "list[ListedReview]") -> None:
        if reviews:
            show_reviews(reviews)
        else:
            print("No reviews conflict." if conflicts else "There are no reviews yet. Save one on the service's page.")

    emit(list_reviews(model, conflicts=conflicts, workspace=workspace), as_json, show)


@feedback.command("export")
def export(
    model: Reviewed,
    output: Annotated[Path, typer.Argument(help="A .csv or .parquet file.", show_default=False)],
    images: Annotated[bool, typer.Option(help="Write the images to a folder beside it.")] = True,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Write reviews to a table."""
    from dcbm.api.reviews import export_reviews

    def show(result: "Exported") -> None:
        pictures = f", and the images to {result.images}" if result.images else ""
        print(f"Wrote {_reviews(result.reviews)} to {result.table}{pictures}.")

    emit(export_reviews(model, output, images=images, workspace=workspace), as_json, show)


@feedback.command("delete")
def delete(
    model: Reviewed,
    ids: Annotated[list[str], typer.Argument(help="The reviews' ids, or the start of each.", show_default=False)],
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Delete reviews and their images."""
    from dcbm.api.reviews import delete_reviews

    def show(deleted: list[str]) -> None:
        print(f"Deleted {_reviews(len(deleted))}. Dataset versions keep what was merged; the next merge leaves it out.")

    emit(delete_reviews(model, ids, workspace=workspace), as_json, show)


@feedback.command("settle")
def settle(
    model: Reviewed,
    id: Annotated[str, typer.Argument(help="The review that is right, or the start of its id.", show_default=False)],
    reviewer: Annotated[str, typer.Option(help="Who rules so.", show_default=False)],
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Settle a disagreement in favour of one review. The others stay, but are overruled."""
    from dcbm.api.reviews import settle_review

    def show(settlement: "Review") -> None:
        print(f"Settled as {settlement.label}. To reopen it: dcbm feedback delete {model} {settlement.id}")

    emit(settle_review(model, id, reviewer=reviewer, workspace=workspace), as_json, show)


@feedback.command("agreement")
def agreement(model: Reviewed, workspace: Workspace = None, as_json: Json = False) -> None:
    """Say how often two reviewers of one image disagree, by attribute."""
    from dcbm.api.reviews import review_agreement
    from dcbm.cli.review_tables import show_agreement

    emit(review_agreement(model, workspace=workspace), as_json, show_agreement)


@feedback.command("merge")
def merge(
    model: Reviewed,
    dataset: Annotated[str | None, typer.Option(help="Into this dataset.", show_default="the model's own")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would happen, and store nothing.")] = False,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Make a new version of the dataset, with the reviews among its training rows."""
    from dcbm.api.reviews import merge_reviews

    result = merge_reviews(model, dataset=dataset, dry_run=dry_run, workspace=workspace)
    emit(result, as_json, lambda merged: _show_merge(merged, model))


def _show_merge(result: "Merged", model: str) -> None:
    if rows := [(each.id, each.outcome.replace("_", " "), each.reason) for each in result.reviews if each.reason]:
        print_table(("Review", "Outcome", "Why"), rows)
    counts = ", ".join(f"{count:,} {fate.replace('_', ' ')}" for fate, count in result.counts.items() if count)
    print(_reviews(len(result.reviews)) + (f": {counts}." if counts else "."))
    sizes = f"{result.base} with reviews, {result.splits['train']:,} training rows"
    if result.dataset is None:
        print(f"Nothing was stored. The result would be {sizes}.")
    elif result.created:
        name = "" if result.dataset.partition("@")[0] == model else f" --name {model}"
        print(f"Stored {result.dataset}: {sizes}. Next: dcbm sweep {result.dataset}{name} --promote")
    else:
        print(f"{result.dataset} is up to date, so no version was made.")


def _reviews(count: int) -> str:
    return f"{count:,} review{'s' * (count != 1)}"
