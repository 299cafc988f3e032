"""A stored model's three answers, by concept name. The API, the commands and the service all come through here."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TypeVar

import torch
from PIL import Image
from torch import Tensor

from dcbm.answers import Corrections, ImageLike, Prediction, Rectification, Suspect
from dcbm.backbones.backbone import Backbone, load_backbone
from dcbm.data.concepts import CorrectionReader, attributes
from dcbm.data.decoding import UnreadableImageError, decode_image, normalise_image
from dcbm.data.images import read_image_file
from dcbm.errors import DCBMError, unknown_name
from dcbm.method.answer import Answer, Encoding
from dcbm.method.corrections.questions import priorities
from dcbm.method.corrections.rectification import rectify
from dcbm.method.devices import best_device
from dcbm.method.rows import UNKNOWN
from dcbm.models.bundles import Bundle
from dcbm.models.states import StateCodec
from dcbm.store.base import Store

Item = TypeVar("Item")

_BATCH = 16


class Predictor:
    """Safe to call from several threads once `backbone` is loaded. Only the backbone runs on a GPU."""

    def __init__(self, store: Store, bundle: Bundle) -> None:
        self.name, self.version = bundle.name, bundle.version
        self.classes, self.concepts = bundle.manifest.classes, bundle.manifest.concepts
        self.bundle = bundle
        self._store = store
        self._model = bundle.model
        self._states = StateCodec(bundle)
        self._corrections = CorrectionReader(self.concepts)
        self._attributes = list(attributes(self.concepts))
        self._nothing_told = torch.full((1, len(self.concepts)), UNKNOWN, dtype=torch.int8)

    @cached_property
    def backbone(self) -> Backbone:
        return load_backbone(self._store, self.bundle.manifest.backbone, best_device())

    def predict(self, image: ImageLike) -> Prediction:
        """`image` is a path, the bytes of an image file, or a PIL image."""
        return self.predict_many([image])[0]

    def predict_many(self, images: Iterable[ImageLike]) -> list[Prediction]:
        predictions = []
        for _, features in self.extract_each(images, lambda image: image):
            if isinstance(features, UnreadableImageError):
                raise features
            predictions += self.predict_features(features)
        return predictions

    def intervene(self, image: ImageLike | Prediction, concepts: Corrections) -> Prediction:
        """The answer once `concepts` are set: a concept to true or false, or a group to a value.

        Given an earlier prediction in place of the image, it skips the backbone. Always pass all corrections so far.
        """
        self._corrections.read(concepts)  # a slip of the pen is reported before the backbone loads
        return self.intervene_state(self._state_of(image), concepts)

    def rectify(self, image: ImageLike | Prediction, label: str, concepts: Corrections | None = None) -> Rectification:
        """The concepts that the model suspects once it is told the right label."""
        self._class_position(label)
        return self.rectify_state(self._state_of(image), label, concepts)

    def prepare(self, image: ImageLike) -> Tensor:
        return self.backbone.prepare(_decode(image))

    @torch.no_grad()
    def extract(self, pixels: list[Tensor]) -> Tensor:
        return self.backbone(torch.stack(pixels)).cpu()

    def extract_each(
        self, items: Iterable[Item], load: Callable[[Item], ImageLike]
    ) -> Iterator[tuple[Item, Tensor | UnreadableImageError]]:
        """Each item with its features, [1, width], or with why it has none. The backbone takes them in batches."""
        pending = iter(items)
        while batch := list(islice(pending, _BATCH)):
            pixels, errors = [], {}
            for position, item in enumerate(batch):
                try:
                    pixels.append(self.prepare(load(item)))
                except UnreadableImageError as error:
                    errors[position] = error
            features = iter(self.extract(pixels).split(1) if pixels else ())
            yield from ((item, errors.get(position) or next(features)) for position, item in enumerate(batch))

    def predict_features(self, features: Tensor) -> list[Prediction]:
        encoding = self._model.encode(features)
        predictions = []
        for row, unfamiliar in enumerate(self._model.unfamiliar(features).tolist()):
            one = encoding[row : row + 1]
            predictions.append(self._answer(one, self._nothing_told, unfamiliar, self._states.write(one, unfamiliar)))
        return predictions

    def intervene_state(self, state: str, concepts: Corrections) -> Prediction:
        encoding, unfamiliar = self._states.read(state)
        return self._answer(encoding, self._told(concepts), unfamiliar, state)

    def rectify_state(self, state: str, label: str, concepts: Corrections | None = None) -> Rectification:
        model = self._model
        encoding, _ = self._states.read(state)
        position, told = self._class_position(label), self._told(concepts or {})
        start = model.correct(encoding, told)
        rectified = rectify(model, encoding, torch.tensor([position]), told) if self.concepts else start
        both = torch.cat([start, rectified])
        before, after = model.concept_probabilities(both).tolist()
        flipped = torch.ne(*model.attributes.verdicts(both)).tolist()
        suspects = [
            Suspect(name=concept.name, before=before[index], after=after[index], flipped=flipped[index])
            for index, (concept, value) in enumerate(zip(self.concepts, told[0].tolist(), strict=True))
            if value == UNKNOWN
        ]
        suspects.sort(key=lambda suspect: -abs(suspect.after - suspect.before))
        reached = int(model.answer_with(encoding, rectified).labels) == position
        return Rectification(model=self.name, version=self.version, label=label, suspects=suspects, reached=reached)

    @torch.inference_mode()
    def _answer(self, encoding: Encoding, told: Tensor, unfamiliar: bool, state: str) -> Prediction:
        model = self._model
        answer = model.answer(encoding, told)
        alone = answer.explanation
        probabilities, order = answer.logits[0].softmax(0).sort(descending=True, stable=True)
        columns = (
            model.concept_probabilities(answer.concept_logits),
            answer.verdicts,
            model.contributions(encoding, answer),
            told != UNKNOWN,
        )
        concepts = [
            vars(concept)
            | {"probability": probability, "present": present, "contribution": push, "corrected": corrected}
            for concept, probability, present, push, corrected in zip(
                self.concepts, *(column[0].tolist() for column in columns), strict=True
            )
        ]
        # One validation of plain values is several times quicker than a call for each concept.
        return Prediction.model_validate(
            {
                "model": self.name,
                "version": self.version,
                "label": self.classes[int(answer.labels)],
                "probabilities": dict(
                    zip(map(self.classes.__getitem__, order.tolist()), probabilities.tolist(), strict=True)
                ),
                "concepts": concepts,
                "explicit_label": self.classes[int(alone.labels)] if alone else None,
                "js": alone.js.item() if alone else None,
                "explained": bool(alone and alone.explained),
                "unfamiliar": unfamiliar,
                "suggestion": self._suggest(encoding, answer, told) if alone else None,
                "state": state,
            }
        )

    def _suggest(self, encoding: Encoding, answer: Answer, told: Tensor) -> str | None:
        model = self._model
        settled = model.attributes.total(told == UNKNOWN) == 0
        ranking = priorities(model, encoding, answer, model.choices.policy)
        return None if settled.all() else self._attributes[int(ranking.masked_fill(settled, -1).argmax())]

    def _state_of(self, image: ImageLike | Prediction) -> str:
        return (image if isinstance(image, Prediction) else self.predict(image)).state

    def _told(self, concepts: Corrections) -> Tensor:
        return torch.from_numpy(self._corrections.read(concepts))[None]

    def _class_position(self, label: str) -> int:
        if label not in self.classes:
            raise DCBMError(unknown_name("label", label, self.classes))
        return self.classes.index(label)


def _decode(image: ImageLike) -> Image.Image:
    if isinstance(image, Image.Image):
        return normalise_image(image)
    if isinstance(image, bytes):
        return decode_image(image)
    return decode_image(read_image_file(Path(image), str(image)), str(image))
