"""`dcbm doctor`."""

import os

from dcbm.cluster import ray_session
from dcbm.cluster.doctor import Check, check_cluster, check_here
from dcbm.store.workspace import Workspace, open_workspace


def doctor(*, address: str | None = None, workspace: Workspace = None) -> list[Check]:
    """Check this machine or, with `address`, every running node of a cluster. A check with a `fix` has failed."""
    store = open_workspace(workspace)
    if not (address or os.environ.get("RAY_ADDRESS")):
        return check_here(store)
    with ray_session(address):
        return check_cluster(store)
