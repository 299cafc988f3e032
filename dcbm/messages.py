"""The bodies of the service's requests and responses, apart from the model's answers."""

import re
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, FiniteFloat

from dcbm.answers import UNSEEN_MEANING, Gap, InputValue, Place, Prediction, Unseen
from dcbm.errors import DCBMError

MAX_BATCH_IMAGES = 64
MAX_SIMILAR = 20
MAX_REVIEWS = 500  # in one page of the list
REVIEW_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")  # no dot and no slash, so it cannot name a path
MARKS = "A concept, group or pattern, to its x and y as fractions; or to null, if it is not in the picture."
INPUTS = "What is known before the image is read: a name to a number or a category. Any may be null, or left out."

GivenInputs = dict[str, FiniteFloat | str | bool | None]

_CORRECTIONS = "All corrections so far: a concept to true or false, or a group to one of its values."
_OTHER_INPUTS = "All inputs, in place of those that the state was predicted with."
_CONFIDENCE = "A corrected concept or group, to the probability that the answer is right."


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


_Vector = Annotated[list[FiniteFloat], Field(description="For a model that was trained on features.")]


class PredictRequest(_Request):
    image: str | _Vector = Field(description="An image file in base64, or as a data: URI; or a vector.")
    inputs: GivenInputs = Field({}, description=INPUTS)


class BatchRequest(_Request):
    images: list[str | _Vector] = Field(
        min_length=1, max_length=MAX_BATCH_IMAGES, description="Image files in base64, or vectors."
    )
    inputs: GivenInputs | list[GivenInputs] = Field({}, description=f"For all images, or a list for each. {INPUTS}")


class InterveneRequest(_Request):
    state: str = Field(description="From predict, unchanged.")
    concepts: dict[str, bool | str | int | FiniteFloat] = Field(description=_CORRECTIONS)
    confidence: dict[str, FiniteFloat] | None = Field(None, description=_CONFIDENCE)
    inputs: GivenInputs | None = Field(None, description=_OTHER_INPUTS)


class RectifyRequest(_Request):
    state: str = Field(description="From predict, unchanged.")
    label: str = Field(description="The right label.")
    concepts: dict[str, bool | str | int | FiniteFloat] | None = Field(None, description=_CORRECTIONS)
    confidence: dict[str, FiniteFloat] | None = Field(None, description=_CONFIDENCE)


class Problem(BaseModel):
    status: int
    detail: str = Field(description="The cause, and the fix.")
    request_id: str | None = Field(None, description="Finds the request in the service's log.")


class BatchItem(BaseModel):
    filename: str | None
    prediction: Prediction | None = None
    error: Problem | None = Field(None, description="What predict would have said of this image alone.")


class BatchPrediction(BaseModel):
    model: str
    version: int
    results: list[BatchItem] = Field(description="In the order of the images.")


class ConceptDescription(BaseModel):
    name: str
    group: str | None = Field(description="The categorical column that this concept is one value of.")
    value: str | None = Field(description="The value within `group`.")
    model_labelled: bool = Field(description="Its training labels came from a model, not from people.")
    ordered: bool = Field(description="Its group is a scale, whose values are listed from lowest to highest.")
    unseen: Unseen | None = Field(description=UNSEEN_MEANING)


class InputDescription(BaseModel):
    name: str
    values: list[str] | None = Field(description="A category's. Null for a number.")


class RenderingDescription(BaseModel):
    range: tuple[float, float] | None = Field(description="Black and white, in images of more than 8 bits.")
    channels: list[int] | None = Field(description="A TIFF's bands or pages, from 1: grey, or red, green and blue.")


class ModelEntry(BaseModel):
    name: str
    version: int


class ModelDescription(ModelEntry):
    method: str
    dataset: str = Field(description="NAME@N, which it was trained on.")
    backbone: str
    created: str
    classes: list[str]
    concepts: list[ConceptDescription]
    inputs: list[InputDescription] = []
    decides_by_concepts: bool = Field(description="False for a baseline whose label ignores the concepts.")
    ordered: bool = Field(False, description="The classes are grades, from lowest to highest.")
    thresholds: dict[str, float] = Field(
        description="Of the classes that reach these, the furthest past is the label. "
        'Of grades, with names such as "4 or more", the highest is.'
    )
    explained_js: float | None = Field(description="The largest `js` of an explained answer, if that decides.")
    validation: dict[str, Any] = Field(description="Scores on validation rows, with their number as `rows`.")
    explained_confirmation: float | None = Field(
        description="The least `confirmation` of an explained answer. Null for a head that reads logits."
    )
    error_rates: dict[str, float] | None = Field(
        description="By attribute, how often an answer is taken to be wrong. Null if `confidence` is not taken."
    )
    gaps: list[Gap] | None = Field(description="What the concepts miss. Null if that was not looked for.")
    rendering: RenderingDescription | None = Field(
        description="How its dataset's scans are shown to it. Null if they are shown as their files say."
    )
    device: str | None = Field(description="What the backbone runs on, in the replica that answered.")
    regions: dict[str, list[str]] = Field(description="Each, with the concepts that are read from it.")
    precision: str | None = Field(description="What it computes in there: float32, bfloat16 or float16.")
    shadow: int | None = Field(description="A version that sees some of the same images, and answers nobody.")
    vector_width: int | None = Field(description="Set if it takes vectors of this length in place of images.")
    error_level: float | None = Field(
        description="It abstains so as to answer wrongly for at most this share of any class."
    )


class Status(BaseModel):
    status: str


class BlindAnswer(BaseModel):
    label: str
    concepts: dict[str, bool | str]
    unsure: list[str]


class Review(BaseModel):
    id: str = Field(description="It stays the same when the review is changed.")
    model: str
    version: int = Field(description="The version that the reviewer was looking at.")
    label: str
    concepts: dict[str, bool | str] = Field(description="Those corrected or confirmed. The others are unknown.")
    reviewer: str
    case_id: str | None = Field(description="The patient or case that the image belongs to.")
    time: str
    image: str = Field(description="The SHA-256 of the stored picture, a PNG without metadata.")
    original: str = Field(description="The SHA-256 of the file that was sent, which is not kept.")
    unsure: list[str] = Field([], description="Those of `concepts` that the reviewer doubts. Training ignores them.")
    certain: list[str] = Field([], description="Those of `concepts` that the reviewer insists on, against the model.")
    marks: dict[str, Place | None] = Field({}, description=MARKS)
    inputs: dict[str, InputValue] = Field({}, description="What was known of the case before the image was read.")
    revision: int = Field(0, description="It rises with each change.")
    blind: BlindAnswer | None = Field(None, description="What the reviewer said before they were shown the model.")
    settles: list[str] = Field([], description="In a settlement, the reviews that it overrules, each as ID.REVISION.")
    filename: str = Field("", description="The name of the image's file, if it was given. No dataset takes it over.")
    worklist: str | None = Field(None, description="The first list that it was saved in. It may have been deleted.")

    @property
    def stamp(self) -> str:
        return f"{self.id}.{self.revision}"

    @property
    def is_blind(self) -> bool:
        """Whether its label and concepts are still those that were given blind."""
        return self.blind == BlindAnswer(label=self.label, concepts=self.concepts, unsure=self.unsure)


class WorklistSummary(BaseModel):
    name: str
    total: int
    done: int = Field(description="Images with a review; if everyone reads all, with one by the reviewer who asks.")
    everyone_reads_all: bool = Field(description="Otherwise the reviewers share the images out.")
    blind: bool = Field(description="The page shows the model only once the reviewer has saved.")
    created: str | None = Field(description="Null while images are being stored, or if that was cut short.")
    asks: str | None = Field(None, description="What it asks, if it has questions about the dataset's own rows.")


def check_review_id(review_id: str) -> str:
    if not REVIEW_ID.fullmatch(review_id):
        raise DCBMError(
            f"{review_id[:200]!r} cannot be a review's id. Use up to 64 letters (a-z), digits, hyphens and "
            "underscores, starting with a letter or a digit. A UUID will do."
        )
    return review_id


class Deletion(BaseModel):
    deleted: bool = Field(description="False if there was no such review, as when a request is repeated.")


class SimilarCase(BaseModel):
    image: str = Field(description="Its SHA-256 in the dataset.")
    label: str = Field(description="According to the dataset.")
    concepts: dict[str, bool | str] = Field(description="Those that the dataset gives.")
    similarity: float = Field(description="The cosine between the two images' features: 1 for the same look.")
    path: str | None = Field(description="As the dataset has it. The service always gives null.")


class SimilarGroup(BaseModel):
    value: bool | str
    cases: list[SimilarCase]


class SimilarCases(BaseModel):
    """Each list has the nearest first, and one image of a subject."""

    model: str = Field(description="NAME@N.")
    dataset: str = Field(description="NAME@N, which the model was trained on.")
    training_rows: int
    searched: int = Field(description="Of the training rows. In a large dataset, only some are.")
    nearest: list[SimilarCase]
    with_label: list[SimilarCase] = Field(description="If a label was asked for.")
    by_value: list[SimilarGroup] = Field(description="If a concept was asked for: each of its values.")
    model_labelled: list[str] = Field(description="The concepts whose values came from a model, not from people.")
    state: str | None = Field(None, description="From the service. Send it in place of the same image.")

    def every_case(self) -> list[SimilarCase]:
        return [*self.nearest, *self.with_label, *(case for group in self.by_value for case in group.cases)]


class Sample(BaseModel):
    number: int
    image: str = Field(description="Its SHA-256 in the dataset. Give it to predict as `sample`.")
    label: str = Field(description="According to the dataset.")
    thumbnail: str = Field(description="A data: URI.")
