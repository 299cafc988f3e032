"""`dcbm predict`, `dcbm intervene` and `dcbm rectify`: the three answers, without a service."""

from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dcbm.cli.common import Json, ModelName, Workspace, emit, percent, print_table

if TYPE_CHECKING:
    from dcbm.answers import ConceptAnswer, Prediction, Rectification
    from dcbm.api.predict import FileResult

commands = typer.Typer()

_MAX_SHOWN = 12

Image = Annotated[Path, typer.Argument(help="An image file.", show_default=False)]
_SET = typer.Option(
    "--set", metavar="NAME=VALUE", help="A concept with yes or no, or a group with its value. Repeat it for more."
)


@commands.command("predict")
def predict(
    model: ModelName,
    images: Annotated[list[Path], typer.Argument(help="Image files, or folders to search.")],
    output: Annotated[Path | None, typer.Option(help="Write a row per image to this .parquet or .csv file.")] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Label images, and say which concepts led there."""
    from dcbm.api.predict import predict_files

    results = predict_files(model, images, output=output, workspace=workspace)
    if output and not as_json:
        labelled = sum(result.error is None for result in results)
        print(f"Wrote {labelled:,} prediction{'s' * (labelled != 1)} to {output}.")
    else:
        emit(list(results) if as_json else results, as_json, _show_files)


@commands.command("intervene")
def intervene(
    model: ModelName,
    image: Image,
    assignments: Annotated[list[str], _SET],
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Correct concepts, and see the label that follows."""
    from dcbm.api.load import load
    from dcbm.data.concepts import CorrectionReader, read_assignments

    predictor = load(model, workspace=workspace)
    corrections = read_assignments(assignments, predictor.concepts)
    CorrectionReader(predictor.concepts).read(corrections)  # a slip is reported before the backbone loads
    before = predictor.predict(image)

    def show(after: "Prediction") -> None:
        print(f"Before the corrections: {_verdict(before)}")
        show_prediction(after, "After the corrections")

    emit(predictor.intervene(before, corrections), as_json, show)


@commands.command("rectify")
def rectify(
    model: ModelName,
    image: Image,
    label: Annotated[str, typer.Option(help="The right label.", show_default=False)],
    assignments: Annotated[list[str] | None, _SET] = None,
    workspace: Workspace = None,
    as_json: Json = False,
) -> None:
    """Give the right label, and see which concepts the model then suspects."""
    from dcbm.api.load import load
    from dcbm.data.concepts import read_assignments

    predictor = load(model, workspace=workspace)
    corrections = read_assignments(assignments or (), predictor.concepts)
    emit(predictor.rectify(image, label, corrections), as_json, show_rectification)


def show_prediction(prediction: "Prediction", heading: str) -> None:
    others = [(label, share) for label, share in prediction.probabilities.items() if label != prediction.label]
    print(f"{heading}: {_verdict(prediction)}")
    print("Next likeliest: " + ", ".join(f"{label} ({percent(share)})" for label, share in others[:3]))
    if prediction.concepts:
        _show_concepts(prediction.concepts)
    if prediction.explained:
        print("The concepts explain this answer.")
    elif prediction.explicit_label is not None:
        agree = prediction.explicit_label == prediction.label
        alone = "agree, but are less clear" if agree else f"give {prediction.explicit_label}"
        print(f"The concepts do not explain this answer: alone they {alone} (JS {prediction.js:.2f}).")
    if prediction.unfamiliar:
        print("This image is unlike the training images, so take the answer with care.")
    if prediction.suggestion:
        print(f"Most worth checking next: {prediction.suggestion}")


def show_rectification(rectification: "Rectification") -> None:
    moved = [suspect for suspect in rectification.suspects if abs(suspect.after - suspect.before) >= 0.005]
    if moved:
        print(f"If the label is {rectification.label}, these concepts are the likeliest to be wrong:")
        rows = [(s.name, percent(s.before), percent(s.after), "flips" * s.flipped) for s in moved[:_MAX_SHOWN]]
        print_table(("Concept", "Predicted", "Given the label", "Verdict"), rows)
    else:
        print(f"If the label is {rectification.label}, no concept needs to change.")
    if rectification.reached:
        print(f"With these concepts the model gives {rectification.label}.")
    else:
        print(f"Changing concepts does not bring the model to {rectification.label}: the cause lies outside them.")


def _show_files(results: Iterable["FileResult"]) -> None:
    from dcbm.api.predict import FilePrediction

    predictions = (result for result in results if isinstance(result, FilePrediction))
    first = list(islice(predictions, 2))
    if len(first) == 1:
        show_prediction(first[0], first[0].image)
        return
    rows = [
        (p.image, p.label, percent(p.probabilities[p.label]), _yes_no(p.explained), _yes_no(p.unfamiliar))
        for p in chain(first, predictions)
    ]
    print_table(("Image", "Label", "Probability", "Explained", "Unfamiliar"), rows)


def _show_concepts(concepts: list["ConceptAnswer"]) -> None:
    """A group takes one line: its chosen value, with the push of all its values together."""
    attributes: dict[str, list[ConceptAnswer]] = {}
    for concept in concepts:
        attributes.setdefault(concept.group or concept.name, []).append(concept)
    rows = []
    for name, members in attributes.items():
        chosen = max(members, key=lambda concept: concept.present)
        sureness = chosen.probability if chosen.present else 1 - chosen.probability
        source = "corrected" if any(c.corrected for c in members) else "model-labelled" * chosen.model_labelled
        push = sum(concept.contribution for concept in members)
        rows.append((name, chosen.value or _yes_no(chosen.present), percent(sureness), push, source))
    rows.sort(key=lambda row: (row[4] != "corrected", -abs(row[3])))
    shown = max(_MAX_SHOWN, sum(row[4] == "corrected" for row in rows))
    cells = [(name, value, sure, f"{push:+.2f}", source) for name, value, sure, push, source in rows[:shown]]
    print_table(("Concept", "Value", "Probability", "Push to the label", ""), cells)
    if len(rows) > shown:
        print(f"--json lists the other {len(rows) - shown:,} too.")


def _verdict(prediction: "Prediction") -> str:
    return f"{prediction.label} ({percent(prediction.probabilities[prediction.label])})"


def _yes_no(answer: bool) -> str:
    return "yes" if answer else "no"
