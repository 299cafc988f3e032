import os
import stat
from contextlib import contextmanager

import pytest
from support.tiny import store_dataset

import dcbm
from dcbm.store.workspace import open_workspace


@contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


def made_in(workspace, mask):
    with umask(mask):
        store_dataset(open_workspace(workspace), rows=8)
        dcbm.clean(workspace=workspace)
    return list(workspace.rglob("*"))


def rights(paths):
    return {oct(stat.S_IMODE(path.stat().st_mode) & 0o777) for path in paths}


@pytest.mark.parametrize(
    ("parent", "mask", "expected"),
    [
        (0o755, 0o022, {"0o700", "0o600"}),
        (0o1777, 0o000, {"0o770", "0o660"}),
        (0o1777, 0o022, {"0o700", "0o600"}),
        (0o755, 0o002, {"0o770", "0o660"}),
        (0o2775, 0o022, {"0o770", "0o660"}),
        (0o770, 0o022, {"0o770", "0o660"}),
        (0o2750, 0o022, {"0o750", "0o640"}),
        (0o2770, 0o077, {"0o700", "0o600"}),
    ],
)
def test_a_new_workspace_is_closed_to_all_but_a_team(tmp_path, parent, mask, expected):
    tmp_path.chmod(parent)
    workspace = tmp_path / "workspace"
    assert rights([workspace, *made_in(workspace, mask)]) == expected


def test_an_empty_folder_is_closed_and_a_project_folder_is_left_as_it_is(tmp_path):
    empty, project = tmp_path / "empty", tmp_path / "project"
    for folder in (empty, project):
        folder.mkdir()
        folder.chmod(0o755)
    (project / "notes.txt").touch(0o600)
    assert rights(made_in(empty, 0o022)) == rights(made_in(project, 0o022)) == {"0o700", "0o600"}
    assert (rights([empty]), rights([project])) == ({"0o750"}, {"0o755"})


@pytest.mark.parametrize("mode", [0o770, 0o2770])
def test_a_teams_files_belong_to_its_group(tmp_path, mode):
    groups = {4242} if os.geteuid() == 0 else set(os.getgroups()) - {os.getegid()}
    if not groups:
        pytest.skip("needs a second group")
    os.chown(tmp_path, -1, team := min(groups))
    tmp_path.chmod(mode)
    assert {path.stat().st_gid for path in made_in(tmp_path / "workspace", 0o022)} == {team}
