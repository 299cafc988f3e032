import pytest
from support.service import release
from support.tiny import TinyWorkspace


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A workspace that tests only read or copy: tiny@1 is in production, and tiny@2 and other@1 are stored."""
    workspace = TinyWorkspace(tmp_path_factory.mktemp("released"))
    release(workspace, epochs=20)
    workspace.train(seed=1)
    workspace.train(name="other", seed=2)
    return workspace
