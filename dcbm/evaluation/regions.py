"""Whether each region is found, by marks that it did not learn from; and whether its concepts are really read there."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from dcbm.backbones.backbone import LocatingBackbone, load_backbone
from dcbm.backbones.patch_cache import sightings
from dcbm.backbones.record import BackboneRecord
from dcbm.common.progress import progress
from dcbm.data.dataset import Dataset
from dcbm.data.images import read_image
from dcbm.data.marks import MASK_SIDE, Mark
from dcbm.method.core.devices import best_device
from dcbm.method.core.fitted import FittedModel
from dcbm.method.core.metrics import aurocs
from dcbm.method.core.regions import peaks
from dcbm.store.base import Store

COVERED_PAIRS = 48  # of images and regions in all: each costs two passes of the backbone

_MIN_COVERED, _MAX_COVERED = 6, 24
_STRONG = 0.1  # of the greatest weight


@dataclass(frozen=True)
class RegionScore:
    name: str
    marked: int  # images that show it, by marks that it did not learn from
    hit_rate: float | None  # the peak is inside the mask, or within a tenth of the image of the point
    fixed_point_hit_rate: float | None  # of the one point that is best on those same images
    hidden: int  # images that are marked as not showing it
    visibility_auroc: float | None
    covered: int  # images on which it was covered
    covered_change: float | None  # the mean change in its concepts' probabilities
    elsewhere_change: float | None  # ... when a place of the same size is covered instead


@dataclass
class _Tally:
    hits: list[bool] = field(default_factory=list)
    fixed: NDArray[np.int64] = field(default_factory=lambda: np.zeros((MASK_SIDE, MASK_SIDE), np.int64))
    presence: list[tuple[float, bool]] = field(default_factory=list)
    changes: list[list[float]] = field(default_factory=list)

    def add(self, marks: list[Mark], peak: list[float], presence: float) -> None:
        shown = [mark for mark in marks if mark.present]
        self.presence.append((presence, bool(shown)))
        if shown:
            self.hits.append(any(mark.is_hit_by(*peak) for mark in shown))
            self.fixed += np.any([mark.hits() for mark in shown], 0)


class RegionScorer:
    """Gathers one model's rows, or each fold's."""

    def __init__(self, store: Store, parts: int = 1, covers: bool = True) -> None:
        self._store, self._parts, self._covers = store, parts, covers
        self._tallies: dict[str, _Tally] = defaultdict(_Tally)

    def add(
        self,
        backbone: BackboneRecord,
        model: FittedModel,
        dataset: Dataset,
        rows: Sequence[int],
        learnt: Collection[str],
    ) -> None:
        """`learnt` are the images whose marks could teach it."""
        if not (backbone.locator and model.regions.members):
            return
        names = backbone.locator.regions
        rows = [row for row in rows if dataset.images[row] not in learnt]
        marks = {dataset.images[row]: dataset.marks[row] for row in rows if dataset.marks and dataset.marks[row]}
        for images, found in sightings(self._store, backbone, list(marks)):
            for image, places, presences in zip(
                images, peaks(found.maps).tolist(), found.presence.tolist(), strict=True
            ):
                for name, peak, presence in zip(names, places, presences, strict=True):
                    if own := [mark for mark in marks[image] if mark.region == name]:
                        self._tallies[name].add(own, peak, presence)
        for name in names:
            self._tallies.setdefault(name, _Tally())
        if self._covers:
            self._cover(backbone, model, dataset, rows)

    def _cover(self, backbone: BackboneRecord, model: FittedModel, dataset: Dataset, rows: list[int]) -> None:
        assert backbone.locator
        names = backbone.locator.regions
        count = -(-np.clip(COVERED_PAIRS // len(names), _MIN_COVERED, _MAX_COVERED) // self._parts)
        network = load_backbone(self._store, backbone, best_device())
        assert isinstance(network, LocatingBackbone)
        for row in progress("Covering regions", np.random.default_rng(0).permutation(rows)[:count], unit="image"):
            pixels = network.prepare(network.decode(read_image(self._store, dataset.images[row])))
            for region, change in _covering(network, model, pixels, np.random.default_rng(row)).items():
                self._tallies[names[region]].changes.append(change)

    def scores(self) -> list[RegionScore]:
        return [_score(name, tally) for name, tally in sorted(self._tallies.items())]


def region_cautions(scores: Sequence[RegionScore]) -> list[str]:
    cautions = []
    for score in scores:
        if score.hit_rate is None or score.fixed_point_hit_rate is None:
            cautions.append(f"No mark on these rows checks the map of {score.name}. Mark some held-out images.")
        elif score.hit_rate < score.fixed_point_hit_rate or score.hit_rate < 0.5:
            cautions.append(
                f"The map of {score.name} finds the place in {score.hit_rate:.0%} of {score.marked} marked images, "
                f"and one fixed point would in {score.fixed_point_hit_rate:.0%}."
            )
    return cautions


def _score(name: str, tally: _Tally) -> RegionScore:
    marked, changes = len(tally.hits), list(zip(*tally.changes, strict=True))
    hidden = len(tally.presence) - marked
    presence, shown = torch.tensor(tally.presence).view(-1, 2).split(1, 1)
    return RegionScore(
        name=name,
        marked=marked,
        hit_rate=fmean(tally.hits) if marked else None,
        fixed_point_hit_rate=int(tally.fixed.max()) / marked if marked else None,
        hidden=hidden,
        visibility_auroc=aurocs(presence, shown).item() if marked and hidden else None,
        covered=len(tally.changes),
        covered_change=fmean(changes[0]) if changes else None,
        elsewhere_change=fmean(changes[1]) if changes else None,
    )


def _covering(
    network: LocatingBackbone, model: FittedModel, pixels: Tensor, random: np.random.Generator
) -> dict[int, list[float]]:
    """For each visible region, how far its concepts move when it is covered, and when another place is."""

    def probabilities(features: Tensor) -> Tensor:
        return model.concept_probabilities(model.predict(features).concept_logits)

    features, found = network.sight(pixels[None], torch.float32)
    before, changes, grey = probabilities(features), {}, pixels.float().mean((0, 1)).to(torch.uint8)
    for region, weights in enumerate(found.maps[0]):
        if (members := list(model.regions.members[region])) and found.presence[0, region] > 0:
            covers = functional.interpolate(_covers(weights, random)[:, None].float(), len(pixels))[:, 0, :, :, None]
            after = probabilities(network.frozen(torch.where(covers > 0, grey, pixels), torch.float32))
            changes[region] = (after - before)[:, members].abs().mean(1).tolist()
    return changes


def _covers(weights: Tensor, random: np.random.Generator) -> Tensor:
    """[2, side, side]: the map's strong patches with their neighbours, and as many others around a random point."""
    side, widened = len(weights), functional.max_pool2d(weights[None], 3, 1, 1).flatten()
    count = min(int((widened >= _STRONG * widened.max()).sum()), side**2 // 3)
    covers = torch.zeros(2, side**2, dtype=torch.bool)
    covers[0, widened.topk(count).indices] = True
    cells = torch.cartesian_prod(torch.arange(side), torch.arange(side))
    distances = (cells - torch.from_numpy(random.uniform(0, side - 1, 2))).norm(dim=1).masked_fill(covers[0], torch.inf)
    covers[1, distances.topk(count, largest=False).indices] = True
    return covers.view(2, side, side)
