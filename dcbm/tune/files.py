"""From a YAML file and command-line options to a checked sweep definition."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypedDict, Unpack

from pydantic import ValidationError

from dcbm.common.yaml_files import read_mapping
from dcbm.errors import DCBMError
from dcbm.tune.definition import SweepDefinition, is_blank

Config = str | os.PathLike[str] | Mapping[str, Any] | None

_DEFAULT = Path(__file__).with_name("default.yaml")


class Overrides(TypedDict, total=False):
    """The keys of a sweep file that commands have options for. None changes nothing, also inside a section."""

    trials: int | None
    seed: int | None
    backbone: str | list[str] | None
    sizes: list[int] | None
    latency_budget_ms: float | None
    plain: bool | None
    time_budget: float | str | None
    selection: Mapping[str, Any]
    train: Mapping[str, Any]


def load_definition(config: Config = None, **overrides: Unpack[Overrides]) -> SweepDefinition:
    """Read a file, or take a mapping with a file's keys.

    A setting that `train` fixes is no longer searched, unless the same file both fixes and searches it.
    """
    given = dict(config) if isinstance(config, Mapping) else read_mapping(config) if config else {}
    try:
        return SweepDefinition.model_validate(_overridden(given, overrides))
    except ValidationError as error:
        first = error.errors()[0]
        place, problem = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        problem = "it must be a section of keys and values" if first["type"] in ("model_type", "dict_type") else problem
        message = f"{place} cannot be {first['input']!r:.100}: {problem[0].lower()}{problem[1:]}."
    except DCBMError as error:
        message = str(error)
    raise DCBMError(message if config is None or isinstance(config, Mapping) else f"In the sweep {config}: {message}")


def _overridden(given: dict[str, Any], overrides: Overrides) -> dict[str, Any]:
    merged = {key: None if is_blank(value) else value for key, value in given.items()}
    fixed = _set(overrides.get("train") or {})
    for key, value in _set(overrides).items():
        if not isinstance(value, Mapping):
            merged[key] = value
        elif isinstance(section := merged.get(key) or {}, Mapping):
            merged[key] = {**section, **_set(value)}
    if merged.get("space") is None:
        merged["space"] = read_mapping(_DEFAULT)["space"]
        fixed = dict(train) if isinstance(train := merged.get("train"), Mapping) else {}
    if isinstance(merged["space"], Mapping):
        merged["space"] = {name: values for name, values in merged["space"].items() if name not in fixed}
    return merged


def _set(options: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}
