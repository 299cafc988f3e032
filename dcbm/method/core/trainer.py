"""One network in training: its weights, its rows and how far it has come. `stack.py` has the loop."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor, nn

from dcbm.errors import DCBMError
from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import seeded
from dcbm.method.core.family import Family
from dcbm.method.core.network import Network
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.method.core.scaling import Spread, measure_spread
from dcbm.method.core.signs import sign_matrix
from dcbm.method.core.streamed import StreamedFeatures


class DivergedError(DCBMError):
    """The loss stopped being a number."""


class Encoder(Protocol):
    """A backbone that learns with the network."""

    def trainable(self) -> list[nn.Parameter]: ...

    def training_features(self, batches: Sequence[Tensor]) -> Iterator[Tensor]:
        """For each batch of training rows, the features of their augmented images."""

    def share_gradients(self, head: Iterable[Tensor]) -> None:
        """Called after each backward pass, for a backbone of which several workers hold a copy."""


class Trainer:
    """Trains where `problem` lies. Each epoch has its own seed, so a restored run ends exactly like an unbroken one."""

    def __init__(
        self, family: Family, problem: TrainingData, config: TrainConfig, encoder: Encoder | None = None
    ) -> None:
        self.config = config
        self.head_optimiser = family.head_optimiser(config)
        self.encoder = encoder
        self.problem = problem
        rows = problem.train + problem.val if config.refit else problem.train
        self.device = rows.features.device
        self.epoch = 0
        self.failure: DivergedError | None = None
        with seeded(config.seed, self.device):
            self.network: Network = family.build(config, problem.shape).to(self.device)
        self.network.adapt(self._spread(rows), rows.concepts)
        family.start(self.network, problem, config)
        self.scales_ahead = not (encoder or isinstance(rows.features, StreamedFeatures))
        self._unscaled = rows
        self.rows = self._shared_rows() if self.scales_ahead else rows
        self.objective = family.objective(self.network, config, self.rows)
        signs = sign_matrix(config.signs, problem.classes, problem.concepts, problem.groups) if config.signs else None
        self.signs = None if signs is None else signs.to(self.device)
        self.slots: dict[int, dict[str, Tensor]] = {}  # the optimiser's, for each parameter by its number
        self.epoch_rows = problem.epoch_rows or len(rows)
        most = max(1, self.epoch_rows // 2) if encoder else self.epoch_rows  # batch normalisation needs two rows
        self.steps = min(most, max(family.min_steps(config), math.ceil(self.epoch_rows / config.batch_size)))

    def state(self) -> dict[str, Tensor]:
        """All that is needed to go on, flat, for safetensors."""
        state = {"epoch": torch.tensor(self.epoch)}
        state |= {name: getattr(self.objective, name) for name in self.objective.ESTIMATED}
        state |= {f"network.{name}": value for name, value in self.network.state_dict().items()}
        for index, slots in self.slots.items():
            state |= {f"optimizer.{index}.{name}": value for name, value in slots.items()}
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        self.epoch = int(state["epoch"])
        vars(self.objective).update({name: state[name].to(self.device) for name in self.objective.ESTIMATED})
        before = [buffer.clone() for buffer in self.network.scaler.buffers()]
        self.network.load_state_dict(section(state, "network"))
        # Another machine may have found principal axes with other signs.
        if self.scales_ahead and not all(map(torch.equal, before, self.network.scaler.buffers())):
            self.rows = self._scaled_rows()
        self.slots = {}
        for key, value in section(state, "optimizer").items():
            index, name = key.split(".")
            self.slots.setdefault(int(index), {})[name] = value.to(self.device)

    def _spread(self, rows: Rows) -> Spread:
        """Trials share it, since it takes seconds."""
        components, weights = self.network.scaler.components, self.problem.feature_weights
        if (key := f"spread {components} {self.config.refit}") not in self.problem.memo:
            self.problem.memo[key] = measure_spread(rows.features, components, None if weights is None else weights[0])
        return self.problem.memo[key]

    def _shared_rows(self) -> Rows:
        """Trainers that scale the same rows alike hold one copy, and so a stack does too."""
        kind = self.network.scaler.components, self.network.scaler.passed, self.config.refit
        if self.problem.memo.get("scaled", [None])[0] != kind:
            self.problem.memo["scaled"] = kind, self._scaled_rows()
        return self.problem.memo["scaled"][1]

    def _scaled_rows(self) -> Rows:
        return replace(self._unscaled, features=self.network.scaler(self._unscaled.features))


def section(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {name.removeprefix(f"{prefix}."): value for name, value in state.items() if name.startswith(f"{prefix}.")}
