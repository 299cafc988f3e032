"""When each step of a dcbm command ends, and the most memory that all its processes hold together.

python benchmarks/end_to_end.py demo --exit
"""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress

import psutil

SHOWN = ("Imported", "Starting", "Trial ", "Label accuracy", "Concept accuracy", "The hardest", "GET ", "Error")


def memory_of(process: psutil.Process) -> int:
    """Proportional set sizes, so that what processes share counts once."""
    total = 0
    with suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with suppress(psutil.Error):
                total += each.memory_full_info().pss
    return total


def main() -> None:
    start = time.perf_counter()
    process = psutil.Popen(
        [sys.executable, "-m", "dcbm", *sys.argv[1:]],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"PYTHONUNBUFFERED": "1"},
    )

    def report_steps() -> None:
        for line in process.stdout:
            if line.lstrip().startswith(SHOWN):
                print(f"{time.perf_counter() - start:6.1f} s  {line.strip()}", flush=True)

    reader = threading.Thread(target=report_steps)
    reader.start()
    peak = 0
    while reader.is_alive():
        peak = max(peak, memory_of(process))
        reader.join(2)
    print(f"{time.perf_counter() - start:6.1f} s  Exit code {process.wait()}, at most {peak / 1e9:.1f} GB")


if __name__ == "__main__":
    main()
