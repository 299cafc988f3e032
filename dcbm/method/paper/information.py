"""Mutual information by the Donsker-Varadhan bound, with a neural critic (Belghazi et al.)."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn

_BATCH = 256
_RATE = 1e-3


def perceptron(*widths: int) -> nn.Sequential:
    layers = [layer for shape in pairwise(widths) for layer in (nn.Linear(*shape), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def standardise(values: Tensor, like: Tensor) -> Tensor:
    return (values - like.mean(0)) / (like.std(0, correction=0) + 1e-6)


class Critic(nn.Module):
    """Tells true pairs from shuffled ones. Its inputs should be standardised."""

    def __init__(self, one: Tensor, other: Tensor) -> None:
        super().__init__()
        self.network = perceptron(one.shape[1] + other.shape[1], 50, 50, 1).to(one.device)
        self._optimizer = torch.optim.Adam(self.parameters(), _RATE, fused=True)

    def forward(self, one: Tensor, other: Tensor) -> Tensor:
        """A lower bound on the information, in nats."""
        shuffled = other[torch.randperm(len(other)).to(other.device)]
        true, false = self.network(torch.cat([one.repeat(2, 1), torch.cat([other, shuffled])], 1)).chunk(2)
        return true.mean() - false.logsumexp((0, 1)) + math.log(len(false))

    def improve(self, one: Tensor, other: Tensor, steps: int) -> None:
        for _ in range(steps):
            batch = torch.randint(len(one), (_BATCH,), device=one.device)
            self._optimizer.zero_grad()
            (-self(one[batch], other[batch])).backward()
            self._optimizer.step()


def mutual_information(fit: tuple[Tensor, Tensor], held_out: tuple[Tensor, Tensor], most_steps: int = 1000) -> float:
    """The bound on `held_out` pairs from a fresh critic, which learns and stops on the `fit` pairs alone."""
    held_one, held_other = (standardise(values, like) for values, like in zip(held_out, fit, strict=True))
    order = torch.randperm(len(fit[0])).to(fit[0].device)
    one, other = (standardise(values, values)[order] for values in fit)
    cut = max(1, len(one) // 5)
    critic = Critic(one, other)
    best, answer, stale = 0.0, 0.0, 0
    for _ in range(most_steps // 25):
        critic.improve(one[-max(1, len(one) - cut) :], other[-max(1, len(one) - cut) :], 25)
        with torch.no_grad():
            check = critic(one[:cut].repeat(4, 1), other[:cut].repeat(4, 1)).item()
            if check > best:
                best, answer, stale = check, critic(held_one.repeat(4, 1), held_other.repeat(4, 1)).item(), 0
            elif (stale := stale + 1) == 4:
                break
    return max(0.0, answer)
