import json
import shutil
from pathlib import Path

import pytest
from support.stored import FOLDER, answers, fine_tune, sweep_betas, sweep_on_timm

import dcbm
from dcbm.errors import DCBMError
from dcbm.store.workspace import open_workspace
from dcbm.training.run import TrainingRun
from dcbm.tune.records import read_result, read_trials

FIRST = FOLDER / "workspace-0.1.tar.xz"
WITH_UNFINISHED_WORK = sorted(set(FOLDER.glob("workspace-*.tar.xz")) - {FIRST, FOLDER / "workspace-0.2-marks.tar.xz"})


@pytest.fixture(params=sorted(FOLDER.glob("workspace-*.tar.xz")), ids=lambda path: path.name)
def unpacked(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return request.param


def as_it_was_called(archive, decoupler):
    """Release 0.1's calls named a decoupler, which selects its head. Later ones have the default head."""
    return {"head": "logits", "decoupler": decoupler} if archive.name.startswith("workspace-0.1") else {}


def assert_holds(expected, found, path=""):
    """Later code may add fields, and another processor may round differently."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(value, found[key], f"{path}/{key}")
    elif isinstance(expected, list):
        for index, (value, other) in enumerate(zip(expected, found, strict=True)):
            assert_holds(value, other, f"{path}/{index}")
    else:
        assert found == (pytest.approx(expected, abs=2e-3) if isinstance(expected, float) else expected), path


@pytest.mark.slow
def test_a_released_workspace_gives_its_answers(unpacked):
    expected, found = json.loads(Path("answers.json").read_text()), answers()
    found["report"] = [section for section in found["report"] if section in expected["report"]]  # it may gain some
    assert_holds(expected, found)


@pytest.mark.slow
@pytest.mark.parametrize("unpacked", [FIRST], indirect=True, ids=lambda path: path.name)
def test_a_finished_sweep_is_found_again(unpacked, monkeypatch):
    manifest = dcbm.load("flowers@1").bundle.manifest
    monkeypatch.setattr("dcbm.training.tasks.backbone_for", lambda *_: manifest.backbone)  # its folder was not kept
    monkeypatch.setattr("dcbm.tune.executor.dispatcher.tune", None)  # so that training anything fails
    result = sweep_betas(decoupler="least-squares", promote=True)
    assert (result.sweep, result.model, len(result.trials)) == (manifest.sweep, "flowers@1", 2)


@pytest.mark.slow
@pytest.mark.parametrize("unpacked", WITH_UNFINISHED_WORK, indirect=True, ids=lambda path: path.name)
def test_an_interrupted_sweep_goes_on_without_training_finished_trials(unpacked):
    store, sweep = open_workspace(None), dcbm.load("flowers").bundle.manifest.sweep
    finished = read_trials(store, sweep)
    # A finished trial that ran again would leave a checkpoint.
    winner = read_result(store, sweep).winner
    loser = Path(store.uri, f"sweeps/{sweep}/checkpoints/{3 - winner}-seed0")
    shutil.rmtree(loser)
    assert sweep_on_timm(trials=4, **as_it_was_called(unpacked, "least-squares")).sweep == sweep
    *kept, resumed, added = read_trials(store, sweep)
    assert kept == finished
    assert (resumed.state, resumed.resumed_from, added.state, added.resumed_from) == ("complete", [1], "complete", [])
    assert not loser.exists()


@pytest.mark.parametrize("unpacked", WITH_UNFINISHED_WORK, indirect=True, ids=lambda path: path.name)
def test_an_interrupted_fine_tuning_goes_on(unpacked, monkeypatch):
    advance, epochs = TrainingRun.advance, []
    monkeypatch.setattr(TrainingRun, "advance", lambda run, epoch: (epochs.append(epoch), advance(run, epoch)))
    assert fine_tune(**as_it_was_called(unpacked, "none")).model == "tuned@1"
    assert epochs == list(range(2, 11))
    assert not list(Path("dcbm-workspace").glob("checkpoints/**/*.safetensors"))


def test_a_newer_format_is_refused(unpacked):
    manifest = Path("dcbm-workspace/models/flowers/1.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(DCBMError, match="Upgrade dcbm"):
        dcbm.load("flowers@1")
