"""Which library a backbone's name or folder belongs to."""

import json
import os
from pathlib import Path
from typing import Any

from dcbm.backbones.from_timm import TimmNetwork
from dcbm.backbones.from_torchvision import TorchvisionNetwork
from dcbm.backbones.from_transformers import TransformersNetwork
from dcbm.backbones.networks import Network, Preprocessing

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

HUB_FAMILIES = (TimmNetwork, TorchvisionNetwork, TransformersNetwork)


def download(name: str, size: int | None) -> tuple[Network, Preprocessing]:
    """`size` replaces the side of the images that it was published for."""
    if Path(name).is_dir() or ("/" in name and not name.startswith("torchvision/")):
        config = _published_config(name)
        if "pretrained_cfg" in config or ("architecture" in config and "model_type" not in config):
            return TimmNetwork.download(name, size, config)
        return TransformersNetwork.download(name, size)
    import timm

    if timm.is_model(name):
        return TimmNetwork.download(name, size, {"architecture": name})
    return TorchvisionNetwork.download(name, size)


def _published_config(name: str) -> dict[str, Any]:
    from huggingface_hub import hf_hub_download

    file = Path(name, "config.json") if Path(name).is_dir() else Path(hf_hub_download(name, "config.json"))
    return json.loads(file.read_bytes())
