"""Inputs: what is known of a case before its image is read, such as a measurement, an age or a site of the body."""

import math
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from dcbm.answers import InputValue
from dcbm.data.concepts import read_yes_no
from dcbm.data.spelling import UNKNOWN_WORDS, as_number, clean, fold, listing
from dcbm.errors import DCBMError

YES_NO = ("no", "yes")
LARGEST = 1e15


@dataclass(frozen=True)
class Input:
    name: str
    values: tuple[str, ...] | None = None  # a category's; None for a number

    def read(self, given: object) -> InputValue | None:
        """A number, or a category in its own spelling. None if it is missing. No error repeats the value."""
        word = "" if given is None else fold(clean(str(given)))
        for value in self.values or ():
            if fold(value) == word:
                return value
        if word in UNKNOWN_WORDS:
            return None
        if self.values == YES_NO and (truth := read_yes_no(word)) is not None:
            return YES_NO[truth]
        if self.values is not None:
            raise DCBMError(f"The input {self.name!r} takes one of {listing(self.values, 30)}. Or leave it out.")
        if (number := as_number(word)) is None or abs(number) >= LARGEST:
            raise DCBMError(
                f"The input {self.name!r} takes a plain number, such as 12.5, with no unit. Or leave it out."
            )
        return number

    def value_of(self, number: float) -> InputValue | None:
        """The inverse of `as_numbers`."""
        if math.isnan(number):
            return None
        return float(number) if self.values is None else self.values[int(number)]


InputColumns = dict[Input, list[InputValue | None]]  # a value for each row


def read_inputs(given: Mapping[str, object] | None, inputs: Sequence[Input]) -> dict[str, InputValue]:
    """Those that are not missing, in one spelling."""
    by_name, given = {own.name: own for own in inputs}, {} if given is None else dict(given)
    for name in given:
        if name not in by_name:
            lacking = "The model takes no inputs. Give a column the role input, and train the default model."
            unknown = f"Unknown input {str(name)[:200]!r}. The model takes {listing(by_name, 30)}."
            raise DCBMError(unknown if inputs else lacking)
    values = {name: own.read(given.get(name)) for name, own in by_name.items()}
    return {name: value for name, value in values.items() if value is not None}


def fitting(own: Input, given: object) -> InputValue | None:
    """For a value that was meant for another version of the input: what has no place here is missing."""
    with suppress(DCBMError):
        return own.read(given)
    return None


def that_fit(given: Mapping[str, object], inputs: Iterable[Input]) -> dict[str, InputValue]:
    return {own.name: value for own in inputs if (value := fitting(own, given.get(own.name))) is not None}


def as_numbers(own: Input, values: Iterable[InputValue | None]) -> NDArray[np.float64]:
    """As a model takes them: a category by its position, and NaN for what is missing."""
    numbers: dict[object, float] = {None: math.nan, **{value: at for at, value in enumerate(own.values or ())}}
    return np.array([numbers.get(value, value) for value in values], dtype=np.float64)


def in_words(value: InputValue) -> str:
    return value if isinstance(value, str) else f"{value:.15g}"


def categories_of(inputs: Iterable[Input]) -> list[int]:
    """How many values each has; 0 for a number."""
    return [len(own.values or ()) for own in inputs]
