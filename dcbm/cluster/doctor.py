"""Looking each node over for what would stop dcbm there."""

import platform
import resource
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from dcbm.cluster.storage import SHARING_ADVICE, probe_file, workspace_problem
from dcbm.errors import DCBMError
from dcbm.store.base import Store

_LIBRARIES = ("torch", "ray", "timm", "transformers", "pydantic", "numpy", "pyarrow", "pillow")
_MIN_OPEN_FILES = 16_384
_SECONDS_TO_ANSWER = 180


@dataclass(frozen=True)
class Check:
    node: str
    name: str
    found: str
    fix: str | None = None  # None if all is well


def check_here(store: Store) -> list[Check]:
    """Without Ray. A workspace that does not exist yet is not made."""
    node = platform.node()
    try:
        if store.is_absent():
            return [*_check_machine(node, _versions(), 0), Check(node, "workspace", f"{store.uri} is new")]
        with probe_file(store) as key:
            return _check_node(node, store, key, _versions(), 0)
    except DCBMError as error:
        return [*_check_machine(node, _versions(), 0), Check(node, "workspace", store.uri, str(error))]


def check_cluster(store: Store) -> list[Check]:
    """Inside a `ray_session`. It reserves nothing, so busy nodes answer too."""
    import ray
    from ray.exceptions import RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, max_calls=1)(_check_node)
    asked, checks = {}, []
    with probe_file(store) as key:
        for node in (node for node in ray.nodes() if node["Alive"]):
            name, gpus = f"{node['NodeManagerAddress']} ({node['NodeID'][:6]})", int(node["Resources"].get("GPU", 0))
            there = task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False))
            asked[name] = there.remote(name, store, key, _versions(), gpus)
        for name, answer in asked.items():
            try:
                checks += ray.get(answer, timeout=_SECONDS_TO_ANSWER)
            except RayError as error:
                cause = (str(error).strip().splitlines() or ["no answer"])[-1][:300]
                checks.append(Check(name, "versions", cause, "Install dcbm's dependencies there, as on this node."))
    return checks


def _check_node(node: str, store: Store, key: str, versions: dict[str, str], promised_gpus: int) -> list[Check]:
    problem = workspace_problem(store, key)
    found = f"It {problem}" if problem else f"reads and writes {store.uri}"
    return [*_check_machine(node, versions, promised_gpus), Check(node, "workspace", found, problem and SHARING_ADVICE)]


def _check_machine(node: str, wanted: dict[str, str], promised_gpus: int) -> list[Check]:
    own = _versions()
    differing = " ".join(f"{name}=={number}" for name, number in wanted.items() if own.get(name) != number)
    listed = ", ".join(f"{name} {number}" for name, number in own.items())
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    too_few = 0 <= files < _MIN_OPEN_FILES
    return [
        Check(node, "versions", listed, f"Use the same as here: {differing}" if differing else None),
        *_check_gpus(node, promised_gpus),
        Check(
            node,
            "open files",
            f"up to {files:,}" if files >= 0 else "unlimited",
            "Allow 65536 before Ray starts: `ulimit -n 65536`, or Docker's --ulimit." if too_few else None,
        ),
    ]


def _check_gpus(node: str, promised: int) -> list[Check]:
    import torch

    from dcbm.method.core.devices import device_name, gpu_problem
    from dcbm.method.rehearsal import training_problem

    count = max(promised, torch.cuda.device_count(), Path("/dev/nvidia0").exists())
    checks = []
    for index in range(count):
        device = torch.device("cuda", index)
        if problem := gpu_problem(index) or training_problem(device):
            checks.append(Check(node, f"GPU {index}", "does not work", problem))
        else:
            checks.append(Check(node, f"GPU {index}", f"{device_name(device)} trains a model"))
    return checks or [Check(node, "GPU", "none, so work runs on the CPU")]


def _versions() -> dict[str, str]:
    found = {"python": ".".join(platform.python_version_tuple()[:2])}
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            found[name] = version(name).partition("+")[0]  # a head may have torch's build for the CPU
    return found
