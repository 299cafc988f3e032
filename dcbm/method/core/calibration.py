"""Temperatures from validation rows, and how well probabilities come true."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from dcbm.method.core.attributes import Attributes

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
