import errno
import json
import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from dcbm.errors import DamagedError, DCBMError, NotFoundError
from dcbm.store.blobs import put_blob, read_blob
from dcbm.store.records import Record, append_record, read_record, write_record
from dcbm.store.versions import VersionIndex, parse_reference


class Note(Record):
    FORMAT = "dcbm.note"

    text: str


def test_racing_writers_each_get_their_own_number(store):
    with ThreadPoolExecutor(8) as pool:
        numbers = list(pool.map(lambda n: append_record(store, "erasures", Note(text=str(n))), range(24)))
    assert sorted(numbers) == list(range(1, 25))
    assert [read_record(store, f"erasures/{number}.json", Note).text for number in numbers] == list(map(str, range(24)))
    assert len(list((store.root / "erasures").iterdir())) == 24


@pytest.mark.parametrize("code", [errno.EEXIST, errno.EIO])
def test_a_link_that_succeeds_and_reports_an_error_writes_a_record_once(store, monkeypatch, code):
    link, errors = os.link, [OSError(code, os.strerror(code))]

    def as_on_nfs(draft, path):
        link(draft, path)
        if errors and path.suffix == ".json":
            raise errors.pop()

    monkeypatch.setattr(os, "link", as_on_nfs)
    assert append_record(store, "erasures", Note(text="once")) == 1
    assert not write_record(store, "erasures/1.json", Note(text="twice"))
    assert (store.children("erasures"), errors) == (["1.json"], [])


@pytest.mark.parametrize(
    "damage", [lambda text: text.replace("é", "e"), lambda text: text[:30], lambda text: "[]", lambda text: ""]
)
def test_a_damaged_record_is_refused(store, damage):
    write_record(store, "erasures/1.json", Note(text="é"))
    path = store.root / "erasures/1.json"
    path.write_text(damage(path.read_text()))
    with pytest.raises(DamagedError, match=r"1\.json .* is damaged"):
        read_record(store, "erasures/1.json", Note)


def test_a_newer_format_asks_for_an_upgrade(store):
    store.create(
        "erasures/1.json", json.dumps({"format": "dcbm.note", "format_version": 2, "layout": "unknown"}).encode()
    )
    with pytest.raises(DCBMError, match=r"format version 2.*Upgrade dcbm"):
        read_record(store, "erasures/1.json", Note)


def test_a_damaged_blob_is_refused_and_storing_it_again_mends_it(store):
    key = put_blob(store, "backbones", b"weights", ".safetensors")
    (store.root / key).write_bytes(b"weighs")
    with pytest.raises(DamagedError, match="checksum"):
        read_blob(store, key)
    assert read_blob(store, put_blob(store, "backbones", b"weights", ".safetensors")) == b"weights"


@pytest.mark.parametrize("reference", ["../up", "a/b", "", ".hidden", "a@", "a@one", "a@-1", "a\n", "x" * 101])
def test_a_name_cannot_escape_the_workspace(reference):
    with pytest.raises(DCBMError):
        parse_reference(reference)


def test_a_missing_version_lists_the_others(store):
    index = VersionIndex(store, "model")
    with pytest.raises(NotFoundError, match="There is no workspace"):
        index.find("blood", None)
    for _ in range(10):
        append_record(store, index.folder("blood"), Note(text=""))
    assert index.find("blood", None) == 10
    with pytest.raises(NotFoundError, match="Did you mean 'blood'"):
        index.find("blod", None)
    with pytest.raises(NotFoundError, match="blood@1, blood@2"):
        index.find("blood", 0)
