"""A device that is not the CPU, for machines without one.

It computes on the CPU. Like a GPU, it refuses tensors of both in one operation, and it notes every operation that
would be launched, and every one that would make the host wait.
"""

from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

DEVICE = torch.device("meta")
CPU = torch.device("cpu")

aten = torch.ops.aten
_INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
# The host needs these results, or their sizes.
_WAITING = (aten._local_scalar_dense, aten.equal, aten.nonzero, aten.bincount, aten.masked_select, aten._unique2)
_WAITING += (aten.unique_dim,)
_FREE = (aten._unsafe_view, aten.empty, aten.new_empty, aten.empty_like, aten.empty_strided, aten.new_empty_strided)


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, inner):
        layout = {"strides": inner.stride(), "storage_offset": inner.storage_offset(), "dtype": inner.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, inner.shape, device=DEVICE, **layout)
        tensor.inner = inner
        return tensor

    @classmethod
    def __torch_dispatch__(cls, *_):
        raise RuntimeError("The device is used outside its block.")

    def tolist(self):
        return self.cpu().tolist()

    def __repr__(self):
        return f"Elsewhere({self.inner})"


class Device(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches, self.waits = [], []

    def __torch_dispatch__(self, function, _types, arguments=(), options=None):
        options = options or {}
        tensors = [leaf for leaf in tree_leaves((arguments, options)) if isinstance(leaf, torch.Tensor)]
        there = {id(tensor.inner): tensor for tensor in tensors if isinstance(tensor, Elsewhere)}
        target = options.get("device") or (DEVICE if there else CPU)
        if not there and target != DEVICE:
            return function(*arguments, **options)
        self._check(function, arguments, options, tensors, target)
        result = function(*tree_map(_here, arguments), **tree_map(_here, options))
        if target != DEVICE or (function is aten.copy_.default and not isinstance(arguments[0], Elsewhere)):
            return result

        def wrap(value):
            if not isinstance(value, torch.Tensor):
                return value
            return there[id(value)] if id(value) in there else Elsewhere(value)

        return tree_map(wrap, result)

    def _check(self, function, arguments, options, tensors, target):
        kind, here = function.overloadpacket, [tensor for tensor in tensors if not isinstance(tensor, Elsewhere)]
        if kind is aten._to_copy:
            waits = target != DEVICE or (here and not options.get("non_blocking"))
        elif kind is aten.copy_:
            waits = any(tensor.dim() for tensor in here) or not isinstance(arguments[0], Elsewhere)
        elif kind in _INDEXING and isinstance(arguments[0], Elsewhere):
            indices = [index for index in arguments[1] if index is not None]
            waits = any(index.dtype == torch.bool or not isinstance(index, Elsewhere) for index in indices)
        elif any(tensor.dim() for tensor in here) and not kind.__name__.endswith("_like") and "new_" not in str(kind):
            raise RuntimeError(f"{function} got tensors on two devices.")
        else:
            waits = kind in _WAITING
        if waits:
            self.waits.append(str(function))
        if not (function.is_view or kind in _FREE):
            self.launches.append(str(function))


def _here(value):
    if isinstance(value, Elsewhere):
        return value.inner
    return CPU if isinstance(value, torch.device) else value


class _FromLists(TorchFunctionMode):
    """Torch would drop the numbers on their way to the meta device."""

    def __torch_function__(self, function, _types, arguments=(), options=None):
        options = options or {}
        if function is torch.Tensor.new_tensor and isinstance(arguments[0], Elsewhere):
            return torch.tensor(arguments[1], **{"dtype": arguments[0].dtype} | options).to(DEVICE)
        if function in (torch.tensor, torch.as_tensor) and options.get("device") == DEVICE:
            return function(*arguments, **options | {"device": CPU}).to(DEVICE)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(arguments[0], Elsewhere):
            indices = arguments[1] if isinstance(arguments[1], tuple) else (arguments[1],)
            indices = [torch.tensor(i, dtype=torch.long) if isinstance(i, list) else i for i in indices]
            return function(arguments[0], tuple(indices), *arguments[2:])
        return function(*arguments, **options)


@contextmanager
def second_device():
    """Tensors that are moved to DEVICE work inside the block. It yields their `launches` and `waits`."""
    generator = torch.Generator

    class Generator(generator):
        def __new__(cls, device=None):
            return generator()

    torch.optim.SGD([torch.zeros(1)])  # the first optimiser imports much that must not see the patches
    with (
        patch("torch.Generator", Generator),
        patch("torch.optim.adam._device_dtype_check_for_fused"),
        _FromLists(),
        Device() as device,
    ):
        yield device
