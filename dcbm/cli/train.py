"""`dcbm train` and `dcbm threshold`."""

from typing import TYPE_CHECKING

import typer

import dcbm
from dcbm.cli.common import DatasetName, Json, ModelName, emit, percent, print_table
from dcbm.cli.flags import with_flags
from dcbm.common.words import about_unseen, percent_range
from dcbm.options.training import ThresholdOptions, TrainOptions

if TYPE_CHECKING:
    from dcbm.api.train import TrainResult
    from dcbm.method.core.fitted import Choices
    from dcbm.models.summary import Summary

commands = typer.Typer()

_CONFIRMED = "... of which the true concepts confirm"


@commands.command("train")
@with_flags
def train(dataset: DatasetName, options: TrainOptions, as_json: Json = False) -> None:
    """Train and store one model."""
    emit(dcbm.train(dataset, **dict(options)), as_json, show_trained)


@commands.command("threshold")
@with_flags
def threshold(model: ModelName, options: ThresholdOptions, as_json: Json = False) -> None:
    """Set a recall, an error level or a prevalence, without training.

    It stores a new version. A requirement that is not given stays as it is, and 0 lifts it.
    """
    emit(dcbm.set_thresholds(model, **dict(options)), as_json, show_trained)


def show_trained(result: "TrainResult") -> None:
    show_summary(result.model, result.summary, result.choices, bool(result.inputs))
    if result.reading:
        print(result.reading)
    print(
        f"{result.model} is in production."
        if result.promoted
        else f"To put it in production: dcbm promote {result.model}"
    )


def show_summary(model: str, summary: "Summary", choices: "Choices", has_inputs: bool) -> None:
    scores = summary.validation
    leakage = summary.leakage if summary.leakage and summary.leakage.leakage else None
    shares = {
        "Label accuracy": scores.label_accuracy,
        "... from the concepts " + ("and inputs" if has_inputs else "alone"): scores.explicit_accuracy,
        "... from their yes or no alone": leakage.thresholded_accuracy if leakage else None,
        "... with every concept corrected": summary.corrected_accuracy,
        "Leakage": leakage.leakage if leakage else None,
        "Balanced accuracy": scores.balanced_accuracy,
        "Concept accuracy": scores.concept_accuracy,
        "Attribute accuracy": scores.attribute_accuracy,
        "Answers that the concepts explain": summary.explained_share,
        _CONFIRMED: summary.confirmed_share,
        "Cases that it hands over": summary.abstaining_share,
    }
    notes = {_CONFIRMED: f" ({percent_range(summary.confirmed_interval)})"}
    by_distance = {"Kappa": scores.kappa, "Mean error, in grades": scores.mean_error}
    rows = [(label, f"{score:z.3f}") for label, score in by_distance.items() if score is not None]
    rows += [(label, f"{percent(share)}{notes.get(label, '')}") for label, share in shares.items() if share is not None]
    rows += [(f"Threshold for {label}", f"{threshold:.3g}") for label, threshold in summary.thresholds.items()]
    chosen = vars(choices)
    if summary.information_before is not None:
        information = f"{summary.information_before:.2f} nats shared before, {summary.information_after:.2f} after"
        rows.append(("Decoupler", f"{chosen['decoupler']} ({information})"))
    if (hidden_dim := chosen.get("hidden_dim")) is not None:
        rows.append(("Model", f"a hidden layer of {hidden_dim}" if hidden_dim else "linear"))
    judged = "train and val rows, out of fold" if choices.folds else "validation rows"
    print_table([model, f"{summary.validation_rows} {judged}"], rows)
    for sentence in about_unseen(summary.unseen):
        print(sentence)
