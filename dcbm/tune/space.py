"""The values that a sweep may give each training setting."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ValidationError, model_validator

from dcbm.errors import DCBMError, unknown_name
from dcbm.method.core.config import TrainConfig
from dcbm.method.families import FAMILIES
from dcbm.training.settings import check_setting_names, typed

_KINDS = {setting.name: setting.type for setting in fields(TrainConfig)}
_NOT_SEARCHABLE = (
    *("method", "head", "seed", "refit", "cross_fit", "signs", "regions"),
    *("min_recall", "recall_confidence", "error_level", "prevalence", "error_rate", "error_rates", "readers"),
)
_CHOSEN_BY_THE_DATA = ("reading", "second_look")

Number = TypeVar("Number", int, float)


class Range(BaseModel, Generic[Number], frozen=True, extra="forbid", allow_inf_nan=False):
    low: Number
    high: Number
    log: bool = False

    @model_validator(mode="after")
    def _can_be_sampled(self) -> Self:
        if self.low >= self.high:
            raise ValueError("it needs low below high")
        if self.log and self.low <= 0:
            raise ValueError("with `log`, low must be above 0")
        return self

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high


Space = dict[str, Range | list[Any]]

_RANGES: dict[object, type[Range]] = {int: Range[int], float: Range[float]}


def parse_space(entries: Mapping[str, Any]) -> Space:
    """Sorted by name, so that the order of a file's lines does not matter."""
    check_setting_names(entries)
    for name in entries:
        if name in _CHOSEN_BY_THE_DATA:
            raise DCBMError(f"{name} is chosen before the first trial. Take it out of `space`, or fix it in `train`.")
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
        found = _parse_range(name, entry)
        for end in extremes(found):
            typed(name, end)  # within the setting's own bounds
        return found
    choices = [typed(name, choice) for choice in (entry if isinstance(entry, list | tuple) else [entry])]
    if not choices or not all(isinstance(choice, int | float | str) for choice in choices):
        raise DCBMError(f"space.{name} must list one or more values, or give `low` and `high`, not {entry!r}.")
    return sorted(dict.fromkeys(choices), key=lambda choice: (isinstance(choice, str), choice))


def _parse_range(name: str, entry: Mapping[str, Any]) -> Range:
    if _KINDS[name] not in _RANGES:
        raise DCBMError(f"space.{name} cannot be a range. List its values, as in [a, b].")
    try:
        return _RANGES[_KINDS[name]].model_validate(entry)
    except ValidationError as error:
        faults = error.errors()
    if strange := [fault["loc"][0] for fault in faults if fault["type"] == "extra_forbidden"]:
        raise DCBMError(unknown_name(f"key of space.{name}", str(strange[0]), Range.model_fields))
    place, problem = ".".join(map(str, ("space", name, *faults[0]["loc"]))), faults[0]["msg"]
    raise DCBMError(f"{place} is wrong in {dict(entry)!r:.100}: {problem.removeprefix('Value error, ').lower()}.")
