"""What a step in a worklist and a save cost with 500 reviews and with 50,000, in processor time and in requests.

    PYTHONPATH=tests python benchmarks/review_load.py FOLDER [--s3]

Ten simulated readers work through a blind sample of 2,000 images, over HTTP. Each replica is a process of its own,
without Ray. With --s3 there are two, which get the requests in turn, and the workspace is in SeaweedFS. The two sizes
take turns, so that the machine's drift meets both. The model is tiny, since a real backbone's time would hide the rest.

The scoring of reviews, which the service does every 5 or 60 seconds, is run after every save and counted with it.
The filled workspaces stay in FOLDER, for the next run.
"""

import argparse
import http.client
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from itertools import cycle
from pathlib import Path
from typing import Any

import httpx
import psutil
import tenacity
from support.crowd import READERS, Reader, fill
from support.s3 import BUCKET, s3_environment, seaweed
from support.service import release, serving
from support.tiny import TinyWorkspace

from dcbm.common.progress import progress
from dcbm.options.serving import ServiceSettings
from dcbm.reviews.accuracy import ReviewScorer
from dcbm.serve.http.app import create_app
from dcbm.serve.monitoring.collector import Collector, connect_directly
from dcbm.serve.replica.backend import Backend
from dcbm.store.s3 import S3Store
from dcbm.store.workspace import open_workspace

LIST = 2000
MB = 2**20
SMALL_FILE = 10_000  # bytes, which SeaweedFS may keep in its directory


class NobodyLeads(Collector):
    """So that no timer scores reviews, and the benchmark decides when that happens."""

    async def leads(self, replica: str) -> bool:
        return False


def replica(workspace: str) -> None:
    """Prints its URL, and serves until its input ends."""
    backend = Backend(ServiceSettings(workspace=workspace, access_log=False), connect_directly(NobodyLeads()))
    app, store, requests = create_app(backend), backend.store, []
    scorer = ReviewScorer(store, "tiny")
    if isinstance(store, S3Store):
        store._client.meta.events.register("before-send.s3", lambda **_: requests.append(None))
    else:
        for name in ("read", "exists", "starting_with", "files", "size", "_create", "_delete"):
            real = getattr(store, name)
            setattr(store, name, lambda *arguments, real=real: requests.append(None) or real(*arguments))

    @app.post("/score")
    def score() -> list[int]:
        versions = backend.catalog.loaded()
        return [scorer.scores(versions)[1][1], scorer.checks(versions)[1].cases]

    @app.get("/used")
    def used() -> dict[str, float]:
        return {"seconds": time.process_time(), "requests": len(requests)}

    with serving(app) as url:
        print(url, flush=True)
        sys.stdin.read()


class Service:
    def __init__(self, processes: list[subprocess.Popen], reached: int) -> None:
        urls = [process.stdout.readline().strip() for process in processes]
        self._scoring = psutil.Process(processes[0].pid)
        self.replicas = [httpx.Client(base_url=url, timeout=None, trust_env=False) for url in urls]
        self._in_turn = cycle(self.replicas)
        self.readers = [Reader(self.call, name, reached) for name in READERS]
        self.costs: dict[str, Counter[str]] = {}
        self.idle = self.peak = self.held()

    def call(self, method: str, route: str, **options: Any) -> httpx.Response:
        return next(self._in_turn).request(method, f"/v1/models/tiny/{route}", **options).raise_for_status()

    def used(self) -> list[dict[str, float]]:
        return [own.get("/used").json() for own in self.replicas]

    def held(self) -> int:
        """The scoring replica's memory, without the libraries' pages, which the system may take back."""
        memory = self._scoring.memory_info()
        return memory.rss - memory.shared

    def score(self) -> list[int]:
        return self.replicas[0].post("/score").raise_for_status().json()

    def disagreements(self) -> None:
        self.replicas[0].get("/v1/models/tiny/disagreements?reviewer=someone").raise_for_status()

    def measure(self, name: str, work: Callable[[], Any]) -> Any:
        before = self.used()
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(work)
            while not wait([running], timeout=0.05).done:
                self.peak = max(self.peak, self.held())
        self.peak = max(self.peak, self.held())  # quick work ends before the first reading
        result, after = running.result(), self.used()
        cost = self.costs.setdefault(name, Counter())
        cost["times"] += 1
        for key in ("seconds", "requests"):
            cost[key] += sum(own[key] for own in after) - sum(own[key] for own in before)
        return result

    def turn(self, reader: Reader) -> None:
        self.move_bytes = self.measure("a step", reader.step)
        self.judged = self.measure("a save, and scoring", lambda: reader.save() or self.score())


@contextmanager
def running(workspace: str, replicas: int, reached: int) -> Iterator[Service]:
    command = [sys.executable, __file__, workspace, "--replica"]
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        processes = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(replicas)]
        yield Service(processes, reached)


def filled(folder: Path, reviews: int) -> tuple[Path, int]:
    path, note = folder / str(reviews), folder / f"{reviews}.json"
    if not (folder / "base" / "workspace" / "releases").exists():
        release(TinyWorkspace(folder / "base"))
    if not note.exists():
        shutil.rmtree(path, ignore_errors=True)
        shutil.copytree(folder / "base" / "workspace", path)
        note.write_text(json.dumps(fill(open_workspace(path), "tiny", reviews, LIST)))
    return path, json.loads(note.read_text())


def upload(path: Path, server: Path) -> str:
    """Through SeaweedFS's own interface, which takes half as long as S3's over 100,000 small files."""

    @tenacity.retry(stop=tenacity.stop_after_attempt(5), wait=tenacity.wait_fixed(3), reraise=True)  # it starts late
    def send(files: list[Path]) -> None:
        with closing(http.client.HTTPConnection("localhost")) as connection:
            connection.sock = socket.socket(socket.AF_UNIX)
            connection.sock.connect(str(server / "filer.sock"))
            for file in files:
                route, data = f"/buckets/{BUCKET}/{file.relative_to(path.parent)}", file.read_bytes()
                connection.request("PUT", route + "?saveInside=true" * (len(data) < SMALL_FILE), data)
                reply = connection.getresponse()
                said = reply.read()
                if reply.status != 201:
                    raise RuntimeError(f"The server answered {said!r} for {route}.")

    files = [file for file in path.rglob("*") if file.is_file()]
    batches = [files[at : at + 500] for at in range(0, len(files), 500)]
    with ThreadPoolExecutor(4) as pool:
        list(progress("Uploading", pool.map(send, batches), total=len(batches), unit="batch"))
    return f"s3://{BUCKET}/{path.name}"


def show(services: dict[int, Service]) -> None:
    few, many = services.values()
    print(f"| | {' | '.join(f'{size:,} reviews' for size in services)} | Ratio |\n|---|---|---|---|")
    for name in few.costs:
        for key, unit, scale in (("seconds", "ms", 1000), ("requests", "requests", 1)):
            small, large = (scale * own.costs[name][key] / own.costs[name]["times"] for own in (few, many))
            print(f"| {name}, {unit} | {small:,.0f} | {large:,.0f} | {large / small:.2f} |")
    print(f"| a move's reply, bytes | {few.move_bytes} | {many.move_bytes} | |")
    print(f"| images scored, and cases of the sample | {few.judged} | {many.judged} | |")
    for name, key in (("after the saves", "worked"), ("at its peak", "peak")):
        grown = (f"{(getattr(own, key) - own.idle) / MB:.0f}" for own in (few, many))
        print(f"| the scoring replica's growth {name}, MB | {' | '.join(grown)} | |")
    print(f"| when idle, MB | {few.idle / MB:.0f} | {many.idle / MB:.0f} | |")


def main(folder: Path, s3: bool, sizes: list[int], rounds: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        scratch, services = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder))), {}
        if s3:
            os.environ.pop("AWS_PROFILE", None)
            os.environ.update(s3_environment(stack.enter_context(seaweed(scratch))))
        workspaces = {}
        for size in sizes:
            path, reached = filled(folder, size)
            if not s3:
                subprocess.run(["cp", "-al", path, scratch], check=True)
            workspaces[size] = upload(path, scratch) if s3 else str(scratch / path.name), reached
        for size, (workspace, reached) in workspaces.items():
            service = services[size] = stack.enter_context(running(workspace, 2 if s3 else 1, reached))
            for own in service.replicas:
                service.measure("once: a replica's first list", lambda own=own: own.get("/v1/models/tiny/worklists"))
            service.measure("once: the first scoring", service.score)
            service.readers[0].step()  # the first call of a route is slow
            service.readers[0].save()
        for turn in progress("Reviewing", range(rounds * len(READERS)), unit="save"):
            for service in services.values():
                service.turn(service.readers[turn % len(READERS)])
        for service in services.values():
            service.measure("scoring with nothing new", service.score)
            service.worked = service.held()
            service.measure("the page of disagreements", service.disagreements)
        show(services)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder")
    parser.add_argument("--s3", action="store_true")
    parser.add_argument("--sizes", type=int, nargs=2, default=[500, 50_000])
    parser.add_argument("--rounds", type=int, default=10, help="of a step and a save by each reader")
    parser.add_argument("--replica", action="store_true", help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.replica:
        replica(given.folder)
    else:
        main(Path(given.folder).resolve(), given.s3, given.sizes, given.rounds)
