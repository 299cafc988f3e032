"""Why plain bottlenecks fail, on data where the answer is known: labels are linear in concepts, some of them hidden."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from dcbm.method.core.devices import seeded
from dcbm.method.core.logistic import minimise
from dcbm.method.paper.network import DCBM

_ROWS, _CONCEPTS, _OUTPUTS = 400, 20, 5
_JOINT_ALPHAS = (0.1, 1.0, 10.0)
# Unchecked, a head could magnify a vanishing distortion into anything that it needs.
_HEAD_PENALTY = 1e-3
_STEPS = 100


@dataclass(frozen=True)
class LinearFit:
    """Errors are root mean squares, as a share of the target's."""

    method: str  # exact-concepts, joint or dcbm
    alpha: float | None
    share: float  # of the concepts that the model is given
    label_error: float
    concept_error: float


def linear_experiment(shares: tuple[float, ...] = (0.1, 0.2, 0.5, 0.8, 1.0), seed: int = 0) -> list[LinearFit]:
    """Every model sees features that hold all the concepts, and is scored on the rows that it was fitted to."""
    with seeded(seed):
        concepts = torch.randn(_ROWS, _CONCEPTS)
        features = concepts @ torch.linalg.qr(torch.randn(_CONCEPTS, _CONCEPTS)).Q
        labels = concepts @ torch.randn(_CONCEPTS, _OUTPUTS) / _CONCEPTS**0.5
        fits = []
        for share in shares:
            given = concepts[:, : round(share * _CONCEPTS)]
            fits.append(LinearFit("exact-concepts", None, share, error_floor(given, labels), 0.0))
            for method, alpha in [*(("joint", alpha) for alpha in _JOINT_ALPHAS), ("dcbm", 1.0)]:
                errors = _fit(features, given, labels, alpha, _OUTPUTS if method == "dcbm" else 0)
                fits.append(LinearFit(method, alpha, share, *errors))
    return fits


def error_floor(concepts: Tensor, labels: Tensor) -> float:
    """The part of the labels outside the span of the concepts and a constant. No affine head on them does better."""
    basis = torch.linalg.qr(functional.pad(concepts, (0, 1), value=1)).Q
    return _error(basis @ (basis.T @ labels), labels)


@torch.enable_grad()
def _fit(features: Tensor, concepts: Tensor, labels: Tensor, alpha: float, implicit_dim: int) -> tuple[float, float]:
    network = DCBM(features.shape[1], concepts.shape[1], labels.shape[1], implicit_dim)

    def loss() -> Tensor:
        outputs = network(features)
        errors = functional.mse_loss(outputs.logits, labels) + alpha * functional.mse_loss(
            outputs.concept_logits, concepts
        )
        return errors + _HEAD_PENALTY * network.explicit_head.weight.square().sum()

    minimise([parameter for parameter in network.parameters() if parameter.numel()], loss, _STEPS)
    outputs = network(features)
    return _error(outputs.logits, labels), _error(outputs.concept_logits, concepts)


def _error(estimate: Tensor, truth: Tensor) -> float:
    return ((estimate - truth).norm() / truth.norm()).item()
