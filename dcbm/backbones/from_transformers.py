"""Hugging Face's image models, and the image towers of its vision-language models."""

import inspect
import json
import tempfile
import threading
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from dcbm.backbones.networks import Network, Preprocessing, UnfitBackboneError

CLASS_TOKEN_LAYERS = 4
_TOWER = r"^(?:model\.)?vision_tower\."  # where LLaVA, Gemma 3 and their kin keep it
_LOADING_SETTINGS = ("quantization_config", "checkpoint_path", "pretrained")
_PROBE_COLOURS = ((0, 0, 0), (255, 255, 255), (200, 30, 110))
_ONCE_MISREAD = ("efficientnet", "mobilevit", "mobilevitv2")

_hub_switch = threading.Lock()


class TransformersNetwork(Network):
    """Goes through the library's own file format, which stays readable when it renames its layers.

    `config` is the library's. Under "dcbm" it has the `pooling`, unless that is the usual one, and `interpolates`;
    and the order of the `channels`, if the processor does more than its mean and deviation say.
    """

    family = "transformers"

    @classmethod
    def download(cls, name: str, size: int | None) -> tuple[Network, Preprocessing]:
        library = quiet_transformers()
        whole = library.AutoConfig.from_pretrained(name, trust_remote_code=False)
        config = getattr(whole, "vision_config", whole)
        if hasattr(config, "mask_ratio"):  # a masked autoencoder would hide patches at random
            config.mask_ratio = 0.0
        processor = library.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        preprocessing, channels = _preprocessing(processor, size)
        load = partial(
            library.AutoModel.from_pretrained,
            name,
            config=config,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,
        )
        inner, loading = load()
        if loading["missing_keys"] and config is not whole:
            tower, loading = load(key_mapping={_TOWER: ""})
            inner.load_state_dict(tower.state_dict())  # `tower` would save itself under the old names
        settings = json.loads(inner.config.to_json_string())
        settings.pop("transformers_version", None)
        network = cls(inner, settings)
        if size and "interpolate_pos_encoding" in inspect.signature(inner.forward).parameters:
            settings["dcbm"] = {"interpolates": True}
        if channels:
            settings.setdefault("dcbm", {})["channels"] = channels
        network._choose_pooling(preprocessing.size, loading["missing_keys"])
        return network, preprocessing

    @classmethod
    def rebuild(cls, config: dict[str, Any], weights: bytes) -> Network:
        with tempfile.TemporaryDirectory() as folder, _without_the_hub():
            Path(folder, "config.json").write_text(json.dumps(_without_loading(config)))
            Path(folder, "model.safetensors").write_bytes(weights)
            inner = quiet_transformers().AutoModel.from_pretrained(folder, dtype=torch.float32, trust_remote_code=False)
            return cls(inner, config)

    @staticmethod
    def may_be_misread(config: dict[str, Any]) -> bool:
        """Releases up to 0.2 stored these without asking their processors, and so with the wrong colours."""
        return config.get("model_type") in _ONCE_MISREAD and "channels" not in config.get("dcbm", {})

    def export(self) -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            self.network.save_pretrained(folder)
            return Path(folder, "model.safetensors").read_bytes()

    def forward(self, images: Tensor) -> Tensor:
        features = self._pool(images, self.config.get("dcbm", {}).get("pooling", self._usual_pooling))
        assert features is not None
        return features

    @property
    def _has_class_token(self) -> bool:
        return hasattr(getattr(self.network, "embeddings", None), "cls_token")

    @property
    def _usual_pooling(self) -> str:
        return "tokens" if self._has_class_token and hasattr(self.network, "layernorm") else "pooler"

    @torch.no_grad()
    def _choose_pooling(self, size: int, missing: Collection[str]) -> None:
        """The first that the network offers and that reads no missing weight, as a classifier's pooler often is."""
        state = self.network.state_dict()
        absent = {key: state[key].clone() for key in missing if key in state and state[key].is_floating_point()}
        for key in absent:
            state[key].fill_(torch.nan)
        has_tokens = self._has_class_token and (hasattr(self.network, "layernorm") or hasattr(self.network, "norm"))
        for pooling in ["tokens"] * has_tokens + ["pooler", "mean"]:
            features = self._pool(torch.zeros(1, 3, size, size), pooling)
            # Only a pooler may be done without: any other gap means that the checkpoint is not this network's.
            if features is not None and (features.isfinite().all() or not _only_pooler(absent)):
                break
        if absent and not (features is not None and features.isfinite().all()):
            raise UnfitBackboneError.lacking(absent)
        for key, value in absent.items():
            state[key].copy_(value)
        if pooling != self._usual_pooling:
            self.config.setdefault("dcbm", {})["pooling"] = pooling

    def _pool(self, images: Tensor, pooling: str) -> Tensor | None:
        network = self.network
        if self.config.get("dcbm", {}).get("channels") == "BGR":
            images = images.flip(1)
        outputs = network(pixel_values=images, **self._arguments(images, pooling))
        if pooling == "pooler":
            pooled = getattr(outputs, "pooler_output", None)
            return None if pooled is None else pooled.flatten(1)
        last = outputs.last_hidden_state
        if pooling == "mean":
            return last.mean((2, 3)) if last.dim() == 4 else last.mean(1)
        # DINOv2's own recipe for linear probes: the last class tokens, and the mean of the last patch tokens.
        norm = network.layernorm if hasattr(network, "layernorm") else network.norm
        tokens = [norm(layer[:, 0]) for layer in outputs.hidden_states[1:][-CLASS_TOKEN_LAYERS:]]
        return torch.cat([*tokens, last[:, 1 + getattr(network.config, "num_register_tokens", 0) :].mean(1)], 1)

    def _arguments(self, images: Tensor, pooling: str) -> dict[str, Any]:
        arguments: dict[str, Any] = {"output_hidden_states": True} if pooling == "tokens" else {}
        if self.config.get("dcbm", {}).get("interpolates"):
            arguments["interpolate_pos_encoding"] = True
        if self.config.get("mask_ratio") == 0:  # it would still shuffle the patches
            patches = (images.shape[-1] // self.config["patch_size"]) ** 2
            arguments["noise"] = torch.arange(float(patches), device=images.device).expand(images.shape[0], -1)
        return arguments


def quiet_transformers() -> Any:
    import transformers

    # It would report the classifier and text layers that we leave out on purpose.
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers


def _without_loading(config: dict[str, Any]) -> dict[str, Any]:
    """Leaves out the settings that name compiled kernels or other weights, at any depth."""
    return {
        name: _without_loading(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if not (name.endswith("_implementation") or name in _LOADING_SETTINGS)
    }


@contextmanager
def _without_the_hub() -> Iterator[None]:
    """Some of the library's models look their parts up by name, whatever `local_files_only` says."""
    from huggingface_hub import constants

    with _hub_switch:
        was_offline, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
        try:
            yield
        finally:
            constants.HF_HUB_OFFLINE = was_offline


def _only_pooler(keys: Collection[str]) -> bool:
    return all(key.startswith("pooler.") for key in keys)


def _preprocessing(processor: Any, size: int | None) -> tuple[Preprocessing, str | None]:
    """As its settings state it, if it treats plain colours so. Otherwise as measured, with the channels' order."""
    sizes = dict(processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size)
    stated = Preprocessing(size or sizes.get("height") or sizes["shortest_edge"], (0.0,) * 3, (1.0,) * 3)
    if getattr(processor, "do_normalize", None):
        stated = replace(stated, mean=tuple(processor.image_mean), std=tuple(processor.image_std))
    values = torch.stack([_processed(processor, colour, stated.size) for colour in _PROBE_COLOURS])
    if _gives(stated, values):
        return stated, None
    for channels, in_rgb in (("RGB", values), ("BGR", values.flip(1))):
        black, white = in_rgb[:2]
        # Rounded, so that the backbone has one id on every machine.
        mean, std = (tuple(float(f"{x:.4g}") + 0.0 for x in (each / (white - black)).tolist()) for each in (-black, 1))
        if _gives(measured := replace(stated, mean=mean, std=std), in_rgb):
            return measured, channels
    raise UnfitBackboneError("its image processor does more to colours than to scale, shift and reverse them.")


def _processed(processor: Any, colour: tuple[int, int, int], size: int) -> Tensor:
    """The network's three inputs at the centre of a picture of one colour, or of its first tile."""
    values = processor(images=Image.new("RGB", (size, size), colour), return_tensors="pt")["pixel_values"]
    tile = values.flatten(0, -4)[0].double()
    return tile[:, tile.shape[1] // 2, tile.shape[2] // 2]


def _gives(preprocessing: Preprocessing, values: Tensor) -> bool:
    """To within half a grey level."""
    colours = 255 * (values * torch.tensor(preprocessing.std) + torch.tensor(preprocessing.mean))
    return bool((colours - torch.tensor(_PROBE_COLOURS)).abs().max() < 0.5)
