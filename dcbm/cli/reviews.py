"""`dcbm feedback`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dcbm
from dcbm.cli.common import Json, emit, print_table
from dcbm.cli.flags import with_flags
from dcbm.common.words import counted
from dcbm.options.base import WorkspaceOptions
from dcbm.options.reviews import ExportReviewsOptions, ListReviewsOptions, MergeOptions, SettleOptions

if TYPE_CHECKING:
    from dcbm.api.reviews import Exported, ListedReview, Merged, Outcome
    from dcbm.messages import Review

commands = typer.Typer()
feedback = typer.Typer(
    help="List, export, delete, settle and merge the reviews that experts saved.", no_args_is_help=True
)
commands.add_typer(feedback, name="feedback")

Reviewed = Annotated[str, typer.Argument(help="The model's name.", show_default=False)]


@feedback.command("list")
@with_flags
def list_(
    options: ListReviewsOptions,
    model: Annotated[str | None, typer.Argument(help="Only this model's.", show_default=False)] = None,
    as_json: Json = False,
) -> None:
    """List reviews, with disagreements side by side."""
    from dcbm.cli.review_tables import show_reviews

    def show(reviews: "list[ListedReview]") -> None:
        if reviews:
            show_reviews(reviews)
        elif options.conflicts:
            print("No reviews conflict.")
        else:
            print("There are no reviews yet. Save one on the service's page.")

    emit(dcbm.list_reviews(model, **dict(options)), as_json, show)


@feedback.command("export")
@with_flags
def export(
    model: Reviewed,
    output: Annotated[Path, typer.Argument(help="A .csv or .parquet file.", show_default=False)],
    options: ExportReviewsOptions,
    as_json: Json = False,
) -> None:
    """Write reviews to a table."""

    def show(result: "Exported") -> None:
        pictures = f", and the images to {result.images}" if result.images else ""
        print(f"Wrote {counted(result.reviews, 'review')} to {result.table}{pictures}.")

    emit(dcbm.export_reviews(model, output, **dict(options)), as_json, show)


@feedback.command("delete")
@with_flags
def delete(
    model: Reviewed,
    ids: Annotated[list[str], typer.Argument(help="The reviews' ids, or the start of each.", show_default=False)],
    options: WorkspaceOptions,
    as_json: Json = False,
) -> None:
    """Delete reviews and their images."""

    def show(deleted: list[str]) -> None:
        reviews = counted(len(deleted), "review")
        print(f"Deleted {reviews}. Dataset versions keep what was merged; the next merge leaves it out.")

    emit(dcbm.delete_reviews(model, ids, **dict(options)), as_json, show)


@feedback.command("settle")
@with_flags
def settle(
    model: Reviewed,
    id: Annotated[str, typer.Argument(help="The review that is right, or the start of its id.", show_default=False)],
    options: SettleOptions,
    as_json: Json = False,
) -> None:
    """Settle a disagreement in favour of one review. The others stay, but are overruled."""

    def show(settlement: "Review") -> None:
        print(f"Settled as {settlement.label}. To reopen it: dcbm feedback delete {model} {settlement.id}")

    emit(dcbm.settle_review(model, id, **dict(options)), as_json, show)


@feedback.command("agreement")
@with_flags
def agreement(model: Reviewed, options: WorkspaceOptions, as_json: Json = False) -> None:
    """Say how often two reviewers of one image disagree, by attribute."""
    from dcbm.cli.review_tables import show_agreement

    emit(dcbm.review_agreement(model, **dict(options)), as_json, show_agreement)


@feedback.command("merge")
@with_flags
def merge(model: Reviewed, options: MergeOptions, as_json: Json = False) -> None:
    """Make a new version of the dataset, with the reviews among its training rows."""
    result = dcbm.merge_reviews(model, **dict(options))
    emit(result, as_json, lambda merged: _show_merge(merged, model))


def _show_outcomes(noun: str, outcomes: "list[Outcome]", by_fate: dict[str, int]) -> None:
    if rows := [(each.id, each.outcome.replace("_", " "), each.reason) for each in outcomes if each.reason]:
        print_table((noun.capitalize(), "Outcome", "Why"), rows)
    counts = ", ".join(f"{count:,} {fate.replace('_', ' ')}" for fate, count in by_fate.items() if count)
    print(counted(len(outcomes), noun) + (f": {counts}." if counts else "."))


def _show_merge(result: "Merged", model: str) -> None:
    _show_outcomes("review", result.reviews, result.counts)
    if result.answers:
        _show_outcomes("answer", result.answers, Counter(each.outcome for each in result.answers))
    if result.added_concepts:
        print(f"Added to the import's concepts: {', '.join(result.added_concepts)}.")
    sizes = f"{result.base} with reviews, {result.splits['train']:,} training rows"
    if result.dataset is None:
        print(f"Nothing was stored. The result would be {sizes}.")
    elif result.created:
        name = "" if result.dataset.partition("@")[0] == model else f" --name {model}"
        print(f"Stored {result.dataset}: {sizes}. Next: dcbm sweep {result.dataset}{name} --promote")
    else:
        print(f"{result.dataset} is up to date, so no version was made.")
