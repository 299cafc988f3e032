"""Every use of Ray's private API, for things that it has no public switch for.

Ray's minor version is pinned, and a test checks that each name here exists. Importing this module does not import Ray.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import tenacity

HEAD_NODE = "node:__internal_head__"  # a resource that only the head has
# The runtime_env spelling of this hook would make Ray discard the workers that it starts in advance.
WORKER_HOOK_VARIABLE = "__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR"
ROUTING_MARK = "    # Static routing based on path prefixes"  # in Serve's template for HAProxy

_SECONDS_TO_START = 180
_PROBES = """
backend probes
    retries 1
    retry-on conn-failure empty-response
    http-reuse never
    option http-server-close
    http-error status 503 content-type application/json hdr Retry-After 1 \
string '{"status": 503, "detail": "No replica is running. Retry shortly."}'
{%- for backend in backends %}{% for server in backend.servers %}
    server {{ server.name }} {{ server.host }}:{{ server.port }} track {{ backend.name }}/{{ server.name }}
{%- endfor %}{% endfor %}
"""


def start_isolated(cpus: int, folder: str) -> None:
    """Start a Ray on this machine, without the processes that contact others. `folder` takes its logs and sockets."""
    import ray
    from ray._private.services import ConsolePopen

    with (
        patient_start(),
        # A signal to our process group, as `timeout` and `kill %1` send, would end Ray before the work in flight.
        patch("ray._private.services.ConsolePopen", partial(ConsolePopen, process_group=0)),
        # The dashboard process asks the cloud providers' metadata addresses where it is, even when switched off.
        patch("ray._private.node.Node.start_api_server"),
        # One machine has nothing to autoscale, and nobody reads the node's own metrics.
        patch("ray._private.node.Node.start_monitor"),
        patch("ray._private.utils.get_dashboard_dependency_error", return_value=ImportError()),
        # Ray read these from the environment when it was imported, which the caller may have done already.
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        patch("ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
    ):
        ray.init(address="local", num_cpus=cpus, include_dashboard=False, logging_level=logging.ERROR, _temp_dir=folder)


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


def cpu_quota() -> int:
    from ray._private.utils import get_num_cpus

    return int(get_num_cpus(override_docker_cpu_warning=True))


def reread_token() -> None:
    from ray._private.authentication_test_utils import reset_auth_token_state

    reset_auth_token_state()


def free_resources() -> list[dict[str, float]]:
    """Of each node. The autoscaler's view, in `cluster_status`, lags behind this one."""
    from ray._private.state import available_resources_per_node

    return list(available_resources_per_node().values())


def cluster_status() -> Any:
    from ray._private.worker import global_worker
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]

    return GetClusterStatusReply.FromString(global_worker.gcs_client.get_cluster_status())  # type: ignore[attr-defined]


@contextmanager
def output_on_stderr() -> Iterator[None]:
    """Ray relays workers' output, and its own notices of dead workers, to stdout, where they would break --json."""
    from ray._private.worker import print_worker_logs

    def relay(batch: Any, _stream: Any, ignore_prefix: bool = False) -> None:
        print_worker_logs(batch, sys.stderr, ignore_prefix)

    with (
        patch("ray._private.worker.print_worker_logs", relay),
        patch("ray._private.ray_logging.RAY_DEDUP_LOGS", False),  # it would drop log lines that look alike
    ):
        yield


def plain_serve_logs() -> AbstractContextManager[Any]:
    """Ray would put a coloured prefix before each JSON line, and add Serve's banners to them."""
    from ray._private.worker import print_worker_logs

    def plain(batch: Any, stream: Any, ignore_prefix: bool = False) -> None:
        source = batch.get("actor_name") or ""
        if source != "ServeController" and "ServeController.graceful_shutdown" not in "".join(batch["lines"]):
            print_worker_logs(batch, stream, ignore_prefix or source.startswith("ServeReplica"))

    return patch("ray._private.worker.print_worker_logs", plain)


def not_waiting_for_proxies() -> AbstractContextManager[Any]:
    """`serve.start` then raises `TimeoutError` at once, and the replicas can start beside the proxies."""
    return patch("ray.serve._private.api.HTTP_PROXY_TIMEOUT", 0)


def serve_is_running() -> bool:
    from ray.serve.context import _get_global_client

    return _get_global_client(raise_if_no_controller_running=False) is not None


def listening_on() -> tuple[str, int]:
    """Serve takes its host and port from whoever started it, and has no public way to ask for them."""
    from ray.serve.context import _get_global_client

    options = _get_global_client().http_config  # type: ignore[union-attr]
    return options.host or "0.0.0.0", options.port


def keep_grpc_on_loopback() -> None:
    """Serve opens a port for calls between deployments on all interfaces, even where its one node is 127.0.0.1."""
    import ray
    from ray.serve._private.replica import add_port_to_grpc_server

    def add_on_loopback(server: Any, _address: str) -> int:
        return add_port_to_grpc_server(server, "127.0.0.1:0")

    if ray.util.get_node_ip_address() == "127.0.0.1":
        patch("ray.serve._private.replica.add_port_to_grpc_server", add_on_loopback).start()


def leave_requests_to_the_application() -> None:
    """Serve reads each body ahead without limit, logs a caller who leaves as a failure, and finds each route twice."""
    patch("ray.serve._private.replica.parse_disconnect_disabled_header", lambda _headers: True).start()
    patch("ray.serve._private.replica.Replica._determine_http_route", lambda *_: "/").start()


def refuse_probes_without_a_replica() -> None:
    """For the process that configures HAProxy. Serve would hold a probe, like any request, until a replica came."""
    from ray.serve._private.haproxy import HAPROXY_CONFIG_TEMPLATE

    rule = "    use_backend probes if { path /readyz /healthz }\n"
    template = HAPROXY_CONFIG_TEMPLATE.replace(ROUTING_MARK, rule + ROUTING_MARK) + _PROBES
    patch("ray.serve._private.haproxy.HAPROXY_CONFIG_TEMPLATE", template).start()


def keep_metrics_on_loopback() -> None:
    """Serve's HAProxy exporter has no host setting, and listens on all interfaces by default."""
    from ray._private.authentication.http_token_authentication import start_metrics_wsgi_server

    start_metrics_wsgi_server.__defaults__ = ("127.0.0.1", False)


def release_tune_workers(controller: Any) -> None:
    """Tune keeps its actors when it is left by an exception. `controller` is the one that it gives a scheduler."""
    controller._tune_controller._actor_manager.cleanup()


def actor_of(trial: Any) -> Any:
    """Tune lets a scheduler say only whether a trial goes on. Calls on this run before the trial's next step."""
    return trial.temporary_state.ray_actor
