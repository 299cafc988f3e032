import sys
from pathlib import Path

import pytest
from support.loopback import run_on_loopback_only


def run(story, *arguments):
    plain = {"RAY_SERVE_THROUGHPUT_OPTIMIZED": "0", "RAY_SERVE_ENABLE_HA_PROXY": "0", "DCBM_TOKEN": ""}
    patient = {"RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "120", "RAY_worker_niceness": "0"}
    command = [sys.executable, Path(__file__).with_name(story), *arguments]
    return run_on_loopback_only(command, env=plain | patient, timeout=900)


@pytest.mark.slow
def test_dcbm_serve_joins_a_cluster_brings_its_own_code_and_token_and_leaves_it_running(released, tmp_path):
    done = run("bare_nodes.py", released.path, tmp_path)
    expected = ["installed: False", "served: http://127.0.0.1:8000 blue", "left: 0 0"]
    assert done.stdout.splitlines() == expected, done.stderr


@pytest.mark.slow
def test_serve_deploy_takes_the_shipped_configuration(released, tmp_path):
    """On Serve's default data path, since the other tests use the fast one."""
    done = run("deploying.py", released.path, tmp_path)
    assert done.stdout.splitlines() == ["deployed: green", "without the token: 401"], done.stderr
