"""Features that stay on disk, and are read when they are needed."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from dcbm.method.core.answers import map_tensors

ROWS_AT_ONCE = 8192
_MAX_READ_ROWS = 32_768

T = TypeVar("T")


class FeatureSource(Protocol):
    @property
    def shape(self) -> tuple[int, int]: ...

    def __getitem__(self, positions: Any) -> Any:
        """Those rows, as a NumPy array of float32."""


class StreamedFeatures(Tensor):
    """[rows, width], of which only the rows' positions are in memory.

    Indexing reads a few rows, and leaves many on disk. Any other operation reads them all, so go through `in_parts`.
    """

    source: FeatureSource
    positions: Tensor  # on the CPU

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(
        cls, source: FeatureSource, positions: Tensor, device: torch.device | str = "cpu"
    ) -> "StreamedFeatures":
        features = Tensor._make_wrapper_subclass(cls, (len(positions), source.shape[1]), device=torch.device(device))
        features.source, features.positions = source, positions
        return features

    def __getitem__(self, rows: Any) -> Tensor:
        positions = self.positions[rows.cpu() if isinstance(rows, Tensor) else rows]
        chosen = StreamedFeatures(self.source, positions, self.device)
        return chosen.read() if len(positions) <= _MAX_READ_ROWS else chosen

    def read(self) -> Tensor:
        return torch.from_numpy(self.source[self.positions.numpy()]).to(self.device, non_blocking=True)

    def to(self, device: torch.device | str) -> "StreamedFeatures":  # type: ignore[override]
        return StreamedFeatures(self.source, self.positions, torch.empty(0, device=device).device)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:  # type: ignore[override]
        if function is torch.ops.aten.cat.default and arguments[1:] in ((), (0,)):
            first, *_ = joined = arguments[0]
            if all(isinstance(part, cls) and part.source is first.source for part in joined):
                return cls(first.source, torch.cat([part.positions for part in joined]), first.device)
        return function(*map(_read, arguments), **(options or {}))


def in_parts(compute: Callable[..., T], features: Tensor, *others: Tensor | None) -> T:
    """`compute(features, *others)`, which works row by row. Streamed features come a few rows at a time."""
    if not isinstance(features, StreamedFeatures):
        return compute(features, *others)
    parts = (slice(start, start + ROWS_AT_ONCE) for start in range(0, len(features), ROWS_AT_ONCE))
    return gathered(len(features), ((rows, compute(*rows_of(rows, features, *others))) for rows in parts))


def rows_of(rows: Tensor | slice, *batches: Any) -> list[Any]:
    return [map_tensors(lambda part: part[rows], batch) for batch in batches]


def gathered(length: int, parts: Iterable[tuple[Tensor | slice, T]]) -> T:
    """One result from those for some rows each.

    It is filled in place: small results, kept between each part's large tables, would fragment gigabytes of the heap.
    """
    whole: Any = None
    for rows, result in parts:
        if whole is None:
            whole = map_tensors(lambda part: part.new_empty(length, *part.shape[1:]), result)
        map_tensors(partial(_fill, rows), whole, result)
    return whole


def _fill(rows: Tensor | slice, whole: Tensor, part: Tensor) -> None:
    whole[rows] = part


def _read(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [_read(each) for each in argument]
    return argument.read() if isinstance(argument, StreamedFeatures) else argument
