"""How long a newcomer waits, in several checkouts, taken in turns.

    python benchmarks/starting.py WORKSPACE MODEL IMAGE CHECKOUT... [--install]

Every checkout must be able to read the workspace. The first is the yardstick. With --install, `make demo` is also timed
up to its last command, in a copy of each, and that copy's environment is then the one that runs.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def install(checkout: Path) -> None:
    steps = subprocess.check_output(["make", "--dry-run", "--no-print-directory", "demo"], cwd=checkout, text=True)
    for step in steps.splitlines()[:-1]:
        subprocess.run(step, shell=True, cwd=checkout, check=True, stdout=subprocess.DEVNULL)


def until_first_line(checkout: Path, python: str | Path, *arguments: str) -> float:
    started = time.perf_counter()
    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "env": os.environ | {"PYTHONPATH": str(checkout)}}
    with subprocess.Popen([python, "-m", "dcbm", *arguments, "--json"], cwd=checkout, **quiet) as process:
        if not process.stdout.readline():
            sys.exit(f"dcbm {arguments[0]} failed in {checkout}.")
        if arguments[0] == "serve":
            seconds = time.perf_counter() - started
            process.terminate()
        process.communicate()
    return seconds if arguments[0] == "serve" else time.perf_counter() - started


def show(title: str, seconds: list[float]) -> None:
    print(f"{title:24}", *(f"{each:7.1f} s ({each / seconds[0]:.2f})" for each in seconds), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("workspace", "model", "image"):
        parser.add_argument(name)
    parser.add_argument("checkouts", nargs="+", type=lambda path: Path(path).resolve())
    parser.add_argument("--install", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # as the Makefile does
    where = "--workspace", str(Path(given.workspace).resolve())
    commands = ("predict", given.model, str(Path(given.image).resolve())), ("serve", given.model, "--port", "0")
    with tempfile.TemporaryDirectory() as folder:
        places = [(checkout, sys.executable) for checkout in given.checkouts]
        if given.install:
            copies = [Path(folder, str(number)) for number in range(len(places))]
            for checkout, copy in zip(given.checkouts, copies, strict=True):
                shutil.copytree(checkout, copy, ignore=shutil.ignore_patterns(".*", "build", "dcbm-workspace"))
            show("install", [timed(partial(install, copy)) for copy in copies])
            places = [(copy, copy / ".venv/bin/python") for copy in copies]
        for command in commands:
            runs = [[until_first_line(*place, *command, *where) for place in places] for _ in range(1 + given.repeats)]
            show(f"{command[0]}, the first time", runs[0])
            show(command[0], [median(each) for each in zip(*runs[1:], strict=True)])


if __name__ == "__main__":
    main()
