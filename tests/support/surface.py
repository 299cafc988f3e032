"""What programs may rely on. At a release: PYTHONPATH=tests python -m support.surface VERSION"""

import ast
import dataclasses
import inspect
import json
import pkgutil
import sys
import typing
from pathlib import Path
from types import SimpleNamespace

import typer
from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from support.annotations import hints, spell

import dcbm
from dcbm import errors
from dcbm.cli.main import app
from dcbm.method.core.config import TrainConfig
from dcbm.method.paper.family import PLAIN
from dcbm.options.serving import ServiceSettings
from dcbm.serve.http.app import create_app
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.space import Range

FOLDER = Path(__file__).parents[1] / "release"
DOCUMENTED_PATHS = (
    "dcbm.serve.deployment:build",
    "dcbm.data.demo:write_demo",
    "dcbm.importance.samplers:Sampler",
    "dcbm.importance.evidence:curve_rounds",
)
_PROSE = {"description", "summary", "title", "examples", "info", "tags"}


def today():
    model, service = hints(dcbm.load)["return"], hints(dcbm.start_service)["return"]
    sampler = pkgutil.resolve_name("dcbm.importance.samplers:Sampler")
    callables = {name: getattr(dcbm, name) for name in dcbm.__all__ if name != "DCBMError"}
    callables |= {path: pkgutil.resolve_name(path) for path in DOCUMENTED_PATHS}
    for owner, names in {
        model: ["predict", "predict_many", "intervene", "rectify"],
        dcbm.DCBM: ["forward", "loss"],
        **{owner: _methods(owner) for owner in (dcbm.Client, service, sampler)},
    }.items():
        callables |= {f"{owner.__name__}.{name}": getattr(owner, name) for name in names}
    results = _results(hints(value).get("return") for value in callables.values())
    commands = dict(_commands("dcbm", typer.main.get_command(app)))
    return {
        "names": sorted(dcbm.__all__),
        "python": {name: _signature(value) | _types(value) for name, value in callables.items()},
        "members": {owner.__name__: _members(owner) for owner in (model, service, dcbm.Client)},
        "protocols": {"Sampler": {"required": _methods(sampler)}},  # users write their own
        "errors": {name: _error(kind) for name, kind in vars(errors).items() if name.endswith("Error")},
        "results": {name: list(fields) for name, fields in results.items()},
        "fields": {name: {field: _gives(kind) for field, kind in fields.items()} for name, fields in results.items()},
        "settings": [setting.name for setting in dataclasses.fields(TrainConfig)],
        "training": _types(TrainConfig)["arguments"],
        "plain": {name: {"default": _plain(value)} for name, value in PLAIN.items()},
        "sweep file": _keys(SweepDefinition),
        "sweep range": _signature(Range),
        "service settings": _keys(ServiceSettings),
        "commands": commands,
        "openapi": _without_prose(create_app(SimpleNamespace(settings=None, recorder=None, log=None)).openapi()),
    }


def freeze(version):
    text = json.dumps(today(), indent=1) + "\n"
    with (FOLDER / f"surface-{version}.json").open("x") as file:  # never over a release's snapshot
        file.write(text)


def _signature(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {
        "positional": [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)],
        "accepts": [p.name if p in named else "*" for p in parameters],
        "required": [p.name for p in named if p.default is p.empty],
    }


def _types(function):
    kinds = hints(function.__init__ if inspect.isclass(function) else function)
    arguments = {}
    for p in inspect.signature(function).parameters.values():
        if p.name != "self" and p.kind is not p.VAR_KEYWORD:
            default = {} if p.default is p.empty else {"default": _plain(p.default)}
            arguments[p.name] = {"takes": spell(kinds.get(p.name, typing.Any)), **default}
    return {"arguments": arguments} | ({} if inspect.isclass(function) else _gives(kinds.get("return", typing.Any)))


def _gives(kind):
    return {"gives": spell(kind, literals=False)}


def _plain(value):
    return to_jsonable_python(value, fallback=lambda other: type(other).__name__)


def _methods(owner):
    return [name for name in dir(owner) if name[0] != "_" and inspect.isfunction(getattr(owner, name))]


def _members(owner):
    """Also the attributes that only an instance has, and whether it works in a `with` block."""
    names = {*dir(owner), *hints(owner)}
    for base in (base for base in owner.__mro__ if base.__module__.startswith("dcbm.")):
        for node in ast.walk(ast.parse(inspect.getsource(base))):
            if (
                isinstance(node, ast.Attribute)
                and isinstance(node.ctx, ast.Store)
                and ast.unparse(node.value) == "self"
            ):
                names.add(node.attr)
    return sorted(name for name in names if name[0] != "_" or name in ("__enter__", "__exit__"))


def _error(kind):
    return {"caught as": [base.__name__ for base in kind.__mro__], "exit code": kind.exit_code}


def _keys(section):
    """Of a file that the pydantic model reads."""
    keys = {"required": [name for name, field in section.model_fields.items() if field.is_required()]}
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys[name] = _keys(type(field.default))
        else:
            keys[name] = {
                "takes": spell(field.annotation),
                "default": _plain(field.get_default(call_default_factory=True)),
            }
    return keys


def _results(kinds, found=None):
    """The fields of every type that is returned, which are also what --json prints."""
    found = {} if found is None else found
    for kind in kinds:
        _results(typing.get_args(kind), found)
        if not isinstance(kind, type) or kind.__name__ in found:
            continue
        if issubclass(kind, BaseModel):
            fields = {name: field.annotation for name, field in kind.model_fields.items()}
        elif dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
            fields = hints(kind)
        else:
            continue
        found[kind.__name__] = fields
        _results(fields.values(), found)
    return found


def _commands(name, command):
    yield (
        name,
        {
            "positional": [p.name for p in command.params if p.param_type_name == "argument"],
            "flags": [
                flag for p in command.params if p.param_type_name == "option" for flag in p.opts + p.secondary_opts
            ],
            "required": [p.name for p in command.params if p.required],
            "values": {p.opts[0]: _value(p, hints(command.callback)) for p in command.params if command.callback},
        },
    )
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)


def _value(parameter, kinds):
    takes = spell(kinds.get(parameter.name, typing.Any)).replace("Path", "str")  # the same on a command line
    default = {} if parameter.required else {"default": _plain(parameter.default)}
    return {"takes": takes, **default, **({"variable": parameter.envvar} if parameter.envvar else {})}


def _without_prose(value, inside=None):
    if isinstance(value, dict):
        kept = (key for key in value if key not in _PROSE or inside == "properties")
        return {key: _without_prose(value[key], key) for key in kept}
    return [_without_prose(item) for item in value] if isinstance(value, list) else value


if __name__ == "__main__":
    freeze(sys.argv[1])
