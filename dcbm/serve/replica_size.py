"""How large replicas are, and how many, where the operator did not say."""

import math

from dcbm.cluster.capacity import Resources, cluster_has_gpu, has_autoscaler, require, running_nodes, slots
from dcbm.errors import DCBMError
from dcbm.options.serving import ServiceSettings

_MAX_THREADS = 4  # beyond this, another replica is the better use of cores
_MAX_REPLICAS = 8


def sized(settings: ServiceSettings) -> ServiceSettings:
    gpus = float(cluster_has_gpu()) if settings.gpus is None else settings.gpus
    cores = [node.cpus for node in running_nodes().values() if node.cpus and node.gpus >= gpus] or [_MAX_THREADS]
    share = max(1, int(min(_MAX_THREADS, max(cores), sum(cores) / settings.min_replicas)))
    threads = settings.threads or (math.ceil(settings.cpus) if settings.cpus else share)
    fitting = _MAX_REPLICAS if has_autoscaler() else slots(Resources(settings.cpus or threads, gpus))
    most = settings.max_replicas or max(settings.min_replicas, min(_MAX_REPLICAS, fitting))
    cpus = settings.cpus
    if cpus is None:
        # One core stays unreserved, or a sweep on the same Ray would wait for ever.
        cpus = threads if has_autoscaler() else min(threads, math.floor(100 * max(0, sum(cores) - 1) / most) / 100)
    if cpus or gpus:
        _check_room(Resources(cpus, gpus), settings.min_replicas)
    return settings.model_copy(update={"cpus": cpus, "gpus": gpus, "threads": threads, "max_replicas": most})


def _check_room(need: Resources, replicas: int) -> None:
    require(need, "Each replica")
    if slots(need) < replicas and not has_autoscaler():
        raise DCBMError(
            f"The cluster has room for {slots(need)} replicas of {need}, not {replicas}. "
            "Ask for fewer, or give each a smaller share with --cpus or --gpus."
        )
