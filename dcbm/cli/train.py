"""dcbm train."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from dcbm.cli import common
from dcbm.cli.common import percent
from dcbm.common.words import about_unseen

if TYPE_CHECKING:
    from dcbm.api.train import TrainResult
    from dcbm.method.core.fitted import Choices
    from dcbm.models.summary import Summary

commands = typer.Typer()

Method = Annotated[
    str | None,
    typer.Option(
        help="dcbm, or a baseline: independent, sequential, joint, standard, standard-bottleneck, multitask, cme "
        "or cbm-auc.",
        show_default="dcbm",
    ),
]
Seed = Annotated[int | None, typer.Option(help="The same seed gives the same model.", show_default="0")]
Plain = Annotated[bool, typer.Option("--plain", help="The paper's method, without what we added to it.")]
Finetune = Annotated[
    str | None, typer.Option(metavar="BLOCKS|all", help="Also train the backbone's last blocks, or all of it.")
]
Refit = Annotated[
    bool | None, typer.Option("--refit", help="Train on the validation rows too. Promotion then needs --force.")
]
BalanceClasses = Annotated[bool | None, typer.Option("--balance-classes", help="Weigh rare classes up.")]
ThresholdConcepts = Annotated[
    bool | None, typer.Option("--threshold-concepts", help="A head that reads logits, given only their sign.")
]
MinRecall = Annotated[
    list[str] | None, typer.Option(metavar="CLASS=RECALL", help="Require this recall on new cases. Repeatable.")
]
Settings = Annotated[
    list[str] | None, typer.Option("--setting", metavar="KEY=VALUE", help="Any other training setting. Repeatable.")
]
Promote = Annotated[bool, typer.Option("--promote", help="Promote the model if it passes the checks.")]


@commands.command("train")
def train(
    dataset: common.DatasetName,
    name: common.Name = None,
    method: Method = None,
    backbone: common.Backbone = None,
    alpha: Annotated[float | None, typer.Option(help="The weight of each concept's loss against the label's.")] = None,
    beta: Annotated[
        float | None, typer.Option(help="How hard the concepts alone must agree with the prediction.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(help="Passes over the training rows.")] = None,
    seed: Seed = None,
    keep_concepts: common.KeepConcepts = None,
    finetune: Finetune = None,
    refit: Refit = None,
    balance_classes: BalanceClasses = None,
    threshold_concepts: ThresholdConcepts = None,
    min_recall: MinRecall = None,
    plain: Plain = False,
    config: Annotated[Path | None, typer.Option(help="A YAML file of training settings. Flags override it.")] = None,
    settings: Settings = None,
    promote: Promote = False,
    workers: Annotated[int, typer.Option(help="Share a fine-tuning among this many GPUs, or cores.")] = 1,
    address: common.Address = None,
    mlflow: common.MLflow = None,
    tensorboard: common.TensorBoard = None,
    workspace: common.Workspace = None,
    as_json: common.Json = False,
) -> None:
    """Train and store one model."""
    from dcbm.api import train as api

    given = read_settings(
        settings,
        method=method,
        alpha=alpha,
        beta=beta,
        epochs=epochs,
        seed=seed,
        finetune=finetune,
        refit=refit,
        balance_classes=balance_classes,
        threshold_concepts=threshold_concepts,
        min_recall=common.read_recalls(min_recall),
    )
    result = api.train(
        dataset,
        name=name,
        backbone=backbone,
        keep_concepts=keep_concepts,
        config=config,
        plain=plain,
        promote=promote,
        workers=workers,
        address=address,
        mlflow=mlflow,
        tensorboard=tensorboard,
        workspace=workspace,
        **given,
    )
    common.emit(result, as_json, show_trained)


def read_settings(pairs: list[str] | None, **flags: Any) -> dict[str, Any]:
    """The training settings given by --setting, and by those flags that were used."""
    from dcbm.training.settings import check_setting_names

    given: dict[str, Any] = common.read_pairs(pairs, "--setting", "KEY=VALUE")
    check_setting_names(given)
    return given | {key: value for key, value in flags.items() if value is not None}


def show_trained(result: "TrainResult") -> None:
    show_summary(result.model, result.summary, result.choices)
    print(
        f"{result.model} is in production."
        if result.promoted
        else f"To put it in production: dcbm promote {result.model}"
    )


def show_summary(model: str, summary: "Summary", choices: "Choices") -> None:
    scores = summary.validation
    leakage, chosen = summary.leakage if summary.leakage and summary.leakage.leakage else None, vars(choices)
    shares = {
        "Label accuracy": scores.label_accuracy,
        "... from the concepts alone": scores.explicit_accuracy,
        "... from their yes or no alone": leakage.thresholded_accuracy if leakage else None,
        "... with every concept corrected": summary.corrected_accuracy,
        "Leakage": leakage.leakage if leakage else None,
        "Balanced accuracy": scores.balanced_accuracy,
        "Concept accuracy": scores.concept_accuracy,
        "Attribute accuracy": scores.attribute_accuracy,
        "Answers that the concepts explain": summary.explained_share,
        "Cases that it hands over": summary.abstaining_share,
    }
    rows = [(label, percent(share)) for label, share in shares.items() if share is not None]
    rows += [(f"Threshold for {label}", f"{threshold:.3g}") for label, threshold in summary.thresholds.items()]
    if summary.information_before is not None:
        information = f"{summary.information_before:.2f} nats shared before, {summary.information_after:.2f} after"
        rows.append(("Decoupler", f"{chosen['decoupler']} ({information})"))
    if (hidden_dim := chosen.get("hidden_dim")) is not None:
        rows.append(("Model", f"a hidden layer of {hidden_dim}" if hidden_dim else "linear"))
    judged = "train and val rows, out of fold" if choices.folds else "validation rows"
    common.print_table([model, f"{summary.validation_rows} {judged}"], rows)
    for sentence in about_unseen(summary.unseen):
        print(sentence)
