import os
import signal
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings
from pillow_heif import register_heif_opener
from support.s3 import needs_seaweed, seaweed

from dcbm.common.processes import collect_garbage_rarely
from dcbm.store.workspace import open_workspace

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")

os.environ.pop("DCBM_WORKSPACE", None)
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the models are tiny, and Ray's workers need the other cores
os.environ["DCBM_PRECISION"] = "float32"  # or a service's answers would change when its check of half precision ends
# A background job ignores Ctrl-C and passes that on, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)
collect_garbage_rarely()
register_heif_opener()  # some tests write HEIC files

# A service finds its free ports some seconds before it binds them, so two services must not start at the same moment.
STARTS_A_SERVICE = ("test_live.py", "test_bad_days.py", "test_reviews_live.py", "test_run.py")

_files_with_ray, _running_ray = set(), ExitStack()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Under xdist, the tests that share something costly run in one worker, and a file's tests stay in order.

    The longest groups start first, so that the workers end together, on quick files.
    """
    _files_with_ray.update(item.path for item in items if "shared_ray" in item.fixturenames)
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item.path)))
    slow = [item for item in items if item.get_closest_marker("slow")]
    queue = list(dict.fromkeys(["services", "ray", *(_group(item.path) for item in slow + items)]))
    items.sort(key=lambda item: queue.index(_group(item.path)))


def _group(file):
    if file.name in STARTS_A_SERVICE:
        return "services"
    if file in _files_with_ray:
        return "ray"
    return "page" if file.parent.name == "page" else f"{file.parent.name}-{file.stem}"


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(nextitem):
    try:
        return (yield)
    finally:
        if nextitem is None or nextitem.path not in _files_with_ray:
            _running_ray.close()


@pytest.fixture(scope="module")
def shared_ray():
    """A Ray with two cores, in this process. It runs on into the next file only if that uses it too."""
    from dcbm.cluster import ray_session

    _running_ray.enter_context(ray_session(cpus=2))


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The endpoint of one SeaweedFS for all tests. `support.s3.bucket` gives each a workspace of its own there."""
    needs_seaweed()
    with seaweed(tmp_path_factory.mktemp("seaweed")) as endpoint:
        yield endpoint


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


@pytest.fixture(scope="session")
def moles(tmp_path_factory):
    """A model with inputs. Tests only read its workspace, or copy it."""
    from support.moles import Moles

    return Moles(tmp_path_factory.mktemp("moles"))
