"""`dcbm predict`, `dcbm intervene` and `dcbm rectify`: the three answers, without a service."""

from collections.abc import Iterable
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import dcbm
from dcbm.cli.common import Json, ModelName, emit, percent, print_table
from dcbm.cli.flags import with_flags
from dcbm.common.words import UNSEEN, counted, joined
from dcbm.errors import DCBMError
from dcbm.options.base import WorkspaceOptions, read_shares
from dcbm.options.models import INPUT_HELP, MARK_HELP, PredictOptions, read_input_flags, read_marks

if TYPE_CHECKING:
    from dcbm.answers import ConceptAnswer, Prediction, Rectification
    from dcbm.api.predict import FileResult

commands = typer.Typer()

_MAX_SHOWN = 12

Image = Annotated[Path, typer.Argument(help="An image file.", show_default=False)]
_SET = typer.Option(
    "--set", metavar="NAME=VALUE", help="A concept with yes or no, or a group with its value. Repeat it for more."
)


Confidence = Annotated[
    list[str] | None,
    typer.Option(metavar="NAME=0.8", help="The probability that an answer in --set is right. Repeat it for more."),
]
OtherViews = Annotated[list[Path] | None, typer.Option("--view", help="Another image of the same case. Repeatable.")]
Inputs = Annotated[list[str] | None, typer.Option("--input", metavar="NAME=VALUE", help=INPUT_HELP)]
Marks = Annotated[list[str] | None, typer.Option("--mark", metavar="REGION=PLACE", help=MARK_HELP)]


@commands.command("predict")
@with_flags
def predict(
    model: ModelName,
    images: Annotated[list[Path], typer.Argument(help="Image files, folders to search, or a table of images.")],
    options: PredictOptions,
    case: Annotated[bool, typer.Option("--case", help="The images are views of one case: give one answer.")] = False,
    as_json: Json = False,
) -> None:
    """Label images, and say which concepts led there."""
    if case:
        _predict_case(model, images, options, as_json)
        return
    results = dcbm.predict_files(model, images, **dict(options))
    if options.output and not as_json:
        labelled = sum(result.error is None for result in results)
        print(f"Wrote {counted(labelled, 'prediction')} to {options.output}.")
    else:
        emit(list(results) if as_json else results, as_json, _show_files)


@commands.command("intervene")
@with_flags
def intervene(
    model: ModelName,
    image: Image,
    assignments: Annotated[list[str], _SET],
    options: WorkspaceOptions,
    confidence: Confidence = None,
    views: OtherViews = None,
    inputs: Inputs = None,
    marks: Marks = None,
    as_json: Json = False,
) -> None:
    """Correct concepts, and see the label that follows."""
    from dcbm.data.concepts import read_assignments

    predictor = dcbm.load(model, workspace=options.workspace)
    corrections = read_assignments(assignments, predictor.concepts)
    chances = read_shares(confidence, "--confidence", "NAME=PROBABILITY")
    predictor.check(corrections, chances)
    seen = (image, *views) if views else image
    before = predictor.predict(seen, marks=read_marks(marks), inputs=read_input_flags(inputs))

    def show(after: "Prediction") -> None:
        print(f"Before the corrections: {_verdict(before)}")
        show_prediction(after, "After the corrections")

    emit(predictor.intervene(before, corrections, chances), as_json, show)


@commands.command("rectify")
@with_flags
def rectify(
    model: ModelName,
    image: Image,
    label: Annotated[str, typer.Option(help="The right label.", show_default=False)],
    options: WorkspaceOptions,
    assignments: Annotated[list[str] | None, _SET] = None,
    confidence: Confidence = None,
    views: OtherViews = None,
    inputs: Inputs = None,
    marks: Marks = None,
    as_json: Json = False,
) -> None:
    """Give the right label, and see which concepts the model then suspects."""
    from dcbm.data.concepts import read_assignments

    predictor = dcbm.load(model, workspace=options.workspace)
    corrections = read_assignments(assignments or (), predictor.concepts)
    chances = read_shares(confidence, "--confidence", "NAME=PROBABILITY")
    predictor.check(corrections, chances)
    seen = (image, *views) if views else image
    before = predictor.predict(seen, marks=read_marks(marks), inputs=read_input_flags(inputs))
    emit(predictor.rectify(before, label, corrections, chances), as_json, show_rectification)


def show_prediction(prediction: "Prediction", heading: str) -> None:
    others = [(label, share) for label, share in prediction.probabilities.items() if label != prediction.label]
    print(f"{heading}: {_verdict(prediction)}")
    if prediction.why_this_grade:
        print(prediction.why_this_grade)
    _show_cautions(prediction.cautions)
    if prediction.unfamiliar:
        print("This image is unlike the training images, so the model leaves it to a person.")
    elif prediction.abstains:
        print(f"It leaves this case to a person, since it cannot exclude {joined(prediction.candidates, 'or')}.")
    print("Other labels: " + ", ".join(f"{label} ({percent(share)})" for label, share in others[:3]))
    if prediction.concepts:
        _show_concepts(prediction.concepts, prediction.hangs_on)
    for own in prediction.inputs:
        print(f"Input {own.effect}" + f", which pushes the label by {own.contribution:+z.2f}" * (own.value is not None))
    if prediction.regions:
        places = [(one.name, *(one.peak if one.visible else ("not visible", ""))) for one in prediction.regions]
        print_table(("Region", "x", "y"), places)
    elif prediction.regions is not None:
        print("This model has no regions. They are learnt from marks: see dcbm import --marks.")
    if prediction.explanation:
        print(prediction.explanation)
    if odds := prediction.log_odds:
        known = "concepts" + " and inputs" * any(own.value is not None for own in prediction.inputs)
        print(f"Log-odds of the label: {odds.concepts:+.1f} from the {known}, and {odds.rest:+.1f} from the rest.")
    if prediction.suggestion:
        print(f"Most worth checking next: {prediction.suggestion}")
    elif prediction.concept_support is not None:
        print("No question is worth asking: no single answer is expected to tell much about the label.")


def show_rectification(rectification: "Rectification") -> None:
    _show_cautions(rectification.cautions)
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


def _predict_case(model: str, images: list[Path], options: PredictOptions, as_json: bool) -> None:
    from dcbm.models.case_lists import is_table
    from dcbm.models.image_files import find_images

    if options.about_tables or any(map(is_table, images)):
        raise DCBMError("In a table, each row is a case, whose views --image-column names. Leave out --case.")
    if options.regions or options.overlays or options.marks:
        raise DCBMError("Regions are places in one image. Leave out --case.")
    if options.output:
        raise DCBMError("--case gives one answer, and --output a row per image. Use --case with --json.")
    predictor = dcbm.load(model, workspace=options.workspace)
    files = find_images([str(image) for image in images], predictor.rendering)
    prediction = predictor.predict(tuple(files), inputs=options.inputs)
    emit(prediction, as_json, lambda answer: show_prediction(answer, f"One case in {counted(len(files), 'view')}"))


def _show_files(results: Iterable["FileResult"]) -> None:
    from dcbm.api.predict import FilePrediction

    predictions = (result for result in results if isinstance(result, FilePrediction))
    first = list(islice(predictions, 2))
    if len(first) == 1:
        show_prediction(first[0], first[0].image)
        return
    leakage = first[0].leakage if first else None
    confirms = bool(first) and first[0].concept_support is not None
    rows = [
        (
            p.image,
            p.label + " (by its threshold)" * (p.threshold is not None or bool(p.why_this_grade)),
            percent(p.probabilities[p.label]),
            _yes_no(p.explained),
            *(percent(p.confirmation), p.hangs_on) * confirms,
            *map(_yes_no, (p.unfamiliar, p.abstains)),
        )
        for p in chain(first, predictions)
    ]
    explained = "Explained" if leakage is None else f"Explained (leakage {100 * leakage:z.0f} points)"
    details = ("Confirmation", "Hangs on") * confirms
    print_table(("Image", "Label", "Probability", explained, *details, "Unfamiliar", "Abstains"), rows)


def _show_cautions(cautions: list[str]) -> None:
    for caution in cautions:
        print(f"Caution: {caution}")


def _show_concepts(concepts: list["ConceptAnswer"], hangs_on: str | None) -> None:
    """A group takes one line: its chosen value, with the push of all its values together."""
    attributes: dict[str, list[ConceptAnswer]] = {}
    for concept in concepts:
        attributes.setdefault(concept.group or concept.name, []).append(concept)
    rows = []
    for name, members in attributes.items():
        chosen = max(members, key=lambda concept: concept.present)
        sureness = chosen.probability if chosen.present else 1 - chosen.probability
        source = "corrected" if any(c.corrected for c in members) else "model-labelled" * chosen.model_labelled
        source += ", but doubted" * any(concept.doubted for concept in members)
        if chosen.unseen and not source.startswith("corrected"):
            source = f"not seen: {UNSEEN[chosen.unseen]}"
        push = sum(concept.contribution for concept in members)
        rows.append((name, chosen.value or _yes_no(chosen.present), percent(sureness), push, source))
    rows.sort(key=lambda row: (not row[4].startswith("corrected"), -abs(row[3])))
    shown = [
        row
        for rank, row in enumerate(rows)
        if rank < _MAX_SHOWN or row[4].startswith("corrected") or row[0] == hangs_on
    ]
    cells = [(name, value, sure, f"{push:+.2f}", source) for name, value, sure, push, source in shown]
    print_table(("Concept", "Value", "Probability", "Push to the label", ""), cells)
    if len(rows) > len(shown):
        print(f"--json lists the other {len(rows) - len(shown):,} too.")


def _verdict(prediction: "Prediction") -> str:
    why = "" if prediction.threshold is None else f", chosen by its threshold of {percent(prediction.threshold)}"
    return f"{prediction.label} ({percent(prediction.probabilities[prediction.label])}{why})"


def _yes_no(answer: bool) -> str:
    return "yes" if answer else "no"
