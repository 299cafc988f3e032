"""The user's own `nn.Module`, kept as the list of tensor operations that it performs.

Rebuilding needs neither its class nor a pickle, and can call nothing but those operations.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, fx, nn

from dcbm.backbones.networks import Network, UnfitBackboneError

_ARITHMETIC: dict[str, Callable[..., Any]] = {
    name: getattr(operator, name) for name in ("getitem", "add", "sub", "mul", "floordiv", "truediv", "mod", "neg")
}
_NOT_ARITHMETIC = ("from_file", "save", "_print", "warn")
_CONSTANTS = (torch.dtype, torch.layout, torch.memory_format)


class ModuleNetwork(Network):
    """`config` has `steps`, each an operation with its `args` and `kwargs`, and the `result` among them."""

    family = "module"

    def __init__(self, network: nn.Module, config: dict[str, Any]) -> None:
        super().__init__(network, config)
        self._operations = [_operation(step["op"]) for step in config["steps"]]
        last_uses = {used: at for at, step in enumerate(config["steps"]) for used in step["reads"]}
        self._spent: list[list[int]] = [[] for _ in config["steps"]]
        for used, at in last_uses.items():
            if used != config["result"]:
                self._spent[at].append(used)

    @classmethod
    def trace(cls, module: nn.Module, images: Tensor) -> Network:
        """`module` is on the CPU, in evaluation mode."""
        program = torch.export.export(module, (images,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        if any(node.target in _scopes() for node in program.graph.nodes):  # such as no_grad inside `forward`
            program = program.run_decompositions({})
        stored = {**program.state_dict, **program.constants}
        names: dict[fx.Node, Any] = {}
        tensors: dict[str, Tensor] = {}
        inputs = (node for node in program.graph.nodes if node.op == "placeholder")
        for node, spec in zip(inputs, program.graph_signature.input_specs, strict=True):
            if spec.target is None:
                names[node] = {"input": "images"}
                continue
            name = f"{'parameter' if isinstance(stored[spec.target], nn.Parameter) else 'buffer'}{len(tensors)}"
            tensors[name], names[node] = stored[spec.target].detach().clone(), {"tensor": name}
        steps: list[dict[str, Any]] = []
        needed = _needed(program.graph)
        for node in (node for node in program.graph.nodes if node in needed and node.op != "placeholder"):
            reads = [names[used]["step"] for used in node.all_input_nodes if "step" in names[used]]
            kwargs = {key: _encode(value, names) for key, value in node.kwargs.items()}
            args = _encode(node.args, names)
            steps.append({"op": _name(node.target), "args": args, "kwargs": kwargs, "reads": reads})
            names[node] = {"step": len(steps) - 1}
        result = names[program.graph.output_node().args[0][-1]]
        return cls(_holder(tensors), {"steps": steps, "result": result["step"]})

    @classmethod
    def rebuild(cls, config: dict[str, Any], weights: bytes) -> Network:
        return cls(_holder(safetensors.torch.load(weights)), config)

    def forward(self, images: Tensor) -> Tensor:
        results: dict[int, Any] = {}

        def decode(value: Any) -> Any:
            match value:
                case list():
                    return [decode(item) for item in value]
                case {"step": at}:
                    return results[at]
                case {"tensor": name}:
                    return tensors[name]
                case {"input": what}:
                    return images if what == "images" else images.device
                case {"float": text}:
                    return float(text)
                case {"torch": name} if isinstance(vars(torch).get(name), _CONSTANTS):
                    return vars(torch)[name]
            return value

        tensors = self.network.state_dict(keep_vars=True)
        for at, (operation, step) in enumerate(zip(self._operations, self.config["steps"], strict=True)):
            results[at] = operation(*decode(step["args"]), **{key: decode(own) for key, own in step["kwargs"].items()})
            for used in self._spent[at]:
                del results[used]
        return results[self.config["result"]]


def _scopes() -> tuple[object, ...]:
    return torch.ops.higher_order.wrap_with_set_grad_enabled, torch.ops.higher_order.wrap_with_autocast


def _needed(graph: fx.Graph) -> set[fx.Node]:
    """What the result rests on, and operations in place. That leaves out the checks on the traced types and sizes."""
    pending = list(graph.output_node().all_input_nodes)
    pending += [node for node in graph.nodes if getattr(getattr(node.target, "_schema", None), "is_mutable", False)]
    needed: set[fx.Node] = set()
    while pending:
        if (node := pending.pop()) not in needed:
            needed.add(node)
            pending += node.all_input_nodes
    return needed


def _holder(tensors: dict[str, Tensor]) -> nn.Module:
    holder = nn.Module()
    for name, tensor in sorted(tensors.items()):
        if name.startswith("parameter") and tensor.is_floating_point():
            holder.register_parameter(name, nn.Parameter(tensor))
        else:
            holder.register_buffer(name, tensor)
    return holder


def _name(target: Any) -> str:
    return next((name for name, function in _ARITHMETIC.items() if function is target), str(target))


def _operation(name: str) -> Callable[..., Any]:
    if name in _ARITHMETIC:
        return _ARITHMETIC[name]
    match name.split("."):
        case ["aten", operation, overload] if operation not in _NOT_ARITHMETIC:
            found = getattr(getattr(torch.ops.aten, operation, None), overload, None)
            if str(found) == name and callable(found):
                return found
    raise UnfitBackboneError(f"it uses {name[:100]}, which is not one of the tensor operations of this torch.")


def _encode(value: Any, names: dict[fx.Node, Any]) -> Any:
    if isinstance(value, fx.Node):
        return names[value]
    if isinstance(value, list | tuple):
        return [_encode(item, names) for item in value]
    if isinstance(value, torch.device):
        return {"input": "device"}
    if isinstance(value, _CONSTANTS):
        return {"torch": str(value).removeprefix("torch.")}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    return value
