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
    if location.lower().startswith("s3://"):
        from dcbm.store.s3 import S3Store  # boto3 is slow to import

        return S3Store(location)
    if location.lower().startswith("s3:/"):  # pathlib drops one of the slashes
        raise DCBMError(f"The workspace {location} lacks a slash. Write s3://BUCKET/FOLDER, as a string, not a Path.")
    if "://" in location:
        raise DCBMError(f"The workspace {location} is neither a folder nor an s3:// URI.")
    return FolderStore(Path(location))
