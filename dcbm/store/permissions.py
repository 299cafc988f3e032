"""Who may open what is made in a workspace's folder: its owner, a team's group where there is one, and nobody else."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO


def make_folder(folder: Path) -> None:
    """Its parent exists."""
    with suppress(FileExistsError):
        folder.mkdir(0o770)
        _settle(folder, stat.S_IRWXG)


def new_file(path: Path) -> BinaryIO:
    file = open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o660))  # noqa: SIM115
    _settle(path, stat.S_IRGRP | stat.S_IWGRP)
    return file


def close_if_empty(folder: Path) -> None:
    """For one that the user has made to hold the workspace. It may be another's, as a mounted volume is."""
    with suppress(OSError):
        if not any(folder.iterdir()):
            folder.chmod(stat.S_IMODE(folder.stat().st_mode) & ~stat.S_IRWXO)


def _settle(path: Path, group_rights: int) -> None:
    """The usual umask lets the group read, but on many systems every user is in that group."""
    with suppress(OSError):  # some file systems have no modes, and the user may not be in the folder's group
        made, folder = path.stat(), path.parent.stat()
        mode = stat.S_IMODE(made.st_mode)
        if mode & stat.S_IRWXG and _is_a_teams(folder.st_mode):
            if made.st_gid != folder.st_gid:
                os.chown(path, -1, folder.st_gid)
            mode = mode & ~stat.S_IRWXG | folder.st_mode & group_rights
        elif not mode & stat.S_IWGRP:
            mode &= ~stat.S_IRWXG
        if mode != stat.S_IMODE(made.st_mode):
            path.chmod(mode)


def _is_a_teams(mode: int) -> bool:
    """Setgid, or writable by its group but not, as /tmp is, by all."""
    return bool(mode & stat.S_ISGID or (mode & stat.S_IWGRP and not mode & stat.S_IWOTH))
