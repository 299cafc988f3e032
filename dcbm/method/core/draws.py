"""The random numbers of a training step: torch's own, or inside a `Streams` each member's own.

A member's numbers depend only on its seed, so it trains alike in any company.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

from dcbm.method.core.devices import on_device

_MAX_BLOCK = 2**21
_BELOW_ONE = 1 - 2**-24  # a uniform number can be 0, whose normal quantile is infinite


class Streams:
    """Uniform numbers for each seed, drawn many steps ahead, so that a step costs the same for any number of seeds."""

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.device = device
        self.used = 0
        self.expected = 0  # how many each stream will have given in the end, once that is known
        self._generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
        # A GPU's numbers depend on the card, so the order of the rows is always drawn on the CPU.
        self._shufflers = (
            self._generators if device.type == "cpu" else [torch.Generator().manual_seed(s) for s in seeds]
        )
        self._ahead = torch.empty(len(seeds), 0, device=device)

    def permutations(self, lengths: Sequence[int]) -> list[Tensor]:
        return [
            on_device(torch.randperm(length, generator=generator), self.device)
            for length, generator in zip(lengths, self._shufflers, strict=True)
        ]

    def take(self, count: int) -> Tensor:
        """[streams, count]"""
        streams, left = self._ahead.shape
        if left < count:
            more = max(count - left, min(_MAX_BLOCK, self.expected - self.used - left))
            ahead = torch.empty(streams, left + more, device=self.device)
            ahead[:, :left] = self._ahead
            for own, generator in zip(ahead[:, left:], self._generators, strict=True):
                own.uniform_(generator=generator)
            self._ahead = ahead
        taken, self._ahead = self._ahead[:, :count], self._ahead[:, count:]
        self.used += count
        return taken

    @contextmanager
    def of(self, stream: Tensor | int) -> Iterator[None]:
        """Draw from that stream. Under `torch.vmap`, the tensor has each member's."""
        token = _current.set((self, stream))
        try:
            yield
        finally:
            _current.reset(token)


_current: ContextVar[tuple[Streams, Tensor | int] | None] = ContextVar("streams", default=None)


def uniform(*shape: int, device: torch.device) -> Tensor:
    return _drawn(shape, device, lambda numbers: numbers)


def normal_like(tensor: Tensor) -> Tensor:
    def quantiles(numbers: Tensor) -> Tensor:
        return numbers.mul_(2).sub_(_BELOW_ONE).erfinv_().mul_(math.sqrt(2)).to(dtype)

    dtype = tensor.dtype
    return _drawn(tensor.shape, tensor.device, quantiles)


def dropout_mask(tensor: Tensor, share: float) -> Tensor:
    """Zero for that share, and scaled up for the rest."""
    dtype = tensor.dtype
    return _drawn(tensor.shape, tensor.device, lambda numbers: numbers.ge_(share).div_(1 - share).to(dtype))


def _drawn(shape: Sequence[int], device: torch.device, transform: Callable[[Tensor], Tensor]) -> Tensor:
    """`transform` is applied once for each stream, however many members share it."""
    if (current := _current.get()) is None:
        return transform(torch.rand(1, math.prod(shape), device=device)).reshape(*shape)
    streams, stream = current
    return transform(streams.take(math.prod(shape)).data)[stream].reshape(*shape)
