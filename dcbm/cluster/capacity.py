"""What the cluster has, or can grow to. Ray waits for ever on a request that no node can meet, so we ask first."""

import logging
import math
import time
from dataclasses import dataclass

from dcbm.cluster.ray_private import cluster_status, free_resources
from dcbm.errors import DCBMError

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_COUNTS = 5
_SECONDS_OF_SILENCE = 60
_SECONDS_TO_RELEASE = 4
_MINUTES_BETWEEN_REMINDERS = 5
_MAX_CPUS_PER_GPU = 8
_MINUTES_FOR_A_NODE = 30
_MINUTES_WITHOUT_NODES = 10


@dataclass(frozen=True)
class Resources:
    cpus: float = 1
    gpus: float = 0

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU and {self.gpus:g} GPU"

    def as_bundle(self) -> dict[str, float]:
        return {name: amount for name, amount in (("CPU", self.cpus), ("GPU", self.gpus)) if amount}

    def fitting(self, need: "Resources") -> int:
        """How many of `need` fit into this node. A share of a GPU cannot span two."""
        counts = [self.cpus / need.cpus] if need.cpus else []
        if need.gpus:
            counts.append(self.gpus * math.floor(1 / need.gpus + 1e-6) if need.gpus < 1 else self.gpus / need.gpus)
        return math.floor(min(counts) + 1e-6)


def running_nodes() -> dict[str, Resources]:
    """The nodes that are up, by id."""
    import ray

    return {
        node["NodeID"]: Resources(node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0))
        for node in ray.nodes()
        if node["Alive"]
    }


def slots(need: Resources) -> int:
    """How many of `need` the nodes that are up could run at once."""
    return sum(node.fitting(need) for node in running_nodes().values())


def cluster_has_gpu() -> bool:
    """Whether a node has a GPU. An autoscaler is asked to start one first."""
    return any(node.gpus for node in running_nodes().values()) or _grow(Resources(cpus=1, gpus=1))


def require(need: Resources, purpose: str) -> None:
    """Return once some node is large enough for `need`, or raise if none ever will be."""
    if not slots(need) and not _grow(need):
        sizes = "; ".join(sorted({str(node) for node in running_nodes().values()}))
        raise DCBMError(
            f"{purpose} needs {need}, and the cluster neither has nor can start a node that large. "
            f"Its nodes have {sizes}. Ask for less, or add a larger node."
        )


class Watch:
    """Counts slots during long work. Raises if the nodes that could do it are gone, and nothing brings them back.

    Make it before asking for anything: it also says so if other work holds all that this needs.
    """

    def __init__(self, need: Resources) -> None:
        self._need = need
        self._slots = 0
        self._counted = -math.inf
        self._last_seen = time.monotonic()
        self._reminder = math.inf
        if not _has_room(need):
            self._tell_of_waiting()

    def progressed(self) -> None:
        self._reminder = math.inf

    def _tell_of_waiting(self) -> None:
        self._reminder = time.monotonic() + 60 * _MINUTES_BETWEEN_REMINDERS
        if has_autoscaler():
            logger.info("No node has %s free. Waiting for other work to end, or for the autoscaler.", self._need)
        else:
            logger.warning(
                "Waiting, because other work holds the cluster and no node has %s free. If that is a service, it will "
                "not let go: stop it, start it with a smaller --gpus or --cpus, or add a node.",
                self._need,
            )

    def slots(self) -> int:
        """At least 1."""
        now = time.monotonic()
        if now > self._reminder:
            self._tell_of_waiting()
        if now > self._counted + SECONDS_BETWEEN_COUNTS:
            self._slots, self._counted = slots(self._need), now
            if self._slots or has_autoscaler():
                self._last_seen = now
            elif now > self._last_seen + 60 * _MINUTES_WITHOUT_NODES:
                raise DCBMError(
                    f"For {_MINUTES_WITHOUT_NODES} minutes the cluster has had no node with {self._need}. "
                    "Bring one back and run the same command again: finished work is kept."
                )
        return max(1, self._slots)


def _has_room(need: Resources) -> bool:
    """What our own last step gave back takes a moment to show."""
    deadline = time.monotonic() + _SECONDS_TO_RELEASE
    while True:
        free = free_resources()
        if any(all(own.get(name, 0) + 1e-6 >= amount for name, amount in need.as_bundle().items()) for own in free):
            return True
        if time.monotonic() > deadline:
            return False
        time.sleep(0.2)


def cpus_per_gpu() -> int:
    """For decoding images."""
    shares = [int(node.cpus / node.gpus) for node in running_nodes().values() if node.gpus]
    return max(1, min([*shares, _MAX_CPUS_PER_GPU])) if shares else 1


def has_autoscaler() -> bool:
    return any(node.ray_node_type_name for node in cluster_status().cluster_resource_state.node_states)


def _grow(need: Resources) -> bool:
    """An autoscaler does not publish its node types, but it does rule on each waiting task."""
    import ray

    if not has_autoscaler():
        return False
    logger.info("Waiting for the autoscaler to start a node with %s.", need)
    demand = ray.remote(num_cpus=need.cpus, num_gpus=need.gpus)(lambda: None).remote()
    deadline = time.monotonic() + 60 * _MINUTES_FOR_A_NODE
    first_heard: dict[int, float] = {}
    try:
        while not slots(need):
            state = cluster_status().autoscaling_state
            if any(
                dict(request.resources_bundle) == need.as_bundle() for request in state.infeasible_resource_requests
            ):
                return False
            heard = first_heard.setdefault(state.last_seen_cluster_resource_state_version, time.monotonic())
            if time.monotonic() > heard + _SECONDS_OF_SILENCE:  # KubeRay names node types even without an autoscaler
                return False
            if time.monotonic() > deadline:
                raise DCBMError(
                    f"The autoscaler started no node with {need} in {_MINUTES_FOR_A_NODE} minutes. "
                    "`ray status` on the head says why."
                )
            time.sleep(0.5)
        return True
    finally:
        if not slots(need):  # cancelling a task just as it starts can abort this process
            ray.cancel(demand)
