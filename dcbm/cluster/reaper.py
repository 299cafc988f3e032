"""A small process that outlives a killed dcbm, and clears up the Ray that it started and its temporary folders."""

import json
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO

import psutil

_MARK_VARIABLE = "DCBM_RAY_SESSION"
_SECONDS_TO_DIE = 10

_pipes: list[IO[str]] = []


@contextmanager
def reaper() -> Iterator[dict[str, str]]:
    """Yields variables. If this process dies inside the block, so does every process that inherited them."""
    mark = secrets.token_hex(16)
    # In a session of its own, so that a signal to the whole group spares it.
    with subprocess.Popen(
        [sys.executable, "-P", __file__, mark],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        text=True,
        start_new_session=True,
    ) as process:
        assert process.stdin
        _pipes.append(process.stdin)
        try:
            yield {_MARK_VARIABLE: mark, "SPT_NOENV": "1"}  # or Ray's process titles would overwrite the mark
        finally:
            _pipes.pop()
            process.kill()


@contextmanager
def temporary_folder(parent: str | None = None) -> Iterator[str]:
    """It goes at the end of the block or, inside `reaper`, when this process is killed."""
    with tempfile.TemporaryDirectory(prefix="dcbm-", dir=parent, ignore_cleanup_errors=True) as folder:
        if _pipes:
            print(json.dumps(folder), file=_pipes[-1], flush=True)
        yield folder


def _marked(mark: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(_MARK_VARIABLE) == mark:
                found.append(process)
    return found


def _reap(mark: str) -> None:
    folders = [json.loads(line) for line in sys.stdin]  # until the process at the other end has gone
    deadline = time.monotonic() + _SECONDS_TO_DIE
    while (left := _marked(mark)) and time.monotonic() < deadline:
        for process in left:
            with suppress(psutil.Error):
                process.kill()
        time.sleep(0.1)
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _reap(sys.argv[1])
