"""Features that stay on disk."""

import pickle
import tempfile

import numpy as np
import pytest
from support.s3 import bucket
from support.tiny import TinyWorkspace

import dcbm
from dcbm.backbones import feature_files
from dcbm.backbones.feature_files import FeatureFiles
from dcbm.backbones.features import feature_source
from dcbm.store.workspace import open_workspace
from dcbm.training.tasks import prepare_task


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    return TinyWorkspace(tmp_path_factory.mktemp("streamed"))


@pytest.mark.parametrize("place", ["folder", pytest.param("s3", marks=pytest.mark.slow)])
def test_any_rows_are_read_as_they_are_in_memory(request, place, workspace, tmp_path, monkeypatch):
    def check(store):
        order = np.random.default_rng(0).integers(240, size=500)
        images = [task.dataset.images[row] for row in order]
        source = pickle.loads(pickle.dumps(feature_source(store, task.backbone, images)))
        assert (type(source), len(source.shards)) == (FeatureFiles, 4)
        assert np.array_equal(source[np.arange(500)[::-3]], task.features[order[::-3]])
        assert source[order[:0]].shape == (0, task.backbone.width)

    task = prepare_task(workspace.store, "tiny", workspace.backbone)
    monkeypatch.setenv("DCBM_FEATURES_IN_MEMORY_MB", "0")
    if place == "folder":
        check(workspace.store)
        return
    with bucket(request.getfixturevalue("s3_server")) as uri:
        remote = open_workspace(uri)
        for file in workspace.store.files("features"):
            remote.create(file.key, workspace.store.read(file.key))
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
        feature_files._copies.cache_clear()
        check(remote)
        assert len(list(tmp_path.glob("dcbm-features-*/shards/**/*.safetensors"))) == 4


@pytest.mark.parametrize("settings", [{}, {"head": "logits", "decoupler": "none"}], ids=["values", "logits"])
def test_a_model_trains_and_is_scored_alike_without_reading_a_whole_split(settings, workspace, monkeypatch):
    def loss():
        model = workspace.train_default(cross_fit=0, epochs=3, **settings)
        return dcbm.evaluate(model, workspace=workspace.path).label_loss

    for name in (
        "method.core.scaling._MAX_ROWS",
        "method.core.familiarity._MAX_REMEMBERED",
        "method.core.familiarity._MAX_JUDGED",
        "models.summary._MAX_TYPICAL_ROWS",
        "method.core.visibility._MAX_ROWS",
        "method.paper.family._MAX_ROWS",
    ):
        monkeypatch.setattr(f"dcbm.{name}", 40)
    in_memory, read, sizes = loss(), FeatureFiles.__getitem__, []
    monkeypatch.setenv("DCBM_FEATURES_IN_MEMORY_MB", "0")
    for name in ("streamed._MAX_READ_ROWS", "streamed.ROWS_AT_ONCE", "batches.ROWS_AT_ONCE"):
        monkeypatch.setattr(f"dcbm.method.core.{name}", 50)
    monkeypatch.setattr(FeatureFiles, "__getitem__", lambda own, rows: sizes.append(len(rows)) or read(own, rows))
    assert loss() == pytest.approx(in_memory, abs=1e-3)
    assert 0 < max(sizes) <= 50
