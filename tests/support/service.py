"""A running service: the real command in a process of its own, or the same application without Ray."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import uvicorn
from prometheus_client.parser import text_string_to_metric_families
from support.waiting import eventually

import dcbm
from dcbm.models.bundles import read_manifest
from dcbm.models.registry import promote_version
from dcbm.options.serving import ServiceSettings
from dcbm.serve.http.app import create_app
from dcbm.serve.replica.backend import Backend
from dcbm.store.workspace import open_workspace


def release(workspace, name="tiny", **options):
    """Train a model in a TinyWorkspace and put it in production. Returns its version."""
    model = workspace.train(name=name, **options)
    dcbm.promote(model, force=True, workspace=workspace.path)
    return int(model.partition("@")[2])


def application(workspace, **settings):
    """One replica's ASGI application, with its backend at `.state.backend`. `workspace` is a path."""
    return create_app(Backend(ServiceSettings(workspace=str(workspace), **settings)))


@contextmanager
def serving(app):
    """Yields the URL of an ASGI application that runs on a thread."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=5))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            eventually(lambda: server.started, every=0.01)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def local_service(workspace, **settings):
    """A context manager that yields the URL of one replica, without Ray."""
    return serving(application(workspace, **settings))


class ServeProcess:
    """`dcbm serve` on a free port. Entering it waits until it answers; `.summary` is what it printed."""

    def __init__(self, workspace, *arguments, token=None, wrapper=()):
        self.token = token
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self._command = [sys.executable, "-m", "dcbm", "serve", "--json", "--port", "0", "--workspace", str(workspace)]
        self._command = list(map(str, [*wrapper, *self._command, *arguments]))

    def __enter__(self):
        self._folder = tempfile.TemporaryDirectory()
        out, self._err = (Path(self._folder.name, name) for name in ("out", "err"))
        with out.open("w") as stdout, self._err.open("w") as stderr:
            self.process = subprocess.Popen(
                self._command,
                stdout=stdout,
                stderr=stderr,
                env=os.environ | {"DCBM_TOKEN": self.token or ""},
                process_group=0,
            )
        try:
            eventually(lambda: self.process.poll() is not None or out.read_text().endswith("}\n"), 400)
            assert self.process.poll() is None, self.log()
        except BaseException:
            self.__exit__()
            raise
        self.summary = json.loads(out.read_text())
        self.url = self.summary["url"]
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGTERM)
        try:
            self.process.wait(180)
        finally:
            self.process.kill()
            self._folder.cleanup()

    def log(self):
        return self._err.read_text()

    def processes(self, title=""):
        """Those that it started, whose command line holds `title`."""
        found = []
        for child in psutil.Process(self.process.pid).children(recursive=True):
            with suppress(psutil.Error):
                if title in " ".join(child.cmdline()):
                    found.append(child)
        return found


def total(text, metric, /, **labels):
    """The sum of the samples of `metric` that have these labels, in what /metrics answered."""
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name == metric and labels.items() <= sample.labels.items())


def copy_of(workspace, folder):
    """The path of a copy of a TinyWorkspace, to promote in or to damage."""
    return Path(shutil.copytree(workspace.path, Path(folder, "workspace")))


def force_release(path, name, version):
    """Promote with no check at all, as if the files had been damaged afterwards."""
    promote_version(open_workspace(path), name, version, lambda _: [])


def weights_file(path, name, version):
    return Path(path, read_manifest(open_workspace(path), name, version).weights)


def damage(file):
    """Returns what the file held."""
    data = file.read_bytes()
    file.unlink()
    file.write_bytes(data[:-1])
    return data
