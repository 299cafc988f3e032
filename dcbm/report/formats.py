"""The templates' filters. None is always a dash."""

import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean, stdev
from typing import Any

from dcbm.common.words import counted

_NOTHING = "\N{EN DASH}"


def percent(share: float | None) -> str:
    return _NOTHING if share is None else f"{share:.1%}"


def points(difference: float | None) -> str:
    """A difference of two shares."""
    return _NOTHING if difference is None else f"{100 * difference:+z.1f}".replace("-", "\N{MINUS SIGN}")


def decimal(value: float | None, places: int = 3) -> str:
    return _NOTHING if value is None else f"{value:,.{places}f}"


def span(interval: tuple[float, float] | None) -> str:
    return _NOTHING if interval is None else f"{100 * interval[0]:.1f} to {100 * interval[1]:.1f}"


def whole(count: int) -> str:
    return f"{count:,}"


def spread(shares: Sequence[float]) -> str:
    """The mean of seeds in percent, with their standard deviation."""
    if not shares:
        return _NOTHING
    return f"{100 * fmean(shares):.1f}" + (f" ± {100 * stdev(shares):.1f}" if len(shares) > 1 else "")


def setting(value: Any) -> str:
    if isinstance(value, Mapping):
        parts = (f"{k} ({setting(v)})" if isinstance(v, Mapping) else f"{k} {setting(v)}" for k, v in value.items())
        return ", ".join(parts) or _NOTHING
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def in_parts(sentence: str) -> list[tuple[str, bool]]:
    """Each with whether it is a command, which sentences for the terminal put between backticks."""
    return [(part, at % 2 == 1) for at, part in enumerate(re.split(r"`(dcbm [\w .@=-]+)`", sentence))]


def lowest_first(rows: Iterable[Any], score: str) -> list[Any]:
    """Rows without that score come last."""
    return sorted(rows, key=lambda row: (getattr(row, score) is None, getattr(row, score) or 0))


FILTERS = {one.__name__: one for one in (percent, points, decimal, span, whole, counted, spread, setting, lowest_first)}
