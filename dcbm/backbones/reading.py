"""Reading a backbone at several depths and in several ways, from one pass, whichever library it comes from.

A *stage* is one of a network's repeated blocks. A *block* of features is one pooling of one stage's output.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from dcbm.backbones.networks import Network
from dcbm.backbones.patches import as_grid
from dcbm.common.words import joined

OUTPUT = "output"  # what the network itself gives, which counts as one more block

_DEPTHS = 4
_CLASS_TOKEN, _OVERVIEW = "class token", "mean"
_CENTRES = {"centre": 0.08, "wide centre": 0.2}  # the deviation of Gaussian weights, as a share of the side
_OF_PATCHES = ("mean", "deviation", "maximum", *_CENTRES)

_running = threading.local()


@dataclass(frozen=True)
class Block:
    stage: int  # from 1; 0 for OUTPUT
    pooling: str
    width: int


@dataclass(frozen=True)
class Reading:
    """The features are the blocks that any member reads, and the overview, in the order in which they are offered."""

    stages: int
    offered: tuple[Block, ...]
    members: tuple[tuple[int, ...], ...] = ()  # the positions that each member of a model reads; none for all blocks

    @property
    def chosen(self) -> list[int]:
        return sorted(set().union(*self.members)) if self.members else list(range(len(self.offered)))

    @property
    def positions(self) -> list[int]:
        last = max(self.offered[position].stage or self.stages for position in self.chosen)
        means = (at for at, block in enumerate(self.offered) if block.pooling == _OVERVIEW and block.stage <= last)
        return sorted({*self.chosen, *means})

    @property
    def overview(self) -> list[int]:
        """The features that tell whether an image is familiar. Chosen blocks may see too little of it for that."""
        is_mean = [block.pooling == _OVERVIEW for block in self.blocks]
        return np.flatnonzero(np.repeat(is_mean, [block.width for block in self.blocks])).tolist()

    @property
    def blocks(self) -> list[Block]:
        return [self.offered[position] for position in self.positions]

    @property
    def width(self) -> int:
        return sum(block.width for block in self.blocks)

    @property
    def columns(self) -> NDArray[np.intp]:
        """Where its features are among those of all the offered blocks."""
        owners = np.repeat(np.arange(len(self.offered)), [block.width for block in self.offered])
        return np.flatnonzero(np.isin(owners, self.positions))

    def of_all(self) -> Self:
        return replace(self, members=())

    def in_words(self) -> str:
        """Such as "the mean and centre of stage 9 of its 12; its usual output"."""
        parts: list[str] = []
        chosen = [self.offered[position] for position in self.chosen]
        for stage in sorted({block.stage for block in chosen} - {0}):
            own, offered = ([b.pooling for b in blocks if b.stage == stage] for blocks in (chosen, self.offered))
            poolings = "every pooling" if own == offered else f"the {joined(own, most=len(own))}"
            parts.append(f"{poolings} of stage {stage}" + f" of its {self.stages}" * (not parts))
        return "; ".join(parts + ["its usual output"] * any(block.pooling == OUTPUT for block in chosen))


class ReadNetwork(Network):
    """Gives a reading's blocks in place of the network's output. Stages past the last one that is read are not run."""

    def __init__(self, network: Network, reading: Reading) -> None:
        super().__init__(network, network.config)
        self.blocks = reading.blocks
        _watch(network)

    @classmethod
    def rebuild(cls, config: dict[str, Any], weights: bytes) -> Network:
        raise TypeError("Only the network inside is stored.")

    def forward(self, images: Tensor) -> Tensor:
        stages = [block.stage for block in self.blocks]
        # Tracing cannot follow a pass that ends early. It drops the unread stages itself.
        runs_whole = 0 in stages or torch.compiler.is_exporting()
        with _pooling(self._poolings, last=None if runs_whole else max(stages)) as pooled:
            pooled[0, OUTPUT] = self.network(images)
        return self._side_by_side(pooled)

    def with_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        with _pooling(self._poolings) as pooled:
            pooled[0, OUTPUT], patches = self.network.with_patches(images)
        return self._side_by_side(pooled), patches

    def _poolings(self, stage: int) -> list[str]:
        return [block.pooling for block in self.blocks if block.stage == stage]

    def _side_by_side(self, pooled: dict[tuple[int, str], Tensor]) -> Tensor:
        return torch.cat([pooled[block.stage, block.pooling].float() for block in self.blocks], 1)


@torch.no_grad()
def offered_reading(network: Network, images: Tensor) -> Reading | None:
    """Every pooling of a few evenly spaced stages, and the output. None for a network that shows no stages."""
    _watch(network)
    with _pooling(lambda _: (_CLASS_TOKEN, *_OF_PATCHES)) as pooled:
        output = network(images)
    if not pooled:
        return None
    stages = max(stage for stage, _ in pooled)
    depths = {-(-stages * step // _DEPTHS) for step in range(1, _DEPTHS + 1)}
    blocks = [Block(stage, pooling, own.shape[1]) for (stage, pooling), own in pooled.items() if stage in depths]
    return Reading(stages, (*blocks, Block(0, OUTPUT, output.shape[1])))


class _ReadEnoughError(Exception):
    """Ends a pass early."""


@contextmanager
def _pooling(
    poolings: Callable[[int], Sequence[str]], last: int | None = None
) -> Iterator[dict[tuple[int, str], Tensor]]:
    """Gathers those poolings of each stage while a watched network runs, and ends its pass after the `last`."""
    pooled: dict[tuple[int, str], Tensor] = {}
    stage = 0

    def on_stage(output: Tensor, grid: Tensor) -> None:
        nonlocal stage
        stage += 1
        if wanted := poolings(stage):
            pooled.update({(stage, name): values for name, values in _pool(output, grid, wanted).items()})
        if stage == last:
            raise _ReadEnoughError

    _running.on_stage = on_stage
    try:
        with suppress(_ReadEnoughError):
            yield pooled
    finally:
        _running.on_stage = None


def _pool(output: Tensor, grid: Tensor, poolings: Sequence[str]) -> dict[str, Tensor]:
    """Tokens are normalised first, as a transformer's own last layer would. It lacks a class token if it has none."""
    side, is_tokens = grid.shape[1], output.dim() == 3
    scaled = partial(functional.layer_norm, normalized_shape=grid.shape[3:]) if is_tokens else nn.Identity()
    with torch.autocast(output.device.type, enabled=False):
        pooled = {}
        if _CLASS_TOKEN in poolings and is_tokens and output.shape[1] > side**2:
            pooled[_CLASS_TOKEN] = scaled(output[:, 0].float())
        if of_patches := [name for name in poolings if name != _CLASS_TOKEN]:
            patches = scaled(grid.float()).flatten(1, 2)
            pooled |= {name: _of_patches(patches, name, side) for name in of_patches}
        return pooled


def _of_patches(patches: Tensor, pooling: str, side: int) -> Tensor:
    if pooling == "mean":
        return patches.mean(1)
    if pooling == "deviation":  # several times quicker than torch's `std` along this axis
        return ((patches - patches.mean(1, keepdim=True)).square().mean(1) + 1e-12).sqrt()
    if pooling == "maximum":
        return patches.amax(1)
    offsets = ((torch.arange(side, device=patches.device) + 0.5) / side - 0.5) / _CENTRES[pooling]
    return (-(offsets[:, None] ** 2 + offsets**2) / 2).flatten().softmax(0) @ patches


def _watch(network: nn.Module) -> None:
    for stage in list(_stages(network, leaves=False)) or _stages(network, leaves=True):
        if _note not in stage._forward_hooks.values():
            stage.register_forward_hook(_note)


def _stages(module: nn.Module, leaves: bool) -> Iterator[nn.Module]:
    """The outermost modules that stand in a list of several. Plain layers count only with `leaves`."""
    is_list = isinstance(module, nn.ModuleList | nn.Sequential) and len(module) > 1
    for child in module.children():
        if is_list and not isinstance(child, nn.ModuleList) and (leaves or any(True for _ in child.children())):
            yield child
        else:
            yield from _stages(child, leaves)


def _note(_stage: nn.Module, _inputs: Any, output: Any) -> None:
    output = output[0] if isinstance(output, tuple) else output
    if getattr(_running, "on_stage", None) and (grid := as_grid(output)) is not None:
        _running.on_stage(output, grid)
