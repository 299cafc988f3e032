"""The one way to get hold of Ray."""

import logging
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import dcbm
from dcbm.cluster.embedded import embedded_ray
from dcbm.cluster.ray_private import output_on_stderr
from dcbm.errors import DCBMError

_SECONDS_TO_CONNECT = 10


@contextmanager
def ray_session(address: str | None = None, *, cpus: int | None = None) -> Iterator[None]:
    """Have a Ray for the length of the block. The first of these that applies:

    - this process has one already, from the caller or an outer session: use it, and leave it running;
    - `address` or `RAY_ADDRESS`, which a Ray job sets, names a cluster: join it;
    - start a private one with `cpus` cores (all by default), and end its processes afterwards.

    Inside, SIGTERM raises `SystemExit` unless the caller handles it, and whatever Ray prints goes to stderr.
    """
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS")
    handler, termination = signal.getsignal(signal.SIGTERM), _Termination()
    try:
        with _joined(address) if address and address != "local" else embedded_ray(cpus), output_on_stderr():
            _on_sigterm(termination if handler in (signal.SIG_DFL, None) else handler)  # Ray has put in its own
            yield
    except SystemExit as leaving:
        if termination.status:
            leaving.code = termination.status  # Ray makes it 1 when the signal comes during one of its waits
        raise
    finally:
        _on_sigterm(handler or signal.SIG_DFL)


@contextmanager
def _joined(address: str) -> Iterator[None]:
    _check_reachable(address)
    import ray
    from ray.exceptions import AuthenticationError

    # A job's entry point already runs on the cluster, with the code that the job named.
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    try:
        try:
            ray.init(address, runtime_env=None if in_job else {"py_modules": [dcbm]}, logging_level=logging.ERROR)
        except AuthenticationError as error:
            raise DCBMError(
                f"The Ray cluster at {address} did not let us in. Set RAY_AUTH_TOKEN to its token, "
                "or RAY_AUTH_MODE=disabled if it runs without one."
            ) from error
        except (ConnectionError, RuntimeError) as error:
            raise DCBMError(
                f"Cannot join the Ray cluster at {address}: {error}\n"
                "Run this on one of its nodes, with the same versions of Python and Ray, or submit it as a Ray job."
            ) from error
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself would retry a wrong address for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal() or int(port) > 65535:
        raise DCBMError(
            f"{address!r} is not the address of a Ray cluster. On one of its nodes, give `auto` or the head's "
            "HOST:PORT, such as 10.0.0.1:6379. From outside, use `ray job submit -- dcbm ...`."
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _SECONDS_TO_CONNECT).close()
    except (OSError, UnicodeError) as error:
        raise DCBMError(
            f"No Ray cluster answers at {address}: {error}. Check the address with `ray status`, "
            "or leave --address out to use this machine."
        ) from error


def _on_sigterm(handler: Any) -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)


class _Termination:
    """A signal handler that exits with the customary status, and remembers it."""

    status: int | None = None

    def __call__(self, number: int, _frame: Any) -> None:
        signal.signal(number, signal.SIG_IGN)  # a second one must not cut the clean-up short
        self.status = 128 + number
        sys.exit(self.status)
