"""Values for attributes that the table leaves unknown.

Where a few values are unknown, the support takes them for average ones. That fails for an attribute that most rows
lack, such as one that an expert has just added: the rows that were asked about are not typical, and the others would
all claim that an average value goes with their label. So its values are drawn, given each row's label and other
attributes, by what the known rows show. Rows were asked about for those two alone, so that choice biases nothing.
The image plays no part, and so cannot leak into the support. No score is ever taken against a drawn value.
"""

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core.attributes import Attributes
from dcbm.method.core.few_rows import FOLDS, fit_cautiously
from dcbm.method.core.rows import UNKNOWN, Rows

MAX_FILLINGS = 64

_MAX_SPARSE = 10  # with more, few rows show how they go together, and drawn apart they would count twice
_MAX_KNOWN_ROWS = 2000


def completed(rows: Rows, attributes: Attributes, classes: int, source: Rows | None = None) -> Tensor:
    """[rows, concepts], with a value for each attribute that most rows of `source`, by default these, lack."""
    source = rows if source is None else source
    if not (sparse := _sparse(source.concepts, attributes)):
        return rows.concepts
    labels, concepts = torch.cat([source.labels, rows.labels]), torch.cat([source.concepts, rows.concepts])
    is_described, luck = (concepts != UNKNOWN).any(1), torch.Generator().manual_seed(0)
    for attribute in sparse:
        members = attributes.of_concept == attribute
        allowed = attributes.allowed(concepts)[attribute, attributes.is_value[attribute, :, 0]].T
        inputs = torch.cat([functional.one_hot(labels, classes), _centred(concepts[:, ~members])], 1)
        known = (allowed[: len(source)].sum(1) == 1).nonzero()[:, 0]
        known = known[:: 1 + len(known) // _MAX_KNOWN_ROWS]
        folds, nothing = torch.arange(len(known), device=known.device) % FOLDS, torch.zeros_like(allowed[known]).float()
        fit = fit_cautiously(inputs[known], allowed[known].int().argmax(1), nothing, folds, with_bias=True)
        gumbel = -(-torch.rand(allowed.shape, generator=luck).log()).log().to(inputs.device)
        drawn = (inputs @ fit.weight + fit.bias + gumbel).masked_fill(~allowed, -torch.inf).argmax(1)
        values = functional.one_hot(drawn, allowed.shape[1])[:, -int(members.sum()) :]  # a "no" has no column
        concepts[:, members] = torch.where(is_described[:, None], values.to(concepts.dtype), UNKNOWN)
    return concepts[len(source) :]


def fillings(concepts: Tensor, attributes: Attributes) -> tuple[Tensor, Tensor]:
    """[MAX_FILLINGS, rows, concepts]: ways to fill in each row's unknown values. And [rows]: whether that is all."""
    allowed = attributes.allowed(concepts)
    counts = allowed.sum(1, keepdim=True).clamp(min=1).double()
    ways = counts.log().cumsum(0).clamp(max=20).exp().round()
    turns = torch.arange(MAX_FILLINGS, device=concepts.device)
    places = (turns / (ways / counts)[..., None]).floor() % counts[..., None]  # as the digits of a number
    chosen = allowed[..., None] & (allowed.cumsum(1)[..., None] == places + 1)
    values = attributes.by_concept(chosen.flatten(2)).reshape(len(concepts), MAX_FILLINGS, -1)
    return values.transpose(0, 1), ways[-1, 0] <= MAX_FILLINGS


def _sparse(concepts: Tensor, attributes: Attributes) -> list[int]:
    """Rows that have no concepts at all do not count."""
    if (concepts != UNKNOWN).all():
        return []
    known = attributes.allowed(concepts).sum(1, dtype=torch.int16) == 1  # a sum first copies all into its type
    counts = known.sum(1, dtype=torch.int32)
    sparse = ((counts > 0) & (2 * counts < known.any(0).sum())).nonzero()[:, 0].tolist()
    return sparse if len(sparse) <= _MAX_SPARSE else []


def _centred(concepts: Tensor) -> Tensor:
    known = concepts != UNKNOWN
    return (concepts - (concepts == 1).sum(0) / known.sum(0).clamp(min=1)) * known
