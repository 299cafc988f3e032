import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from support.s3 import BUCKET, s3_environment

from dcbm.errors import DCBMError, NotFoundError
from dcbm.store.records import Record, append_record, numbered_key, read_record
from dcbm.store.workspace import open_workspace

pytestmark = pytest.mark.slow

KEY = "releases/tiny/1.json"


class Note(Record):
    FORMAT = "dcbm.note"

    text: str


@pytest.fixture
def point_at(monkeypatch):
    def point_at(endpoint):
        monkeypatch.delenv("AWS_PROFILE", raising=False)
        for name, value in s3_environment(endpoint).items():
            monkeypatch.setenv(name, value)

    return point_at


@pytest.fixture
def s3(s3_server, point_at, tmp_path):
    point_at(s3_server)
    return open_workspace(f"s3://{BUCKET}/team/{tmp_path.name}/")


@pytest.mark.parametrize("kind", ["s3", "store"])
def test_a_bucket_behaves_like_a_folder(kind, request):
    store = request.getfixturevalue(kind)
    assert store.is_absent()
    assert store.children("models") == []
    assert store.create("models/a/1.json", b"first")
    assert not store.create("models/a/1.json", b"second")
    assert store.create("models/a/2.deleted", b"")
    assert store.create("models/ab/1.json", b"x")
    assert not store.is_absent()
    assert store.read("models/a/1.json") == b"first"
    assert (store.children(""), store.children("models")) == (["models"], ["a", "ab"])
    assert store.children("models/a") == ["1.json", "2.deleted"]
    assert store.size("models/a/1.json") == 5
    assert (store.exists("models/a/2.deleted"), store.exists("models/a")) == (True, False)
    store.delete("models/a/2.deleted")
    store.delete("models/a/2.deleted")
    for reader in (store.read, store.size):
        with pytest.raises(NotFoundError, match=r"2\.deleted is missing"):
            reader("models/a/2.deleted")
    with pytest.raises(DCBMError, match="nothing shows that dcbm wrote it"):
        store.delete("models/a/1.json")
    with pytest.raises(DCBMError, match="no place in a workspace"):
        store.create("models/a/notes.txt", b"")
    with pytest.raises(DCBMError, match="outside the workspace"):
        store.read("../ready")


def test_racing_writers_each_get_a_number_of_their_own(s3):
    start = threading.Barrier(3)

    def append(text):
        store = open_workspace(s3.uri)
        store.create("releases/warm/1.json", b"")
        start.wait()
        return append_record(store, "erasures", Note(text=text))

    with ThreadPoolExecutor(3) as pool:
        numbers = list(pool.map(append, "abc"))
    assert sorted(numbers) == [1, 2, 3]
    assert [read_record(s3, numbered_key("erasures", number), Note).text for number in numbers] == list("abc")


def test_a_write_whose_reply_was_lost_still_counts_as_ours(s3):
    s3.create("releases/warm/1.json", b"")

    def send_again(attempts, **_):
        return 0 if attempts == 1 else None

    s3._client.meta.events.register_first("needs-retry.s3.PutObject", send_again)
    assert s3.create(KEY, b"mine")
    assert not s3.create(KEY, b"mine")


def test_a_pickled_store_keeps_the_server_but_not_the_keys(s3, monkeypatch):
    s3.create(KEY, b"value")
    pickled = pickle.dumps(s3)
    assert b"test-secret" not in pickled
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, "http://127.0.0.1:9")
    assert pickle.loads(pickled).read(KEY) == b"value"


def test_wrong_settings_name_their_fix(s3, monkeypatch):
    with pytest.raises(DCBMError, match="no bucket 'absent'"):
        open_workspace("s3://absent/x").children("datasets")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(DCBMError, match="Check the keys"):
        open_workspace(s3.uri).create(KEY, b"")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(DCBMError, match="Set AWS_ACCESS_KEY_ID"):
        open_workspace(s3.uri).read(KEY)


@pytest.mark.parametrize("uri", ["s3://", "s3:///folder", "s3://key:secret@bucket/x", Path("s3://bucket/x")])
def test_a_malformed_uri_is_refused_without_repeating_secrets(uri):
    with pytest.raises(DCBMError, match="s3://BUCKET/FOLDER") as refusal:
        open_workspace(uri)
    assert "secret@" not in str(refusal.value)


@contextmanager
def server_that_answers(statuses):
    """Answers each PUT with the next status, and with the last one from then on."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_PUT(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(statuses.pop(0) if len(statuses) > 1 else statuses[0])
            self.send_header("Content-Length", "0")
            self.end_headers()

        def do_HEAD(self):
            self.send_response(200)
            self.send_header("Content-Length", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_server_that_overwrites_is_refused(point_at):
    with server_that_answers([200]) as endpoint:
        point_at(endpoint)
        with pytest.raises(DCBMError, match="ignores conditional writes"):
            open_workspace("s3://bucket").create(KEY, b"value")


def test_a_write_waits_for_a_rival_in_flight(point_at):
    with server_that_answers([412, 409, 409, 200]) as endpoint:
        point_at(endpoint)
        assert open_workspace("s3://bucket").create(KEY, b"value")
