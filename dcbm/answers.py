"""What a model is asked and what it answers, in the Python API, the commands, the service and the client."""

import os
from collections.abc import Mapping

from PIL import Image
from pydantic import BaseModel, Field

ImageLike = str | os.PathLike[str] | bytes | Image.Image
Corrections = Mapping[str, bool | str]


class ConceptAnswer(BaseModel):
    name: str
    group: str | None = Field(description="The categorical column that this concept is one value of.")
    value: str | None = Field(description="The value within `group`.")
    probability: float = Field(description="Calibrated. The values of a group sum to 1.")
    present: bool = Field(description="The model's verdict. Exactly one value of a group is present.")
    contribution: float = Field(
        description="The push towards (+) or away from (-) the label, in logits, against an average training image."
    )
    corrected: bool = Field(description="The caller's corrections settle this concept.")
    model_labelled: bool = Field(description="Its training labels came from a model, not from people.")


class Prediction(BaseModel):
    model: str
    version: int
    label: str
    probabilities: dict[str, float] = Field(description="Calibrated, by class, the likeliest first.")
    concepts: list[ConceptAnswer]
    explicit_label: str | None = Field(description="The label from the concepts alone.")
    js: float | None = Field(description="Divergence between the concepts' answer and the full one, 0 to ln 2.")
    explained: bool = Field(description="The concepts alone give the same label, and `js` is at most 0.1.")
    unfamiliar: bool = Field(description="The image is further from the training images than validation images are.")
    suggestion: str | None = Field(description="The concept or group most worth checking next.")
    state: str = Field(description="Opaque. Send it to intervene or rectify, with all corrections so far.")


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
