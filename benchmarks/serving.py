"""The service's speed, overload behaviour and memory, beside its yardsticks in the same run. It needs wrk.

python benchmarks/serving.py WORKSPACE MODEL [--only images corrections overload memory faults]
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import httpx
import psutil
from serving_faults import measure_faults

import dcbm
from dcbm.data.dataset import load_dataset
from dcbm.data.images import read_image
from dcbm.models.precision import try_half_precision
from dcbm.models.predictor import Predictor
from dcbm.serve.network import free_port
from dcbm.serve.replica.batcher import use_cores
from dcbm.store.workspace import open_workspace

PARTS = ("images", "corrections", "overload", "memory", "faults")
CORES = len(os.sched_getaffinity(0))
CONNECTIONS = 16
IMAGE_CONNECTIONS = 4 * CORES  # few, since wrk does not count the work on requests that it leaves unfinished

WRK_SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = os.getenv("KIND")
wrk.body = io.open(os.getenv("BODY"), "rb"):read("*a")
function done(summary, latency)
  local errors = summary.errors
  print(string.format("[%d, %f, %f, %d]", summary.requests, summary.duration / 1e6, latency:percentile(50) / 1e3,
    errors.status + errors.connect + errors.read + errors.write + errors.timeout))
end
"""


@dataclass(frozen=True)
class Load:
    requests: int
    seconds: float
    median_ms: float

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


def wrk(url: str, request: httpx.Request, connections: int, seconds: int) -> Load:
    with tempfile.TemporaryDirectory() as folder:
        script, body = Path(folder, "post.lua"), Path(folder, "body")
        script.write_text(WRK_SCRIPT)
        body.write_bytes(request.read())
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "--timeout", "60s", "-s", str(script), url]
        environment = os.environ | {"KIND": request.headers["content-type"], "BODY": str(body)}
        output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout
    *figures, errors = json.loads(output.splitlines()[-1])
    if errors:
        raise SystemExit(f"{errors} requests to {url} failed:\n{output}")
    return Load(*figures)


@dataclass(frozen=True)
class Throughput:
    """On a shared machine, images for each core-second stay comparable when images a second do not."""

    rate: float
    cores: float  # that this script and all that it started kept busy

    def __str__(self) -> str:
        return f"{self.rate:.1f}/s on {self.cores:.2f} busy cores"

    def against(self, other: "Throughput") -> str:
        ratio = self.rate / other.rate
        return f"{ratio:.2f} ({ratio * other.cores / self.cores:.2f} for each core-second)"


def metered(measure: Callable[[], float]) -> Throughput:
    def core_seconds() -> float:
        return sum(sum(each.cpu_times()[:4]) for each in [psutil.Process(), *psutil.Process().children(True)])

    began, used = time.perf_counter(), core_seconds()
    rate = measure()
    return Throughput(rate, (core_seconds() - used) / (time.perf_counter() - began))


def image_rate(url: str, upload: httpx.Request, seconds: int) -> Throughput:
    wrk(url, upload, IMAGE_CONNECTIONS, 2)
    time.sleep(2)  # what the warm-up abandoned is still being computed
    return metered(lambda: wrk(url, upload, IMAGE_CONNECTIONS, seconds).rate)


@contextmanager
def peer(name: str, *arguments: object) -> Iterator[str]:
    port = free_port("127.0.0.1", 0)
    command = [sys.executable, Path(__file__).with_name("serving_peers.py"), name, port, *arguments]
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            while not answers(f"http://127.0.0.1:{port}/"):
                if process.poll() is not None:
                    raise SystemExit(f"This did not start: {command}")
                time.sleep(0.2)
            yield f"http://127.0.0.1:{port}/"
        finally:
            process.terminate()


def answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False).status_code != 404
    except httpx.TransportError:
        return False


def bare_rate(predictor: Predictor, image: bytes, seconds: float) -> Throughput:
    """The backbone alone, on pixels that are ready: the best of one pass on all cores and a pass on each."""
    pixels = predictor.prepare(image)

    def lane(cores: int, size: int, seconds: float) -> float:
        use_cores(cores)
        started, images = time.perf_counter(), 0
        while time.perf_counter() - started < seconds:
            images += len(predictor.extract([pixels] * size))
        return images / (time.perf_counter() - started)

    def rate(plan: tuple[int, int], seconds: float = 2) -> float:
        lanes, size = plan
        return sum(pool.map(lane, [CORES // lanes] * lanes, [size] * lanes, [seconds] * lanes))

    with ThreadPoolExecutor(CORES) as pool:
        best = max([(1, 1), (1, 8), (CORES, 1), (CORES, 4)], key=rate)
        return metered(partial(rate, best, seconds))


async def offer(url: str, upload: httpx.Request, rate: float, seconds: int, correction: httpx.Request) -> None:
    """Send at a fixed rate whatever comes back. wrk waits for each answer, so it cannot overload anything."""
    async with httpx.AsyncClient(timeout=60, limits=httpx.Limits(max_connections=None), trust_env=False) as client:

        async def send(route: str, request: httpx.Request, delay: float) -> tuple[int, float]:
            await asyncio.sleep(delay)
            started = time.perf_counter()
            headers = {"content-type": request.headers["content-type"]}
            response = await client.post(f"{url}/{route}", content=request.read(), headers=headers)
            return response.status_code, time.perf_counter() - started

        images, corrections = await asyncio.gather(
            asyncio.gather(*(send("predict", upload, index / rate) for index in range(int(rate * seconds)))),
            asyncio.gather(*(send("intervene", correction, index / 4) for index in range(4 * seconds))),
        )
    third = len(images) // 3
    longest = [max(took for status, took in part if status == 200) for part in (images[:-third], images[-third:])]
    statuses = [status for status, _ in images]
    print(
        f"overload at {rate:.0f}/s: {statuses.count(200)} answered, {statuses.count(503)} refused, of {len(images)}; "
        f"longest answer {longest[0]:.2f} s before the last third, {longest[1]:.2f} s in it; "
        f"corrections meanwhile: median {1000 * statistics.median(took for _, took in corrections):.1f} ms, "
        f"{sum(status != 200 for status, _ in corrections)} failed"
    )


def replica() -> psutil.Process:
    return next(child for child in psutil.Process().children(True) if "ServeReplica" in " ".join(child.cmdline()))


def watch_memory(url: str, bodies: dict[str, httpx.Request], seconds: dict[str, int]) -> None:
    counts = dict.fromkeys(seconds, 0)
    while sum(counts.values()) < 25_000:
        for route, duration in seconds.items():
            counts[route] += wrk(f"{url}/{route}", bodies[route], CONNECTIONS, duration).requests if duration else 0
        print(f"memory after {counts}: {replica().memory_info().rss / 1e6:.0f} MB")


def processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), "an unnamed processor")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("model")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--seconds", type=int, default=20, help="of each measurement on images")
    parser.add_argument("--only-images-in-memory", action="store_true", help="for a backbone that is quick enough")
    options = parser.parse_args()
    parts, seconds = options.only, options.seconds

    store, predictor = open_workspace(options.workspace), dcbm.load(options.model, workspace=options.workspace)
    try_half_precision(store, predictor)  # the service then finds the check done, and the bare backbone follows it
    image = read_image(store, load_dataset(store, predictor.bundle.manifest.dataset).images[0])
    prediction = predictor.predict(image)
    state, told = prediction.state, {concept.name: not concept.present for concept in prediction.concepts[:1]}
    bodies = {
        "predict": httpx.Request("POST", "/", files={"image": image}),
        "intervene": httpx.Request("POST", "/", json={"state": state, "concepts": told}),
        "rectify": httpx.Request("POST", "/", json={"state": state, "label": list(prediction.probabilities)[1]}),
    }
    manifest = predictor.bundle.manifest
    print(
        f"{CORES} cores of {processor()}, {predictor.precision}, {manifest.backbone.name}, "
        f"{len(manifest.concepts)} concepts, {len(manifest.classes)} classes, "
        f"rectifier {predictor.bundle.model.rectifier}, an image of {len(image):,} bytes"
    )

    yardsticks = {}
    if "images" in parts:
        for threads in sorted({1, CORES}):
            with peer("plain_fastapi", options.workspace, options.model, threads) as url:
                yardsticks[f"float32 FastAPI, {threads} threads"] = image_rate(url, bodies["predict"], seconds)
        yardsticks["bare backbone"] = bare_rate(predictor, image, seconds)
    if "corrections" in parts:
        with peer("empty_handler") as url:
            wrk(url, bodies["intervene"], CONNECTIONS, 2)
            empty_alone, empty_busy = (wrk(url, bodies["intervene"], count, 5) for count in (1, CONNECTIONS))

    with dcbm.start_service(options.model, port=0, workspace=options.workspace, max_replicas=1) as service:
        url = f"{service.url}/v1/models/{options.model}"
        if "images" in parts or "overload" in parts:
            ours = image_rate(f"{url}/predict", bodies["predict"], seconds)
            print(f"images: {ours}; alone {wrk(f'{url}/predict', bodies['predict'], 1, 4).median_ms:.0f} ms")
            for name, theirs in yardsticks.items():
                print(f"  {ours.against(theirs)} of {name}: {theirs}")
        if "corrections" in parts:
            wrk(f"{url}/intervene", bodies["intervene"], CONNECTIONS, 2)
            alone, busy = (wrk(f"{url}/intervene", bodies["intervene"], count, 5) for count in (1, CONNECTIONS))
            rectifying = wrk(f"{url}/rectify", bodies["rectify"], 1, 3)
            print(
                f"intervene: median {alone.median_ms:.2f} ms, {alone.median_ms / empty_alone.median_ms:.2f} of "
                f"an empty handler's ({empty_alone.median_ms:.2f} ms); {busy.rate:.0f}/s, "
                f"{busy.rate / empty_busy.rate:.2f} "
                f"times its rate ({empty_busy.rate:.0f}/s)\n"
                f"rectify: median {rectifying.median_ms:.2f} ms, {rectifying.median_ms - alone.median_ms:+.2f} ms"
            )
        if "overload" in parts:
            asyncio.run(offer(url, bodies["predict"], 2 * ours.rate, seconds, bodies["intervene"]))
        if "memory" in parts:
            others = 0 if options.only_images_in_memory else 1
            watch_memory(url, bodies, {"predict": 8, "intervene": 5 * others, "rectify": 2 * others})
        if "faults" in parts:
            measure_faults(url, replica(), bodies["intervene"])


if __name__ == "__main__":
    main()
