"""Training settings as users write them, in a YAML file or on the command line."""

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any, Literal, get_origin

from pydantic import TypeAdapter, ValidationError

from dcbm.errors import DCBMError, unknown_name
from dcbm.method.config import DEFAULT_METHOD, PLAIN, TrainConfig, head_for
from dcbm.method.families import family_of
from dcbm.training.readers import error_rates

_TYPES: dict[str, Any] = {setting.name: setting.type for setting in fields(TrainConfig)}
_TYPES |= {"finetune": int | Literal["all"], "cross_fit": int | Literal["auto"], "readers": Any}


def train_config(settings: Mapping[str, Any], *, plain: bool = False, searched: Iterable[str] = ()) -> TrainConfig:
    """A checked configuration from values that may still be text. With `plain`, the rest follow the paper."""
    check_setting_names(settings)
    chosen = {**(PLAIN if plain else {}), **{name: typed(name, value) for name, value in settings.items()}}
    if readers := chosen.pop("readers", None):  # the rates are kept, and not the path, which only this machine has
        chosen["error_rates"] = {**error_rates(readers), **chosen.get("error_rates", {})}
    if isinstance(recalls := chosen.get("min_recall"), Mapping):  # 0 lifts one that would be inherited
        chosen["min_recall"] = {name: recall for name, recall in recalls.items() if recall != 0}
    method = chosen.get("method", DEFAULT_METHOD)
    if chosen.get("head", "auto") == "auto":
        chosen["head"] = head_for(method, [*chosen, *searched])
    return TrainConfig(**{**family_of(method, chosen["head"]).defaults, **chosen})


def check_setting_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in _TYPES:
            raise DCBMError(unknown_name("training setting", str(name), _TYPES))


def typed(name: str, value: Any) -> Any:
    """The value as the setting's type. One that will not convert is left for `TrainConfig` to explain."""
    adapter = TypeAdapter(_TYPES[name])
    is_json = isinstance(value, str) and get_origin(_TYPES[name]) is Mapping  # as --setting gives a mapping
    try:
        return adapter.validate_json(value) if is_json else adapter.validate_python(value)
    except ValidationError:
        return value
