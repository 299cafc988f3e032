"""Run a command where only loopback exists.

`ray start`, `serve run` and `ray.cluster_utils` skip the steps that keep dcbm's own Ray from calling out, so tests
that need them run in a network namespace. A server and its clients must be inside the same call.
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

from dcbm.cluster.environment import PATIENCE

TESTS = Path(__file__).resolve().parents[1]


@cache
def _unshare():
    if shutil.which("unshare") and shutil.which("ip"):
        for flags in (["--net"], ["--net", "--map-root-user"]):
            if subprocess.run(["unshare", *flags, "true"], capture_output=True).returncode == 0:
                return ["unshare", *flags]
    return None


def run_on_loopback_only(command, *, timeout=600, env=None):
    """Run `command` to its end and return the `CompletedProcess`. Skips the test where namespaces are not allowed.

    The command can import `support`, and has a Ray token, a Ray folder and a home folder of its own.
    """
    if not _unshare():
        pytest.skip("needs a network namespace: Linux with unshare and ip, as root or with user namespaces")
    with tempfile.TemporaryDirectory(prefix="dcbm-", dir="/tmp", ignore_cleanup_errors=True) as home:
        # Ray takes this file to mean that it knows its provider, and asks no metadata address.
        Path(home, "ray_bootstrap_config.yaml").write_text(
            "cluster_name: local\nprovider: {type: local}\nmax_workers: 0\n"
        )
        environment = {
            "HF_HOME": str(Path.home() / ".cache" / "huggingface"),
            **PATIENCE,
            **os.environ,
            "HOME": home,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": f"{TESTS}{os.pathsep}{TESTS.parent}",
            "HF_HUB_OFFLINE": "1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_TMPDIR": home,
            "RAY_AUTH_TOKEN": secrets.token_hex(16),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            **(env or {}),
        }
        # With its own process namespace, whatever the command leaves running ends with it.
        isolated = [*_unshare(), "--pid", "--fork", "--kill-child", "--mount-proc"]
        script = 'ip link set lo up && "$@"; exit $?'
        return subprocess.run(
            [*isolated, "sh", "-c", script, "loopback", *map(str, command)],
            env=environment,
            capture_output=True,
            text=True,
            timeout=timeout,
        )
