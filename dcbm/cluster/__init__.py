"""Starting or joining Ray, and a parallel map. Importing this package does not import Ray."""

from dcbm.cluster.capacity import Resources, cluster_has_gpu, require
from dcbm.cluster.environment import prefer_fast_serving
from dcbm.cluster.parallel import parallel_map
from dcbm.cluster.session import ray_session

__all__ = ["Resources", "cluster_has_gpu", "parallel_map", "prefer_fast_serving", "ray_session", "require"]
