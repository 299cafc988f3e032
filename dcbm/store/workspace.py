"""From what the user typed to a store."""

import logging
import os
from pathlib import Path

from dcbm.errors import DCBMError
from dcbm.store.base import Store
from dcbm.store.folder import FolderStore
from dcbm.store.versions import no_workspace

logger = logging.getLogger(__name__)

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


def open_to_list(workspace: Workspace = None) -> Store:
    """The same, with a warning if it is not there, since an empty list would not say so."""
    store = open_workspace(workspace)
    if store.is_absent():
        logger.warning("%s", no_workspace(store))
    return store
