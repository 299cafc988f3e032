"""`dcbm serve` itself, on a real Ray. One service runs through the module, and the last test stops it."""

import io
import ipaddress
import json
import math
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from PIL import Image
from support.prometheus import needs_prometheus, panel_queries, prometheus
from support.service import ServeProcess, copy_of, damage, force_release, total, weights_file
from support.tiny import COLOURS, picture
from support.waiting import eventually

import dcbm
from dcbm.cluster import ray_session
from dcbm.errors import DCBMError, StaleStateError

pytestmark = pytest.mark.slow

ROOT = Path(__file__).resolve().parents[2]
URL = "/v1/models/tiny"
IMAGE = picture("green", dot=True)


@pytest.fixture(scope="module")
def path(released, tmp_path_factory):
    path = copy_of(released, tmp_path_factory.mktemp("live"))
    for name in ("other", "traits"):
        force_release(path, name, 1)
    return path


@pytest.fixture(scope="module")
def service(path):
    scaling = "--cpus 0.25 --max-replicas 2 --target-requests 6 --upscale-delay-s 1 --downscale-delay-s 4"
    with ServeProcess(path, *scaling.split(), token="secret") as running:
        yield running


@pytest.fixture(scope="module")
def http(service):
    with httpx.Client(base_url=service.url, headers=service.headers, timeout=120, trust_env=False) as client:
        yield client


@pytest.fixture(scope="module")
def client(service):
    with dcbm.Client(service.url, "tiny", token=service.token, retry_for=240) as client:
        yield client


def scraped(http, metric, **labels):
    return total(http.get("/metrics").raise_for_status().text, metric, **labels)


@contextmanager
def traffic(http, callers=1):
    """Steady predictions, with no retries. Yields a count of the answers by (status, version)."""
    answers, stop, lock = Counter(), threading.Event(), threading.Lock()

    def call():
        while not stop.wait(0.02):
            response = http.post(f"{URL}/predict", files={"image": IMAGE})
            with lock:
                answers[response.status_code, response.is_success and response.json()["version"]] += 1

    with ThreadPoolExecutor(callers) as pool:
        running = [pool.submit(call) for _ in range(callers)]
        try:
            yield answers
        finally:
            stop.set()
        for each in running:
            each.result()


@contextmanager
def slow_uploads(http, count):
    """Keeps this many requests in flight, at no cost in processor time. Yields the list that their statuses go to."""
    statuses, finish = [], threading.Event()

    def trickle():
        yield IMAGE[:100]
        finish.wait(45)
        yield IMAGE[100:]

    def upload():
        while not finish.is_set():
            response = http.post(f"{URL}/predict", content=trickle(), headers={"content-type": "image/png"})
            statuses.append(response.status_code)

    with ThreadPoolExecutor(count) as pool:
        running = [pool.submit(upload) for _ in range(count)]
        try:
            yield statuses
        finally:
            finish.set()
        for each in running:
            each.result()


def test_the_client_gives_the_answers_of_the_python_api(client, path):
    assert [model.name for model in client.models()] == ["other", "tiny", "traits"]
    for name in ("tiny", "other", "traits"):
        local = dcbm.load(name, workspace=path)
        served, expected = client.predict(IMAGE, model=name), local.predict(IMAGE)
        assert (served.model, served.label) == (name, expected.label)
        assert served.probabilities == pytest.approx(expected.probabilities, abs=1e-5)
        assert client.intervene(served, {"colour": "red"}) == local.intervene(served, {"colour": "red"})
        assert client.rectify(served, "blue") == local.rectify(served, "blue")
    assert client.intervene(Image.open(io.BytesIO(IMAGE)), {"colour": "blue"}).concepts[2].present
    many = client.predict_many([IMAGE, picture("blue")] * 35)
    assert [prediction.label for prediction in many] == ["green", "blue"] * 35
    with pytest.raises(DCBMError, match=r"Image 2 .*not a JPEG"):
        client.predict_many([IMAGE, b"text"])


def test_the_share_that_is_left_to_a_person_reaches_the_metrics(http, client):
    def counts():
        return np.array(
            [scraped(http, f"dcbm_{name}_total", model="traits") for name in ("abstentions", "predictions")]
        )

    before = counts()
    answers = client.predict_many([picture("green", seed=1000), picture("blue", seed=1000)] * 2, model="traits")
    assert [(each.abstains, each.unfamiliar) for each in answers] == [(True, False), (False, False)] * 2
    client.intervene(answers[0], {"scent": False})  # the same image again, which must not count twice
    assert list(counts() - before) == [2, 4]


def test_the_printed_curl_line_and_the_example_requests_work(service, tmp_path):
    (image := tmp_path / "a b.png").write_bytes(IMAGE)
    run = {"env": os.environ | {"DCBM_TOKEN": service.token}, "capture_output": True, "text": True, "check": True}
    assert json.loads(subprocess.run(service.summary["curl"], shell=True, **run).stdout)["model"] == "other"
    lines = subprocess.run([ROOT / "serve" / "requests.sh", "tiny", image, service.url], **run).stdout.splitlines()
    assert [json.loads(line)["version"] for line in lines[2:]] == [1] * 6


def test_every_port_is_on_loopback(service):
    sockets = [each for process in service.processes() for each in process.net_connections()]
    addresses = [ipaddress.ip_address(each.laddr.ip) for each in sockets if each.status == psutil.CONN_LISTEN]
    assert len(addresses) > 5
    assert [each for each in addresses if not (getattr(each, "ipv4_mapped", None) or each).is_loopback] == []


def test_large_bodies_get_their_answer_through_the_proxy(http):
    photo = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (3024, 4032, 3), np.uint8)).save(
        photo, "JPEG", quality=100
    )
    assert len(photo.getvalue()) > 20_000_000
    assert http.post(f"{URL}/predict", files={"image": photo.getvalue()}).status_code == 200
    assert (
        http.post(f"{URL}/predict", files={"image": photo.getvalue()}, headers={"authorization": ""}).status_code == 401
    )
    for content in (bytes(65_000_000), iter([bytes(1_000_000)] * 65)):
        response = http.post(f"{URL}/predict", content=content, headers={"content-type": "image/png"})
        assert (response.status_code, response.json()["status"]) == (413, 413)


def test_a_request_id_leads_to_a_json_line_in_the_log(service, http):
    response = http.get("/v1/models/missing")
    request_id = response.headers["x-request-id"]
    assert response.json()["request_id"] == request_id
    (line,) = eventually(lambda: [line for line in service.log().splitlines() if request_id in line])
    assert json.loads(line)["status"] == 404


@needs_prometheus
def test_prometheus_fills_every_panel_and_tells_shifted_images_from_usual_ones(service, http, client, path, tmp_path):
    random = np.random.default_rng(1)
    colours = random.choice(list(COLOURS), 200, p=[0.5, 0.25, 0.25])
    ordinary = [picture(colour, *random.random(2) < 0.5, seed=1000 + row) for row, colour in enumerate(colours)]
    shifted = [picture("blue", bar=True, seed=row) for row in range(400)]
    firing = 'ALERTS{alertname="DcbmDrift", model="other", alertstate="firing"}'
    variables = {"$instance": service.url.removeprefix("http://"), "$model": "other|traits", "$__rate_interval": "5m"}

    def empty_panels(query):
        client.predict_many(ordinary[:8], model="traits")  # only a head that reads values has a confirmation
        client.rectify(client.intervene(IMAGE, {"bar": True}, model="other"), "blue")
        for title, expression in panel_queries("service", "model-health", "releases"):
            for name, value in (variables | {"$__range": "1h"}).items():
                expression = expression.replace(name, value)
            if not any(math.isfinite(float(result["value"][1])) for result in query(expression)):
                yield title

    dcbm.shadow("other@2", share=1, workspace=path)
    http.put("/v1/models/other/reviews/r", data={"label": "green", "reviewer": "reader"}, files={"image": IMAGE})
    eventually(lambda: client.describe("other").shadow)
    with prometheus(tmp_path, service.url, service.token) as query:
        client.predict_many(ordinary, model="other")
        eventually(lambda: query('dcbm_drift_window_images{model="other"} >= 200'))
        seen = time.time()
        eventually(lambda: query(f"max(timestamp(up)) > {seen + 3}"))  # by then the rules have run again
        assert query(firing) == []
        client.predict_many(shifted, model="other")
        eventually(lambda: "mix" in [alert["metric"]["kind"] for alert in query(firing)], 60)
        with suppress(AssertionError):  # a rate needs two scrapes; the next line names what stays empty
            eventually(lambda: not list(empty_panels(query)), 20, 1)
        assert list(empty_panels(query)) == []
    linted = subprocess.run(["promtool", "check", "metrics"], input=http.get("/metrics").content, capture_output=True)
    assert linted.returncode == 0, linted.stderr


def test_no_generated_request_breaks_the_service(service, client, tmp_path):
    """Half of the requests carry a real state, so that they get past it."""
    Path(tmp_path, "hooks.py").write_text(
        "import schemathesis\n"
        "@schemathesis.hook\n"
        "def before_call(context, case, kwargs):\n"
        "    if isinstance(case.body, dict) and 'state' in case.body and len(str(case.body)) % 2:\n"
        f"        case.body['state'] = {client.predict(IMAGE).state!r}\n"
    )
    Path(tmp_path, "schemathesis.toml").write_text('hooks = "hooks.py"\n[parameters]\n"path.name" = "tiny"\n')
    checks = "not_a_server_error,content_type_conformance,response_schema_conformance,status_code_conformance"
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{service.url}/openapi.json", "--checks", checks]
    command += ["--phases", "coverage,fuzzing", "--max-examples", "25", "--seed", "1", "--suppress-health-check", "all"]
    command += ["--header", f"Authorization: Bearer {service.token}", "--request-timeout", "60"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_load_adds_a_replica_and_releases_reach_both_with_exact_counts_and_no_failure(http, client, path):
    counted = {"metric": "dcbm_requests_total", "model": "tiny", "route": "predict", "status": "200"}
    old, before = client.predict(IMAGE), scraped(http, **counted)
    with slow_uploads(http, 24) as uploads, ExitStack() as later:
        eventually(lambda: scraped(http, "dcbm_replicas") == 2, 400, every=1)
        answers = later.enter_context(traffic(http, callers=2))
        dcbm.promote("tiny@2", force=True, workspace=path)
        eventually(lambda: scraped(http, "dcbm_model_replicas", model="tiny", version="2") == 2)
        with pytest.raises(StaleStateError, match="Predict again"):
            client.intervene(old, {})
        eventually(lambda: answers[200, 2] > 20)
        dcbm.rollback("tiny", workspace=path)
        eventually(lambda: scraped(http, "dcbm_model_replicas", model="tiny", version="1") == 2)
        still_calling = later.pop_all()
    with still_calling:
        eventually(lambda: scraped(http, "dcbm_replicas") == 1, every=1)
    assert set(answers) == {(200, 1), (200, 2)}
    assert set(uploads) == {200}
    assert scraped(http, **counted) - before == answers.total() + len(uploads)


def test_a_killed_replica_is_replaced_by_one_that_passes_over_a_damaged_version(service, http, client, path):
    damage(weights_file(path, "tiny", 2))
    force_release(path, "tiny", 2)
    eventually(lambda: scraped(http, "dcbm_production_not_loaded", model="tiny"))
    before = scraped(http, "dcbm_predictions_total")
    (replica,) = eventually(lambda: len(found := service.processes("ServeReplica")) == 1 and found)
    replica.kill()
    with dcbm.Client(service.url, timeout=1) as impatient:
        assert not impatient.ready()
    assert client.predict(IMAGE).version == 1
    assert scraped(http, "dcbm_predictions_total") == before + 1
    eventually(lambda: scraped(http, "dcbm_replicas") == 1)


def test_a_killed_collector_costs_no_request_and_comes_back(service, http):
    with traffic(http) as answers:
        service.processes("Collector")[0].kill()
        eventually(lambda: total((r := http.get("/metrics")).text * r.is_success, "dcbm_predictions_total"), every=1)
    assert set(answers) == {(200, 1)}


def test_a_second_service_starts_beside_it_inside_an_open_session(client, released):
    others = set(psutil.Process().children(recursive=True))
    with ray_session():
        with dcbm.start_service("tiny", port=0, workspace=released.path) as second:
            assert second.client().predict(IMAGE).label == client.predict(IMAGE).label == "green"
            with pytest.raises(DCBMError, match="already runs a dcbm service"):
                dcbm.start_service("tiny", port=0, workspace=released.path)
        second.wait()
        assert not dcbm.Client(second.url).ready()
        assert sys.modules["ray"].is_initialized()
    assert set(psutil.Process().children(recursive=True)) <= others


def test_sigterm_finishes_requests_in_flight_and_leaves_nothing(service, http):
    started = service.processes()
    with slow_uploads(http, 3) as uploads:
        time.sleep(2)  # for them to reach the replica, which reports nothing of a request until it ends
        os.killpg(service.process.pid, signal.SIGTERM)  # as `timeout` does
        eventually(lambda: "Finishing" in service.log())
        time.sleep(4)  # longer than a stop takes with nothing in flight
    assert uploads == [200] * 3
    assert service.process.wait(120) == 0
    eventually(lambda: not any(each.is_running() and each.status() != psutil.STATUS_ZOMBIE for each in started), 30)
