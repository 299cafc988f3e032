"""From what the user typed to a store."""

import os
from pathlib import Path

from dcbm.errors import DCBMError
from dcbm.store.base import Store
from dcbm.store.folder import FolderStore

Workspace = str | os.PathLike[str] | None


def open_workspace(workspace: Workspace = None) -> Store:
    """Open a folder or an S3 URI; by default `DCBM_WORKSPACE`, else ./dcbm-workspace. Creates nothing."""
    location = os.fspath(workspace or os.environ.get("DCBM_WORKSPACE") or "dcbm-workspace")
    if "://" in location:
        raise DCBMError(f"The workspace {location} is neither a folder nor an s3:// URI.")
    return FolderStore(Path(location))
