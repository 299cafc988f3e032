"""The training loop that `train` and every trial share."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from dcbm.errors import DCBMError
from dcbm.method.config import TrainConfig
from dcbm.method.corrections.intervention import fallback_values, intervention_values
from dcbm.method.devices import seeded
from dcbm.method.rows import Rows, TrainingData
from dcbm.method.signs import sign_matrix, with_signs

_WARM_UP_SHARE = 0.2
_LOWEST_STEP_RATE = 1e-4
_ROWS_FOR_VALUES = 1024


class DivergedError(DCBMError):
    """The loss stopped being a number."""


class Encoder(Protocol):
    """A backbone that learns with the network."""

    def trainable(self) -> list[nn.Parameter]: ...

    def training_features(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """For each batch of training rows, the features of their augmented images."""


class Trainer:
    """Trains where `problem` lies. Each epoch has its own seed, so a restored run ends exactly like an unbroken one."""

    def __init__(self, problem: TrainingData, config: TrainConfig, encoder: Encoder | None = None) -> None:
        self.config = config
        self.encoder = encoder
        rows = problem.train + problem.val if config.refit else problem.train
        self.device = rows.features.device
        self.epoch = 0
        with seeded(config.seed, self.device):
            sizes = rows.features.shape[1], len(problem.concepts), len(problem.classes)
            self.network = config.family.build(config, *sizes, problem.groups).to(self.device)
        self.network.adapt(rows.features, rows.concepts, rows.spread if self.network.scaler.components else None)
        config.family.start(self.network, problem, config)
        self._features = rows.features
        self.rows = replace(rows, features=self.network.scaler(rows.features))
        self._objective = config.family.objective(self.network, config, self.rows)
        self._signs = sign_matrix(config.signs, problem.classes, problem.concepts, problem.groups).to(self.device)
        self._values = fallback_values(len(problem.concepts)).to(self.device)
        self._optimizer = self._build_optimizer()
        most = max(1, len(self.rows) // 2) if encoder else len(self.rows)  # batch normalisation needs two rows
        self._steps = min(most, max(config.family.min_steps(config), math.ceil(len(self.rows) / config.batch_size)))

    def run_epoch(self) -> None:
        self.network.train()
        total = torch.zeros((), device=self.device)
        recent = []
        with seeded(self.config.seed * 1_000_003 + self.epoch + 1, self.device):
            batches = torch.randperm(len(self.rows), device=self.device).tensor_split(self._steps)
            for step, batch in enumerate(self._load(batches)):
                self._set_rate(self.epoch + (step + 0.5) / self._steps)
                loss, concept_logits = self._objective(batch, self._values)
                self._optimizer.zero_grad()
                loss.backward()
                self._optimizer.step()
                if self.config.signs:
                    weight = self.network.explicit_head.weight.detach()
                    weight.copy_(with_signs(weight, self._signs))
                total += loss.detach()
                if (self._steps - step - 1) * len(batch) < _ROWS_FOR_VALUES:
                    recent.append((concept_logits.detach(), batch.concepts))
        self.epoch += 1
        if not total.isfinite():  # the only wait for the device in an epoch
            raise DivergedError(
                f"Training diverged in epoch {self.epoch}: the loss is {total.item()}. "
                f"Lower learning_rate, which is {self.config.learning_rate:g}."
            )
        if self._objective.corrects:
            seen_logits, seen_concepts = (torch.cat(part) for part in zip(*recent, strict=True))
            self._values = intervention_values(seen_logits, seen_concepts)

    def state(self) -> dict[str, Tensor]:
        """All that is needed to go on, flat, for safetensors."""
        state = {"epoch": torch.tensor(self.epoch), "values": self._values}
        state |= {f"network.{name}": value for name, value in self.network.state_dict().items()}
        for index, slots in self._optimizer.state_dict()["state"].items():
            state |= {f"optimizer.{index}.{name}": value for name, value in slots.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        self.epoch = int(state["epoch"])
        self._values = state["values"].to(self.device)
        self.network.load_state_dict(section(state, "network"))
        # Another machine may have found principal axes with other signs.
        self.rows = replace(self.rows, features=self.network.scaler(self._features))
        slots: dict[int, dict[str, Tensor]] = {}
        for key, value in section(state, "optimizer").items():
            index, name = key.split(".")
            slots.setdefault(int(index), {})[name] = value
        self._optimizer.load_state_dict(self._optimizer.state_dict() | {"state": slots})

    def _load(self, batches: Sequence[Tensor]) -> Iterator[Rows]:
        if self.encoder is None:
            yield from (self.rows[batch] for batch in batches)
            return
        for batch, features in zip(batches, self.encoder.training_features(batches), strict=True):
            yield Rows(self.network.scaler(features), self.rows.labels[batch], self.rows.concepts[batch])

    def _build_optimizer(self) -> torch.optim.Optimizer:
        config = self.config
        named = [(name, value) for name, value in self.network.named_parameters() if value.numel()]
        groups: list[dict[str, Any]] = [
            {"params": [value for name, value in named if not name.startswith("explicit_head")], "factor": 1.0},
            {
                "params": [value for name, value in named if name.startswith("explicit_head")],
                **config.family.head_optimiser(config),
            },
            {"params": self.encoder.trainable() if self.encoder else [], "factor": config.backbone_rate_factor},
        ]
        if config.optimizer == "sgd":
            return torch.optim.SGD(groups, config.learning_rate, momentum=0.9, weight_decay=config.weight_decay)
        return torch.optim.AdamW(groups, config.learning_rate, weight_decay=config.weight_decay, fused=True)

    def _set_rate(self, epoch: float) -> None:
        rate = learning_rate(self.config, epoch)
        for group in self._optimizer.param_groups:
            group["lr"] = rate * group["factor"]


def learning_rate(config: TrainConfig, epoch: float) -> float:
    if config.schedule == "step":
        floor = min(_LOWEST_STEP_RATE, config.learning_rate)
        return max(floor, config.learning_rate * 0.1 ** (epoch // config.step_epochs))
    done = epoch / config.epochs
    if done < _WARM_UP_SHARE:
        return config.learning_rate * done / _WARM_UP_SHARE
    return config.learning_rate * (1 + math.cos(math.pi * (done - _WARM_UP_SHARE) / (1 - _WARM_UP_SHARE))) / 2


def section(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(f"{prefix}."): value for name, value in state.items() if name.startswith(f"{prefix}.")}
