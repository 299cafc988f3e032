import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

from dcbm.store.workspace import open_workspace

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

os.environ.pop("DCBM_WORKSPACE", None)
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the models are tiny, and Ray's workers need the other cores
os.environ["DCBM_PRECISION"] = "float32"  # or a service's answers would change when its check of half precision ends
# A background job ignores Ctrl-C and passes that on, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# A service finds its free ports some seconds before it binds them, so two services must not start at the same moment.
STARTS_A_SERVICE = ("test_live.py", "test_bad_days.py", "test_reviews_live.py", "test_run.py", "test_manual.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under xdist, a file's tests stay together and in order, since they share fixtures."""
    for item in items:
        group = "services" if item.path.name in STARTS_A_SERVICE else f"{item.path.parent.name}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture
def store(tmp_path):
    return open_workspace(tmp_path / "workspace")


@pytest.fixture(scope="session")
def shared_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real datasets in ../shared/data are absent")
    return folder


@pytest.fixture(scope="session")
def reported(tmp_path_factory):
    from support.tiny import TinyWorkspace  # loads torch, which must come after OMP_NUM_THREADS is set

    return TinyWorkspace(tmp_path_factory.mktemp("reports"))
