"""A Ray on this machine that contacts nothing and leaves nothing behind."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import psutil

from dcbm.cluster.environment import embedded_environment, environment, prefer_fast_serving
from dcbm.cluster.ray_private import cpu_quota, reread_token, start_isolated
from dcbm.cluster.reaper import reaper, temporary_folder
from dcbm.errors import DCBMError

_SECONDS_TO_DIE = 10
_SECONDS_FOR_A_TURN = 120


@contextmanager
def embedded_ray(cpus: int | None) -> Iterator[None]:
    prefer_fast_serving()
    with ExitStack() as stack:
        stack.callback(reread_token)
        stack.enter_context(environment(embedded_environment()))
        reread_token()
        marks = stack.enter_context(reaper())
        # Ray's logs go with the session, unless the user named a place. TMPDIR can be too long for a socket's path.
        folder = None if os.environ.get("RAY_TMPDIR") else stack.enter_context(temporary_folder("/tmp"))
        started: list[psutil.Process] = []
        stack.callback(_stop, started)
        others = psutil.Process().children()
        try:
            with _in_turn(), environment(marks):
                start_isolated(cpus or min(cpu_quota(), _allowed_cores()), folder)
        except Exception as error:  # Ray raises plain ones
            raise DCBMError(
                f"Cannot start Ray on this machine: {error}\nSet RAY_TMPDIR to a short path to keep its logs there."
            ) from error
        finally:
            started += [child for child in psutil.Process().children() if child not in others]
        yield


@contextmanager
def _in_turn() -> Iterator[None]:
    """Two Rays that start together can pick the same free ports, and on a busy machine both miss fixed deadlines."""
    lock, deadline = os.open(__file__, os.O_RDONLY), time.monotonic() + _SECONDS_FOR_A_TURN
    try:
        while time.monotonic() < deadline and not _takes(lock):
            time.sleep(0.1)
        yield
    finally:
        os.close(lock)


def _takes(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        return not isinstance(error, BlockingIOError)  # a file system may have no locks
    return True


def _allowed_cores() -> int:
    """Ray heeds a container's quota, but not the cores that `taskset` or a batch scheduler allows."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _stop(started: list[psutil.Process]) -> None:
    """Ray's own shutdown lets workers and their children linger, and misses everything if its start was cut short."""
    import ray

    processes = list(started)
    for process in started:
        with suppress(psutil.Error):
            processes += process.children(recursive=True)
    try:
        ray.shutdown()
    finally:
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(started, timeout=_SECONDS_TO_DIE)
