import shutil

import pytest
from support.s3 import bucket
from support.tiny import TinyWorkspace

import dcbm
from dcbm.store.workspace import open_workspace


@pytest.fixture(scope="package")
def trained(tmp_path_factory):
    """tiny@1, in production, is cross-fitted and has a gap. tiny@2 is fine-tuned."""
    workspace = TinyWorkspace(tmp_path_factory.mktemp("upkeep"))
    dcbm.promote(workspace.train_default(keep_concepts="colour,dot", hidden_dim=0), workspace=workspace.path)
    workspace.train(finetune=1, epochs=1)
    return workspace


@pytest.fixture
def store(trained, tmp_path):
    return open_workspace(shutil.copytree(trained.path, tmp_path / "workspace"))


@pytest.fixture(params=["folder", pytest.param("s3", marks=pytest.mark.slow)])
def anywhere(request, store):
    if request.param == "folder":
        yield store
        return
    with bucket(request.getfixturevalue("s3_server")) as uri:
        remote = open_workspace(uri)
        for file in store.files():
            remote.create(file.key, store.read(file.key))
        yield remote
