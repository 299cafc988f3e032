"""Which backbone to train on, and at what size. The candidates race on growing samples, and only the winner finishes.

They are compared by the closed-form error of `dcbm.method.core.choosing`, subject by subject, so nothing is trained.
"""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median

import torch
from torch import Tensor

from dcbm.backbones.backbone import load_backbone, probe_pixels
from dcbm.backbones.features import Map
from dcbm.backbones.fetching import at_size, backbone_for
from dcbm.backbones.record import BackboneRecord
from dcbm.common.words import counted
from dcbm.data.dataset import Dataset
from dcbm.data.scans import Rendering
from dcbm.errors import DCBMError
from dcbm.method.core.devices import best_device, device_name
from dcbm.store.base import Store
from dcbm.store.records import digest, read_record, write_record
from dcbm.training.encoders import choosing_rows, left_out_errors
from dcbm.training.tasks import cross_fit_folds
from dcbm.tune.definition import SweepDefinition
from dcbm.tune.records import EncoderStanding, RaceRecord, read_sweeps, sweep_folder

logger = logging.getLogger(__name__)

_USUAL_SHARES = (1, 3 / 4, 1 / 2)  # of the published size
_MAX_PASSES, _ENOUGH_SECONDS = 9, 0.5
_FIRST_SAMPLE, _ROWS_PER_CLASS = 256, 4
_CLEARLY, _PROBABLY = 2, 1  # standard errors


class Race:
    """Making it times the candidates, so make it while the machine is idle. Raises if none is within the budget.

    A dataset of features has no candidates. A race that has been run keeps its outcome, since timings never repeat.
    """

    def __init__(self, store: Store, dataset: Dataset, definition: SweepDefinition) -> None:
        self._store, self._dataset, self._definition = store, dataset, definition
        self._records = _candidates(store, dataset.rendering, definition)
        device = torch.device("cpu") if definition.resources.gpus == 0 else best_device()
        config = definition.for_features
        self._folds = cross_fit_folds(dataset, config)
        rules = [config.reading, bool(config.finetune), definition.selection.tolerance, definition.latency_budget_ms]
        concepts, ids = [concept.name for concept in dataset.concepts], [each.id for each in self._records.values()]
        rows = [dataset.images[row] for row in choosing_rows(dataset, self._folds)]
        self._name = digest([dataset.reference, rows, concepts, ids, list(self._records), rules, device_name(device)])
        self.standings = self._stored() or self._timed(device)

    @property
    def winner(self) -> EncoderStanding | None:
        return next((each for each in self.standings if each.won), None)

    def run(self, map: Map = map) -> None:
        if self.winner or not self.standings:
            return
        rows, config = choosing_rows(self._dataset, self._folds), self._definition.for_features

        def errors(encoder: EncoderStanding, count: int) -> Tensor:
            logger.info("Trying %s on %s.", encoder.title, counted(count, "image"))
            return left_out_errors(
                self._store, self._dataset, self._records[encoder.backbone], config, rows[:count], map
            )

        field = [each for each in self.standings if each.within_budget]
        run_heats(
            field, sample_sizes(len(rows), len(self._dataset.classes)), errors, self._definition.selection.tolerance
        )
        if len(field) == 1 < len(self.standings):
            field[0].verdict = "It is the only one within the budget."

    def keep(self, sweep: str) -> None:
        """Store the outcome with the winner's sweep."""
        if len(self.standings) > 1:
            write_record(self._store, self._key(sweep), RaceRecord(encoders=self.standings))

    def _stored(self) -> list[EncoderStanding]:
        sweeps = read_sweeps(self._store) if len(self._records) > 1 else []
        keys = [self._key(sweep.id) for sweep in sweeps if sweep.dataset == self._dataset.reference]
        return next((read_record(self._store, key, RaceRecord).encoders for key in keys if self._store.exists(key)), [])

    def _timed(self, device: torch.device) -> list[EncoderStanding]:
        budget, standings = self._definition.latency_budget_ms, []
        for name, record in self._records.items():
            milliseconds = _latency(self._store, record, device)
            fits = not budget or milliseconds <= budget
            standings.append(
                EncoderStanding(
                    backbone=name,
                    size=record.preprocessing.size,
                    latency_ms=round(milliseconds, 2),
                    device=device_name(device),
                    within_budget=fits,
                    verdict="" if fits else f"It is over the budget of {budget:g} ms.",
                )
            )
        if standings and not any(each.within_budget for each in standings):
            quickest = min(standings, key=lambda each: each.latency_ms)
            raise DCBMError(
                f"No encoder is within {budget:g} ms on {quickest.device}: {quickest.title} takes "
                f"{quickest.latency_ms:.1f} ms. Raise the budget, add a smaller --size, or choose a smaller backbone."
            )
        return standings

    def _key(self, sweep: str) -> str:
        return f"{sweep_folder(sweep)}/races/{self._name}.json"


def sample_sizes(rows: int, classes: int) -> list[int]:
    """Each is twice the one before, but for the last, which has all the rows."""
    sizes, size = [], max(_FIRST_SAMPLE, _ROWS_PER_CLASS * classes)
    while 1.5 * size <= rows:
        sizes.append(size)
        size *= 2
    return [*sizes, rows]


def run_heats(
    field: Sequence[EncoderStanding],
    sizes: Sequence[int],
    errors: Callable[[EncoderStanding, int], Tensor],
    tolerance: float,
) -> None:
    """Give each its verdict. `errors` are each subject's, in a sample of that many rows."""
    left = sorted(field, key=lambda each: each.latency_ms)
    reason = ""
    for size in sizes:
        if len(left) == 1:
            break
        found = {place: errors(each, size) for place, each in enumerate(left)}
        for place, each in enumerate(left):
            each.rows, each.error = size, round(found[place].mean().item(), 4)
        losers = _losers(found, [each.title for each in left], tolerance, is_last=size == sizes[-1])
        for place, why in losers.items():
            left[place].verdict = f"On {counted(size, 'image')} it {why}."
        lowest = min(found, key=lambda place: found[place].mean())
        merit = "was within noise of the best, and quicker" if lowest in losers else "erred least"
        reason = f"On {counted(size, 'image')} it {merit}."
        left = [each for place, each in enumerate(left) if place not in losers]
    left[0].won, left[0].verdict = True, reason


def _losers(errors: Mapping[int, Tensor], titles: Sequence[str], tolerance: float, is_last: bool) -> dict[int, str]:
    """Why each is dropped, by its place, the quickest first. The last heat leaves one."""
    leader = min(errors, key=lambda place: errors[place].mean())

    def trails(place: int, standard_errors: float, margin: float) -> bool:
        excess = errors[place] - errors[leader]
        return bool(excess.mean() > max(margin, standard_errors * excess.std(correction=0).item() / len(excess) ** 0.5))

    losers = {}
    for place in errors:
        if trails(place, _CLEARLY, tolerance):
            losers[place] = f"erred clearly more than {titles[leader]}"
        elif place > leader and trails(place, _PROBABLY, 0):  # to win, it would have to end ahead
            losers[place] = f"erred more than {titles[leader]}, which is quicker too"
        elif is_last and trails(place, _PROBABLY, tolerance):
            losers[place] = f"erred more than {titles[leader]}"
    if is_last:
        winner, *slower = (place for place in errors if place not in losers)
        losers |= dict.fromkeys(slower, f"was within noise of {titles[winner]}, which is quicker")
    return losers


def _candidates(store: Store, rendering: Rendering, definition: SweepDefinition) -> dict[str, BackboneRecord]:
    """Each backbone at each size, by the name that gives it."""
    if rendering.vector_width:
        if definition.backbone or definition.sizes or definition.latency_budget_ms:
            raise DCBMError(
                "The dataset holds features and no images, so it takes no backbone, size or latency budget."
            )
        return {}
    found: dict[str, tuple[str, BackboneRecord]] = {}
    backbones: Sequence[str | None] = definition.backbone or (None,)
    for given in backbones:
        published = backbone_for(store, given, rendering)
        shares = _USUAL_SHARES if definition.latency_budget_ms else [1]
        for size in sorted(definition.sizes or [round(s * published.preprocessing.size) for s in shares], reverse=True):
            name = at_size(given, published, size)
            record = backbone_for(store, name, rendering) if name else published
            found.setdefault(record.id, (name or given or published.name, record))
    return dict(found.values())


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
