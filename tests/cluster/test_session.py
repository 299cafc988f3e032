import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import suppress

import psutil
import pytest
from support.loopback import run_on_loopback_only

from dcbm.cluster import ray_session
from dcbm.errors import DCBMError

ORDINARY_USE = """
import json, os, signal, time
import ray  # before the session, as a user's notebook would
from dcbm.cluster import parallel_map
from dcbm.cluster import ray_session

class EndedInFinaliser:
    def __del__(self):
        raise SystemExit("shutdown noise")

before = signal.getsignal(signal.SIGTERM)
with ray_session():
    with ray_session():
        folder = ray._private.worker._global_node.temp_dir
    open_to_others = os.stat(os.path.dirname(os.path.realpath(folder))).st_mode & 0o077
    niceness = list(parallel_map(lambda item: print("chatter") or os.nice(0), [1]))
    list(parallel_map(lambda item: bool(EndedInFinaliser()), [1]))
    ray.wait([ray.remote(max_retries=0)(lambda: os._exit(1)).remote()])  # Ray reports this on stdout
    time.sleep(1)
print(json.dumps({
    "nicer": niceness[0] - os.nice(0),
    "open_to_others": open_to_others,
    "still_up": ray.is_initialized(),
    "folder_left": os.path.exists(folder),
    "token_left": "RAY_AUTH_TOKEN" in os.environ,
    "handler_left": signal.getsignal(signal.SIGTERM) != before,
}))
"""

WAITING = """
import subprocess, sys, threading, time
from dcbm.cluster import parallel_map
from dcbm.cluster import ray_session

with ray_session(cpus=1):
    list(parallel_map(lambda _: subprocess.Popen(["sleep", "600"], start_new_session=True).pid, [1]))
    threading.Timer(2, lambda: print("ready", flush=True)).start()  # by then the next line is waiting
    list(parallel_map(time.sleep, [600])) if sys.argv[1] == "in Ray" else time.sleep(600)
"""


@pytest.mark.slow
def test_the_embedded_ray_stays_on_loopback_and_leaves_no_trace(tmp_path):
    if not shutil.which("strace"):
        pytest.skip("needs strace")
    home, log = tmp_path / "home", tmp_path / "calls"
    home.mkdir()
    # None of the wrapper's precautions may stand in for the product's own.
    unset = ["RAY_TMPDIR", "RAY_AUTH_TOKEN", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"]
    bare = ["env", *(f"--unset={name}" for name in unset), f"HOME={home}"]
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=connect,bind,sendto", "-o", log]
    done = run_on_loopback_only([*bare, *trace, sys.executable, "-c", ORDINARY_USE])
    assert done.returncode == 0, done.stderr
    assert not any(json.loads(done.stdout).values()), done.stdout
    assert "chatter" in done.stderr
    assert "shutdown noise" not in done.stderr
    addresses = set(re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', log.read_text()))
    assert addresses
    assert addresses <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert not list(home.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "waiting"), [(signal.SIGINT, "in Ray"), (signal.SIGTERM, "in Ray"), (signal.SIGTERM, "in Python")]
)
def test_no_process_outlives_a_signal(number, waiting):
    with subprocess.Popen(
        [sys.executable, "-c", WAITING, waiting],
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background shell ignores it
    ) as driver:
        try:
            assert driver.stdout.readline() == "ready\n"
            family = psutil.Process(driver.pid).children(recursive=True)
            assert {"raylet", "sleep"} <= {process.name() for process in family}
            (os.killpg if number == signal.SIGINT else os.kill)(driver.pid, number)
            assert driver.wait(60) in (-number, 128 + number)
        finally:
            driver.kill()
    for process in psutil.wait_procs(family, timeout=0.5)[1]:
        with suppress(psutil.NoSuchProcess):
            assert process.status() == psutil.STATUS_ZOMBIE, process


@pytest.mark.parametrize("address", ["head", "ray://127.0.0.1:10001", "http://127.0.0.1:8265", "127.0.0.1:99999"])
def test_what_is_no_cluster_address_is_refused(address):
    with pytest.raises(DCBMError, match="HOST:PORT"), ray_session(address):
        pass


def test_an_address_where_nothing_listens_is_refused_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(DCBMError, match="No Ray cluster answers"), ray_session(address):
            pass
