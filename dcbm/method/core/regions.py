"""Where a concept is: one linear score over the patch tokens for each region, learnt from a few marks.

A softmax across the patches is the map, and pools the tokens. It has one more place, "not in this picture".
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcbm.method.core.logistic import minimise

TOKEN_WIDTH = 128
MAX_SIDE = 16  # patches. With that width, in float16, an image takes 66 kB

GROUPS = 5  # of the marked images. Each is also located by scores that were learnt from the others

_RIDGE = 20.0
_SPREAD = 0.5  # of a point, in patches
_ALWAYS_THERE = -1e4
_BOX_MARGIN, _SQUARE_MARGIN, _SMALLEST_LOOK = 1.3, 1.6, 0.25


@dataclass(frozen=True)
class RegionLayout:
    """The features end in a block for each region: what was pooled there and a 1, or zeros if it is hidden."""

    members: Sequence[Sequence[int]] = ()  # the concepts that are read from each
    block: int = 0
    look: int = 0  # the width of the whole image's features, and of each region's second look, if those follow them

    @property
    def width(self) -> int:
        return len(self.members) * self.block

    @property
    def looks(self) -> list[slice]:
        """Where the features of each region's second look are."""
        return [slice(self.look * at, self.look * (at + 1)) for at in range(1, len(self.members) + 1) if self.look]

    def hidden(self, features: Tensor) -> Tensor:
        """[rows, regions]"""
        return features[:, features.shape[1] - self.width + self.block - 1 :: self.block] < 0.5

    def membership(self, concepts: int) -> Tensor:
        """[regions, concepts]"""
        return torch.tensor([[concept in own for concept in range(concepts)] for own in map(set, self.members)])


class Sighting(NamedTuple):
    maps: Tensor  # [rows, regions, side, side], each summing to 1
    presence: Tensor  # [rows, regions], the log-odds that it is in the picture


class Locator(nn.Module):
    mean: Tensor
    projection: Tensor  # [channels, TOKEN_WIDTH]
    weight: Tensor  # [regions, TOKEN_WIDTH]
    absence: Tensor  # [regions], the score of "not in this picture"

    def __init__(self, **state: Tensor) -> None:
        super().__init__()
        for name in ("mean", "projection", "weight", "absence"):
            self.register_buffer(name, state[name].float())

    @classmethod
    def for_patches(cls, patches: Tensor) -> "Locator":
        """One with no region yet, which keeps the main axes of these patches, half whitened."""
        tokens = _coarse(patches).flatten(0, 2)
        variances, axes = (part.flip(-1)[..., :TOKEN_WIDTH] for part in torch.linalg.eigh(tokens.T.cov()))
        gains = variances.clamp(min=1e-3 * variances.mean().item() + 1e-12) ** -0.25
        gains = gains / ((variances * gains**2).mean().sqrt() + 1e-12)
        projection = functional.pad(axes * gains, (0, TOKEN_WIDTH - len(gains)))
        return cls(
            mean=tokens.mean(0), projection=projection, weight=torch.zeros(0, TOKEN_WIDTH), absence=torch.zeros(0)
        )

    def with_regions(self, scores: Sequence[tuple[Tensor, Tensor]]) -> "Locator":
        weight, absence = map(torch.stack, zip(*scores, strict=True))
        return Locator(mean=self.mean, projection=self.projection, weight=weight, absence=absence)

    def without_regions(self) -> "Locator":
        return Locator(mean=self.mean, projection=self.projection, weight=self.weight[:0], absence=self.absence[:0])

    def tokens(self, patches: Tensor) -> Tensor:
        """[rows, side, side, channels] to [rows, side, side, TOKEN_WIDTH]."""
        return (_coarse(patches) - self.mean) @ self.projection

    def forward(self, tokens: Tensor) -> Sighting:
        scores = self.weight @ tokens.flatten(1, 2).mT
        return Sighting(scores.softmax(2).unflatten(2, tokens.shape[1:3]), scores.logsumexp(2) - self.absence)


def pooled(tokens: Tensor, maps: Tensor) -> Tensor:
    """[rows, regions, TOKEN_WIDTH]"""
    return maps.flatten(2) @ tokens.flatten(1, 2)


def blocks(sighting: Sighting, *parts: Tensor) -> Tensor:
    """[rows, regions * block], from parts of [rows, regions, any]. See `RegionLayout`."""
    visible = (sighting.presence > 0)[:, :, None]
    return (torch.cat([*parts, torch.ones_like(parts[0][:, :, :1])], 2) * visible).flatten(1)


def fit_region(tokens: Tensor, targets: Tensor, groups: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Its weight and absence: from all rows, and then without each of the GROUPS.

    `targets` is [rows, side, side], and zero where it is not in the picture.
    """
    tokens, targets = tokens.flatten(1, 2), targets.flatten(1)
    present, weights = targets.sum(1) > 0, [_fit(tokens, targets)]
    kept = [groups >= 0, *(groups != group for group in range(GROUPS))]
    # The images that it was fitted to stand far apart, so the threshold comes from scores out of fold.
    scores = (tokens @ weights[0]).logsumexp(1)
    for rows in kept[1:]:
        if present[rows].any():
            weights.append(weights[0] if rows.all() else _fit(tokens[rows], targets[rows]))
            scores[~rows] = (tokens[~rows] @ weights[-1]).logsumexp(1)
        else:
            weights.append(torch.zeros(TOKEN_WIDTH))  # every patch alike
    return [(weight, _threshold(scores[rows], present[rows])) for weight, rows in zip(weights, kept, strict=True)]


def _threshold(scores: Tensor, present: Tensor) -> Tensor:
    if present.all() or not present.any():
        return torch.tensor(_ALWAYS_THERE)
    return (scores[present].mean() + scores[~present].mean()) / 2


@torch.enable_grad()
def _fit(tokens: Tensor, targets: Tensor) -> Tensor:
    present, deviations = targets.sum(1) > 0, tokens.flatten(0, 1).std(0)
    shares = targets[present] / targets[present].sum(1, keepdim=True)
    prior = deviations / (deviations.pow(4).mean().sqrt() + 1e-12)  # a few marks cannot speak for the minor axes
    free, absence = torch.zeros(TOKEN_WIDTH, requires_grad=True), torch.zeros((), requires_grad=True)

    def loss() -> Tensor:
        scores = tokens @ (prior * free)
        where = functional.cross_entropy(scores[present], shares, reduction="sum")
        whether = functional.binary_cross_entropy_with_logits(
            scores.logsumexp(1) - absence, present.float(), reduction="sum"
        )
        return where + whether * ~present.all() + _RIDGE * free.square().sum() / 2

    minimise([free, absence], loss)
    return prior * free.detach()


def point_map(x: float, y: float, side: int) -> Tensor:
    """[side, side], summing to 1."""
    across, down = (-(((_centres(side) - at) * side / _SPREAD) ** 2) / 2 for at in (x, y))
    return (down[:, None] + across).flatten().softmax(0).view(side, side)


def peaks(maps: Tensor) -> Tensor:
    """[..., 2] of x and y, as fractions: the centre of the three by three patches that hold most weight."""
    side, ring = maps.shape[-1], maps.new_tensor([[0.5, 0.9, 0.5], [0.9, 1, 0.9], [0.5, 0.9, 0.5]])
    around = functional.conv2d(maps.reshape(-1, 1, side, side), ring[None, None], padding=1).view_as(maps)
    best = around.flatten(-2).argmax(-1, keepdim=True)
    places = torch.arange(side, device=maps.device)
    near = ((places - best // side).abs() <= 1)[..., :, None] & ((places - best % side).abs() <= 1)[..., None, :]
    return _moments(maps * near)[0]


def squares_around(maps: Tensor) -> tuple[Tensor, Tensor]:
    """The centre, [..., 2], and half the side, [..., 1], of a square that holds the place with a margin."""
    centre, deviation = _moments(_strong(maps, 0.25))
    radius = 2 * deviation.amax(-1, keepdim=True)  # as of a disc
    return centre, (_SQUARE_MARGIN * radius).clamp(_SMALLEST_LOOK / 2, 0.5)


def boxes_around(maps: Tensor) -> Tensor:
    """[..., 2, 2]: the first and last corner of a box that holds most of the map, with a margin, inside the picture."""
    centre, deviation = _moments(_strong(maps, 0.1))
    half = (_BOX_MARGIN * (2 * deviation + 0.5 / maps.shape[-1])).clamp(_SMALLEST_LOOK / 2, 0.5)
    centre = centre.clamp(half, 1 - half)
    return torch.stack([centre - half, centre + half], -2)


def _strong(maps: Tensor, share: float) -> Tensor:
    return maps * (maps >= share * maps.amax((-2, -1), keepdim=True))


def _moments(maps: Tensor) -> tuple[Tensor, Tensor]:
    centres = _centres(maps.shape[-1]).to(maps.device)
    shares = torch.stack([maps.sum(-2), maps.sum(-1)], -2) / maps.sum((-2, -1))[..., None, None]
    mean = shares @ centres
    return mean, (shares @ centres**2 - mean**2).clamp(min=0).sqrt()


def _centres(side: int) -> Tensor:
    return (torch.arange(side) + 0.5) / side


def _coarse(patches: Tensor) -> Tensor:
    if patches.shape[1] <= MAX_SIDE:
        return patches.float()
    return functional.adaptive_avg_pool2d(patches.float().permute(0, 3, 1, 2), MAX_SIDE).permute(0, 2, 3, 1)
