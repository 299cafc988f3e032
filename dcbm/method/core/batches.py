"""An epoch's batches for all members of a stack at once."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from dcbm.method.core.devices import on_device
from dcbm.method.core.draws import Streams
from dcbm.method.core.rows import Rows
from dcbm.method.core.streamed import ROWS_AT_ONCE
from dcbm.method.core.trainer import Trainer


class Batches:
    """Members with one seed and the same rows, as a sweep's trials are, follow one leader's order and noise."""

    def __init__(self, trainers: Sequence[Trainer]) -> None:
        self._first = first = trainers[0]
        keys = [(trainer.config.seed, id(trainer.rows)) for trainer in trainers]
        leaders = dict(zip(keys, trainers, strict=True))
        self.leaders = list(leaders.values())
        self.leader_of = on_device(torch.tensor([list(leaders).index(key) for key in keys]), first.device)
        if first.scales_ahead:
            tables = {id(leader.rows): leader.rows for leader in self.leaders}
            starts = torch.tensor([0, *map(len, tables.values())]).cumsum(0)
            places = [list(tables).index(id(leader.rows)) for leader in self.leaders]
            self._tables, self._starts = list(tables.values()), on_device(starts[places, None], first.device)
            self._features = _joined([rows.features for rows in self._tables])

    def epoch(self, number: int, streams: Streams) -> Iterator[Rows]:
        """Each tensor is [members, rows, ...], and the features are scaled."""
        first = self._first
        orders = streams.permutations([len(leader.rows) for leader in self.leaders])
        # A fold with fewer rows than the others starts over, so that all take the same steps.
        order = torch.stack([_cycled(own, first.epoch_rows) for own in orders])
        if first.scales_ahead:
            table = _with_truths(self._features, [rows.in_epoch(number) for rows in self._tables])
            for batch in (order + self._starts)[self.leader_of].tensor_split(first.steps, 1):
                yield table[batch]
        elif first.encoder:
            batches, rows = order[0].tensor_split(first.steps), first.rows.in_epoch(number)
            for batch, features in zip(batches, first.encoder.training_features(batches), strict=True):
                yield Rows(first.network.scaler(features), rows.labels[batch], rows.concepts[batch])[None]
        else:
            yield from self._from_disk(order, [leader.rows.in_epoch(number) for leader in self.leaders])

    def _from_disk(self, order: Tensor, tables: Sequence[Rows]) -> Iterator[Rows]:
        batches = order.cpu().tensor_split(self._first.steps, 1)
        at_once = max(1, ROWS_AT_ONCE // batches[0].numel())
        for start in range(0, len(batches), at_once):
            some = batches[start : start + at_once]
            read = [_read(*each) for each in zip(self.leaders, tables, torch.cat(some, 1), strict=True)]
            table, first_row = _with_truths(_joined([rows.features for rows in read]), read), 0
            for batch in some:
                yield table[:, first_row : first_row + batch.shape[1]][self.leader_of]
                first_row += batch.shape[1]


def _read(trainer: Trainer, rows: Rows, positions: Tensor) -> Rows:
    """[1, rows, ...]"""
    there = on_device(positions, trainer.device)
    return Rows(trainer.network.scaler(rows.features[positions]), rows.labels[there], rows.concepts[there])[None]


def _cycled(order: Tensor, length: int) -> Tensor:
    return order if len(order) == length else order.repeat(length // len(order) + 1)[:length]


def _joined(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _with_truths(features: Tensor, tables: Sequence[Rows]) -> Rows:
    """`features` are those of all the tables."""
    return Rows(features, _joined([rows.labels for rows in tables]), _joined([rows.concepts for rows in tables]))
