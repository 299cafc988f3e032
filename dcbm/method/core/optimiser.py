"""AdamW or SGD on stacked parameters, with each member's own rate and weight decay."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import on_device
from dcbm.method.core.trainer import Trainer

_WARM_UP_SHARE = 0.2
_LOWEST_STEP_RATE = 1e-4

Slots = dict[int, dict[str, Tensor]]


def learning_rate(config: TrainConfig, epoch: float) -> float:
    if config.schedule == "step":
        floor = min(_LOWEST_STEP_RATE, config.learning_rate)
        return max(floor, config.learning_rate * 0.1 ** (epoch // config.step_epochs))
    done = epoch / config.epochs
    if done < _WARM_UP_SHARE:
        return config.learning_rate * done / _WARM_UP_SHARE
    return config.learning_rate * (1 + math.cos(math.pi * (done - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))) / 2


class StackOptimiser:
    """Torch's optimisers take one rate for a tensor. So they move zeros at the rate 1, and that move is scaled.

    `parameters` are [members, ...], by name. `backbone` is there only for a single member, and is moved directly.
    """

    def __init__(
        self, parameters: Mapping[str, Tensor], trainers: Sequence[Trainer], backbone: Sequence[nn.Parameter]
    ) -> None:
        configs = [trainer.config for trainer in trainers]
        self._configs, first = configs, configs[0]
        # The order numbers the parameters in checkpoints.
        self.names = sorted((name for name in parameters if parameters[name].numel()), key=_in_head)
        self._parameters = [parameters[name] for name in self.names]
        self._moves = [torch.zeros_like(value) for value in self._parameters]
        self._device = self._parameters[0].device
        head_factors, head_decays = zip(*(trainer.head_optimiser for trainer in trainers), strict=True)
        # Each [the rest or the explicit head, members].
        self._factors = torch.tensor([[1.0] * len(configs), head_factors], dtype=torch.double)
        decays = [[config.weight_decay for config in configs], head_decays]
        self._decays = on_device(torch.tensor(decays), self._device)
        groups: list[dict[str, Any]] = [{"params": self._moves, "weight_decay": 0.0}, {"params": list(backbone)}]
        self._inner: torch.optim.Optimizer
        if first.optimizer == "sgd":
            self._inner = torch.optim.SGD(groups, 1.0, momentum=0.9, weight_decay=first.weight_decay)
        else:
            self._inner = torch.optim.AdamW(groups, 1.0, weight_decay=first.weight_decay, fused=True)

    @property
    def slots(self) -> Slots:
        """What it remembers of each parameter, by number: first `names`, then the backbone's."""
        return self._inner.state_dict()["state"]

    def restore(self, slots: Slots) -> None:
        self._inner.load_state_dict(self._inner.state_dict() | {"state": slots})

    def start_epoch(self, epoch: int, steps: int) -> None:
        moments = [epoch + (step + 0.5) / steps for step in range(steps)]
        distinct = {config.learning_rate: config for config in self._configs}
        schedules = {rate: [learning_rate(config, moment) for moment in moments] for rate, config in distinct.items()}
        self._schedule = schedules[self._configs[0].learning_rate]
        rates = torch.tensor([schedules[config.learning_rate] for config in self._configs], dtype=torch.double)
        self._rates = on_device((rates.T[:, None] * self._factors).float(), self._device)
        self._kept = 1 - self._rates * self._decays

    @torch.no_grad()
    def step(self, step: int) -> None:
        """Also clears the gradients."""
        first = self._configs[0]
        decay_is_gradient = first.optimizer == "sgd"
        learning = [
            (int(_in_head(name)), value, move, (-1, *[1] * (value.dim() - 1)))
            for name, value, move in zip(self.names, self._parameters, self._moves, strict=True)
            if value.grad is not None
        ]
        for group, value, move, shape in learning:
            move.grad, value.grad = value.grad, None
            if decay_is_gradient and move.grad is not None:
                move.grad.addcmul_(value, self._decays[group].view(shape))
        self._inner.param_groups[1]["lr"] = self._schedule[step] * first.backbone_rate_factor
        self._inner.step()
        self._inner.zero_grad()
        for group, value, move, shape in learning:
            if not decay_is_gradient:
                value.mul_(self._kept[step, group].view(shape))
            value.addcmul_(move, self._rates[step, group].view(shape))
        torch._foreach_zero_(self._moves)


def _in_head(name: str) -> bool:
    return name.startswith("explicit_head")
