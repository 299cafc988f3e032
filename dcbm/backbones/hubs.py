"""Networks from timm, torchvision and Hugging Face, behind one interface."""

import json
import os
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import safetensors.torch
import torch
from torch import Tensor, nn

from dcbm.data.scans import AS_STORED, Rendering

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_CLASS_TOKEN_LAYERS = 4


@dataclass(frozen=True)
class Preprocessing:
    """The whole image is stretched to `size`, so that nothing at its edge is lost, unless `resize` is set."""

    size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    resize: int | None = None  # scale the shorter side to this, then crop the centre
    rendering: Rendering = AS_STORED  # the dataset's, by which files are decoded


class HubNetwork(nn.Module, ABC):
    """Maps normalised images [rows, 3, size, size] to features. `config` and `export()` are enough to rebuild it."""

    family: ClassVar[str]

    def __init__(self, network: Any, config: dict[str, Any]) -> None:
        super().__init__()
        self.network = network
        self.config = config

    @classmethod
    @abstractmethod
    def download(cls, name: str) -> tuple["HubNetwork", Preprocessing]: ...

    @classmethod
    @abstractmethod
    def rebuild(cls, config: dict[str, Any], weights: bytes) -> "HubNetwork": ...

    def export(self) -> bytes:
        return safetensors.torch.save(
            {key: value.cpu().contiguous() for key, value in self.network.state_dict().items()}
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)


class TimmNetwork(HubNetwork):
    family = "timm"

    @classmethod
    def download(cls, name: str) -> tuple[HubNetwork, Preprocessing]:
        import timm

        source = f"local-dir:{name}" if Path(name).is_dir() else f"hf-hub:{name}" if "/" in name else name
        network: Any = timm.create_model(source, pretrained=True, num_classes=0)
        card = network.pretrained_cfg
        preprocessing = Preprocessing(card["input_size"][-1], tuple(card["mean"]), tuple(card["std"]))
        return cls(network, {"architecture": f"{card['architecture']}.{card.get('tag') or ''}"}), preprocessing

    @classmethod
    def rebuild(cls, config: dict[str, Any], weights: bytes) -> HubNetwork:
        import timm

        network = timm.create_model(config["architecture"].rstrip("."), num_classes=0)
        network.load_state_dict(safetensors.torch.load(weights))
        return cls(network, config)


class TorchvisionNetwork(HubNetwork):
    family = "torchvision"

    @classmethod
    def download(cls, name: str) -> tuple[HubNetwork, Preprocessing]:
        from torchvision import models

        config: dict[str, Any] = {"name": name.removeprefix("torchvision/")}
        weights = models.get_model_weights(config["name"]).DEFAULT
        network = cls._behead(models.get_model(config["name"], weights=weights))
        if hasattr(network, "transform_input"):
            config |= {"transform_input": network.transform_input, "init_weights": False}
        preset = weights.transforms()
        preprocessing = Preprocessing(preset.crop_size[0], tuple(preset.mean), tuple(preset.std), preset.resize_size[0])
        return cls(network, config), preprocessing

    @classmethod
    def rebuild(cls, config: dict[str, Any], weights: bytes) -> HubNetwork:
        from torchvision import models

        network = cls._behead(models.get_model(**config))
        network.load_state_dict(safetensors.torch.load(weights))
        return cls(network, config)

    @staticmethod
    def _behead(network: Any) -> Any:
        for auxiliary in ("AuxLogits", "aux1", "aux2"):
            if hasattr(network, auxiliary):
                setattr(network, auxiliary, None)
                network.aux_logits = False
        layers = [name for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
        network.set_submodule(layers[-1], nn.Identity())
        return network


class TransformersNetwork(HubNetwork):
    """Goes through the library's own file format, which stays readable when it renames its layers."""

    family = "transformers"

    @classmethod
    def download(cls, name: str) -> tuple[HubNetwork, Preprocessing]:
        library = quiet_transformers()
        config = library.AutoConfig.from_pretrained(name)
        config = getattr(config, "vision_config", config)
        processor = library.AutoImageProcessor.from_pretrained(name)
        network = library.AutoModel.from_pretrained(name, config=config, dtype=torch.float32)
        sizes = dict(processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size)
        size = sizes.get("height") or sizes["shortest_edge"]
        settings = json.loads(network.config.to_json_string())
        settings.pop("transformers_version", None)
        return cls(network, settings), Preprocessing(size, tuple(processor.image_mean), tuple(processor.image_std))

    @classmethod
    def rebuild(cls, config: dict[str, Any], weights: bytes) -> HubNetwork:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "config.json").write_text(json.dumps(config))
            Path(folder, "model.safetensors").write_bytes(weights)
            return cls(quiet_transformers().AutoModel.from_pretrained(folder, dtype=torch.float32), config)

    def export(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.network.save_pretrained(folder)
            return Path(folder, "model.safetensors").read_bytes()

    def forward(self, images: Tensor) -> Tensor:
        network = self.network
        if not (hasattr(network, "layernorm") and hasattr(getattr(network, "embeddings", None), "cls_token")):
            return network(pixel_values=images).pooler_output.flatten(1)
        # DINOv2's own recipe for linear probes: the last class tokens, and the mean of the last patch tokens.
        outputs = network(pixel_values=images, output_hidden_states=True)
        tokens = [network.layernorm(layer[:, 0]) for layer in outputs.hidden_states[1:][-_CLASS_TOKEN_LAYERS:]]
        patches = outputs.last_hidden_state[:, 1 + getattr(network.config, "num_register_tokens", 0) :]
        return torch.cat([*tokens, patches.mean(1)], 1)


FAMILIES = {kind.family: kind for kind in (TimmNetwork, TorchvisionNetwork, TransformersNetwork)}


def family_of(name: str) -> type[HubNetwork]:
    if Path(name).is_dir():
        is_timm = "pretrained_cfg" in json.loads(Path(name, "config.json").read_bytes())
        return TimmNetwork if is_timm else TransformersNetwork
    if "/" in name:
        return FAMILIES.get(name.partition("/")[0], TransformersNetwork)
    import timm

    return TimmNetwork if timm.is_model(name) else TorchvisionNetwork


def quiet_transformers() -> Any:
    import transformers

    # It would report the classifier and text layers that we leave out on purpose.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
