"""Concepts, and how a user's words map to them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from dcbm.data.spelling import as_number, clean, fold
from dcbm.errors import DCBMError, unknown_name

TRUE, FALSE, UNKNOWN = 1, 0, -1

_YES_NO = {
    **dict.fromkeys(("1", "1.0", "yes", "y", "true", "present"), True),
    **dict.fromkeys(("0", "0.0", "no", "n", "false", "absent"), False),
}
_BIN = re.compile(r"(?:(?P<start>\S+) to )?under (?P<end>\S+)|(?P<last>\S+) and over")


@dataclass(frozen=True)
class Concept:
    """A yes/no column, or one `value` of the categorical column `group`. Names are never parsed."""

    name: str
    group: str | None = None
    value: str | None = None
    model_labelled: bool = False
    ordered: bool = False  # its group is a scale, whose concepts are listed from lowest to highest

    @property
    def attribute(self) -> str:
        """The column that the concept came from."""
        return self.name if self.group is None else self.group


def attributes(concepts: Sequence[Concept]) -> dict[str, list[int]]:
    """The positions of each column's concepts, in order."""
    positions: dict[str, list[int]] = {}
    for position, concept in enumerate(concepts):
        positions.setdefault(concept.attribute, []).append(position)
    return positions


def declared_values(text: str, separator: str) -> tuple[list[str], bool]:
    """The names in it, and whether they are a scale, which has < between them."""
    ordered = "<" in text and separator not in text
    return [clean(name) for name in text.split("<" if ordered else separator)], ordered


def declared_concepts(texts: Iterable[str]) -> list[Concept]:
    """From `ulcer` for yes or no, `colour=red/green` for a group, and `size=small<large` for a scale."""
    concepts: list[Concept] = []
    taken: set[str] = set()
    for text in texts:
        name, is_group, rest = map(clean, text.partition("="))
        values, ordered = declared_values(rest, "/")
        if not name or (is_group and not (all(values) and 2 <= len(set(map(fold, values))) == len(values))):
            raise DCBMError(
                f"{text[:200]!r} is no concept. Write a name for yes or no, or one with two or more different values, "
                "such as colour=red/green or 'size=small<large'."
            )
        if fold(name) in taken:
            raise DCBMError(f"The concept {name!r} is named twice. Name it once.")
        taken.add(fold(name))
        group = [Concept(f"{name}={value}", name, value, ordered=ordered) for value in values]
        concepts += group if is_group else [Concept(name)]
    return concepts


def read_yes_no(word: str) -> bool | None:
    """True or False for the usual spellings of yes and no, else None."""
    return _YES_NO.get(word.strip().casefold())


def bin_names(starts: Sequence[float]) -> list[str]:
    edges = [f"{start:.15g}" for start in starts]
    return [f"under {edges[0]}", *(f"{a} to under {b}" for a, b in pairwise(edges)), f"{edges[-1]} and over"]


def _is_in_bin(number: float | None, name: str) -> bool:
    if number is None or not (edges := _BIN.fullmatch(name)):
        return False
    start, end = as_number(edges["start"] or edges["last"] or ""), as_number(edges["end"] or "")
    return (-math.inf if start is None else start) <= number < (math.inf if end is None else end)


class CorrectionReader:
    """Turns `{concept: true or false, group: value}` into one of TRUE, FALSE or UNKNOWN per concept.

    A group of bins also takes a number.
    """

    def __init__(self, concepts: Sequence[Concept]) -> None:
        self._concepts = concepts
        self._positions = {concept.name: position for position, concept in enumerate(concepts)}
        self._groups = {
            name: members for name, members in attributes(concepts).items() if concepts[members[0]].group is not None
        }

    def read(self, corrections: Mapping[str, bool | str]) -> NDArray[np.int8]:
        values = np.full(len(self._concepts), UNKNOWN, dtype=np.int8)
        for name, given in corrections.items():
            position, value = self._locate(name, given)
            if values[position] == 1 - value:
                raise DCBMError(f"{self._concepts[position].name!r} is given as both true and false. Keep one.")
            values[position] = value
        for group, members in self._groups.items():
            values[members] = self._complete(group, members, values[members])
        return values

    def _locate(self, name: str, given: bool | str) -> tuple[int, int]:
        if name in self._positions:
            truth = read_yes_no(str(given))
            if truth is None:
                raise DCBMError(f"The concept {name!r} takes true or false, not {str(given)[:200]!r}.")
            return self._positions[name], int(truth)
        if name not in self._groups:
            raise DCBMError(unknown_name("concept", name, [*self._groups, *self._positions]))
        values = {str(self._concepts[position].value): position for position in self._groups[name]}
        for value, position in values.items():
            if value.casefold() == str(given).strip().casefold():
                return position, TRUE
        for value, position in values.items():
            if self._concepts[position].ordered and _is_in_bin(as_number(str(given)), value):
                return position, TRUE
        raise DCBMError(unknown_name(f"{name} value", str(given), values))

    def _complete(self, group: str, members: list[int], values: NDArray[np.int8]) -> NDArray[np.int8]:
        """Exactly one value of a group is true, so some answers settle the rest."""
        chosen = values == TRUE
        if chosen.sum() > 1:
            names = " and ".join(repr(self._concepts[member].value) for member in np.array(members)[chosen])
            raise DCBMError(f"{group!r} cannot be both {names}. Keep one.")
        if chosen.any():
            return chosen.astype(np.int8)
        still_possible = values == UNKNOWN
        if not still_possible.any():
            raise DCBMError(f"Every value of {group!r} is given as false, but one must be true. Name that one.")
        return still_possible.astype(np.int8) if still_possible.sum() == 1 else values


def read_assignments(texts: Iterable[str], concepts: Sequence[Concept]) -> dict[str, bool | str]:
    """Corrections typed as NAME=VALUE. Names hold = themselves, so the cut is after the longest known name."""
    names = {concept.name for concept in concepts} | {concept.attribute for concept in concepts}
    corrections: dict[str, bool | str] = {}
    for text in texts:
        cuts = [(text[:at].strip(), text[at + 1 :].strip()) for at, sign in enumerate(text) if sign == "="]
        if not cuts:
            problem = f"{text!r} has no value." if text in names else unknown_name("concept", text, sorted(names))
            raise DCBMError(f"{problem} Write NAME=VALUE: a concept with yes or no, or a group with one of its values.")
        name, value = next((cut for cut in reversed(cuts) if cut[0] in names), cuts[0])
        earlier = str(corrections.setdefault(name, value))
        if len({word.casefold() if read_yes_no(word) is None else read_yes_no(word) for word in (earlier, value)}) > 1:
            raise DCBMError(f"{name!r} is set to both {earlier!r} and {value!r}. Keep one.")
    return corrections
