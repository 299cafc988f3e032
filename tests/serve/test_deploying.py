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
def test_dcbm_serve_brings_its_code_to_nodes_that_have_only_its_dependencies(released, tmp_path):
    done = run("bare_nodes.py", released.path, tmp_path)
    assert done.stdout.splitlines() == ["installed: False", "served: blue"], done.stderr


@pytest.mark.slow
def test_serve_deploy_takes_the_shipped_configuration_and_dcbm_serve_joins_a_cluster(released, tmp_path):
    """On Serve's default data path, since the other tests use the fast one."""
    done = run("deploying.py", released.path, tmp_path)
    assert done.stdout.splitlines() == [
        "deployed: green",
        "without the token: 401",
        "joined: http://127.0.0.1:8000 blue",
        "left: 0 0",
    ], done.stderr
