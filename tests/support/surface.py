"""What programs may rely on. Run this file to record today's surface."""

import dataclasses
import inspect
import json
import typing
from pathlib import Path
from types import SimpleNamespace

import typer
from pydantic import BaseModel

import dcbm
from dcbm.cli.main import app
from dcbm.method.config import TrainConfig
from dcbm.models.predictor import Predictor
from dcbm.serve.http.app import create_app

SNAPSHOT = Path(__file__).parents[1] / "release" / "surface.json"
_PROSE = {"description", "summary", "title", "examples", "info", "tags"}


def today():
    callables = {name: getattr(dcbm, name) for name in dcbm.__all__ if name != "DCBMError"}
    for owner, names in {
        Predictor: ["predict", "predict_many", "intervene", "rectify"],
        dcbm.DCBM: ["forward", "loss"],
        dcbm.Client: [name for name, value in vars(dcbm.Client).items() if name[0] != "_" and callable(value)],
    }.items():
        callables |= {f"{owner.__name__}.{name}": getattr(owner, name) for name in names}
    return {
        "names": sorted(dcbm.__all__),
        "python": {name: _signature(value) for name, value in callables.items()},
        "results": _results(typing.get_type_hints(value).get("return") for value in callables.values()),
        "settings": [setting.name for setting in dataclasses.fields(TrainConfig)],
        "commands": dict(_commands("dcbm", typer.main.get_command(app))),
        "openapi": _without_prose(create_app(SimpleNamespace(settings=None, recorder=None, log=None)).openapi()),
    }


def breaks(promised, found, path=""):
    """Where `found` lacks or alters something promised, or requires something new."""
    if isinstance(promised, dict) and isinstance(found, dict):
        if (required := found.get("required")) and "required" not in promised and isinstance(required, list):
            yield f"{path}: now requires {required}"
        for key, value in promised.items():
            yield from breaks(value, found[key], f"{path}/{key}") if key in found else [f"{path}/{key}: is gone"]
    elif isinstance(promised, list) and isinstance(found, list):
        if path.endswith("/positional"):
            kept = found[: len(promised)] == promised
        elif path.endswith("/required"):
            kept = set(found) <= set(promised) or ("/schemas/" in path and "Request" not in path)
        else:
            kept = all(any(not list(breaks(old, new)) for new in found) for old in promised)
        if not kept:
            yield f"{path}: was {promised}, is {found}"
    elif promised != found:
        yield f"{path}: was {promised}, is {found}"


def _signature(function):
    parameters = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return {
        "positional": [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)],
        "accepts": [p.name if p in named else "*" for p in parameters],
        "required": [p.name for p in named if p.default is p.empty],
    }


def _results(kinds, found=None):
    """The fields of every type that is returned, which are also what --json prints."""
    found = {} if found is None else found
    for kind in kinds:
        _results(typing.get_args(kind), found)
        if not isinstance(kind, type) or kind.__name__ in found:
            continue
        if issubclass(kind, BaseModel):
            fields = {name: field.annotation for name, field in kind.model_fields.items()}
        elif dataclasses.is_dataclass(kind):
            fields = typing.get_type_hints(kind)
        else:
            continue
        found[kind.__name__] = list(fields)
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
        },
    )
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)


def _without_prose(value, inside=None):
    if isinstance(value, dict):
        kept = (key for key in value if key not in _PROSE or inside == "properties")
        return {key: _without_prose(value[key], key) for key in kept}
    return [_without_prose(item) for item in value] if isinstance(value, list) else value


if __name__ == "__main__":
    SNAPSHOT.write_text(json.dumps(today(), indent=1) + "\n")
