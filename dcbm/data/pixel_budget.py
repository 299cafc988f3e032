"""A limit on the pixels that a process holds decoded, whichever of its threads do the work."""

import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

BUDGET = 64_000_000  # a larger image is decoded alone

_ALWAYS_ALLOWED = 2_000_000

_turn, _freed = threading.Lock(), threading.Condition()
_held: dict[int, int] = {}  # by thread


def within_budget(work: Callable[..., T], *arguments: Any) -> T:
    """The largest image that `work` decodes counts until it returns."""
    _hold(0)
    try:
        return work(*arguments)
    finally:
        with _freed:
            del _held[threading.get_ident()]
            _freed.notify_all()


def wait_for_room(pixels: int) -> None:
    """Readers call it once they know an image's size. It waits only inside `within_budget`."""
    pixels = min(pixels, BUDGET)
    if pixels <= max(_ALWAYS_ALLOWED, _held.get(threading.get_ident(), BUDGET)):
        return
    _hold(0)  # or two that each hold some would wait for each other
    with _turn, _freed:  # in turn, so that smaller images cannot keep a large one out
        _freed.wait_for(lambda: sum(_held.values()) + pixels <= BUDGET)
        _hold(pixels)


def _hold(pixels: int) -> None:
    with _freed:
        _held[threading.get_ident()] = pixels
        _freed.notify_all()
