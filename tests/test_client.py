"""What the client retries, against a scripted transport. tests/serve has it against the real service."""

import subprocess
import sys
import time

import httpx
import pytest

import dcbm
from dcbm.client import ServiceError
from dcbm.errors import DCBMError, NotFoundError, StaleStateError

LISTING = httpx.Response(200, json=[{"name": "a", "version": 1}, {"name": "b", "version": 2}])


def problem(status, **headers):
    return httpx.Response(status, json={"status": status, "detail": "The cause."}, headers=headers)


@pytest.fixture
def scripted(monkeypatch):
    pauses, requests = [], []
    monkeypatch.setattr(time, "sleep", pauses.append)

    def client(*replies, **options):
        def reply(_transport, request):
            requests.append(request)
            if isinstance(scripted := replies[len(requests) - 1], Exception):
                raise scripted
            return scripted

        monkeypatch.setattr(httpx.HTTPTransport, "handle_request", reply)
        return dcbm.Client(**options), requests, pauses

    return client


def test_passing_faults_are_retried_and_retry_after_is_heeded(scripted):
    faults = httpx.ConnectError("refused"), httpx.Response(500, text="Internal"), problem(503, **{"retry-after": "7"})
    client, requests, pauses = scripted(*faults, LISTING, token="secret")
    assert [model.version for model in client.models()] == [1, 2]
    assert pauses[0] < 1 < 7 <= pauses[2]
    assert {request.headers["authorization"] for request in requests} == {"Bearer secret"}


@pytest.mark.parametrize(
    ("status", "kind"),
    [(401, DCBMError), (404, NotFoundError), (409, StaleStateError), (422, DCBMError), (500, DCBMError)],
)
def test_a_lasting_refusal_is_raised_at_once(scripted, status, kind):
    client, requests, _ = scripted(problem(status, **{"x-request-id": "r1"}), LISTING)
    with pytest.raises(kind, match="The cause") as raised:
        client.models()
    assert (raised.value.status, raised.value.request_id, len(requests)) == (status, "r1", 1)


def test_it_gives_up_in_time(scripted):
    client, _, _ = scripted(httpx.ConnectError("refused"), retry_for=0)
    with pytest.raises(ServiceError, match="Is `dcbm serve` running"):
        client.models()


def test_it_asks_which_of_several_models(scripted):
    with pytest.raises(DCBMError, match="serves a, b"):
        scripted(LISTING)[0].predict(b"")


def test_it_loads_neither_torch_nor_ray():
    code = "import sys, dcbm; dcbm.Client; sys.exit(bool({'torch', 'ray'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
