"""`dcbm doctor`."""

import os

from dcbm.cluster import ray_session
from dcbm.cluster.doctor import Check, check_cluster, check_here
from dcbm.options.base import takes_options
from dcbm.options.models import DoctorOptions
from dcbm.store.workspace import open_workspace


@takes_options
def doctor(*, options: DoctorOptions) -> list[Check]:
    """Check this machine or, with `address`, every running node of a cluster. A check with a `fix` has failed."""
    store = open_workspace(options.workspace)
    if not (options.address or os.environ.get("RAY_ADDRESS")):
        return check_here(store)
    with ray_session(options.address):
        return check_cluster(store)
