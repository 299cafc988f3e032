"""A network's patch features, taken from its own layers as it runs, whichever library it comes from."""

import math
import threading
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_EXTRA_TOKENS = 8  # class and register tokens, which come first
_STRIDE = 16  # finer layers know too little, and coarser ones place it too roughly

_running = threading.local()


def watch_layers(network: nn.Module) -> None:
    for layer in network.modules():
        layer.register_forward_hook(_note)


def watched_pass(network: nn.Module, images: Tensor) -> tuple[Tensor, Tensor | None]:
    """For a network that is watched: its output, and [rows, side, side, channels] if any layer gives a grid.

    That is the last grid and, if it is coarser than the stride, the last that is not.
    """
    _running.grids, _running.fine = {}, images.shape[-1] // _STRIDE
    try:
        output = network(images)
        grids = _running.grids
    finally:
        _running.grids = None
    if "last" not in grids:
        return output, None
    last, fine = grids["last"], grids.get("fine", grids["last"])
    if fine is last:
        return output, last
    enlarged = functional.interpolate(last.permute(0, 3, 1, 2), fine.shape[1:3], mode="bilinear").permute(0, 2, 3, 1)
    return output, torch.cat([functional.layer_norm(grid, grid.shape[-1:]) for grid in (fine, enlarged)], 3)


def _note(_layer: nn.Module, _inputs: Any, output: Any) -> None:
    if getattr(_running, "grids", None) is not None and (grid := as_grid(output)) is not None:
        _running.grids["last"] = grid
        if grid.shape[1] >= _running.fine:
            _running.grids["fine"] = grid


def as_grid(output: Any) -> Tensor | None:
    if not isinstance(output, Tensor):
        return None
    if output.dim() == 4 and output.shape[2] == output.shape[3] > 1:
        return output.permute(0, 2, 3, 1)
    if output.dim() == 4 and output.shape[1] == output.shape[2] > 1:
        return output
    if (
        output.dim() == 3
        and (side := math.isqrt(output.shape[1])) > 1
        and output.shape[1] - side**2 <= _MAX_EXTRA_TOKENS
    ):
        return output[:, -(side**2) :].unflatten(1, (side, side))
    return None
