"""The `faults` part of benchmarks/serving.py: corrections and memory while a service on loopback gets bad requests."""

import io
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import psutil
from PIL import Image


def measure_faults(url: str, replica: psutil.Process, correction: httpx.Request) -> None:
    junk = b'{"junk":[' + b"[0]," * 4_000_000 + b"0]}"
    Image.new("RGBA", (10_900, 10_900), "green").save(huge := io.BytesIO(), "PNG")
    predict, preview = httpx.URL(f"{url}/predict"), httpx.URL(url).join("/v1/preview")
    with httpx.Client(timeout=120, trust_env=False) as http, ThreadPoolExecutor(3) as pool:

        def post_all(routes: list[httpx.URL], **body: object) -> object:
            return [each.status_code for each in pool.map(lambda route: http.post(route, **body), routes)]

        def slowest_correction(ended: threading.Event) -> float:
            seconds = []
            while not seconds or not ended.wait(0.02):
                began = time.perf_counter()
                http.post(f"{url}/intervene", content=correction.read(), headers=correction.headers).raise_for_status()
                seconds.append(time.perf_counter() - began)
            return max(seconds)

        faults: dict[str, Callable[[], object]] = {
            "16 MB of junk JSON": lambda: post_all(
                [predict] * 2, content=junk, headers={"content-type": "application/json"}
            ),
            "119 million pixels, twice": lambda: post_all([predict, preview], files={"image": huge.getvalue()}),
            "4 large uploads stall": lambda: _stall(predict, count=4, size=63_000_000),
            "700 small ones": lambda: _stall(predict, count=700, size=1000),
        }
        for name, fault in faults.items():
            before, ended = replica.memory_info().rss, threading.Event()
            Path(f"/proc/{replica.pid}/clear_refs").write_text("5")  # starts the peak afresh
            asking = pool.submit(slowest_correction, ended)
            try:
                outcome = fault()
            finally:
                ended.set()
            peak = 1024 * int(Path(f"/proc/{replica.pid}/status").read_text().partition("VmHWM:")[2].split()[0])
            print(f"{name} ({outcome}): slowest correction {asking.result():.2f} s, {(peak - before) / 1e6:+.0f} MB")


def _stall(url: httpx.URL, count: int, size: int) -> str:
    head = f"POST {url.path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: image/png\r\nContent-Length: {size + 1}"
    with ExitStack() as stack:
        for _ in range(count):
            connection = stack.enter_context(socket.create_connection((url.host, url.port), timeout=30))
            connection.sendall(head.encode() + b"\r\n\r\n" + bytes(size))
        time.sleep(4)
    return "held for 4 s"
