"""A command's flags, generated from the model of its options."""

import inspect
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer

from dcbm.errors import DCBMError, unknown_name
from dcbm.options.base import Flag, Options, read_pairs

_OTHER_SETTINGS = Flag("Any other training setting. Repeatable.", "KEY=VALUE", names=("--setting",), kind=list[str])
_LISTED_LAST = ("address", "workspace", "as_json")


def with_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's parameter `options` by the flags of its model. The command is given the checked model."""
    own = dict(inspect.signature(command).parameters)
    model: type[Options] = own.pop("options").annotation
    flags = model.flags()

    @wraps(command)
    def with_values(*, settings: list[str] | None = None, **values: Any) -> None:
        given = _read_settings(model, settings)
        for name, flag in flags.items():
            if (value := values.pop(name)) is not None:
                given[name] = flag.read(value) if flag.read else value
        command(**values, options=model(**given))

    shown = flags | {"settings": _OTHER_SETTINGS} if model.setting_names else flags
    parameters = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own.values()]
    parameters += [_parameter(model, name, flag) for name, flag in shown.items()]
    parameters.sort(key=_place_in_help)
    with_values.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_values.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_values


def _read_settings(model: type[Options], pairs: list[str] | None) -> dict[str, Any]:
    given = read_pairs(pairs, "--setting", "KEY=VALUE")
    if unknown := [name for name in given if name not in model.setting_names]:
        raise DCBMError(unknown_name("training setting", unknown[0], model.setting_names))
    return given


def _parameter(model: type[Options], name: str, flag: Flag) -> inspect.Parameter:
    field = model.model_fields.get(name)  # a training setting has none
    default = None if field is None else inspect.Parameter.empty if field.is_required() else field.default
    kind = flag.kind or _kind_typed_for(model.model_fields[name].annotation)
    dashed = name.replace("_", "-")
    option = typer.Option(
        *(flag.names or [f"--{dashed}/--no-{dashed}" if default is True else f"--{dashed}"]),
        help=flag.help,
        metavar=flag.metavar,
        show_default=flag.shown_default or True,
        envvar=flag.variable,
    )
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _kind_typed_for(annotation: Any) -> type:
    """An option of several types is typed as a path, if it may be one, and otherwise as text."""
    kinds = _alternatives(annotation) - {NoneType}
    if os.PathLike in kinds:
        return Path
    return kinds.pop() if len(kinds) == 1 else str


def _alternatives(annotation: Any) -> set[Any]:
    origin = get_origin(annotation)
    if origin is Annotated:
        return _alternatives(get_args(annotation)[0])
    if origin in (Union, UnionType):
        return {kind for member in get_args(annotation) for kind in _alternatives(member)}
    return {origin or annotation}


def _place_in_help(parameter: inspect.Parameter) -> int:
    """What is required comes first, and what all commands share comes last."""
    if parameter.name in _LISTED_LAST:
        return 2 + _LISTED_LAST.index(parameter.name)
    return 0 if parameter.default is parameter.empty else 1
