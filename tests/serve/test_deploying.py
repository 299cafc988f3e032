import sys
from pathlib import Path

import pytest
from support.loopback import run_on_loopback_only


@pytest.mark.slow
def test_serve_deploy_takes_the_shipped_configuration_and_dcbm_serve_joins_a_cluster(released, tmp_path):
    """On Serve's default data path, since the other tests use the fast one."""
    plain = {"RAY_SERVE_THROUGHPUT_OPTIMIZED": "0", "RAY_SERVE_ENABLE_HA_PROXY": "0", "DCBM_TOKEN": ""}
    command = [sys.executable, Path(__file__).with_name("deploying.py"), released.path, tmp_path]
    patient = {"RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "120", "RAY_worker_niceness": "0"}
    done = run_on_loopback_only(command, env=plain | patient, timeout=900)
    assert done.stdout.splitlines() == [
        "deployed: green",
        "without the token: 401",
        "joined: http://127.0.0.1:8000 blue",
        "left: 0 0",
    ], done.stderr
