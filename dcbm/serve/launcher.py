"""Starting and stopping the application on a Ray."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import ray
from ray import serve
from ray.exceptions import ActorDiedError

from dcbm.client import Client
from dcbm.cluster.ray_private import listening_on, not_waiting_for_proxies, plain_serve_logs, serve_is_running
from dcbm.cluster.reaper import temporary_folder
from dcbm.errors import DCBMError
from dcbm.options.serving import ServiceSettings
from dcbm.serve.deployment import APPLICATION, application
from dcbm.serve.network import controller_environment, url_of

logger = logging.getLogger(__name__)

_ROUTING_SECONDS = 120
_WAITS = {
    # By default Serve kills a proxy that takes five seconds to start, as one does on a busy machine.
    "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "120",
    "RAY_SERVE_PROXY_HEALTH_CHECK_TIMEOUT_S": "60",
    "RAY_SERVE_HAPROXY_STARTUP_TIMEOUT_S": "120",
    "RAY_SERVE_DEPLOYMENT_ACTOR_HEALTH_CHECK_PERIOD_S": "2",
}


@contextmanager
def deployed(settings: ServiceSettings, host: str, port: int) -> Iterator[str]:
    """Yields the URL once a prediction would work. On the way out, requests in flight are finished."""
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    with ExitStack() as stack:
        stack.enter_context(plain_serve_logs())
        if not serve_is_running():
            folder = stack.enter_context(temporary_folder("/tmp"))  # short, for sockets
            stack.callback(serve.shutdown)
            _start_serve(host, port, folder)
        else:
            _check_vacant(host, port)
        app = application(settings)
        stack.callback(serve.delete, APPLICATION)
        try:
            serve.run(app, name=APPLICATION)
        except RuntimeError as error:
            raise DCBMError(f"The service did not start: {_cause(str(error))}") from error
        url = url_of(*listening_on())
        _wait_for_route(url)
        yield url


def _start_serve(host: str, port: int, folder: str) -> None:
    addresses = [node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]]
    with not_waiting_for_proxies(), suppress(TimeoutError, ActorDiedError):  # the controller goes on starting them
        serve.start(
            http_options={"host": host, "port": port},
            logging_config={"log_level": "WARNING", "enable_access_log": False},
            controller_options={"runtime_env": {"env_vars": _WAITS | controller_environment(host, addresses, folder)}},
        )


def _check_vacant(host: str, port: int) -> None:
    if APPLICATION in serve.status().applications:
        raise DCBMError(
            f"This Ray already runs a dcbm service, at {url_of(*listening_on())}. Stop it first: "
            "one service can serve several models."
        )
    if listening_on() != (host, port):
        logger.warning("Ray Serve already runs on %s, port %d, so the service is there.", *listening_on())


def _wait_for_route(url: str) -> None:
    deadline = time.monotonic() + _ROUTING_SECONDS
    with Client(url, timeout=10) as client:
        while not client.ready():
            if time.monotonic() > deadline:
                raise DCBMError(f"The replicas started, but {url} does not reach them. Is this a node of the cluster?")
            time.sleep(0.1)


def _cause(message: str) -> str:
    """Serve reports a replica's failure as a traceback inside a paragraph."""
    ours = re.findall(r"dcbm\.errors\.\w+: (.+)", message)
    return ours[-1] if ours else message
