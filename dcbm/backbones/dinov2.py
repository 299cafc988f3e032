"""The default backbone, frozen, in torch alone. Importing transformers would take longer than all else in a start."""

from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from dcbm.backbones.from_transformers import CLASS_TOKEN_LAYERS
from dcbm.backbones.networks import Network

Weights = dict[str, Tensor]

_PLAIN = {"model_type": "dinov2", "hidden_act": "gelu", "use_swiglu_ffn": False, "qkv_bias": True}


class FrozenDinov2(Network):
    """Gives the features of `TransformersNetwork`, within rounding, from what that stored."""

    family = "transformers"

    @staticmethod
    def stands_in_for(config: dict[str, Any]) -> bool:
        return _PLAIN.items() <= config.items() and "pooling" not in config.get("dcbm", {})

    @classmethod
    def rebuild(cls, config: dict[str, Any], weights: bytes) -> Network:
        return cls(_Encoder(config, safetensors.torch.load(weights)).requires_grad_(False), config)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)[0]

    def with_patches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(images)


class _Encoder(nn.Module):
    class_token: Tensor
    positions: Tensor

    def __init__(self, config: dict[str, Any], weights: Weights) -> None:
        super().__init__()
        side, width = config["patch_size"], config["hidden_size"]
        patches = nn.Conv2d(3, width, side, side, device="meta")
        self.patches = _filled(patches, *_pair(weights, "embeddings.patch_embeddings.projection"))
        self.register_buffer("class_token", weights["embeddings.cls_token"])
        self.register_buffer("positions", weights["embeddings.position_embeddings"])
        layers = range(config["num_hidden_layers"])
        self.blocks = nn.ModuleList(_Block(config, weights, f"encoder.layer.{layer}") for layer in layers)
        self.norm = _norm(config, weights, "layernorm")
        self._resized: dict[tuple[int, torch.device], Tensor] = {}

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        patches = self.patches(images)
        tokens = torch.cat([self.class_token.expand(len(images), -1, -1), patches.flatten(2).mT], 1)
        tokens, class_tokens = tokens + self._positions_for(patches.shape[-1]), []
        for block in self.blocks:
            tokens = block(tokens)
            class_tokens.append(tokens[:, 0].clone())  # a view would keep the whole layer
        last, grid = map(self.norm, class_tokens[-CLASS_TOKEN_LAYERS:]), self.norm(tokens[:, 1:])
        return torch.cat([*last, grid.mean(1)], 1), grid.unflatten(1, patches.shape[2:])

    def _positions_for(self, side: int) -> Tensor:
        key = side, self.positions.device
        if key not in self._resized:
            first, grid = self.positions[:, :1], self.positions[:, 1:].mT
            grid = grid.unflatten(2, (round(grid.shape[2] ** 0.5), -1))
            grid = functional.interpolate(grid, (side, side), mode="bicubic", align_corners=False)
            self._resized[key] = torch.cat([first, grid.flatten(2).mT], 1)
        return self._resized[key]


class _Block(nn.Module):
    def __init__(self, config: dict[str, Any], weights: Weights, layer: str) -> None:
        super().__init__()
        self.heads = config["num_attention_heads"]
        self.norm1, self.norm2 = (_norm(config, weights, f"{layer}.norm{number}") for number in (1, 2))
        parts = (_pair(weights, f"{layer}.attention.attention.{part}") for part in ("query", "key", "value"))
        self.qkv = _linear(*(torch.cat(each) for each in zip(*parts, strict=True)))
        self.mix = _linear(*_pair(weights, f"{layer}.attention.output.dense"), weights[f"{layer}.layer_scale1.lambda1"])
        self.widen = _linear(*_pair(weights, f"{layer}.mlp.fc1"))
        self.narrow = _linear(*_pair(weights, f"{layer}.mlp.fc2"), weights[f"{layer}.layer_scale2.lambda1"])

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(self.norm1(tokens)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.mix(attended.transpose(1, 2).flatten(2))
        return tokens + self.narrow(functional.gelu(self.widen(self.norm2(tokens))))


def _pair(weights: Weights, name: str) -> tuple[Tensor, Tensor]:
    return weights[f"{name}.weight"], weights[f"{name}.bias"]


def _linear(weight: Tensor, bias: Tensor, scale: Tensor | None = None) -> nn.Module:
    """`scale` is a LayerScale that follows it."""
    if scale is not None:
        weight, bias = weight * scale[:, None], bias * scale
    return _filled(nn.Linear(weight.shape[1], weight.shape[0], device="meta"), weight, bias)


def _norm(config: dict[str, Any], weights: Weights, name: str) -> nn.Module:
    return _filled(nn.LayerNorm(config["hidden_size"], config["layer_norm_eps"]), *_pair(weights, name))


def _filled(layer: nn.Module, weight: Tensor, bias: Tensor) -> nn.Module:
    layer.weight, layer.bias = nn.Parameter(weight), nn.Parameter(bias)
    return layer
