"""Concept banks: three ways to score an image for each of some concepts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray

from dcbm.backbones.features import Map, features_of
from dcbm.backbones.record import BackboneRecord
from dcbm.backbones.vision_language import load_scorer
from dcbm.data.concepts import UNKNOWN, Concept, read_yes_no
from dcbm.data.dataset import Dataset
from dcbm.errors import DCBMError, unknown_name
from dcbm.method.core.logistic import fit_linear
from dcbm.method.core.losses import concept_loss
from dcbm.models.bundles import Bundle
from dcbm.store.base import Store

Features = NDArray[np.float32]

BANKS = ("model", "probes", "phrases")

_MAX_METADATA_VALUES = 50
_LEAST_CHANCE = 1e-15
_LEAST_DEVIATION = 1e-6  # a feature that varies less is left out of a probe


@dataclass(frozen=True)
class Bank:
    concepts: list[Concept]
    backbone: BackboneRecord
    score: Callable[[Features], Features]  # that backbone's features -> [rows, concepts]


def model_bank(bundle: Bundle, wanted: Sequence[str] | None) -> Bank:
    """The log-odds that the model gives each concept. For a group's value, that is against all its other values."""
    model, concepts = bundle.model, bundle.manifest.concepts
    if not concepts:
        raise DCBMError(f"{bundle.reference} has no concepts of its own. Use --bank probes, or give --phrases.")
    kept = _select(concepts, wanted)

    def score(features: Features) -> Features:
        logits = model.predict(torch.from_numpy(features)).concept_logits.double()
        return model.concept_probabilities(logits)[:, kept].logit(_LEAST_CHANCE).float().numpy()

    return Bank([concepts[position] for position in kept], bundle.manifest.backbone, score)


def phrase_bank(store: Store, phrases: Sequence[str], phrase_model: str, wanted: Sequence[str] | None) -> Bank:
    """The similarity of the image to each phrase, by a vision-language model."""
    kept = [phrases[position] for position in _select([Concept(phrase) for phrase in phrases], wanted)]
    scorer = load_scorer(store, kept, phrase_model)
    return Bank([Concept(phrase, model_labelled=True) for phrase in kept], scorer.backbone, scorer)


def probe_bank(store: Store, bundle: Bundle, dataset: Dataset, wanted: Sequence[str] | None, map: Map) -> Bank:
    """Concept activation vectors: logistic probes on the model's features, fitted on the dataset's training rows.

    `wanted` may also name metadata columns, such as a scanner or a hospital.
    """
    concepts, values = _examples(dataset, wanted)
    backbone, splits = bundle.manifest.backbone, []
    for split in ("train", "val"):
        rows = dataset.rows_of(split)
        if not len(rows):
            raise DCBMError(f"Probes are fitted on {split} rows, and {dataset.reference} has none. Import some.")
        features = features_of(store, backbone, [dataset.images[row] for row in rows], map=map)
        splits.append((torch.from_numpy(features), torch.from_numpy(values[rows])))
    mean, deviation = splits[0][0].mean(0), splits[0][0].std(0, correction=0)
    scale = deviation.masked_fill(deviation < _LEAST_DEVIATION, torch.inf)
    train, val = (((inputs - mean) / scale, truth) for inputs, truth in splits)
    weight, _ = fit_linear(train, val, len(concepts), concept_loss)
    # Without examples of both kinds there is no direction, and the concept is reported as constant.
    weight[~((train[1] == 1).any(0) & (train[1] == 0).any(0))] = 0
    return Bank(concepts, backbone, lambda features: ((torch.from_numpy(features) - mean) / scale @ weight.T).numpy())


def _examples(dataset: Dataset, wanted: Sequence[str] | None) -> tuple[list[Concept], NDArray[np.int8]]:
    concepts, columns = list(dataset.concepts), list(dataset.concept_values.T)
    for column in [name for name in dataset.metadata if name in (wanted or ())]:
        for concept, values in _from_metadata(column, dataset.metadata[column]).items():
            concepts.append(concept)
            columns.append(np.array(values, dtype=np.int8))
    if not concepts and wanted is None:
        raise DCBMError(f"{dataset.reference} has no concepts to fit probes for. Name a metadata column in --concepts.")
    kept = _select(concepts, wanted, also_known=list(dataset.metadata))
    return [concepts[position] for position in kept], np.column_stack([columns[position] for position in kept])


def _from_metadata(column: str, cells: list[str | None]) -> dict[Concept, list[int]]:
    values = sorted({cell for cell in cells if cell})
    if all(read_yes_no(value) is not None for value in values):
        return {Concept(column): [int(bool(read_yes_no(cell))) if cell else UNKNOWN for cell in cells]}
    if len(values) > _MAX_METADATA_VALUES:
        raise DCBMError(
            f"The column {column!r} has {len(values):,} values, and probes are fitted for at most "
            f"{_MAX_METADATA_VALUES}. Put them into a few ranges or groups, and import the table again."
        )
    return {
        Concept(f"{column}={value}", column, value): [int(cell == value) if cell else UNKNOWN for cell in cells]
        for value in values
    }


def _select(concepts: Sequence[Concept], wanted: Sequence[str] | None, also_known: Sequence[str] = ()) -> list[int]:
    """The positions of the named concepts and of the values of the named groups; by default all."""
    if wanted is None:
        return list(range(len(concepts)))
    known = dict.fromkeys(name for concept in concepts for name in (concept.attribute, concept.name))
    for name in wanted or [""]:
        if name not in known:
            raise DCBMError(unknown_name("concept", name, [*known, *also_known]))
    return [position for position, concept in enumerate(concepts) if {concept.name, concept.attribute} & set(wanted)]
