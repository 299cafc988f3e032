"""The decoupler D: the part of the implicit concepts that the explicit ones determine."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from dcbm.method.paper.information import Critic, perceptron, standardise

_RIDGE = 1e-3
_ETA = 1.0
_CRITIC_STEPS = 20
_MAX_STEPS = 1000
_CHECK_EVERY = 10
_PATIENCE = 8
_ROWS_PER_STEP = 1024


class Decoupler(nn.Module):
    """A fixed least-squares map and, for the min-max, a network that starts at zero."""

    centre: Tensor
    scale: Tensor
    slope: Tensor  # [concepts, implicit_dim]

    def __init__(self, concepts: int, implicit_dim: int, *, nonlinear: bool) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(concepts))
        self.register_buffer("scale", torch.ones(concepts))
        self.register_buffer("slope", torch.zeros(concepts, implicit_dim))
        self.network = perceptron(concepts, 100, 100, 100, implicit_dim) if nonlinear else None
        if self.network is not None:
            for parameter in self.network[-1].parameters():
                nn.init.zeros_(parameter)

    def forward(self, concept_logits: Tensor) -> Tensor:
        affine, learned = self.parts(concept_logits)
        return affine + learned

    def parts(self, concept_logits: Tensor) -> tuple[Tensor, Tensor]:
        centred = concept_logits - self.centre
        affine = centred @ self.slope
        return affine, torch.zeros_like(affine) if self.network is None else self.network(centred / self.scale)


def least_squares(concept_logits: Tensor, implicit_concepts: Tensor, *, nonlinear: bool = False) -> Decoupler:
    """The exact minimiser of the information when both are jointly Gaussian."""
    decoupler = Decoupler(concept_logits.shape[1], implicit_concepts.shape[1], nonlinear=nonlinear)
    decoupler.to(concept_logits.device)
    decoupler.centre.copy_(concept_logits.mean(0))
    decoupler.scale.copy_(concept_logits.std(0, correction=0) + 1e-6)
    inputs = ((concept_logits - decoupler.centre) / decoupler.scale).double()
    # The logits of a group are nearly collinear, so a little ridge keeps the map finite.
    gram = inputs.T @ inputs + _RIDGE * len(inputs) * torch.eye(inputs.shape[1], device=inputs.device)
    decoupler.slope.copy_(torch.linalg.solve(gram, inputs.T @ implicit_concepts.double()) / decoupler.scale[:, None])
    return decoupler


@torch.enable_grad()
def min_max(concept_logits: Tensor, implicit_concepts: Tensor, judge: Callable[[Decoupler], float]) -> Decoupler:
    """Play D against a critic, and keep the D to which `judge` gives the lowest loss."""
    decoupler = least_squares(concept_logits, implicit_concepts, nonlinear=True)
    optimizer = torch.optim.Adam(decoupler.parameters(), 1e-3)
    concepts = standardise(concept_logits, concept_logits)
    critic = Critic(concepts, implicit_concepts)
    best, best_loss, stale = decoupler, torch.inf, 0
    for step in range(1, _MAX_STEPS + 1):
        batch = torch.randperm(len(concepts)).to(concepts.device)[:_ROWS_PER_STEP]
        affine, learned = decoupler.parts(concept_logits[batch])
        residual = implicit_concepts[batch] - affine - learned
        residual = standardise(residual, residual)
        critic.improve(concepts[batch], residual.detach(), _CRITIC_STEPS)
        optimizer.zero_grad()
        (critic(concepts[batch], residual) + _ETA * learned.square().mean()).backward()
        optimizer.step()
        if step % _CHECK_EVERY == 0:
            if (loss := judge(decoupler)) < best_loss - 1e-4:
                best, best_loss, stale = copy.deepcopy(decoupler), loss, 0
            elif (stale := stale + 1) == _PATIENCE:
                break
    return best.requires_grad_(False)
