"""An operator's faults, on a real service. It has few files to open, and a small disk that only it can see.

A proxy names its reviewers. The first test needs it just started, and `test_kill_9` ends it.
"""

import io
import shutil
import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image
from support.prometheus import needs_prometheus, prometheus
from support.reviewing import resaved
from support.service import ServeProcess, total
from support.tiny import picture
from support.waiting import eventually

from dcbm.serve.http.uploads import MAX_ARRIVING

pytestmark = pytest.mark.slow

URL = "/v1/models/tiny"
IMAGE = picture("green", dot=True)
CAN_MOUNT = bool(shutil.which("nsenter")) and not subprocess.run(["unshare", "--mount", "true"]).returncode

needs_mounts = pytest.mark.skipif(not CAN_MOUNT, reason="needs a mount namespace: Linux with util-linux, as root")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("bad-days")


@pytest.fixture(scope="module")
def service(released, folder):
    for name in ("disk", "workspace"):
        (folder / name).mkdir()
    mounting = "mount -t tmpfs -o size=64m none disk && " if CAN_MOUNT else ""
    placing = "mount --bind disk workspace" if CAN_MOUNT else "cp -r disk/. workspace"
    script = f'cd "$0" && {mounting}cp -r "$1"/. disk && {placing} && shift && ulimit -n 8192 && exec "$@"'
    wrapper = ["unshare", "--mount"] * CAN_MOUNT + ["sh", "-c", script, folder, released.path]
    with ServeProcess(folder / "workspace", "--max-body-mb", 20, "--user-header", "X-User", wrapper=wrapper) as running:
        yield running


@pytest.fixture(scope="module")
def http(service):
    with httpx.Client(base_url=service.url, headers={"X-User": "reader"}, timeout=30, trust_env=False) as client:
        yield client


@pytest.fixture
def inside(service, folder):
    """Runs a shell command where the service's mounts are."""
    command = ["nsenter", "--target", str(service.process.pid), "--mount", "sh", "-c"]
    return lambda script: subprocess.run([*command, f'cd "$0" && {script}', folder], check=True, capture_output=True)


def save(http, review_id):
    form = {"data": {"label": "green", "reviewer": "reader"}, "files": {"image": picture("green", seed=len(review_id))}}
    return http.put(f"{URL}/reviews/{review_id}", **form)


@contextmanager
def unharmed(service, http, megabytes):
    """Throughout the block corrections and probes are answered, and the replica grows by no more than this."""
    (replica,) = service.processes("ServeReplica")
    correction = {"state": http.post(f"{URL}/predict", files={"image": IMAGE}).json()["state"], "concepts": {"bar": 1}}
    before, ended = replica.memory_info().rss, threading.Event()
    Path(f"/proc/{replica.pid}/clear_refs").write_text("5")  # starts the peak afresh

    def ask():
        statuses = set()
        while not statuses or not ended.wait(0.05):
            statuses |= {http.post(f"{URL}/intervene", json=correction).status_code, http.get("/readyz").status_code}
        return statuses

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            yield
        finally:
            ended.set()
    assert asking.result() == {200}
    peak = Path(f"/proc/{replica.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    assert (1024 * int(peak) - before) / 1e6 < megabytes


def stalled_upload(service, declared, sent):
    connection = socket.create_connection(("127.0.0.1", httpx.URL(service.url).port), timeout=30)
    head = f"POST {URL}/predict HTTP/1.1\r\nHost: localhost\r\nContent-Type: image/png\r\nContent-Length: {declared}"
    connection.sendall(head.encode() + b"\r\n\r\n" + bytes(sent))
    return connection


def test_the_first_requests_of_each_kind_work_when_they_come_together(http):
    calls = [("GET", f"{URL}/{route}", None) for route in ("samples", "samples/0", "worklists", "disagreements")]
    for kind in ("PNG", "JPEG", "TIFF", "WEBP"):
        files = {"image": resaved(picture(), kind)}
        calls += [("POST", route, files) for route in (f"{URL}/predict", f"{URL}/readings", "/v1/preview")]
    with ThreadPoolExecutor(len(calls)) as pool:
        sent = [pool.submit(http.request, *call, files=files, timeout=120) for *call, files in calls]
    assert [(each.result().url.path, each.result().text) for each in sent if each.result().is_error] == []


def test_the_header_names_the_reviewer_and_a_typed_name_does_not(service, http):
    form = {"data": {"label": "green", "reviewer": "A"}, "files": {"image": picture(seed=9000)}}
    assert httpx.put(f"{service.url}{URL}/reviews/typed", trust_env=False, **form).status_code == 403
    assert http.put(f"{URL}/reviews/signed", **form).json()["reviewer"] == "reader"
    assert http.delete(f"{URL}/reviews/signed").json()["deleted"]


@needs_mounts
@needs_prometheus
def test_a_disk_that_fills_turns_read_only_and_is_unmounted(service, http, inside, tmp_path):
    with prometheus(tmp_path, service.url, "") as query:
        assert save(http, "first").status_code == 201

        inside("! cat /dev/zero > disk/filler")
        full = save(http, "second")
        assert (full.status_code, "No space left" in full.json()["detail"]) == (503, True)
        eventually(lambda: query('ALERTS{alertname="DcbmSavesFailing", alertstate="firing"}'), 30)

        inside("rm disk/filler && mount -o remount,bind,ro workspace")
        refused = http.delete(f"{URL}/reviews/first")
        assert (refused.status_code, "Read-only" in refused.json()["detail"]) == (503, True)

        inside("umount --lazy workspace")
        answers = save(http, "third"), http.get(f"{URL}/reviews"), http.delete(f"{URL}/reviews/first")
        assert [(each.status_code, "is missing" in each.text) for each in answers] == [(503, True)] * 3
        eventually(lambda: http.get("/readyz").status_code == 503, 30)
        eventually(lambda: query('ALERTS{alertname="DcbmWorkspaceUnreachable"}'), 30)
        assert http.post(f"{URL}/predict", files={"image": IMAGE}).json()["label"] == "green"
        assert inside("ls -A workspace").stdout == b""

    inside("mount --bind disk workspace")
    eventually(lambda: http.get("/readyz").status_code == 200, 30)
    assert save(http, "fourth").status_code == 201
    assert [review["id"] for review in http.get(f"{URL}/reviews").json()] == ["first", "fourth"]


def test_json_that_would_swell_is_refused_unparsed(service, http):
    junk = b"[" + b"[0]," * 4_000_000 + b"0]"
    kind = {"content-type": "application/json"}
    with unharmed(service, http, megabytes=150):
        for route in ("predict", "predict-batch", "intervene"):
            assert http.post(f"{URL}/{route}", content=b'{"junk":%b}' % junk, headers=kind).status_code == 413
        assert http.post(f"{URL}/rectify", content=b'{"junk":%b]}' % junk[:900_000], headers=kind).status_code == 413
        form = {"label": "green", "reviewer": "reader", "concepts": junk[:900_000].decode()}
        assert http.put(f"{URL}/reviews/junk", data=form, files={"image": IMAGE}).status_code == 413
        assert http.post(f"{URL}/predict", json={"image": "ab " * 5_000_000}).status_code == 415


def test_huge_images_on_several_routes_are_decoded_one_at_a_time(service, http):
    Image.new("RGBA", (10_900, 10_900), "green").save(file := io.BytesIO(), "PNG", compress_level=1)
    routes = [f"{URL}/predict", "/v1/preview", f"{URL}/worklists/list/images"]
    with unharmed(service, http, megabytes=650), ThreadPoolExecutor(3) as pool:  # one is 475 MB
        answers = pool.map(lambda route: http.post(route, files={"image": file.getvalue()}, timeout=120), routes)
        assert [answer.status_code for answer in answers] == [200] * 3


def test_stalled_uploads_give_way_and_abandoned_ones_are_no_failures(service, http):
    noise = np.random.default_rng(0).integers(0, 256, (1000, 1000, 3), np.uint8)
    Image.fromarray(noise).save(photo := io.BytesIO(), "PNG")

    def requests(status):
        return total(http.get("/metrics").text, "dcbm_requests_total", status=str(status))

    with unharmed(service, http, megabytes=250), ExitStack() as stack:
        for _ in range(4):
            stack.enter_context(stalled_upload(service, 20_000_000, 19_990_000))
        threading.Event().wait(3)  # until they count as stalled
        assert http.post(f"{URL}/predict", files={"image": photo.getvalue()}).status_code == 200
        assert requests(408) == 1
        for _ in range(700):
            stack.enter_context(stalled_upload(service, 500_000, 1000))
        eventually(lambda: requests(408) >= 704 - MAX_ARRIVING, 30)
        assert http.post(f"{URL}/predict", files={"image": photo.getvalue()}).status_code == 200
    eventually(lambda: requests(408) + requests(499) >= 704, 30)
    eventually(lambda: '"status": 499' in service.log())
    assert "Traceback" not in service.log()


def test_probes_are_refused_at_once_while_there_is_no_replica(service, http):
    (replica,) = service.processes("ServeReplica")
    replica.kill()
    eventually(lambda: not replica.is_running() or replica.status() == psutil.STATUS_ZOMBIE, every=0.01)
    for probe in ("/readyz", "/healthz", "/readyz"):
        answer = http.get(probe)
        assert (answer.status_code, "No replica" in answer.json()["detail"]) == (503, True)
    eventually(lambda: http.get("/readyz").status_code == 200, 200)


def test_kill_9_leaves_no_process_and_no_folder(service):
    started = service.processes()
    words = {word for process in started for word in " ".join(process.cmdline()).replace("=", " ").split()}
    folders = {Path(*Path(word).parts[:3]) for word in words if word.startswith("/tmp/dcbm-")}
    folders.add(Path(service.summary["curl"].partition("=@")[2].split()[0]).parent)
    assert len(folders) == 3

    def alive(process):
        with suppress(psutil.Error):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    service.process.send_signal(signal.SIGKILL)
    eventually(lambda: not any(map(alive, started)) and not any(map(Path.exists, folders)), 20)


def test_too_few_open_files_are_refused_with_the_fix(released):
    command = [sys.executable, "-m", "dcbm", "serve", "--port", "0", "--workspace", released.path]
    done = subprocess.run(["sh", "-c", 'ulimit -n 512 && exec "$@"', "sh", *command], capture_output=True, text=True)
    assert (done.returncode, "ulimit -n 65536" in done.stderr) == (2, True)
