"""A stored model's three answers, by concept name. The API, the commands and the service all come through here."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import islice
from operator import or_
from pathlib import Path
from typing import TypeVar, cast

import torch
from PIL import Image
from torch import Tensor

from dcbm.answers import (
    Confidence,
    Corrections,
    GivenMarks,
    ImageLike,
    Inputs,
    Prediction,
    Rectification,
    Region,
    Suspect,
    Views,
    is_case,
    paired,
)
from dcbm.backbones.backbone import Backbone, LocatingBackbone, load_backbone
from dcbm.backbones.located import PlacesByNumber
from dcbm.data.concepts import CorrectionReader, attributes
from dcbm.data.decoding import decode_with_cautions
from dcbm.data.images import read_image_file
from dcbm.data.inputs import read_inputs
from dcbm.data.marks import GivenMark
from dcbm.data.scans import NO_CAUTION, Caution, Rendering, UnreadableImageError
from dcbm.data.vectors import Vector, read_vector
from dcbm.errors import DCBMError, unknown_name
from dcbm.method.core.answers import Encoding
from dcbm.method.core.devices import best_device
from dcbm.method.core.regions import peaks
from dcbm.method.core.rows import NO_FOLD, UNKNOWN
from dcbm.models.bundles import Bundle
from dcbm.models.confidence import read_confidence
from dcbm.models.inputs import as_tensor
from dcbm.models.predictions import Case, PredictionWriter, as_folds
from dcbm.models.states import StateCodec, inputs_in
from dcbm.store.base import Store

Item = TypeVar("Item")

_BATCH = 16


class Predictor:
    """Safe to call from several threads once `backbone` is loaded. Only the backbone runs on a GPU."""

    def __init__(self, store: Store, bundle: Bundle) -> None:
        self.name, self.version = bundle.name, bundle.version
        self.classes, self.concepts = bundle.manifest.classes, bundle.manifest.concepts
        self.inputs = bundle.manifest.inputs
        self.bundle = bundle
        self.rendering = bundle.manifest.backbone.rendering
        names = locator.regions if (locator := bundle.manifest.backbone.locator) else ()
        self.regions = {  # each with the concepts that are read from it
            name: [self.concepts[member].name for member in members]
            for name, members in zip(names, bundle.model.regions.members, strict=False)
        }
        self.dtype = torch.float32  # of the backbone
        self.answer = PredictionWriter(bundle)
        self._store = store
        self._model = bundle.model
        self._states = StateCodec(bundle)
        self._corrections = CorrectionReader(self.concepts)
        self._attributes = list(attributes(self.concepts))
        self._nothing_told = torch.full((1, len(self.concepts)), UNKNOWN, dtype=torch.int8)

    @cached_property
    def backbone(self) -> Backbone:
        return load_backbone(self._store, self.bundle.manifest.backbone, best_device())

    @property
    def precision(self) -> str:
        return str(self.dtype).removeprefix("torch.")

    def predict(
        self, image: Views, *, regions: bool = False, marks: GivenMarks | None = None, inputs: Inputs | None = None
    ) -> Prediction:
        """`image` is a path, the bytes of an image file, or a PIL image; or a list of those, as views of one case.

        A model that was trained on features takes a vector in place of each image. `regions` adds where the concepts
        were read, and `marks` says where to read them instead: a region's name to x and y, to a box's left, top,
        right and bottom, to a mask, or to None if it is hidden. `inputs` are what is known beforehand, by name.
        """
        if given := read_inputs(inputs, self.inputs):
            return self.with_inputs(self.predict(image, regions=regions, marks=marks), given)
        if is_case(image):
            if regions or marks:
                raise DCBMError("Regions are places in one image. Ask for each view on its own.")
            return self.combine(self.predict_many(image))
        if marks:
            places = self.places(marks)
            pixels, cautions = self.read(cast(ImageLike, image), places=places)
            return self.predict_features(self.extract([pixels], places), regions, [cautions])[0]
        return self.predict_many([cast(ImageLike, image)], regions=regions)[0]

    def predict_many(
        self, images: Iterable[ImageLike], *, regions: bool = False, inputs: Iterable[Inputs] | None = None
    ) -> list[Prediction]:
        """`inputs` has a mapping for each image."""
        predictions = []
        for (_, own), features, cautions in self.extract_each(
            paired(images, inputs), lambda case: self.read(case[0]), {} if regions else None
        ):
            if isinstance(features, UnreadableImageError):
                raise features
            predictions.append(self.with_inputs(self.predict_features(features, regions, [cautions])[0], own))
        return predictions

    def with_inputs(self, first: Prediction, inputs: Inputs) -> Prediction:
        """`first` is from the image alone."""
        if not (given := read_inputs(inputs, self.inputs)):
            return first
        return self.intervene_state(first.state, {}, inputs=given).model_copy(update={"regions": first.regions})

    def intervene(
        self,
        image: Views | Prediction,
        concepts: Corrections,
        confidence: Confidence | None = None,
        *,
        inputs: Inputs | None = None,
    ) -> Prediction:
        """The answer once an expert has given `concepts`: a concept as true or false, or a group's value.

        Given an earlier prediction in place of the image, it skips the backbone. Always pass all corrections so far.
        `confidence` is the probability that an answer is right, where it is not the model's usual one.
        An earlier prediction's inputs stay, unless `inputs` take their place.
        """
        self.check(concepts, confidence)
        return self.intervene_state(self._state_of(image), concepts, confidence, inputs)

    def rectify(
        self,
        image: Views | Prediction,
        label: str,
        concepts: Corrections | None = None,
        confidence: Confidence | None = None,
    ) -> Rectification:
        """The concepts that the model suspects once it is told the right label."""
        self._class_position(label)
        self.check(concepts or {}, confidence)
        return self.rectify_state(self._state_of(image), label, concepts, confidence)

    def check(self, concepts: Corrections, confidence: Confidence | None) -> None:
        """Report a slip of the pen, before the backbone loads."""
        self._error_rates(self._told(concepts), confidence)

    def combine(self, views: Sequence[Prediction]) -> Prediction:
        """One answer for a case, from the predictions for its views. It is unfamiliar if any of them is."""
        if not views:
            raise DCBMError("A case needs at least one image.")
        encodings, unfamiliar, cautions, _ = zip(*(self._states.read(view.state) for view in views), strict=True)
        case = self._first_case(Encoding.joined(encodings).of_case(), any(unfamiliar), reduce(or_, cautions))
        given = [inputs_in(view.state, self.inputs) for view in views]
        joined = {name: value for own in given for name, value in own.items()}
        if differing := [name for own in given for name, value in own.items() if joined[name] != value]:
            raise DCBMError(f"The views of one case differ in the input {differing[0]!r}. Give it one value.")
        return self.with_inputs(self.answer([case])[0], joined)

    def blank(self) -> ImageLike:
        """Something of the kind that the model takes, to try it on."""
        width = self.rendering.vector_width
        return [0.0] * width if width else Image.new("RGB", (64, 64), "grey")

    def prepare(self, image: ImageLike) -> Tensor:
        return self.read(image)[0]

    def read(
        self, image: ImageLike, name: str = "The image", places: PlacesByNumber | None = None
    ) -> tuple[Tensor, Caution]:
        """The backbone's input, and what the answer must say of it. `places` are only checked against it."""
        decoded, cautions = _decode(image, name, self.rendering)
        for mark in (places or {}).values():
            mark.check_fits(*cast(Image.Image, decoded).size)
        return self.backbone.prepare(decoded), cautions

    def places(self, marks: GivenMarks) -> PlacesByNumber:
        if marks and not self.regions:
            raise DCBMError(f"{self.bundle.reference} has no regions. Import marks with --marks, and train again.")
        if unknown := [name for name in marks if name not in self.regions]:
            raise DCBMError(unknown_name("region", unknown[0], self.regions))
        return {number: GivenMark.read(name, marks[name]) for number, name in enumerate(self.regions) if name in marks}

    def extract(self, pixels: list[Tensor], places: PlacesByNumber | None = None) -> Tensor:
        """Given `places`, even none, each row of features is followed by its regions' presences and maps."""
        if places is None or not self.regions:
            return self.backbone.frozen(torch.stack(pixels), self.dtype)
        features, found = cast(LocatingBackbone, self.backbone).sight(torch.stack(pixels), self.dtype, places)
        return torch.cat([features, found.presence, found.maps.flatten(1)], 1)

    def extract_each(
        self,
        items: Iterable[Item],
        read: Callable[[Item], tuple[Tensor, Caution]],
        places: PlacesByNumber | None = None,
    ) -> Iterator[tuple[Item, Tensor | UnreadableImageError, Caution]]:
        """Each item with its features, [1, width], or with why it has none. The backbone takes them in batches."""
        pending = iter(items)
        while batch := list(islice(pending, _BATCH)):
            pixels, errors, cautions = [], {}, [NO_CAUTION] * len(batch)
            for position, item in enumerate(batch):
                try:
                    own, cautions[position] = read(item)
                    pixels.append(own)
                except UnreadableImageError as error:
                    errors[position] = error
            features = iter(self.extract(pixels, places).split(1) if pixels else ())
            for position, item in enumerate(batch):
                yield item, errors.get(position) or next(features), cautions[position]

    def predict_features(
        self,
        features: Tensor,
        regions: bool = False,
        cautions: Sequence[Caution] = (),
        fold: int = NO_FOLD,
        distances: Tensor | None = None,
    ) -> list[Prediction]:
        """With a `fold`, the member that did not train on it answers these rows, and their corrections."""
        features, rest = features.tensor_split([self.bundle.manifest.backbone.width], 1)
        folds, cautions = as_folds([fold] * len(features)), cautions or [NO_CAUTION] * len(features)
        encoding = self._model.encode(features, folds).with_folds(None)
        flags = ((self.distances(features, fold) if distances is None else distances) > 1).tolist()
        predictions = self.answer(
            [self._first_case(encoding[row : row + 1], flag, cautions[row], fold) for row, flag in enumerate(flags)]
        )
        for prediction, own in zip(predictions, rest, strict=True) if regions else ():
            prediction.regions = self.regions_in(own)
        return predictions

    def distances(self, features: Tensor, fold: int = NO_FOLD) -> Tensor:
        """[rows]: how far each lies from the training images. Above 1, it is unfamiliar."""
        own = features[:, : self.bundle.manifest.backbone.width]
        return self._model.strangeness(own, as_folds([fold] * len(features)))

    def regions_in(self, sighting: Tensor) -> list[Region]:
        """From what follows one row's features."""
        if not (locator := self.bundle.manifest.backbone.locator) or not self.regions:
            return []
        presence, maps = (
            sighting[: len(self.regions)],
            sighting[len(self.regions) :].view(-1, locator.side, locator.side),
        )
        columns = (
            presence > 0,
            presence.sigmoid(),
            peaks(maps).double().round(decimals=4),
            maps.double().round(decimals=5),
        )
        return [
            Region(name=name, concepts=concepts, visible=visible, presence=chance, peak=peak, map=weights)
            for (name, concepts), visible, chance, peak, weights in zip(
                self.regions.items(), *(column.tolist() for column in columns), strict=True
            )
        ]

    def intervene_state(
        self, state: str, concepts: Corrections, confidence: Confidence | None = None, inputs: Inputs | None = None
    ) -> Prediction:
        return self.answer([self.case(state, concepts, confidence, inputs)])[0]

    def case(
        self, state: str, concepts: Corrections, confidence: Confidence | None = None, inputs: Inputs | None = None
    ) -> Case:
        """Raises all that can be wrong with a correction, so that `answer` may take many at once."""
        state = state if inputs is None else self._states.with_inputs(state, inputs)
        (encoding, unfamiliar, cautions, fold), told = self._states.read(state), self._told(concepts)
        return Case(state, encoding, unfamiliar, fold, told, self._error_rates(told, confidence), cautions)

    def rectify_state(
        self, state: str, label: str, concepts: Corrections | None = None, confidence: Confidence | None = None
    ) -> Rectification:
        model, (encoding, _, cautions, fold) = self._model, self._states.read(state)
        encoding = encoding.with_folds(as_folds([fold]))
        encoding = model.with_inputs(encoding, as_tensor(self.inputs, [inputs_in(state, self.inputs)]))
        position, told = self._class_position(label), self._told(concepts or {})
        error_rates = self._error_rates(told, confidence)
        start = model.answer(encoding, told, error_rates)
        rectified = model.rectify(encoding, torch.tensor([position]), told, error_rates)
        before, after = model.concept_probabilities(
            torch.cat([start.concept_logits, rectified.concept_logits])
        ).tolist()
        flipped = (start.verdicts != rectified.verdicts)[0].tolist()
        suspects = [
            Suspect(name=concept.name, before=before[index], after=after[index], flipped=flipped[index])
            for index, (concept, value) in enumerate(zip(self.concepts, told[0].tolist(), strict=True))
            if value == UNKNOWN
        ]
        suspects.sort(key=lambda suspect: -abs(suspect.after - suspect.before))
        reached = int(rectified.labels) == position
        return Rectification(
            model=self.name,
            version=self.version,
            label=label,
            suspects=suspects,
            reached=reached,
            cautions=cautions.sentences,
        )

    def _first_case(self, encoding: Encoding, unfamiliar: bool, cautions: Caution, fold: int = NO_FOLD) -> Case:
        state = self._states.write(encoding, unfamiliar, cautions, fold)
        return Case(state, encoding, unfamiliar, fold, self._nothing_told, cautions=cautions)

    def _error_rates(self, told: Tensor, confidence: Confidence | None) -> Tensor | None:
        """[1, attributes], or None for the model's own."""
        if not confidence:
            return None
        if self._model.error_rates is None:
            raise DCBMError(
                f"{self.bundle.reference} takes every answer as certain, because its head reads logits. "
                "Leave out the confidence, or train it again with the default head."
            )
        chances = read_confidence(confidence, self.concepts, told[0].numpy())
        return torch.tensor(
            [
                [
                    1 - chances[name] if name in chances else usual
                    for name, usual in zip(self._attributes, self._model.error_rates.tolist(), strict=True)
                ]
            ]
        )

    def _state_of(self, image: Views | Prediction) -> str:
        return (image if isinstance(image, Prediction) else self.predict(image)).state

    def _told(self, concepts: Corrections) -> Tensor:
        return torch.from_numpy(self._corrections.read(concepts))[None]

    def _class_position(self, label: str) -> int:
        if label not in self.classes:
            raise DCBMError(unknown_name("label", label, self.classes))
        return self.classes.index(label)


def _decode(image: ImageLike, name: str, rendering: Rendering) -> tuple[Image.Image | Vector, Caution]:
    if isinstance(image, str | os.PathLike):
        return decode_with_cautions(read_image_file(Path(image), str(image)), str(image), rendering)
    if rendering.vector_width:
        return read_vector(image, rendering.vector_width, name), NO_CAUTION
    if isinstance(image, Image.Image | bytes):
        return decode_with_cautions(image, name, rendering)
    raise UnreadableImageError(
        f"The model takes an image, not a {type(image).__name__}. Give a path, a file's bytes or a PIL image."
    )
