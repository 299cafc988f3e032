"""Training settings as users write them, in a YAML file or on the command line."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from dcbm.errors import DCBMError, unknown_name
from dcbm.method.core.config import TrainConfig
from dcbm.method.families import configure
from dcbm.options.training import SETTING_NAMES
from dcbm.training.readers import error_rates_in

_SETTINGS = {setting.name: setting for setting in fields(TrainConfig)}


def train_config(settings: Mapping[str, Any], *, plain: bool = False, searched: Iterable[str] = ()) -> TrainConfig:
    """A checked configuration from values that may still be text. With `plain`, the rest follow the paper."""
    check_setting_names(settings)
    chosen = {name: typed(name, value) for name, value in settings.items() if name != "readers"}
    if readers := settings.get("readers"):  # the rates are kept, and not the path, which only this machine has
        chosen["error_rates"] = {**error_rates_in(readers), **chosen.get("error_rates", {})}
    for setting in chosen.keys() & {"min_recall", "prevalence"}:  # 0 lifts one that would be inherited
        chosen[setting] = {name: share for name, share in chosen[setting].items() if share != 0}
    return configure(chosen, plain=plain, searched=searched)


def check_setting_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in SETTING_NAMES:
            raise DCBMError(unknown_name("training setting", str(name), SETTING_NAMES))


def typed(name: str, value: Any) -> Any:
    """The value as the setting's type, within its bounds."""
    kind = _SETTINGS[name].type
    is_json = isinstance(value, str) and get_origin(kind) is Mapping  # as --setting gives a mapping
    try:
        return _adapter(name).validate_json(value) if is_json else _adapter(name).validate_python(value)
    except ValidationError as error:
        if get_origin(kind) is Literal:
            raise DCBMError(unknown_name(name, str(value), get_args(kind))) from None
        faults = " ".join(dict.fromkeys(f"{fault['msg']}." for fault in error.errors()))
        raise DCBMError(f"{name} cannot be {value!r:.100}. {faults}") from None


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    bounded: Any = Annotated[_SETTINGS[name].type, Field(**_SETTINGS[name].metadata)]
    return TypeAdapter(bounded, config=ConfigDict(allow_inf_nan=False))
