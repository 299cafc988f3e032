"""`add_backbone`."""

from collections.abc import Sequence

from torch import nn

from dcbm.backbones.own import store_module
from dcbm.store.workspace import Workspace, open_workspace


def add_backbone(
    module: nn.Module,
    *,
    name: str | None = None,
    size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    workspace: Workspace = None,
) -> str:
    """Store your own network, and return the name to give as `backbone`. Nothing later needs its class.

    Args:
        module: Maps normalised RGB images [rows, 3, size, size] to features [rows, width].
        name: By default its class's name and a checksum.
        size: The side of its images. This, `mean` and `std` default to a timm module's own, or else ImageNet's.
        mean: For red, green and blue from 0 to 1, as is `std`.
    """
    return store_module(open_workspace(workspace), module, name, size, mean, std)
