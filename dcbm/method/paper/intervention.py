"""Forward intervention: an expert's word on some concepts replaces the model's."""

import torch
from torch import Tensor

from dcbm.method.core.attributes import Attributes
from dcbm.method.core.rows import UNKNOWN

# Each rule scales the paper's percentiles. Noisy annotations call for a softer word than the model's own surest.
VALUE_RULES = {"percentiles": 1.0, "firm": 0.75, "strong": 1.5, "soft": 0.5, "softest": 0.25}

_FALLBACK_LOGIT = 3.0


def fallback_values(concepts: int, device: torch.device | None = None) -> Tensor:
    true = torch.full((concepts,), _FALLBACK_LOGIT, device=device)
    return torch.stack([-true, true])


def intervention_values(concept_logits: Tensor, concepts: Tensor, rule: str = "percentiles") -> Tensor:
    """From the training rows, the logits that stand for false and for true: [2, concepts].

    They are the 5th and 95th percentiles. One that lands on the wrong side of zero, as for a rare concept, gives way to
    the median logit of the rows that have the value, and then to 3.
    """
    values = fallback_values(concepts.shape[1], concept_logits.device).to(concept_logits.dtype)
    medians = [concept_logits.masked_fill(concepts != value, torch.nan).nanmedian(0).values for value in (0, 1)]
    ranks = [1 + round(share * (len(concept_logits) - 1)) for share in (0.05, 0.95)]
    percentiles = [concept_logits.kthvalue(rank, 0).values for rank in ranks]
    for candidate in (torch.stack(medians), torch.stack(percentiles)):
        values = torch.where(candidate * values > 0, candidate, values)
    return VALUE_RULES[rule] * values


def correct(concept_logits: Tensor, told: Tensor, values: Tensor, attributes: Attributes) -> Tensor:
    """Replace the logits that `told` ([rows, concepts] of 1, 0 or UNKNOWN) contradicts.

    An attribute whose verdict the expert confirms stays as it is. When a group's chosen value is only denied, the
    likeliest of the others takes its place.
    """
    predicted = concept_logits.detach()
    wanted = attributes.verdicts(torch.where(told == UNKNOWN, predicted, (told - 0.5) * torch.inf))
    replaced = (predicted > 0) != wanted
    if attributes.has_groups:
        replaced &= attributes.spread(attributes.total(wanted != attributes.verdicts(predicted)) > 0)
    return torch.where(replaced, torch.where(wanted, values[1], values[0]), concept_logits)
