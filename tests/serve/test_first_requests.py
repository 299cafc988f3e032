"""`dcbm serve --user-header` itself, just started."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from support.reviewing import resaved
from support.service import ServeProcess, copy_of
from support.tiny import picture

pytestmark = pytest.mark.slow

URL = "/v1/models/tiny"


@pytest.fixture(scope="module")
def service(released, tmp_path_factory):
    path = copy_of(released, tmp_path_factory.mktemp("first"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DCBM_PRECISION", "float32")  # or that check would be the first to read the dataset
        with ServeProcess(path, "--user-header", "X-User") as running:
            yield running


@pytest.fixture
def http(service):
    with httpx.Client(base_url=service.url, timeout=120, trust_env=False) as client:
        yield client


def test_the_first_requests_of_each_kind_work_when_they_come_together(http):
    calls = [("GET", f"{URL}/{route}", None) for route in ("samples", "samples/0", "worklists", "disagreements")]
    for kind in ("PNG", "JPEG", "TIFF", "WEBP"):
        files = {"image": resaved(picture(), kind)}
        calls += [("POST", route, files) for route in (f"{URL}/predict", f"{URL}/readings", "/v1/preview")]
    with ThreadPoolExecutor(len(calls)) as pool:
        sent = [pool.submit(http.request, *call, files=files, headers={"X-User": "A"}) for *call, files in calls]
    assert [(each.result().url.path, each.result().text) for each in sent if each.result().is_error] == []


def test_the_header_names_the_reviewer_and_a_typed_name_does_not(http):
    form = {"data": {"label": "green", "reviewer": "A"}, "files": {"image": picture(seed=9000)}}
    assert http.put(f"{URL}/reviews/typed", **form).status_code == 403
    assert http.put(f"{URL}/reviews/signed", headers={"X-User": "B"}, **form).json()["reviewer"] == "B"
