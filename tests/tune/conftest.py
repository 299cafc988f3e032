import shutil

import pytest
from support.tiny import TinyWorkspace

from dcbm.store.workspace import open_workspace
from dcbm.training.tasks import prepare_task


@pytest.fixture(scope="session")
def tiny_with_features(tmp_path_factory):
    tiny = TinyWorkspace(tmp_path_factory.mktemp("sweeps"))
    tiny.task = prepare_task(tiny.store, "tiny", tiny.backbone)
    return tiny


@pytest.fixture
def tiny_copy(tiny_with_features, tmp_path):
    """A workspace of the test's own, with the dataset `tiny` and its features."""
    return open_workspace(shutil.copytree(tiny_with_features.path, tmp_path / "workspace"))
