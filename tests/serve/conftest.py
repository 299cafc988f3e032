import pytest
from support.service import release
from support.tiny import TinyWorkspace, store_traits


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """A workspace that tests only read or copy: tiny@1 is in production, and tiny@2, other@1 and other@2 are stored.

    So is traits@1, with the default head, a threshold for "sweet green" and an error level.
    """
    workspace = TinyWorkspace(tmp_path_factory.mktemp("released"))
    release(workspace, epochs=20)
    workspace.train(seed=1)
    workspace.train(name="other", seed=2)
    workspace.train(name="other", epochs=1)
    store_traits(workspace.store, workspace.dataset)
    workspace.train_default("traits", min_recall={"sweet green": 0.9}, error_level=0.1)
    return workspace
