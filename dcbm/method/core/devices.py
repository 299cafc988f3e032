"""Where to compute, and with which random numbers."""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from dcbm.errors import DCBMError

DEVICE_VARIABLE = "DCBM_DEVICE"

_LEAST_DRIVERS = {"12": 525, "13": 580}  # by CUDA's major version

_reserved: torch.device | None = None


def best_device() -> torch.device:
    if _reserved is not None:
        return _reserved
    return _checked_gpu() if torch.cuda.is_available() and not keeps_to_cpu() else torch.device("cpu")


@cache
def _checked_gpu() -> torch.device:
    if problem := gpu_problem():
        raise DCBMError(
            f"torch cannot use the GPU of {platform.node()}. {problem} "
            f"To work without it, set {DEVICE_VARIABLE}=cpu there. `dcbm doctor` checks every node."
        )
    # cuDNN's attention builds a plan for each new batch size, which would stall a service.
    torch.backends.cuda.enable_cudnn_sdp(False)
    return torch.device("cuda", torch.cuda.current_device())


def keeps_to_cpu() -> bool:
    wanted = os.environ.get(DEVICE_VARIABLE, "").strip().lower()
    if wanted not in ("", "cpu"):
        raise DCBMError(
            f"{DEVICE_VARIABLE} is {wanted!r}. Set it to cpu, or leave it out to use a GPU if there is one."
        )
    return bool(wanted)


def use_reserved(gpus: float) -> torch.device:
    """Bind a worker to what was reserved for it: Ray shows every GPU to one that has none."""
    global _reserved
    _reserved = _checked_gpu() if gpus and not keeps_to_cpu() else torch.device("cpu")
    return _reserved


def gpu_problem(index: int | None = None) -> str | None:
    """Why that GPU does not compute, with the fix."""
    if torch.version.cuda is None and torch.version.hip is None:
        return f"This torch ({torch.__version__}) is built for the CPU. Install a build for CUDA."
    try:
        ones = torch.ones(8, 8, device="cuda" if index is None else f"cuda:{index}")
        return None if (ones @ ones).sum().item() == 512 else "It gives wrong sums. Replace the node."
    except (RuntimeError, AssertionError) as error:
        if "no kernel image" in str(error):
            major, minor = torch.cuda.get_device_capability(index)
            return (
                f"This torch ({torch.__version__}) has code for {', '.join(torch.cuda.get_arch_list())}, and none for "
                f"this GPU's sm_{major}{minor}. Install a build of torch for another CUDA version that lists it."
            )
        driver = _LEAST_DRIVERS.get((torch.version.cuda or "").partition(".")[0])
        needs = f"an NVIDIA driver of version {driver} or later" if driver else "a driver that fits it"
        cause = str(error).strip().partition("\n")[0][:300]
        return f"It says: {cause.rstrip('.')}. This torch needs {needs}, with its libraries on the library path."


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "the CPU"


def on_device(tensor: Tensor, device: torch.device) -> Tensor:
    """From the CPU, without waiting for the device's earlier work."""
    return tensor.to(device, non_blocking=True)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware computes in bfloat16; emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def half_precision(device: torch.device) -> torch.dtype | None:
    """The 16-bit type that the hardware computes in, if any."""
    return torch.bfloat16 if has_bfloat16(device) else torch.float16 if device.type == "cuda" else None


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """Fix the random numbers inside the block, and leave the caller's as they were."""
    gpus = [device] if device is not None and device.type == "cuda" else []
    with torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed)  # torch.manual_seed would also seed GPUs that are not restored
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield
