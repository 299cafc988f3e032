"""From a backbone's features to inputs that train well, whatever the backbone."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcbm.method.core.streamed import StreamedFeatures

_MAX_ROWS = 20_000


@dataclass(frozen=True)
class Spread:
    """How training features vary."""

    mean: Tensor  # [features]
    scale: Tensor  # [features]
    variances: Tensor  # [features], along the principal axes of the rescaled features, the largest first
    axes: Tensor  # [features, features], as columns


def _thinned(features: Tensor) -> Tensor:
    return features[:: 1 + len(features) // _MAX_ROWS]


def measure_spread(features: Tensor) -> Spread:
    sample = _thinned(features)
    mean, scale = _moments(sample)
    rescaled = (sample - mean) / scale
    if len(sample) < features.shape[1]:
        return Spread(mean, scale, *_axes_of_few_rows(rescaled))
    variances, axes = torch.linalg.eigh(rescaled.T @ rescaled / len(sample))
    return Spread(mean, scale, variances.flip(0).clamp(min=0), axes.flip(1))


def _axes_of_few_rows(rescaled: Tensor) -> tuple[Tensor, Tensor]:
    """From the rows' Gram matrix, which is the smaller one. Past the rows' span, axes are zero."""
    variances, mixes = (part.flip(-1) for part in torch.linalg.eigh(rescaled @ rescaled.T / len(rescaled)))
    variances = torch.where(variances > 1e-6 * variances[0], variances, 0)
    axes = functional.normalize(rescaled.T @ mixes, dim=0) * (variances > 0)
    missing = 0, rescaled.shape[1] - len(rescaled)
    return functional.pad(variances, missing), functional.pad(axes, missing)


def _moments(features: Tensor) -> tuple[Tensor, Tensor]:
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
        self.register_buffer("mean", torch.zeros(features))
        self.register_buffer("scale", torch.ones(features))
        self.register_buffer("projection", torch.eye(features, self.components))

    def forward(self, features: Tensor) -> Tensor:
        rescaled = self.rescale(features)
        scaled = rescaled @ self.projection if self.components else rescaled
        return torch.cat([scaled, self.gain * rescaled[..., -self.passed :]], -1) if self.passed else scaled

    def rescale(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.scale

    def fit(self, features: Tensor, spread: Spread | None = None) -> None:
        """`spread` saves measuring the same features again."""
        if not self.components:
            self.mean, self.scale = _moments(_thinned(features) if isinstance(features, StreamedFeatures) else features)
            return
        spread = spread or measure_spread(features)
        variances = spread.variances[: self.components]
        # Whitening in full would lift noise to the level of signal.
        gains = (variances + 1) ** -0.25
        gains = gains / ((variances * gains**2).mean().sqrt() + 1e-6)
        self.mean, self.scale = spread.mean.clone(), spread.scale.clone()
        self.projection = spread.axes[:, : self.components] * gains
