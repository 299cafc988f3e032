"""The random numbers of a training step: torch's own, or inside a `Streams` each member's own.

A member's numbers depend only on its seed, so it trains alike in any company. On a CPU they are the ones that
`torch.rand` and `torch.randn` would give after `torch.manual_seed`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor

_MAX_BLOCK = 2**21
_GROUP = 16  # torch makes normal numbers from uniform ones in groups of this many


class Streams:
    """Uniform numbers for each seed, drawn many steps ahead, so that a step costs the same for any number of seeds."""

    def __init__(self, seeds: Sequence[int], device: torch.device) -> None:
        self.device = device
        self.used = 0
        self.expected = 0  # how many each stream will have given in the end, once that is known
        self._generators = [torch.Generator(device).manual_seed(seed) for seed in seeds]
        self._ahead = torch.empty(len(seeds), 0, device=device)

    def permutations(self, lengths: Sequence[int]) -> list[Tensor]:
        return [
            torch.randperm(length, generator=generator, device=self.device)
            for length, generator in zip(lengths, self._generators, strict=True)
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
    return _drawn(shape, math.prod(shape), device, lambda numbers: numbers)


def normal_like(tensor: Tensor) -> Tensor:
    if _current.get() is None:
        return torch.randn_like(tensor)
    count = tensor.numel()
    whole, rest = divmod(count, _GROUP)

    def transform(numbers: Tensor) -> Tensor:
        normal = _box_muller(numbers[:, : whole * _GROUP])
        if not rest:
            return normal
        # As in torch, a ragged end is one more group, drawn afresh.
        return torch.cat([normal[:, : max(0, count - _GROUP)], _box_muller(numbers[:, count:])[:, :count]], 1)

    return _drawn(tensor.shape, count + _GROUP * bool(rest), tensor.device, transform)


def dropout_mask(tensor: Tensor, share: float) -> Tensor:
    """Zero for that share, and scaled up for the rest."""
    dtype = tensor.dtype
    return _drawn(tensor.shape, tensor.numel(), tensor.device, lambda drawn: drawn.ge_(share).div_(1 - share).to(dtype))


def _drawn(shape: Sequence[int], count: int, device: torch.device, transform: Callable[[Tensor], Tensor]) -> Tensor:
    """`transform` is applied once for each stream, however many members share it."""
    if (current := _current.get()) is None:
        return transform(torch.rand(1, count, device=device)).reshape(*shape)
    streams, stream = current
    return transform(streams.take(count).data)[stream].reshape(*shape)


def _box_muller(numbers: Tensor) -> Tensor:
    pairs = numbers.reshape(len(numbers), numbers.shape[1] // _GROUP, 2, _GROUP // 2)
    radius, angle = (1 - pairs[:, :, 0]).log_().mul_(-2).sqrt_(), pairs[:, :, 1] * math.tau
    return torch.stack([angle.cos().mul_(radius), angle.sin_().mul_(radius)], 2).flatten(1)
