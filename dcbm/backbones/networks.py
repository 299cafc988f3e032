"""What every backbone's network can do, whichever library it comes from."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any, ClassVar

import safetensors.torch
from torch import Tensor, nn

from dcbm.backbones.patches import watch_layers, watched_pass
from dcbm.common.words import counted, joined
from dcbm.data.scans import AS_STORED, Rendering
from dcbm.errors import DCBMError


@dataclass(frozen=True)
class Preprocessing:
    """The whole image is stretched to `size`, so that nothing at its edge is lost, unless `resize` is set."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: int | None = None  # scale the shorter side to this, then crop the centre
    rendering: Rendering = AS_STORED  # the dataset's, by which files are decoded
    detail: int = 1  # its pixels have this many times the size, for a second look, and are averaged down to it


class Network(nn.Module, ABC):
    """Maps normalised images [rows, 3, size, size] to features. `config` and `export()` are enough to rebuild it."""

    family: ClassVar[str]

    def __init__(self, network: Any, config: dict[str, Any]) -> None:
        super().__init__()
        self.network = network
        self.config = config
        self._is_watched = False

    @classmethod
    @abstractmethod
    def rebuild(cls, config: dict[str, Any], weights: bytes) -> "Network":
        """It fetches nothing, whatever `config` says: that may have come in a stranger's archive."""

    def export(self) -> bytes:
        return safetensors.torch.save(
            {key: value.cpu().contiguous() for key, value in self.network.state_dict().items()}
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def with_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The features and, from the same pass, what they were pooled from: [rows, side, side, channels]."""
        if not self._is_watched:
            watch_layers(self.network)
            self._is_watched = True
        features, patches = watched_pass(self, images)
        if patches is None:
            raise UnfitBackboneError("none of its layers gives a grid of patches.")
        return features, patches


class Unchanged(Network):
    family = "vectors"

    @classmethod
    def rebuild(cls, config: dict[str, Any], weights: bytes) -> "Unchanged":
        return cls(nn.Identity(), config)


class UnfitBackboneError(DCBMError):
    """It was found, and would not give the features that it was trained to give."""

    @classmethod
    def lacking(cls, weights: Collection[str]) -> "UnfitBackboneError":
        return cls(
            f"its checkpoint lacks {counted(len(weights), 'weight')} of the network ({joined(sorted(weights))}), "
            "so its features would be random."
        )

    @classmethod
    def fetching(cls, settings: Collection[str]) -> "UnfitBackboneError":
        return cls(f"The backbone's configuration sets {joined(sorted(settings))}, which could load other files.")
