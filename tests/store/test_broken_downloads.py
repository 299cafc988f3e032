"""A server on loopback that hangs up in the middle of a body."""

import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.s3 import s3_environment

from dcbm.errors import StoreError
from dcbm.store.s3 import S3Store
from dcbm.store.workspace import open_workspace


@pytest.fixture
def server(monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.signatures.append(self.headers["Authorization"])
            self.send_response(200)
            self.send_header("Content-Length", "10")
            self.end_headers()
            self.wfile.write(b"01234" if len(server.signatures) <= server.breaks else b"0123456789")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.signatures, server.breaks = [], 0
        for name, value in s3_environment(f"http://127.0.0.1:{server.server_port}").items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(S3Store._download.retry, "sleep", lambda _: None)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def test_a_broken_download_is_tried_again_and_in_the_end_is_the_stores_error(server):
    server.breaks = 2
    assert open_workspace("s3://bucket").read("file") == b"0123456789"
    server.breaks = 99
    with pytest.raises(StoreError, match="the download broke off"):
        open_workspace("s3://bucket").read("file")


def test_aws_region_wins_as_on_awss_command_line(server, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    open_workspace("s3://bucket").read("file")
    assert "/eu-west-3/s3/" in server.signatures[0]
