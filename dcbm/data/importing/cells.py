"""What a cell says, by its column's plan: yes or no, or several values."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence

from dcbm.data.concepts import read_yes_no
from dcbm.data.importing.plan import AS_LIST, ColumnPlan
from dcbm.data.importing.spelling import MARKS, clean, fold, plain_number

_LESS_USUAL = dict.fromkeys((*MARKS, "t"), True) | {"f": False, "": False}
_QUOTED = re.compile(r"""'[^'\\]*'|"[^"\\]*\"""")


def truth_reader(about: ColumnPlan) -> Callable[[str], bool | None]:
    """Reads a folded cell. The usual words count too, unless the column has a code of its own, such as 1 and 2."""
    listed = {word: meaning == "yes" for word, meaning in about.meanings().items() if meaning != "unknown"}
    is_usual = all(_LESS_USUAL.get(word, read_yes_no(word)) == truth for word, truth in listed.items())
    return lambda word: listed.get(word, read_yes_no(word) if is_usual else None)


def tidy(cell: str) -> str:
    return plain_number(" ".join(cell.split()))


def renamed(values: Iterable[str], renames: Mapping[str, str]) -> list[str]:
    """An exact spelling wins, so that a and A can be sent apart."""
    folded = {fold(old): new for old, new in renames.items()}
    return [clean(renames.get(value, folded.get(fold(value), value))) for value in values]


def parts_of(cell: str, separators: Sequence[str]) -> list[str] | None:
    """The values in a cell, or None if it should be a list and is not."""
    parts = read_list_cell(cell) if AS_LIST in separators and cell.startswith("[") else [cell]
    if parts is None:
        return None
    if signs := sorted((sign for sign in separators if sign != AS_LIST), key=len, reverse=True):
        parts = [piece for part in parts for piece in re.split("|".join(map(re.escape, signs)), part)]
    return [tidy(part) for part in parts if part.strip()]


def read_list_cell(cell: str) -> list[str] | None:
    """A list as JSON, Python or NumPy prints it."""
    if not (cell.startswith("[") and cell.endswith("]")):
        return None
    if not _QUOTED.sub("", cell[1:-1]).strip():  # without commas, which Python would read as one long word
        return [clean(word[1:-1]) for word in _QUOTED.findall(cell)]
    for parse in (json.loads, ast.literal_eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                items = parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if all(item is None or isinstance(item, str | int | float) for item in items):
            return [clean(str(item).encode(errors="replace").decode()) for item in items if item is not None]
    return None


def holds_vectors(cells: Iterable[str]) -> bool:
    """Lists such as [0, 1, 0] say yes or no by position, and name no values."""
    lists = [items for cell in cells if (items := read_list_cell(cell))]
    is_even = len({len(items) for items in lists}) == 1 and len(lists[0]) > 1
    words = {item for items in lists for item in items}
    return is_even and all(word == "-1" or read_yes_no(word) is not None for word in words)
