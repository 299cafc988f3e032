"""Making sure that workers see the same workspace as this process."""

import secrets
from typing import Any

from dcbm.cluster.capacity import running_nodes
from dcbm.errors import DCBMError
from dcbm.store.base import Store

SHARING_ADVICE = (
    "Use a folder that every node mounts at the same path, or an s3:// workspace with keys or a role on every node."
)


def check_shared(store: Store) -> None:
    """Have each node that takes work find a file that was written here, and write one of its own."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    key = f".probe-{secrets.token_hex(8)}"
    store.create(key, b"")
    try:
        answer = ray.remote(num_cpus=0)(_answer)
        asked = [
            answer.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True)).remote(store, key)
            for node, resources in running_nodes().items()
            if resources.cpus
        ]
        for problem in _answers(asked):
            if problem:
                raise DCBMError(f"{problem} {SHARING_ADVICE}")
    finally:
        store.delete(key)


def _answers(asked: list[Any]) -> list[str | None]:
    import ray
    from ray.exceptions import RayError

    try:
        return ray.get(asked)
    except RayError as error:
        raise DCBMError(
            "A node of the cluster cannot run dcbm. Install it, with its dependencies, on every node. "
            f"Ray said: {str(error).strip().splitlines()[-1]}"
        ) from error


def _answer(store: Store, key: str) -> str | None:
    import ray

    problem = workspace_problem(store, key)
    return problem and f"The node {ray.util.get_node_ip_address()} {problem}"


def workspace_problem(store: Store, key: str) -> str | None:
    """`key` is a file that the driver has just written."""
    reply = f"{key}-{secrets.token_hex(4)}"
    try:
        if not store.exists(key):
            return f"cannot see the workspace {store.uri}."
        store.create(reply, b"")
        store.delete(reply)
    except (DCBMError, OSError) as error:
        return f"cannot use the workspace. {error}"
    return None
