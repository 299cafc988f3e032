"""A Ray on this machine that contacts nothing and leaves nothing behind.

Ray has no public switches for some of this, so its minor version is pinned and tests watch the sockets.
"""

import logging
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from unittest.mock import patch

import psutil
import tenacity

from dcbm.cluster.environment import embedded_environment, environment, prefer_fast_serving
from dcbm.errors import DCBMError

_SECONDS_TO_START = 180
_SECONDS_TO_DIE = 10


@contextmanager
def embedded_ray(cpus: int | None) -> Iterator[None]:
    prefer_fast_serving()
    with ExitStack() as stack:
        stack.callback(_reread_token)
        stack.enter_context(environment(embedded_environment()))
        _reread_token()
        folder = stack.enter_context(_session_folder())
        started: list[psutil.Process] = []
        stack.callback(_stop, started)
        others = psutil.Process().children()
        try:
            _start(cpus, folder)
        except Exception as error:  # Ray raises plain ones
            raise DCBMError(
                f"Cannot start Ray on this machine: {error}\nSet RAY_TMPDIR to a short path to keep its logs there."
            ) from error
        finally:
            started += [child for child in psutil.Process().children() if child not in others]
        yield


def _start(cpus: int | None, folder: str | None) -> None:
    import ray
    from ray._private.utils import get_num_cpus

    with (
        patient_start(),
        # The dashboard process asks the cloud providers' metadata addresses where it is, even when switched off.
        patch("ray._private.node.Node.start_api_server"),
        # One machine has nothing to autoscale, and nobody reads the node's own metrics.
        patch("ray._private.node.Node.start_monitor"),
        patch("ray._private.utils.get_dashboard_dependency_error", return_value=ImportError()),
        # Ray read these from the environment when it was imported, which the caller may have done already.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        ray.init(
            address="local",
            num_cpus=cpus or min(int(get_num_cpus(override_docker_cpu_warning=True)), _allowed_cores()),
            include_dashboard=False,
            logging_level=logging.ERROR,
            _temp_dir=folder,
        )


def patient_start() -> AbstractContextManager[object]:
    """Ray gives a new node a fixed 30 seconds, too few on a busy machine, and spins a core while it waits."""
    from ray._private.services import get_node

    retrying = tenacity.retry(
        retry=tenacity.retry_if_exception_type(RuntimeError),
        wait=tenacity.wait_fixed(0.05),
        stop=tenacity.stop_after_delay(_SECONDS_TO_START),
        reraise=True,
    )
    return patch("ray._private.services.get_node", retrying(get_node))


def _allowed_cores() -> int:
    """Ray heeds a container's quota, but not the cores that `taskset` or a batch scheduler allows."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _reread_token() -> None:
    from ray._private.authentication_test_utils import reset_auth_token_state

    reset_auth_token_state()


@contextmanager
def _session_folder() -> Iterator[str | None]:
    """Ray's logs and sockets go with the session, unless the user named a place for them."""
    if os.environ.get("RAY_TMPDIR"):
        yield None
        return
    folder = tempfile.mkdtemp(prefix="dcbm-", dir="/tmp")  # TMPDIR can be too long for the path of a socket
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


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
