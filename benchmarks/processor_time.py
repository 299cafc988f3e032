"""Running one arm of a benchmark in a process of its own, and timing it with all the processes that it starts."""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import Any

import psutil


def measured(*arguments: str) -> dict[str, Any]:
    """Run this script again with those further arguments. Gives its last line, as JSON, with the times that it took.

    Ray's workers are killed, and so are in nobody's account of their children. They are sampled while they run.
    """
    began, used = time.monotonic(), {}
    with tempfile.TemporaryFile("w+") as output:
        with psutil.Popen([sys.executable, *sys.argv, *arguments], stdout=output) as arm:
            while arm.poll() is None:
                with suppress(psutil.Error):
                    for process in [arm, *arm.children(recursive=True)]:
                        with suppress(psutil.Error):
                            used[process.pid] = sum(process.cpu_times()[:2])
                time.sleep(0.25)
        if arm.returncode:
            raise subprocess.CalledProcessError(arm.returncode, arm.args)
        output.seek(0)
        result = json.loads(output.readlines()[-1])
    return result | {"seconds": time.monotonic() - began, "processor_seconds": sum(used.values())}
