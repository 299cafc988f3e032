"""What one training step minimises."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from dcbm.method.core.config import TrainConfig
from dcbm.method.core.devices import has_bfloat16
from dcbm.method.core.draws import normal_like, uniform
from dcbm.method.core.network import Network
from dcbm.method.core.rows import Rows

_WIDTH_FOR_BFLOAT16 = 256  # narrower layers gain less than the casts cost


class Objective(ABC):
    """It runs under `torch.vmap`: it draws through `draws`, and never branches on a tensor or on one of `OWN`."""

    OWN: tuple[str, ...] = ("alpha", "beta", "noise")  # the attributes that may differ within a stack
    ESTIMATED: tuple[str, ...] = ()  # those of them that `estimate` renews after each epoch

    def __init__(self, network: Network, config: TrainConfig, rows: Rows) -> None:
        self.network, self.config = network, config
        self.alpha, self.beta, self.noise = config.alpha, config.beta, config.correction_noise
        self.rows_to_estimate = 0  # how many of an epoch's last rows `estimate` needs
        # On a GPU these small steps wait for launches, not for arithmetic, and casting would add launches.
        self._in_bfloat16 = (
            rows.features.is_cpu and has_bfloat16(rows.features.device) and network.scaler.width >= _WIDTH_FOR_BFLOAT16
        )

    @abstractmethod
    def __call__(self, batch: Rows) -> tuple[Tensor, Tensor]:
        """The loss on scaled features, and the concept layer's output for them."""

    def estimate(self, outputs: Tensor, concepts: Tensor) -> dict[str, Tensor]:
        """`ESTIMATED` for every member, from the concept layer's outputs and the truth, [members, rows, concepts]."""
        return {}

    def encode(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast("cpu", torch.bfloat16, enabled=self._in_bfloat16):
            outputs, implicit_concepts = self.network.encode(scaled)
        return outputs.to(scaled.dtype), implicit_concepts.to(scaled.dtype)

    def confusing_view(self, features: Tensor) -> Tensor:
        """A model gets its training rows right, so it needs harder ones to learn what a correction means."""
        blend = self.config.correction_blend * uniform(len(features), 1, device=features.device).to(features.dtype)
        return features.lerp(features.roll(1, 0), blend) + self.noise * normal_like(features)
