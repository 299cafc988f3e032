"""Settings for the processes that are ours: the command and Ray's workers, and never a program that imports dcbm."""

import atexit
import gc


def collect_garbage_rarely() -> None:
    """At Python's usual rate, looking for cycles takes a good part of importing torch, and of exiting afterwards."""
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
