"""Linear heads and probes on fixed inputs."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional

_PENALTIES = (1e-2, 1e-3, 1e-4)

Loss = Callable[[Tensor, Tensor], Tensor]


def minimise(parameters: list[Tensor], objective: Callable[[], Tensor], steps: int = 60) -> None:
    """Move `parameters` to the minimum of a smooth, convex objective."""
    optimizer = torch.optim.LBFGS(parameters, max_iter=steps, history_size=10, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        value = objective()
        value.backward()
        return value.detach()

    optimizer.step(evaluate)


def fit_linear(
    train: tuple[Tensor, Tensor],
    val: tuple[Tensor, Tensor],
    outputs: int,
    loss: Loss = functional.cross_entropy,
    penalties: Sequence[float] = _PENALTIES,
) -> tuple[Tensor, Tensor]:
    """The weight and bias that map inputs to targets, with the L2 penalty that does best on `val`."""
    inputs, targets = train
    centre = inputs.mean(0)
    scale = inputs.std(0, correction=0).mean() + 1e-6
    standardised = (inputs - centre) / scale
    weight = inputs.new_zeros(outputs, inputs.shape[1], requires_grad=True)
    bias = inputs.new_zeros(outputs, requires_grad=True)

    def fit(penalty: float) -> tuple[Tensor, Tensor]:
        minimise(
            [weight, bias],
            lambda: loss(functional.linear(standardised, weight, bias), targets) + penalty / 2 * weight.square().sum(),
        )
        unscaled = weight.detach() / scale
        return unscaled, bias.detach() - unscaled @ centre

    fits = [fit(penalty) for penalty in penalties]
    return min(fits, key=lambda layer: loss(functional.linear(val[0], *layer), val[1]).item())
