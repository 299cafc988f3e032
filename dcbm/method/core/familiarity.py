"""Whether an image is like those that the model learned from, by the distance to the nearest of them.

There are two distances, since each misses what the other sees. One is between standardised features. The other is
between the features' directions, and notices a bland image, which lies near the middle of everything.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcbm.method.core.rows import NO_FOLD, Rows, TrainingData
from dcbm.method.core.scaling import moments

_MAX_REMEMBERED = 2048
_MAX_COLUMNS = 2048  # evenly spaced ones give nearly the same distances as all
_MAX_JUDGED = 10_000
_FAMILIAR_SHARE = 0.995
_MOST_STRAYS = 0.02
# One stray that is remembered makes all of its kind familiar, while an ordinary row is hardly missed.
_STRAY_DEVIATIONS, _FORGOTTEN_DEVIATIONS = 3.0, 2.0
_SLACK = 1.05  # the strays that are left out include a few ordinary rows, which would have raised the limits
_QUARTILES_APART = 1.349  # in standard deviations
_ROWS_AT_ONCE = 1024


class Familiarity(nn.Module):
    columns: Tensor  # the features that it compares
    mean: Tensor
    scale: Tensor
    remembered: Tensor  # [rows, columns] of training rows, standardised
    folds: Tensor  # [rows]
    limits: Tensor  # [2], for each distance
    lengths: Tensor  # [2, rows]: the squared norms of the remembered rows, and their norms as they were

    def __init__(self) -> None:
        super().__init__()
        for name in ("columns", "mean", "scale", "remembered", "folds"):
            self.register_buffer(name, torch.zeros(0))
        self.register_buffer("limits", torch.full((2,), torch.inf))
        self.register_buffer("lengths", torch.zeros(2, 0), persistent=False)

    def forward(self, features: Tensor, folds: Tensor | None = None) -> Tensor:
        """[rows]: the greater distance, as a share of its limit. Above 1, an image is unfamiliar."""
        return (self.distances(features, folds) / self.limits).nan_to_num(nan=0, posinf=torch.inf).amax(1)

    def distances(self, features: Tensor, folds: Tensor | None = None) -> Tensor:
        """[rows, 2], squared. A row with a fold is compared only with those of other folds."""
        if not len(self.remembered):  # they have all been erased
            return features.new_full((len(features), 2), torch.inf)
        parts = (slice(start, start + _ROWS_AT_ONCE) for start in range(0, max(1, len(features)), _ROWS_AT_ONCE))
        return torch.cat([self._to_each(features[p], None if folds is None else folds[p]).amin(2).T for p in parts])

    def standardise(self, features: Tensor) -> Tensor:
        return (features[:, self.columns] - self.mean) / self.scale

    def fit(self, data: TrainingData) -> None:
        """Stray rows, such as a photograph among scans, are not remembered, and do not set the limits."""
        known, judged = data.train[representatives(data.train.labels)], data.val.at_most(_MAX_JUDGED)
        columns = data.overview or range(known.features.shape[1] - data.regions.width)
        self.columns = known.labels.new_tensor(columns[:: math.ceil(len(columns) / _MAX_COLUMNS)])
        self._remember(known)
        own, others = self._remoteness(known), self._remoteness(judged)
        self._remember(known[~_are_strays(own, others, _FORGOTTEN_DEVIATIONS)])
        distances = self.distances(judged.features, judged.folds)[~_are_strays(others, others, _STRAY_DEVIATIONS)]
        self.limits = _SLACK * familiar_limit(distances).clamp(min=1e-6)

    def keep(self, rows: Tensor | slice) -> None:
        self.remembered, self.folds = self.remembered[rows], self.folds[rows]
        as_they_were = self.remembered * self.scale + self.mean
        self.lengths = torch.stack([self.remembered.square().sum(1), as_they_were.norm(dim=1).clamp(min=1e-12)])

    def restore(self, state: dict[str, Tensor]) -> None:
        """Its buffers have no fixed sizes."""
        for name, value in state.items():
            setattr(self, name, value)
        self.keep(slice(None))

    def _remember(self, rows: Rows) -> None:
        self.mean, self.scale = moments(rows.features[:, self.columns])
        self.remembered = self.standardise(rows.features)
        self.folds = torch.zeros_like(rows.labels) if rows.folds is None else rows.folds
        self.keep(slice(None))

    def _to_each(self, features: Tensor, folds: Tensor | None) -> Tensor:
        """[2, rows, remembered rows], from one pass over those."""
        standardised, unit = self.standardise(features), functional.normalize(features[:, self.columns], dim=1)
        products = torch.stack([standardised, unit * self.scale]) @ self.remembered.T
        apart = self.lengths[0] - 2 * products[0] + standardised.square().sum(1, keepdim=True)
        cosines = (products[1] + (unit @ self.mean)[:, None]) / self.lengths[1]
        both = torch.stack([apart, 2 - 2 * cosines])
        if folds is None:
            return both
        return both.masked_fill((folds[:, None] == self.folds) & (folds[:, None] != NO_FOLD), torch.inf)

    def _remoteness(self, rows: Rows) -> Tensor:
        """[rows, 2]: the log distances to a neighbour so far down the list that strays cannot vouch for each other.

        A class that is remote as a whole is excused that much, or a rare one would be taken for strays.
        """
        rank = min(len(self.remembered), 2 + math.ceil(_MOST_STRAYS * len(self.remembered)))
        parts = (
            self._to_each(part, None).kthvalue(rank, dim=2).values.T for part in rows.features.split(_ROWS_AT_ONCE)
        )
        logs = torch.cat(list(parts)).clamp(min=1e-12).log()
        usual = logs.median(0).values
        labels, counts = rows.labels.unique(return_counts=True)
        for label in labels[counts > 2]:  # of fewer rows, the median may be a stray
            own = rows.labels == label
            logs[own] -= (logs[own].median(0).values - usual).clamp(min=0)
        return logs


def representatives(labels: Tensor) -> Tensor:
    """Positions of training rows. If there are too many, each class gives its turn, so rare ones stay familiar."""
    order = torch.randperm(len(labels)).to(labels.device)
    order = order[labels[order].argsort(stable=True)]
    turn = torch.arange(len(order), device=labels.device) - torch.searchsorted(labels[order], labels[order])
    return order[turn.argsort(stable=True)[:_MAX_REMEMBERED]]


def familiar_limit(distances: Tensor) -> Tensor:
    """The conformal bound that a new image like the held-out ones passes 99.5% of the time, given 200 of them."""
    count = len(distances)
    return distances.kthvalue(min(count, math.ceil((count + 1) * _FAMILIAR_SHARE)), dim=0).values


def _are_strays(remoteness: Tensor, usual: Tensor, least_deviations: float) -> Tensor:
    """[rows]: the few that lie far beyond the usual spread, on either distance."""
    low, middle, high = usual.quantile(usual.new_tensor([0.25, 0.5, 0.75]), dim=0)
    deviations = ((remoteness - middle) * _QUARTILES_APART / (high - low).clamp(min=1e-6)).amax(1)
    bound = deviations.topk(1 + int(_MOST_STRAYS * len(deviations))).values[-1]
    return deviations > bound.clamp(min=least_deviations)
