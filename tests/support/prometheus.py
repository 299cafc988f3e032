"""A real Prometheus, with the project's configuration and rules, scraping one service."""

import json
import re
import shutil
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import yaml
from support.waiting import eventually

from dcbm.serve.network import free_port

CLUSTER = Path(__file__).resolve().parents[2] / "cluster"

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="needs prometheus and promtool, as from: apt-get install prometheus",
)


def panel_queries(*names):
    """(title, PromQL) for every panel of these dashboards."""
    dashboards = (json.loads((CLUSTER / f"grafana/dashboards/{name}.json").read_text()) for name in names)
    return [
        (panel["title"], target["expr"])
        for board in dashboards
        for panel in board["panels"]
        for target in panel["targets"]
    ]


@contextmanager
def prometheus(folder, service_url, token, job="dcbm"):
    """Yields a function from PromQL to its results. Only the target and the intervals differ from what is shipped."""
    shutil.copytree(CLUSTER / "prometheus", folder, dirs_exist_ok=True)
    file = Path(folder, "prometheus.yml")
    config = yaml.safe_load(re.sub(r"# (authorization:)", r"\1", file.read_text()))
    config["global"] = {"scrape_interval": "1s", "evaluation_interval": "1s"}
    config["scrape_configs"] = [each for each in config["scrape_configs"] if each["job_name"] == job]
    config["scrape_configs"][0]["static_configs"][0]["targets"] = [service_url.removeprefix("http://")]
    file.write_text(yaml.safe_dump(config))
    Path(folder, "token").write_text(token)
    address = f"127.0.0.1:{free_port('127.0.0.1', 0)}"
    flags = f"--config.file={file}", f"--storage.tsdb.path={folder}/data", f"--web.listen-address={address}"

    def query(expression):
        response = httpx.get(
            f"http://{address}/api/v1/query", params={"query": expression}, timeout=60, trust_env=False
        )
        return response.raise_for_status().json()["data"]["result"]

    def has_scraped():
        assert process.poll() is None, "Prometheus ended"
        with suppress(httpx.HTTPError):
            return query("up == 1")

    with subprocess.Popen(["prometheus", *flags, "--log.level=error"]) as process:
        try:
            eventually(has_scraped)
            yield query
        finally:
            process.kill()
