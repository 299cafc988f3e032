"""Hosts and ports."""

import errno
import ipaddress
import os
import random
import resource
import socket
from collections.abc import Collection

from dcbm.cluster.environment import PROXY_VARIABLE
from dcbm.errors import DCBMError
from dcbm.options.serving import TOKEN_VARIABLE, ServiceSettings

EVERYWHERE = ("0.0.0.0", "::")

_INNER_PORTS = range(20_000, 32_000, 200)  # above Ray's workers, and below those that the system hands out
_MAX_CONNECTIONS, _MIN_FILES, _SPARE_FILES = 4096, 1024, 256


def resolve_host(host: str) -> str:
    try:
        return str(ipaddress.ip_address(host.strip("[]")))
    except ValueError:
        try:
            return socket.gethostbyname(host)
        except (OSError, UnicodeError):
            raise DCBMError(f"The host {host!r} is unknown. Give an address, such as 127.0.0.1 or 0.0.0.0.") from None


def check_exposure(host: str, settings: ServiceSettings) -> None:
    if not (settings.token or settings.allow_unauthenticated or ipaddress.ip_address(resolve_host(host)).is_loopback):
        raise DCBMError(
            f"On {host} other machines can reach the service, so it needs a token. Set {TOKEN_VARIABLE} to a secret, "
            "such as the output of `openssl rand -hex 32`, or waive it with --allow-unauthenticated "
            "(allow_unauthenticated: true in a Serve configuration)."
        )


def free_port(host: str, port: int) -> int:
    """The port if it can be listened on; for 0, any that can."""
    if not 0 <= port <= 65535:
        raise DCBMError(f"A port is from 0 to 65535, not {port}.")
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as server:
            return server.getsockname()[1]
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise DCBMError(f"Port {port} on {host} is in use. Choose another --port, or 0 for any free one.") from None
        raise DCBMError(f"Cannot listen on {host}, port {port}: {error.strerror}. Check --host and --port.") from None


def url_of(host: str, port: int) -> str:
    """Where this machine reaches the service."""
    host = "127.0.0.1" if host in EVERYWHERE else host
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def max_connections() -> int:
    """Each takes two sockets and some pipes. Short of files, HAProxy does not start, and Serve waits for ever."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    if 0 <= files < _MIN_FILES:
        raise DCBMError(
            f"A process may open only {files:,} files here, and the service needs {_MIN_FILES:,}. Raise the limit with "
            "`ulimit -n 65536`, systemd's LimitNOFILE or Docker's --ulimit."
        )
    wanted = int(os.environ.get("RAY_SERVE_HAPROXY_MAXCONN") or _MAX_CONNECTIONS)
    return wanted if files < 0 else min(wanted, (files - _SPARE_FILES) // 3)


def controller_environment(host: str, node_addresses: Collection[str], folder: str) -> dict[str, str]:
    """Settings for a Serve that we start. Its own ports and files are fixed, so a second on one machine would fail."""
    if host not in EVERYWHERE and set(node_addresses) != {host}:
        # HAProxy would call each replica at its node's address, where the replica does not listen.
        return {"RAY_SERVE_ENABLE_HA_PROXY": "0", "RAY_SERVE_ENABLE_DIRECT_INGRESS": "0"}
    always = {PROXY_VARIABLE: "1", "RAY_SERVE_HAPROXY_MAXCONN": str(max_connections())}
    if len(node_addresses) > 1:
        return always
    first = _inner_ports(host)
    files = ("CONFIG_FILE_LOC", "SOCKET_PATH", "SERVER_STATE_FILE", "EXPORTER_SOCKET_PATH", "METRICS_SOCKET_PATH")
    return always | {
        "RAY_SERVE_FALLBACK_PROXY_HTTP_PORT": str(first),
        "RAY_SERVE_HAPROXY_METRICS_PORT": str(first + 1),
        "RAY_SERVE_HAPROXY_STATS_PORT": str(first + 2),
        "RAY_SERVE_DIRECT_INGRESS_MIN_HTTP_PORT": str(first + 3),
        "RAY_SERVE_DIRECT_INGRESS_MAX_HTTP_PORT": str(first + _INNER_PORTS.step),
        "RAY_SERVE_HAPROXY_SERVER_STATE_BASE": folder,
        **{f"RAY_SERVE_HAPROXY_{name}": f"{folder}/{number}" for number, name in enumerate(files)},
        # Each request would otherwise go to the machine's syslog, and be parsed in Python for metrics that we have.
        "RAY_SERVE_HAPROXY_LOG_TARGET": "/dev/null",
        "RAY_SERVE_HAPROXY_METRICS_ENABLED": "0",
        "RAY_SERVE_HAPROXY_NBTHREAD": "1",
        "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.25",
    }


def _inner_ports(host: str) -> int:
    for first in random.SystemRandom().sample(_INNER_PORTS, len(_INNER_PORTS)):
        try:
            for port in range(first, first + 3):
                free_port(host, port)
        except DCBMError:
            continue
        return first
    raise DCBMError(f"No ports are free between {_INNER_PORTS.start} and {_INNER_PORTS.stop}. Stop another service.")
