"""`dcbm sweep` as a user runs it, on the Ray that it starts."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace

import psutil
import pytest
import yaml
from support.sweeps import small_definition, small_sweep
from support.waiting import eventually

import dcbm
from dcbm.api.upkeep import clean
from dcbm.cli.sweep import show_sweep
from dcbm.cluster import parallel_map, ray_session
from dcbm.errors import DCBMError
from dcbm.tune.driver import run_sweeps
from dcbm.tune.records import read_sweeps, read_trials
from dcbm.tune.sweep import Conclusion, Sweep

pytestmark = pytest.mark.slow


def test_a_killed_sweep_goes_on_is_extended_and_ends_in_production(tiny_with_features, tiny_copy, tmp_path, capsys):
    keys = small_sweep(early_stopping=False, train={"epochs": 40}, resources={"checkpoint_seconds": 0.2})
    (tmp_path / "sweep.yaml").write_text(yaml.safe_dump(keys))
    options = {"config": tmp_path / "sweep.yaml", "backbone": tiny_with_features.backbone, "workspace": tiny_copy.uri}
    command = [sys.executable, "-m", "dcbm", "sweep", "tiny", "--trials=6", "--json"]
    command += [f"--{name}={value}" for name, value in options.items()]

    def finished():
        return [trial for sweep in read_sweeps(tiny_copy) for trial in read_trials(tiny_copy, sweep.id)]

    def interrupted():
        """Unfinished trials that have a checkpoint."""
        saved = {
            int(path.parent.name.partition("-")[0]) for path in tiny_copy.root.glob("sweeps/*/checkpoints/*/*.json")
        }
        return saved - {trial.id for trial in finished()}

    with subprocess.Popen([*command, "--promote"]) as driver:
        try:
            eventually(lambda: driver.poll() is not None or (finished() and max(interrupted(), default=0) > 2))
            family = psutil.Process(driver.pid).children(recursive=True)
            workers = [process for process in family if _alive(process, "Train")]
        finally:
            driver.kill()
    eventually(lambda: not any(map(_alive, workers)))
    kept, unfinished = finished(), interrupted()
    assert 0 < len(kept) < 6

    again = subprocess.run([*command, "--promote"], capture_output=True, text=True)
    assert again.returncode == 0, again.stderr
    assert f"with {len(kept)} finished trials" in again.stderr
    result = json.loads(again.stdout)
    assert (result["model"], result["promoted"]) == ("tiny@1", True)
    assert sorted((trial["id"], trial["state"]) for trial in result["trials"]) == [(n, "complete") for n in range(1, 7)]
    assert all(trial in finished() for trial in kept)
    assert {trial.id for trial in finished() if trial.resumed_from} == unfinished != set()
    assert dcbm.evaluate("tiny", workspace=tiny_copy.uri).label_accuracy > 0.9

    kept = finished()
    assert clean(workspace=tiny_copy.uri).files == 10
    extended = dcbm.sweep("tiny", trials=7, **options)
    assert (extended.sweep, finished()[:6], len(extended.trials)) == (result["sweep"], kept, 7)
    assert len({trial.params["learning_rate"] for trial in extended.trials}) == 7
    show_sweep(extended)
    assert f"Trial {extended.winner} won, and is stored as {extended.model}." in capsys.readouterr().out
    assert workers
    eventually(lambda: not any(map(_alive, family)))  # Ray's agents take a minute to notice


def test_a_worker_that_keeps_dying_ends_in_an_error_and_frees_its_slot(tiny_with_features, store, monkeypatch):
    monkeypatch.setattr("dcbm.tune.executor.dispatcher._RETRIES", 0)
    sweep = Sweep(replace(tiny_with_features.task, store=store), small_definition(trials=1))
    with ray_session(cpus=1):
        with pytest.raises(DCBMError, match=r"could not be finished with seed 0\. Its worker died"):
            run_sweeps([sweep], Conclusion("fatal", lambda run: os._exit(1)))
        assert list(parallel_map(abs, [-1])) == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dataset": "tinny"}, "Did you mean 'tiny'"),
        ({"name": "a/b"}, "cannot be a name"),
        ({"min_recall": {"gren": 0.9}}, "Did you mean 'green'"),
        ({"keep_concepts": "barr"}, "Did you mean 'bar'"),
        ({"config": "absent.yaml"}, "Cannot read absent.yaml"),
        ({"folds": 1}, "selection.folds"),
    ],
)
def test_a_mistake_is_reported_before_ray_starts_and_stores_nothing(tiny_copy, options, message):
    before = set(tiny_copy.root.rglob("*"))
    with pytest.raises(DCBMError, match=message):
        dcbm.sweep(**{"dataset": "tiny", "workspace": tiny_copy.uri, "address": "would be refused"} | options)
    assert set(tiny_copy.root.rglob("*")) == before


def _alive(process, title=""):
    with suppress(psutil.NoSuchProcess):
        running = process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        return running and title in " ".join(process.cmdline())
    return False
