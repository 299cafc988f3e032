"""The values that a sweep may give each training setting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from dcbm.errors import DCBMError, unknown_name
from dcbm.method.core.config import TrainConfig
from dcbm.method.families import FAMILIES
from dcbm.training.settings import check_setting_names, typed

_KINDS = {setting.name: setting.type for setting in fields(TrainConfig)}
_NOT_SEARCHABLE = (
    *("method", "head", "seed", "refit", "cross_fit", "signs", "regions", "second_look"),
    *("min_recall", "recall_confidence", "error_level", "error_rate", "error_rates", "readers"),
)


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high


Space = dict[str, Range | list[Any]]


def parse_space(entries: Mapping[str, Any]) -> Space:
    """Sorted by name, so that the order of a file's lines does not matter."""
    check_setting_names(entries)
    for name in entries:
        if name in _NOT_SEARCHABLE:
            raise DCBMError(f"{name} cannot be searched. Give it one value, outside `space`.")
    return {name: _parse(name, entries[name]) for name in sorted(entries)}


def effective(space: Space, method: str) -> Space:
    """Without the settings that the method ignores: trials that differ only in those would train the same model."""
    return {name: values for name, values in space.items() if name not in FAMILIES[method].ignores}


def extremes(values: Range | list[Any]) -> list[Any]:
    return [values.low, values.high] if isinstance(values, Range) else values


def points(space: Space) -> float:
    """How many configurations there are; infinite if a real number has a range."""
    return math.prod(_count(values) for values in space.values())


def _count(values: Range | list[Any]) -> float:
    if isinstance(values, list):
        return len(values)
    return values.high - values.low + 1 if isinstance(values.low, int) else math.inf


def _parse(name: str, entry: Any) -> Range | list[Any]:
    if isinstance(entry, Mapping):
        return _parse_range(name, entry)
    choices = [typed(name, choice) for choice in (entry if isinstance(entry, list | tuple) else [entry])]
    if not choices or not all(isinstance(choice, int | float | str) for choice in choices):
        raise DCBMError(f"space.{name} must list one or more values, or give `low` and `high`, not {entry!r}.")
    return sorted(dict.fromkeys(choices), key=lambda choice: (isinstance(choice, str), choice))


def _parse_range(name: str, entry: Mapping[str, Any]) -> Range:
    for key in entry:
        if key not in ("low", "high", "log"):
            raise DCBMError(unknown_name(f"key of space.{name}", str(key), ("low", "high", "log")))
    if _KINDS[name] not in (int, float):
        raise DCBMError(f"space.{name} cannot be a range. List its values, as in [a, b].")
    low, high = typed(name, entry.get("low")), typed(name, entry.get("high"))
    log = {"true": True, "yes": True, "false": False, "no": False}.get(str(entry.get("log", False)).lower())
    if not all(type(end) is _KINDS[name] and math.isfinite(end) for end in (low, high)) or low >= high:
        numbers = "whole numbers" if _KINDS[name] is int else "numbers"
        raise DCBMError(f"space.{name} needs {numbers} `low` and `high`, with low below high, not {dict(entry)!r}.")
    if log is None or (log and low <= 0):
        raise DCBMError(f"space.{name}: `log` is true or false, and if true `low` must be above 0.")
    return Range(low, high, log)
