"""The builtin `map`, spread over the cluster. Lower layers take it as an argument and never see Ray."""

import secrets
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from importlib import import_module
from itertools import islice
from typing import Any, TypeVar

from dcbm.cluster.capacity import SECONDS_BETWEEN_COUNTS, Resources, Watch, require
from dcbm.errors import DCBMError

Item = TypeVar("Item")
Result = TypeVar("Result")

_RETRIES = 3
_TASKS_PER_SLOT = 4


def parallel_map(
    function: Callable[[Item], Result], items: Iterable[Item], *, cpus: float = 1, gpus: float = 0
) -> Iterator[Result]:
    """Yield `function(item)` in the order of `items`, inside a `ray_session`.

    `function` travels to each node once and is unpickled once per worker, so bind large arguments to it with
    `functools.partial`. Items are read only a little ahead. One whose worker or node dies is tried again; an
    exception is raised here as it was there. Items already sent then run on until the session ends: `ray.cancel` on
    a task that was only just submitted can abort this process.
    """
    import ray

    need = Resources(cpus, gpus)
    require(need, "Each task")
    options: dict[str, Any] = {"num_cpus": cpus, "num_gpus": gpus}
    if gpus:
        # A process stays bound to the first GPU that it used, so these workers must serve no other call.
        options["runtime_env"] = {"env_vars": {"DCBM_MAP": secrets.token_hex(8)}}
    task = _remote_call().options(**options)
    shared = [ray.put(function)]  # inside a list, Ray passes the reference and not the value
    submitted = (task.remote(shared, need, item) for item in items)
    running: deque[Any] = deque()
    watch = Watch(need)
    while True:
        # Waiting tasks keep every slot busy, and tell an autoscaler to add nodes.
        running.extend(islice(submitted, max(0, _TASKS_PER_SLOT * watch.slots() - len(running))))
        if not running:
            return
        if ray.wait([running[0]], timeout=SECONDS_BETWEEN_COUNTS)[0]:
            watch.progressed()
            yield _result(running.popleft())


def _result(reference: Any) -> Any:
    import ray
    from ray.exceptions import NodeDiedError, OutOfMemoryError, RayTaskError, WorkerCrashedError

    try:
        return ray.get(reference)
    except RayTaskError as error:
        if isinstance(error.cause, DCBMError):
            raise error.cause from None
        raise error.cause from error
    except (NodeDiedError, OutOfMemoryError, WorkerCrashedError) as error:
        raise DCBMError(
            "A Ray worker died again and again on the same piece of work, most likely for lack of memory. "
            f"Use a smaller backbone or larger nodes. Ray said: {str(error).splitlines()[0]}"
        ) from error


@cache
def _remote_call() -> Any:
    import ray

    return ray.remote(max_retries=_RETRIES, max_calls=0)(_call)


def _call(shared: list[Any], need: Resources, item: Any) -> Any:
    try:
        function = _unpickled(shared[0])
        if torch := sys.modules.get("torch"):  # work that does not need it should not wait for it to load
            torch.set_num_threads(max(1, int(need.cpus)))  # Ray's launcher leaves OMP_NUM_THREADS at 1
            import_module("dcbm.method.core.devices").use_reserved(need.gpus)
        return function(item)
    finally:
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            torch.cuda.empty_cache()  # the worker outlives its lease on the GPU


@lru_cache(maxsize=1)
def _unpickled(reference: Any) -> Any:
    import ray

    return ray.get(reference)
