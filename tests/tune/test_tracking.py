"""A real MLflow server on loopback, and TensorBoard's own reader."""

import os
import socket
import subprocess
import sys
from collections import deque

import httpx
import pytest
from support.command import dcbm_command
from support.sweeps import small_definition, steps
from support.tiny import QUICK, TinyWorkspace
from support.waiting import eventually
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import dcbm
from dcbm.training.tasks import prepare_task
from dcbm.training.tracking import Trackers
from dcbm.tune.results import storing_model
from dcbm.tune.sweep import Sweep
from dcbm.tune.tracking import tracked

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return TinyWorkspace(tmp_path_factory.mktemp("tracking"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlflow")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "uvicorn", "mlflow.server.fastapi_app:app", "--host=127.0.0.1", f"--port={port}"]
    settings = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "_MLFLOW_SERVER_FILE_STORE": f"sqlite:///{folder}/mlflow.db",
        "_MLFLOW_SERVER_ARTIFACT_ROOT": str(folder),
    }
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, env=os.environ | settings, stdout=log, stderr=log)
    try:
        eventually(lambda: process.poll() is not None or is_up(port))
        assert process.poll() is None, (folder / "log").read_text()
        yield f"http://127.0.0.1:{port}"
    finally:
        process.kill()
        process.wait()


def is_up(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def runs_in(server, experiment):
    with httpx.Client(base_url=f"{server}/api/2.0/mlflow", trust_env=False, timeout=60) as api:
        found = api.get("/experiments/get-by-name", params={"experiment_name": experiment}).json()["experiment"]
        runs = api.post("/runs/search", json={"experiment_ids": [found["experiment_id"]]}).json()["runs"]
        for run in runs:
            run |= {kind: {one["key"]: one["value"] for one in items} for kind, items in run["data"].items()}
            asked = {"run_id": run["info"]["run_id"], "metric_key": "label_loss"}
            run["steps"] = [one["step"] for one in api.get("/metrics/get-history", params=asked).json()["metrics"]]
    return sorted(runs, key=lambda run: run["info"]["run_name"])


def test_trials_that_ended_while_the_tracker_hung_are_sent_later_and_only_once(server, workspace, monkeypatch, caplog):
    def run_sweep(address, trials):
        sweep = Sweep(task, small_definition(trials=trials))
        with Trackers(mlflow=address).open("swept") as track, tracked(sweep, track):
            deque(steps(sweep, storing_model(sweep, "swept")))
        return sweep

    task = prepare_task(workspace.store, "tiny", workspace.backbone)
    with socket.create_server(("127.0.0.1", 0)) as deaf, monkeypatch.context() as patched:
        patched.setattr("dcbm.training.tracking.PATIENCE_SECONDS", 0.5)
        assert len(run_sweep(f"http://127.0.0.1:{deaf.getsockname()[1]}", 2).standings) == 2
    assert "did not reach MLflow: it does not answer" in caplog.text
    run_sweep(server, 3)
    sweep = run_sweep(server, 3)
    parent, *runs = runs_in(server, "swept")
    assert (parent["tags"]["dcbm.model"], parent["info"]["status"]) == (sweep.conclusions[0], "FINISHED")
    for run, (_, trial) in zip(runs, sorted(sweep.ledger.trials.items()), strict=True):
        assert run["tags"]["mlflow.parentRunId"] == parent["info"]["run_id"]
        assert (run["tags"]["dcbm.state"], run["params"]["learning_rate"]) == (
            trial.state,
            str(trial.params["learning_rate"]),
        )
        assert run["metrics"]["label_loss"] == pytest.approx(trial.scores["label_loss"])
        assert run["steps"] == [rung.epoch for rung in trial.history]


def test_training_logs_each_epoch_to_both_and_gives_the_same_model(server, workspace, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_DISABLE_TELEMETRY", raising=False)
    settings = [f"--setting={name}={value}" for name, value in QUICK.items()]
    flags = "--name", "logged", "--backbone", workspace.backbone, "--workspace", workspace.path, "--json"
    model = dcbm_command("train", "tiny", *settings, *flags, "--mlflow", server, "--tensorboard", tmp_path).json[
        "model"
    ]
    (run,) = runs_in(server, "logged")
    assert (run["steps"], run["tags"]["dcbm.model"]) == (list(range(1, 9)), model)
    (folder,) = tmp_path.glob("logged/*")
    losses = EventAccumulator(str(folder)).Reload().Scalars("label_loss")
    assert (len(losses), losses[-1].value) == (8, pytest.approx(run["metrics"]["label_loss"]))
    assert sys.modules["mlflow"].environment_variables.MLFLOW_DISABLE_TELEMETRY.get() is True
    weights = [
        dcbm.load(each, workspace=workspace.path).bundle.manifest.weights[-70:] for each in (model, workspace.train())
    ]
    assert weights[0] == weights[1]
