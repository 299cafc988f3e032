"""Backward rectification: given the true label, which concepts did the model get wrong?"""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core.attributes import Attributes
from dcbm.method.paper.network import Concepts

STRENGTHS = {"bayes": (0.5, 1.0, 1.5, 2.0, 3.0), "newton": (1e-2, 1e-3, 1e-4, 1e-5), "adam": (0.0, 0.01, 0.1)}

_ROWS_AT_ONCE = 128
_ADAM_RATE, _ADAM_STEPS, _ADAM_TOLERANCE = 0.025, 2000, 1e-4
_NEWTON_STEPS, _NEWTON_TOLERANCE = 30, 1e-6
_STEP_SIZES = 0.5 ** torch.arange(16, dtype=torch.float64)


class Classifier(Protocol):
    """What a rectifier needs of a fitted model."""

    attributes: Attributes
    class_rates: Tensor
    concept_temperatures: Tensor

    def correct(self, encoding: Concepts, told: Tensor) -> Tensor: ...

    def classify(self, encoding: Concepts, concept_logits: Tensor) -> tuple[Tensor, Tensor]: ...

    def slopes(self, encoding: Concepts) -> Tensor: ...


def rectify(
    model: Classifier, encoding: Concepts, labels: Tensor, told: Tensor | None, rectifier: str, strength: float
) -> Tensor:
    """Concept logits that fit `labels`. Those in `told` stay as corrected. No row depends on its neighbours."""
    solve = {"bayes": _bayes, "newton": _newton, "adam": _adam}[rectifier]
    start = encoding.logits if told is None else model.correct(encoding, told)
    free = torch.ones_like(start) if told is None else (told < 0).to(start.dtype)
    parts = [slice(first, first + _ROWS_AT_ONCE) for first in range(0, max(1, len(labels)), _ROWS_AT_ONCE)]
    return torch.cat([solve(model, encoding[part], start[part], free[part], labels[part], strength) for part in parts])


def _bayes(model: Classifier, encoding: Concepts, start: Tensor, free: Tensor, labels: Tensor, size: float) -> Tensor:
    """Add each concept's log-odds in the true class, less those that the model expected."""
    expected = model.classify(encoding, start)[0].softmax(1) @ model.class_rates
    rates = torch.stack([model.class_rates[labels], expected])
    # Within a group the logits go through a softmax, where evidence adds as a log, not as log-odds.
    given, before = torch.where(model.attributes.grouped, rates.log(), rates.logit())
    return start + size * free * model.concept_temperatures * (given - before)


def _newton(
    model: Classifier, encoding: Concepts, start: Tensor, free: Tensor, labels: Tensor, penalty: float
) -> Tensor:
    """The paper's objective with the head taken as affine, which makes it strictly convex."""
    slopes = (model.slopes(encoding) * free[:, None]).double()
    logits = model.classify(encoding, start)[0].double()[:, :, None]
    truth = functional.one_hot(labels, slopes.shape[1]).double()[:, :, None]
    ridge = 2 * penalty * torch.eye(start.shape[1], dtype=torch.float64, device=start.device)
    shift = torch.zeros_like(start, dtype=torch.float64)[:, :, None]
    for _ in range(_NEWTON_STEPS):
        probabilities = (logits + slopes @ shift).softmax(1)
        gradient = slopes.mT @ (probabilities - truth) + 2 * penalty * shift
        centred = slopes - probabilities.mT @ slopes
        step = torch.cholesky_solve(gradient, torch.linalg.cholesky(centred.mT @ (probabilities * centred) + ridge))
        moving = gradient.mT @ step > _NEWTON_TOLERANCE
        if not moving.any():
            break
        tried = shift - step * _STEP_SIZES.to(start.device)
        losses = penalty * tried.square().sum(1) - ((logits + slopes @ tried).log_softmax(1) * truth).sum(1)
        shift = torch.where(moving, tried.take_along_dim(losses.argmin(1)[:, None, None], 2), shift)
    return start + shift[:, :, 0].to(start.dtype)


@torch.enable_grad()
def _adam(model: Classifier, encoding: Concepts, start: Tensor, free: Tensor, labels: Tensor, penalty: float) -> Tensor:
    """The paper's loop, as the reference."""
    shift = torch.zeros_like(start, requires_grad=True)
    optimizer = torch.optim.Adam([shift], _ADAM_RATE)
    answer = start
    previous = torch.full_like(labels, torch.inf, dtype=start.dtype)
    moving = torch.ones_like(labels, dtype=torch.bool)
    for _ in range(_ADAM_STEPS):
        current = start + free * shift
        losses = functional.cross_entropy(model.classify(encoding, current)[0], labels, reduction="none")
        losses = losses + penalty * shift.square().sum(1)
        answer = torch.where(moving[:, None], current.detach(), answer)
        moving &= (losses.detach() - previous).abs() > _ADAM_TOLERANCE
        if not moving.any():
            break
        previous = losses.detach()
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
    return answer
