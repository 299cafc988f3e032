"""`dcbm shift`, `dcbm check` and `dcbm adapt`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dcbm
from dcbm.cli.common import DatasetName, Json, ModelName, emit, percent, print_table
from dcbm.cli.flags import with_flags
from dcbm.common.words import counted, percent_range
from dcbm.options.base import WorkspaceOptions
from dcbm.options.training import AdaptOptions

if TYPE_CHECKING:
    from dcbm.api.sites import Adaptation, ShiftCheck
    from dcbm.reviews.promises import Promise, PromiseCheck

commands = typer.Typer()

_MAX_LISTED = 8


@commands.command("shift")
@with_flags
def shift(
    model: ModelName,
    images: Annotated[list[Path], typer.Argument(help="Folders to search, or image files.")],
    options: WorkspaceOptions,
    as_json: Json = False,
) -> None:
    """Test whether new images come from where the model's did."""
    emit(dcbm.check_shift(model, images, **dict(options)), as_json, _show_shift)


@commands.command("check")
@with_flags
def check(model: ModelName, options: WorkspaceOptions, as_json: Json = False) -> None:
    """Test the model's promises on blind reviews of a random sample."""
    emit(dcbm.check_promises(model, **dict(options)), as_json, _show_promises)


@commands.command("adapt")
@with_flags
def adapt(model: ModelName, dataset: DatasetName, options: AdaptOptions, as_json: Json = False) -> None:
    """Make a new site's version, from its first labelled cases."""
    emit(dcbm.adapt(model, dataset, **dict(options)), as_json, _show_adaptation)


def _show_shift(found: "ShiftCheck") -> None:
    when = f"That was clear after {found.after_images} of the {found.images:,} images."
    if found.look_changed:
        print(f"The images look different from those that {found.model} learnt from. {when}")
        print("Its labels' shares have changed too, which the look alone may cause.\n" * found.mix_changed, end="")
    elif found.mix_changed:
        print(f"The mix of classes has changed, going by the labels that {found.model} gives. {when}")
        print("The images were not shown to look different.")
    else:
        print(f"No shift was found in {found.images:,} images. A small one may take more, or may not show at all.")
    print(f"{percent(found.unfamiliar_share)} of them are unfamiliar.")
    for title, moves in (("Label", found.labels), ("Concept that moved", found.concepts)):
        if rows := [(move.name, percent(move.before), percent(move.now)) for move in moves[:_MAX_LISTED]]:
            print_table([title, "At home", "Here"], rows)
    if found.shifted:
        print(
            f"Only labels tell whether it is still right: dcbm queue {found.model} FOLDER --sample 300 --worklist NAME"
        )


def _show_promises(found: "PromiseCheck") -> None:
    print(f"{found.model} on {counted(found.cases, 'case')} of random samples, read blind.")
    if found.promises:
        headers = ["Promise", "Failed", "Share that fails", "Verdict", "More reviews to know"]
        print_table(headers, map(_promise_cells, found.promises))
    else:
        print("It has no required recall and no error level to check. dcbm threshold sets them.")
    rows = [
        (one.name, one.cases, percent(one.share), percent_range(one.interval), percent(one.assumed))
        for one in found.prevalence
    ]
    print_table(["Class", "Cases", "Prevalence", "95% interval", "The model assumes"], rows)
    if found.broken:
        print("A promise is broken here. dcbm adapt sets new thresholds from this site's labelled cases.")


def _promise_cells(promise: "Promise") -> tuple[str, ...]:
    title = f"At most {100 * promise.allowed:g}% of {promise.name} answered wrongly"
    if promise.kind == "recall":
        title = f"A recall of {100 * (1 - promise.allowed):g}% for {promise.name}"
    more = "too close to tell" if promise.cases else "no case yet"
    more = more if promise.more_reviews is None else f"about {promise.more_reviews:,}"
    failed, share = f"{promise.failures:,} of {promise.cases:,}", percent_range(promise.interval)
    return title, failed, share, promise.verdict, more * (promise.verdict == "open")


def _show_adaptation(done: "Adaptation") -> None:
    from dcbm.evaluation.scores import headlines

    model, earlier = done.trained.model, {line.name: line.cells for line in headlines(done.before)}
    rows = [(one.title, *earlier.get(one.name, ("-", "-"))[:2], *one.cells[:2]) for one in headlines(done.after)]
    headers = ["", done.before.model, "95% interval", model, "95% interval"]
    print_table(headers, rows, f"On the site's {done.after.rows:,} rows; the new version answers each out of fold")
    print(f"Without thresholds, the new version has {done.gain}.")
    print("These rows set its thresholds, so only other cases can confirm a required recall: see dcbm check.")
    for reason in done.objections:
        print(f"The promotion checks object that {reason}.")
    if done.trained.promoted:
        print(f"{model} is in production.")
    elif not done.objections:
        print(f"It passes the promotion checks on these rows. To put it in production: dcbm promote {model}")
