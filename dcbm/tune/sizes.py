"""Weighing the backbone's input size against its latency. Each size is a sweep of its own."""

import time
from collections.abc import Sequence
from statistics import median

import torch

from dcbm.backbones.backbone import BackboneRecord, at_size, load_backbone, probe_pixels
from dcbm.data.scans import Rendering
from dcbm.errors import DCBMError
from dcbm.method.core.devices import best_device, device_name
from dcbm.store.base import Store
from dcbm.training import tasks
from dcbm.tune.definition import Selection, SweepDefinition
from dcbm.tune.records import SizeStanding
from dcbm.tune.selection import explanation

_USUAL_SHARES = (1, 3 / 4, 1 / 2)  # of the published size
_MAX_PASSES, _ENOUGH_SECONDS = 9, 0.5


def timed_sizes(store: Store, rendering: Rendering, definition: SweepDefinition) -> list[SizeStanding]:
    """The sizes to consider, the largest first; none for a dataset of features. Raises if none is within the budget."""
    published, budget = tasks.backbone_for(store, definition.backbone, rendering), definition.latency_budget_ms
    if rendering.vector_width:
        if definition.sizes or budget:
            raise DCBMError("The dataset holds features and no images, so it has no input size or latency to weigh.")
        return []
    usual = [round(share * published.preprocessing.size) for share in (_USUAL_SHARES if budget else [1])]
    device, standings = torch.device("cpu") if definition.resources.gpus == 0 else best_device(), []
    for size in sorted(set(definition.sizes or usual), reverse=True):
        name = at_size(definition.backbone, published, size)
        milliseconds = _latency(store, tasks.backbone_for(store, name, rendering) if name else published, device)
        standings.append(
            SizeStanding(
                size=size,
                backbone=name or definition.backbone,
                latency_ms=round(milliseconds, 2),
                device=device_name(device),
                within_budget=not budget or milliseconds <= budget,
            )
        )
    if not any(each.within_budget for each in standings):
        quickest = min(standings, key=lambda each: each.latency_ms)
        raise DCBMError(
            f"No input size is within {budget:g} ms on {quickest.device}: {quickest.size} pixels take "
            f"{quickest.latency_ms:.1f} ms. Raise the budget, add a smaller --size, or choose a smaller backbone."
        )
    return standings


def best_size(swept: Sequence[SizeStanding], selection: Selection) -> SizeStanding:
    """The quickest whose winner is within the tolerance of the best on labels and then, among those, on concepts."""
    for merit in (lambda scores: scores.get(selection.metric) or 0, explanation):
        top = max(merit(each.scores) for each in swept)
        swept = [each for each in swept if round(top - merit(each.scores), 6) <= selection.tolerance]
    return min(swept, key=lambda each: each.latency_ms)


def _latency(store: Store, record: BackboneRecord, device: torch.device) -> float:
    """Of one image in float32, in milliseconds. The heads are left out."""
    backbone, pixels = load_backbone(store, record, device), probe_pixels(record.preprocessing.size, rows=1)
    backbone.frozen(pixels, torch.float32)
    passes: list[float] = []
    while len(passes) < _MAX_PASSES and sum(passes) < _ENOUGH_SECONDS:
        started = time.perf_counter()
        backbone.frozen(pixels, torch.float32)
        passes.append(time.perf_counter() - started)
    return 1000 * median(passes)
