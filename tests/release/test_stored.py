import json
import shutil
from pathlib import Path

import pytest
from support.stored import FOLDER, answers

import dcbm
from dcbm.errors import DCBMError


@pytest.fixture(params=sorted(FOLDER.glob("workspace-*.tar.xz")), ids=lambda path: path.name)
def unpacked(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def assert_holds(expected, found, path=""):
    """Later code may add fields, and another processor may round differently."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_holds(value, found[key], f"{path}/{key}")
    elif isinstance(expected, list):
        for index, (value, other) in enumerate(zip(expected, found, strict=True)):
            assert_holds(value, other, f"{path}/{index}")
    else:
        assert found == (pytest.approx(expected, abs=2e-3) if isinstance(expected, float) else expected), path


@pytest.mark.slow
def test_a_released_workspace_gives_its_answers(unpacked):
    assert_holds(json.loads(Path("answers.json").read_text()), answers())


def test_a_newer_format_is_refused(unpacked):
    manifest = Path("dcbm-workspace/models/flowers/1.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(DCBMError, match="Upgrade dcbm"):
        dcbm.load("flowers")
