"""From a backbone's features to inputs that train well, whatever the backbone."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAX_ROWS = 20_000
_MAX_SIDE = 2400  # of the matrix that is decomposed, which takes its cube in time


@dataclass(frozen=True)
class Spread:
    """How training features vary."""

    mean: Tensor  # [features]
    scale: Tensor  # [features], infinite for one that is not read
    variances: Tensor  # [components], along the principal axes of the rescaled features, the largest first
    axes: Tensor  # [features, components], as columns


def measure_spread(features: Tensor, components: int, weights: Tensor | None = None) -> Spread:
    """`weights` multiply the standardised features. One that is zero leaves its feature unread."""
    sample = features[:: 1 + len(features) // _MAX_ROWS]
    mean, scale = moments(sample)
    scale = scale if weights is None else scale / weights
    axes, read = sample.new_zeros(len(mean), components), scale.isfinite()
    if not components:
        return Spread(mean, scale, axes[0], axes)
    if read.sum() > _MAX_SIDE:
        sample = sample[:: math.ceil(len(sample) / max(_MAX_SIDE, components))]
    rescaled = ((sample - mean) / scale)[:, read]
    variances, found = (_axes_of_few_rows if len(sample) < read.sum() else _axes_of_many_rows)(rescaled, components)
    missing = 0, components - len(variances)
    axes[read] = functional.pad(found, missing)
    return Spread(mean, scale, functional.pad(variances, missing), axes)


def _axes_of_many_rows(rescaled: Tensor, count: int) -> tuple[Tensor, Tensor]:
    variances, axes = (part.flip(-1)[..., :count] for part in torch.linalg.eigh(rescaled.T @ rescaled / len(rescaled)))
    return variances.clamp(min=0), axes


def _axes_of_few_rows(rescaled: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """From the rows' Gram matrix, which is the smaller one. Past the rows' span, axes are zero."""
    variances, mixes = (part.flip(-1)[..., :count] for part in torch.linalg.eigh(rescaled @ rescaled.T / len(rescaled)))
    variances = torch.where(variances > 1e-6 * variances[0], variances, 0)
    return variances, functional.normalize(rescaled.T @ mixes, dim=0) * (variances > 0)


def moments(features: Tensor) -> tuple[Tensor, Tensor]:
    deviation = features.std(0, correction=0)
    # The floor keeps a nearly constant feature from being blown up into noise.
    return features.mean(0), deviation.clamp(min=0.1 * deviation.mean().item() + 1e-6)


class Scaler(nn.Module):
    """Standardises features and, given `components`, keeps that many principal components, half whitened."""

    mean: Tensor
    scale: Tensor
    projection: Tensor

    def __init__(self, features: int, components: int = 0) -> None:
        super().__init__()
        self.components = min(components, features)
        self.width = self.components or features
        self.passed, self.gain = 0, 1.0  # this many of the last features follow, standardised and times the gain
        self.looks: list[slice] = []  # or, in their place, the components of each of these parts on its own
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("projection", torch.eye(features, self.components))

    def forward(self, features: Tensor) -> Tensor:
        rescaled = self.rescale(features)
        scaled = rescaled @ self.projection if self.components else rescaled
        if not self.passed:
            return scaled
        parts = [rescaled[..., look] @ self.projection[look] for look in self.looks] or [rescaled[..., -self.passed :]]
        return torch.cat([scaled, *(self.gain * part for part in parts)], -1)

    def rescale(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    def fit(self, spread: Spread) -> None:
        # Whitening in full would lift noise to the level of signal.
        gains = (spread.variances + 1) ** -0.25
        gains = gains / ((spread.variances * gains**2).mean().sqrt() + 1e-6)
        self.mean, self.scale, self.projection = spread.mean.clone(), spread.scale.clone(), spread.axes * gains
