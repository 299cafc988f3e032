"""A dataset's likely mistakes: the cells whose value a model that did not learn from their row finds least likely."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dcbm.data.concepts import UNKNOWN, attributes
from dcbm.data.dataset import Dataset
from dcbm.data.readings import attribute_codes
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.rows import Rows
from dcbm.models.bundles import Bundle
from dcbm.models.samples import rows_for
from dcbm.reviews.cells import Cell, values_of
from dcbm.reviews.questions import Question
from dcbm.store.base import Store

_SLIP_RATE = 0.05  # how often a label is taken to be wrong, while its row's concepts are judged


@dataclass(frozen=True)
class Doubt:
    question: Question
    probability: float  # that the model gives the table's value


def doubts(
    store: Store, bundle: Bundle, dataset: Dataset, positions: NDArray[np.intp], paths: dict[str, str]
) -> list[Doubt]:
    """The cells of those rows for which another value is likelier, by the odds of the table's value.

    A row's label is taken to be wrong as often as one of all its concepts, which would otherwise crowd it out.
    A wrong concept is as likely to have any of its other values.
    """
    manifest, found = bundle.manifest, list[Doubt]()
    rows = rows_for(store, manifest, dataset, positions)
    of_labels, of_concepts = cell_probabilities(bundle.model, rows)

    def of_column(concept: str | None, values: Sequence[str], chances: Tensor, given: Tensor) -> Iterator[Doubt]:
        likeliest = chances.argmax(1)
        for at in ((given != UNKNOWN) & (given != likeliest)).nonzero()[:, 0].tolist():
            image, words = dataset.images[positions[at]], (values[int(given[at])], values[int(likeliest[at])])
            question = Question(image=image, path=paths[image], concept=concept, given=words[0], suggested=words[1])
            yield Doubt(question, chances[at, given[at]].item())

    found += of_column(None, manifest.classes, of_labels, rows.labels)
    codes = attribute_codes(rows.concepts.numpy(), manifest.concepts)
    for name, members in attributes(manifest.concepts).items():
        chances = of_concepts[:, members]
        chances = chances if manifest.concepts[members[0]].group else torch.cat([1 - chances, chances], 1)
        if name not in manifest.summary.unseen:  # it would only point at rare values
            found += of_column(name, values_of(manifest.concepts, name), chances, torch.from_numpy(codes[name]))
    ways_to_err = {None: 1} | {name: len(codes) * (len(values_of(manifest.concepts, name)) - 1) for name in codes}
    found.sort(key=lambda own: own.probability / (1 - own.probability) * ways_to_err[own.question.concept])
    firsts: dict[Cell, Doubt] = {}  # an image may have several rows
    for doubt in found:
        firsts.setdefault((doubt.question.image, doubt.question.concept), doubt)
    return list(firsts.values())


@torch.no_grad()
def cell_probabilities(model: FittedModel, rows: Rows) -> tuple[Tensor, Tensor]:
    """[rows, classes], from the image and the row's concepts; and [rows, concepts], from the image and the label.

    For that, the label is the likeliest one once the table's is counted too, so that a wrong label does not cast
    doubt on all its row's concepts.
    """
    encoding = model.encode_rows(rows)
    answer = model.answer(encoding, rows.concepts) if model.decides_by_concepts else model.answer(encoding)
    labels = (answer.logits - model.population_offsets()).double().softmax(1)
    if not rows.concepts.shape[1]:
        return labels, rows.concepts.double()
    is_given = torch.arange(labels.shape[1]) == rows.labels[:, None]
    likeliest = (labels * torch.where(is_given, 1 - _SLIP_RATE, _SLIP_RATE / (labels.shape[1] - 1))).argmax(1)
    return labels, model.concept_probabilities(model.rectify(encoding, likeliest).concept_logits.double())


def about_test_rows(dataset: Dataset, concepts: Sequence[str | None]) -> list[Question]:
    """All of them, in random order. Were the model to pick them, a correction could only ever be in its favour."""
    paths = {dataset.images[row]: dataset.paths[row] for row in dataset.rows_of("test")}
    images = random.sample(list(paths), len(paths))
    return [Question(image=image, path=paths[image], concept=concept) for image in images for concept in concepts]
