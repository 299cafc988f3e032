"""Temperatures, and decision thresholds, from validation rows."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.errors import DCBMError, unknown_name
from dcbm.method.attributes import Attributes

_TEMPERATURES = [2 ** (eighths / 8) for eighths in range(-16, 49)]


def label_temperature(logits: Tensor, labels: Tensor) -> float:
    # Platt's smoothing: a few rows that are all right are no proof of certainty.
    doubt = 1 / (len(labels) + 2)
    return _best(lambda temperature: functional.cross_entropy(logits / temperature, labels, label_smoothing=doubt))


def concept_temperatures(concept_logits: Tensor, concepts: Tensor, attributes: Attributes) -> Tensor:
    """[concepts]: one temperature for the yes/no concepts and one for the groups. It changes no verdict."""
    temperatures = concept_logits.new_ones(concept_logits.shape[1])
    for kind in (attributes.grouped, ~attributes.grouped):
        counted = (concepts >= 0) & kind
        if counted.any():
            temperatures[kind] = _concept_temperature(concept_logits, concepts, counted, attributes)
    return temperatures


def _concept_temperature(concept_logits: Tensor, concepts: Tensor, counted: Tensor, attributes: Attributes) -> float:
    doubt = 1 / (int(counted.sum()) + 2)
    truth = concepts[counted].double().clamp(doubt, 1 - doubt)
    return _best(
        lambda temperature: functional.binary_cross_entropy(
            attributes.probabilities(concept_logits.double() / temperature)[counted], truth
        )
    )


def _best(loss: Callable[[float], Tensor]) -> float:
    return min(_TEMPERATURES, key=lambda temperature: loss(temperature).item())


def required_recalls(min_recall: Mapping[str, float], classes: list[str], labels: Tensor) -> dict[int, float]:
    """Check that each recall names a class, and can be measured on `labels`."""
    for name in min_recall:
        if name not in classes:
            raise DCBMError(unknown_name("class", str(name), classes))
        if not (labels == classes.index(name)).any():
            raise DCBMError(f"A recall is required of {name!r}, which has no validation rows. Give it some.")
    return {classes.index(name): recall for name, recall in min_recall.items()}


def decision_thresholds(probabilities: Tensor, labels: Tensor, recalls: Mapping[int, float]) -> Tensor:
    """[classes]: the probability from which a class is chosen although another is likelier; infinite for most."""
    thresholds = torch.full_like(probabilities[0], torch.inf)
    # Favouring one class can cost another its recall, so go round until none is short.
    for _ in recalls:
        for label, recall in recalls.items():
            own = probabilities[labels == label]
            needed = math.ceil(recall * len(own) - 1e-9)
            if (decide(own, thresholds) == label).sum() < needed:
                # The margin keeps that row above its threshold when it is computed in another batch.
                thresholds[label] = (0.999 * own[:, label].topk(needed).values[-1]).clamp(min=1e-30)
    return thresholds


def decide(probabilities: Tensor, thresholds: Tensor) -> Tensor:
    """The class furthest past its threshold, if any is; otherwise the likeliest."""
    excess, favoured = (probabilities / thresholds).max(1)
    return torch.where(excess >= 1, favoured, probabilities.argmax(1))


@dataclass(frozen=True)
class Bin:
    confidence: float
    frequency: float  # how often the outcome came true
    count: int


def reliability(confidences: Tensor, outcomes: Tensor, bins: int = 10) -> list[Bin]:
    """The occupied ones among equal bins of confidence."""
    index = (confidences * bins).long().clamp(max=bins - 1)
    return [
        Bin(confidences[inside].mean().item(), outcomes[inside].double().mean().item(), int(inside.sum()))
        for inside in (index == number for number in range(bins))
        if inside.any()
    ]
