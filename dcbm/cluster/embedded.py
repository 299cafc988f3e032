"""A Ray on this machine that contacts nothing and leaves nothing behind."""

import fcntl
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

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
        # Ray opens its folder to every user, so it lies inside a private one. TMPDIR can be too long for a socket.
        folder = Path(stack.enter_context(temporary_folder("/tmp")), "ray")
        started: list[psutil.Process] = []
        stack.callback(_stop, started)
        others = psutil.Process().children()
        try:
            with _in_turn(), environment(marks):
                _keep_logs_if_asked(folder)
                start_isolated(cpus or min(cpu_quota(), _allowed_cores()), str(folder))
        except Exception as error:  # Ray raises plain ones
            raise DCBMError(
                f"Cannot start Ray on this machine: {error}\nSet RAY_TMPDIR to a folder to keep its logs there."
            ) from error
        finally:
            started += [child for child in psutil.Process().children() if child not in others]
        yield


def _keep_logs_if_asked(folder: Path) -> None:
    if place := os.environ.get("RAY_TMPDIR"):
        Path(place).mkdir(parents=True, exist_ok=True)
        kept = Path(tempfile.mkdtemp(prefix="dcbm-", dir=place), "ray").absolute()
        kept.mkdir()
        folder.symlink_to(kept)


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
