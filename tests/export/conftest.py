import pytest
from support.tiny import TinyWorkspace


@pytest.fixture(scope="package")
def workspace(tmp_path_factory):
    return TinyWorkspace(tmp_path_factory.mktemp("export"))
