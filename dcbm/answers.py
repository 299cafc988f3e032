"""What a model is asked and what it answers, in the Python API, the commands, the service and the client."""

import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from typing import Any, Literal, Protocol, TypeGuard

from PIL import Image
from pydantic import BaseModel, Field

from dcbm.common.notebook import html_paragraphs, html_table
from dcbm.common.words import UNSEEN, joined
from dcbm.errors import DCBMError


class Array(Protocol):
    def __array__(self) -> Any: ...


VectorLike = Array | Sequence[float]  # for a model that was trained on features
ImageLike = str | os.PathLike[str] | bytes | Image.Image | VectorLike
Views = ImageLike | list[ImageLike] | tuple[ImageLike, ...]  # one image, or several of one case
Corrections = Mapping[str, bool | str]
Confidence = Mapping[str, float]  # a corrected concept or group, to the probability that the answer is right
InputValue = float | str  # a number, or a category
Inputs = Mapping[str, InputValue | bool | None]  # None, like a name that is left out, is missing
Unseen = Literal["guessed", "not_visible"]
Place = tuple[float, float]  # x and y, as fractions of the upright image from its top left
Places = Mapping[str, Place | None]  # by region; None for "not in this picture"
Box = tuple[float, float, float, float]  # left, top, right and bottom, as such fractions
Mask = str | os.PathLike[str] | bytes | Image.Image | Array  # it covers the whole image, and is not black inside
GivenMarks = Mapping[str, Place | Box | Mask | None]  # by region, at prediction

UNSEEN_MEANING = (
    "Set if the model cannot be shown to see this: on held-out images its probabilities rank the true values no "
    "better than chance (`guessed`). Or its region is `not_visible` in this image, so it is inferred from the class. "
    "Ask an expert for it."
)


def is_case(given: Views) -> TypeGuard[list[ImageLike]]:
    """Whether these are several views. A list of numbers is one vector."""
    return isinstance(given, list | tuple) and not (given and isinstance(given[0], Real))


def paired(images: Iterable[ImageLike], inputs: Iterable[Inputs] | None) -> Iterable[tuple[ImageLike, Inputs]]:
    """Each image with its own inputs."""
    if inputs is None:
        return ((image, {}) for image in images)
    images, inputs = list(images), list(inputs)
    if len(images) != len(inputs) or any(isinstance(own, str) for own in inputs):
        raise DCBMError(f"Give `inputs` as a list with one mapping for each of the {len(images):,} images.")
    return zip(images, inputs, strict=True)


class ConceptAnswer(BaseModel):
    name: str
    group: str | None = Field(description="The categorical column that this concept is one value of.")
    value: str | None = Field(description="The value within `group`.")
    probability: float = Field(description="Calibrated. The values of a group sum to 1.")
    present: bool = Field(
        description="The expert's word, or else the model's verdict. Exactly one value of a group is present."
    )
    contribution: float = Field(
        description="The push towards (+) or away from (-) the label, in logits, against an average training image."
    )
    corrected: bool = Field(description="The caller's corrections settle this concept.")
    model_labelled: bool = Field(description="Its training labels came from a model, not from people.")
    doubted: bool = Field(
        False, description="It is corrected, and the model, which can see it, still finds another value likelier."
    )
    unseen: Unseen | None = Field(None, description=UNSEEN_MEANING)


class InputAnswer(BaseModel):
    name: str
    value: InputValue | None = Field(description="As it was given, or null if it is missing. It is never guessed.")
    contribution: float = Field(description="The push towards (+) or away from (-) the label, in logits.")
    effect: str = Field(description="In words, such as 'diameter 26: towards malignant'.")


class LogOdds(BaseModel):
    """The label's natural log-odds against all other classes, in two parts that add up to them."""

    concepts: float = Field(description="What the concept values shown give alone, with any inputs.")
    rest: float = Field(description="What they do not describe, or the model is unsure of.")


class Region(BaseModel):
    name: str = Field(description="What its marks gave as their concepts.")
    concepts: list[str] = Field(description="Those that are read from it.")
    visible: bool = Field(description="If not, its concepts are inferred, and its peak and map mean nothing.")
    presence: float = Field(description="An uncalibrated score from 0 to 1, which is over 0.5 if it is visible.")
    peak: Place = Field(description="x and y, as fractions of the upright image from its top left.")
    map: list[list[float]] = Field(description="Rows of weights that cover the whole image and sum to 1.")


class Prediction(BaseModel):
    model: str
    version: int
    label: str
    probabilities: dict[str, float] = Field(description="Calibrated, by class, the likeliest first.")
    concepts: list[ConceptAnswer]
    explicit_label: str | None = Field(description="The label from the concepts alone, with any inputs.")
    js: float | None = Field(description="Divergence between the concepts' answer and the full one, 0 to ln 2.")
    explained: bool = Field(
        description="An expert who checked the concepts would very likely confirm it: `confirmation` is at least 0.8. "
        "For a head that reads logits, they give the same label with a `js` of at most 0.1: read `leakage` beside it. "
        "Never true of an unfamiliar image."
    )
    unfamiliar: bool = Field(description="The image is further from the training images than validation images are.")
    suggestion: str | None = Field(description="The concept or group most worth checking next; null if none is.")
    state: str = Field(description="Opaque. Send it to intervene or rectify, with all corrections so far.")
    confirmation: float | None = Field(
        None,
        description="The probability that the true concepts settle this label. "
        "Null for an unfamiliar image, and for a head that reads logits.",
    )
    hangs_on: str | None = Field(
        None, description="The concept or group on which `confirmation` most depends; null if none stands out."
    )
    concept_support: float | None = Field(
        None,
        description="The probability that the concept values shown, alone, give to the label. "
        "Null for a head that reads logits.",
    )
    alike: list[str] = Field(
        default=[], description="The other classes that those values do not rule out, likeliest first."
    )
    log_odds: LogOdds | None = None
    leakage: float | None = Field(
        None, description="For a head that reads logits: the validation accuracy that it has beyond their yes or no."
    )
    explanation: str | None = Field(None, description="In words, how far the concepts explain this answer.")
    threshold: float | None = Field(
        None,
        description="Set if another class is likelier, and the label was chosen for reaching this probability. "
        "An ordered label has `why_this_grade` instead.",
    )
    why_this_grade: str | None = Field(
        None, description="For an ordered label, if another grade is likelier: in words, why this one was chosen."
    )
    abstains: bool = Field(
        False, description="The model leaves this case to a person: it is unfamiliar, or has several `candidates`."
    )
    candidates: list[str] = Field(
        default=[],
        description="The labels that it cannot exclude at its error level, likeliest first. All of them for an "
        "unfamiliar image; otherwise none, if it has no error level.",
    )
    cautions: list[str] = Field(
        default=[],
        description="Sentences on what the model was not shown of the file, as when it has several frames or comes "
        "out nearly blank.",
    )
    inputs: list[InputAnswer] = Field(default=[], description="Each that the model takes, whether given or not.")
    regions: list[Region] | None = Field(
        None, description="Only on request. Empty for a model without marks.", exclude_if=lambda value: value is None
    )

    def _repr_html_(self) -> str:
        why = "" if self.threshold is None else f", chosen by its threshold of {self.threshold:.1%}"
        rows = [
            (
                concept.name,
                "yes" if concept.present else "no",
                f"{concept.probability:.1%}",
                f"{concept.contribution:+.2f}",
                _provenance(concept),
            )
            for concept in self.concepts
        ]
        handed_over = "is unlike the training rows" if self.unfamiliar else f"may be {joined(self.candidates, 'or')}"
        return html_table(
            f"{self.model}@{self.version} says {self.label} ({self.probabilities[self.label]:.1%}{why}).",
            ["Concept", "Present", "Probability of yes", "Push to the label", ""],
            rows,
        ) + html_paragraphs(
            [
                *self.cautions,
                self.why_this_grade,
                *(own.effect for own in self.inputs),
                self.explanation,
                f"It leaves this case to a person, since it {handed_over}." if self.abstains else None,
                self.suggestion and f"Most worth checking next: {self.suggestion}",
            ]
        )


def _provenance(concept: ConceptAnswer) -> str:
    if concept.corrected:
        return "corrected" + ", but doubted" * concept.doubted
    return f"not seen: {UNSEEN[concept.unseen]}" if concept.unseen else "model-labelled" * concept.model_labelled


class Suspect(BaseModel):
    name: str
    before: float = Field(description="The concept's probability as predicted.")
    after: float = Field(description="Its probability given the label.")
    flipped: bool = Field(description="The verdict on it changed.")


class Rectification(BaseModel):
    model: str
    version: int
    label: str
    suspects: list[Suspect] = Field(description="Every uncorrected concept, by how far its probability moved.")
    reached: bool = Field(description="With the rectified concepts the model gives the label.")
    cautions: list[str] = Field(default=[], description="As in a prediction.")

    def _repr_html_(self) -> str:
        rows = [(one.name, f"{one.before:.1%}", f"{one.after:.1%}", "flips" * one.flipped) for one in self.suspects]
        outcome = "With these concepts the model gives that label." if self.reached else "The cause lies outside them."
        headers = ["Concept", "Predicted", "Given the label", "Verdict"]
        return html_table(f"If the label is {self.label}:", headers, rows) + html_paragraphs([*self.cautions, outcome])


class GapImage(BaseModel):
    image: str = Field(description="The SHA-256 of a training or validation image.")
    path: str = Field("", description="Where the dataset's table said that it was. The service leaves it out.")
    label: str = Field(description="According to the dataset.")


class GapSide(BaseModel):
    classes: list[str]
    images: list[GapImage] = Field(description="At this end of the implicit head's direction, the furthest first.")


class Gap(BaseModel):
    """Classes that the concepts' true values cannot tell apart. What differs between the sides is a missing concept."""

    sides: list[GapSide] = Field(description="Two.")
    rows: int = Field(description="The held-out images whose true values leave just these classes open.")
    accuracy: float = Field(description="How often the model, by other means, puts those on the right side.")
    would_explain: float = Field(
        description="The share of all held-out images that a concept for it would also settle."
    )
    summary: str = Field(description="The same in words.")
