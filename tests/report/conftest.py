import pytest
from support.tiny import TinyWorkspace


@pytest.fixture(scope="session")
def reported(tmp_path_factory):
    return TinyWorkspace(tmp_path_factory.mktemp("reports"))
