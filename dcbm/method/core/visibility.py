"""Which attributes a model cannot be shown to see, by how its held-out probabilities rank the true values."""

import torch
from torch import Tensor

from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.rows import UNKNOWN, TrainingData
from dcbm.method.core.thresholds import case_weights

_Z = 1.645  # one-sided, at 5%
_MAX_ROWS = 20_000


@torch.no_grad()
def find_unseen(model: FittedModel, data: TrainingData) -> Tensor:
    """[attributes]: true where rows with a value do not clearly get a higher probability of it than other rows.

    For a scale, higher values must get a higher expected value. Each subject counts once. Inputs are left out, since
    a value that follows from them is not seen.
    """
    step = 1 + len(data.val) // _MAX_ROWS
    val = data.val[::step]
    subjects = (
        torch.arange(len(val), device=val.labels.device) if data.val_subjects is None else data.val_subjects[::step]
    )
    subjects = subjects.unique(return_inverse=True)[1]
    weights = case_weights(torch.zeros_like(subjects), subjects)
    scores = model.concept_probabilities(model.answer(model.encode(val.features, val.folds)).concept_logits.double())
    truth = val.concepts.double()
    for scale in data.scales:  # its first column stands for the whole scale
        levels = torch.arange(len(scale), dtype=truth.dtype, device=truth.device)
        is_known, level = (truth[:, scale] == 1).any(1), truth[:, scale].argmax(1).double()
        scores[:, scale[0]] = scores[:, scale] @ levels
        truth[:, scale] = UNKNOWN
        truth[:, scale[0]] = torch.where(is_known, level, UNKNOWN)
    counted = (truth != UNKNOWN) * weights[:, None]
    agreement = counted * _centred(_ranks(scores), counted) * _centred(_ranks(truth), counted)
    by_subject = agreement.new_zeros(int(subjects.max()) + 1, model.attributes.count)
    by_subject.index_add_(0, subjects, model.attributes.total(agreement))
    return by_subject.sum(0) <= _Z * by_subject.square().sum(0).sqrt() + 1e-12


def _ranks(columns: Tensor) -> Tensor:
    """From 0 to 1 within each column. Ties share theirs."""
    values = columns.T.contiguous()
    ordered = values.sort(1).values
    return (torch.searchsorted(ordered, values) + torch.searchsorted(ordered, values, right=True)).T / (
        2 * len(columns)
    )


def _centred(columns: Tensor, weights: Tensor) -> Tensor:
    return columns - (columns * weights).sum(0) / weights.sum(0).clamp(min=1e-12)
