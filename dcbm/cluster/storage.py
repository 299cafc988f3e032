"""Making sure that workers see the same workspace as this process."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from dcbm.cluster.capacity import running_nodes
from dcbm.errors import DCBMError
from dcbm.store.base import Store

SHARING_ADVICE = (
    "Use a folder that every node mounts at the same path, or an s3:// workspace with keys or a role on every node."
)


@contextmanager
def probe_file(store: Store) -> Iterator[str]:
    """The key of a file that is in the workspace for the length of the block, for other nodes to find."""
    key = f".probe-{secrets.token_hex(8)}"
    store.create(key, b"")
    try:
        yield key
    finally:
        store.delete(key)


def check_shared(store: Store) -> None:
    """Have each node that takes work find a file that was written here, and write one of its own."""
    import ray
    from ray.exceptions import RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    answer = ray.remote(num_cpus=0)(_answer)
    with probe_file(store) as key:
        asked = [
            answer.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=True)).remote(store, key)
            for node, resources in running_nodes().items()
            if resources.cpus
        ]
        try:
            problems = [problem for problem in ray.get(asked) if problem]
        except RayError as error:
            raise DCBMError(
                "A node of the cluster cannot run dcbm. Install it, with its dependencies, on every node. "
                f"Ray said: {str(error).strip().splitlines()[-1]}"
            ) from error
    if problems:
        raise DCBMError(f"{problems[0]} {SHARING_ADVICE}")


def _answer(store: Store, key: str) -> str | None:
    import ray

    problem = workspace_problem(store, key)
    return problem and f"The node {ray.util.get_node_ip_address()} {problem}"


def workspace_problem(store: Store, key: str) -> str | None:
    """`key` is the driver's `probe_file`."""
    reply = f"{key}-{secrets.token_hex(4)}"
    try:
        if not store.exists(key):
            return f"cannot see the workspace {store.uri}."
        store.create(reply, b"")
        store.delete(reply)
    except (DCBMError, OSError) as error:
        return f"cannot use the workspace. {error}"
    return None
