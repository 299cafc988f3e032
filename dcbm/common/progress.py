"""Progress bars, always on stderr."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(
    description: str, items: Iterable[Any] | None = None, *, total: int | None = None, unit: str = "it"
) -> tqdm:
    """A bar to iterate over, or to `update` inside `with`. Short work shows none, and a log gets few updates."""
    interval = 0.1 if sys.stderr.isatty() else 10.0
    return tqdm(items, desc=description, total=total, unit=unit, delay=1.0, mininterval=interval, maxinterval=30.0)
