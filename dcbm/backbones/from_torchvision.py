"""torchvision's classifiers, without their last layer."""

from typing import Any

import safetensors.torch
from torch import nn

from dcbm.backbones.networks import Network, Preprocessing, UnfitBackboneError


class TorchvisionNetwork(Network):
    family = "torchvision"

    @classmethod
    def download(cls, name: str, size: int | None) -> tuple[Network, Preprocessing]:
        from torchvision import models

        config: dict[str, Any] = {"name": name.removeprefix("torchvision/")}
        weights = models.get_model_weights(config["name"]).DEFAULT
        network = cls._behead(models.get_model(config["name"], weights=weights))
        if hasattr(network, "transform_input"):
            config |= {"transform_input": network.transform_input, "init_weights": False}
        preset = weights.transforms()
        size = size or preset.crop_size[0]
        resize = round(size * preset.resize_size[0] / preset.crop_size[0])
        return cls(network, config), Preprocessing(size, tuple(preset.mean), tuple(preset.std), resize)

    @classmethod
    def rebuild(cls, config: dict[str, Any], weights: bytes) -> Network:
        from torchvision import models

        if refused := config.keys() - {"name", "transform_input", "init_weights"}:
            raise UnfitBackboneError.fetching(refused)
        if config["name"].lower() not in models.list_models(models):  # a detector would download weights by default
            raise UnfitBackboneError(f"The backbone {config['name'][:200]!r} is none of torchvision's classifiers.")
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
