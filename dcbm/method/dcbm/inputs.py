"""Inputs: numbers and categories that are known before the image is read, and that may be missing.

The network never sees them. Each input that is given adds a curve of its value to the class logits, and discounts what
those logits said without it, since an image often shows the same thing. With none given, the model is thus exactly the
one that never had them. The curves come from training rows, and how much each counts from held-out rows.

Inputs are [rows, inputs]: a number, the position of a category, or NaN.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from dcbm.method.core.config import TrainConfig
from dcbm.method.core.logistic import minimise
from dcbm.method.core.rows import Rows, TrainingData
from dcbm.method.dcbm.support import fit_regression

# What the inputs are added to: the image's logits, the concepts' support, or only the classes' base rates.
IMAGE, CONCEPTS, NOTHING = USES = range(3)

_KNOTS = (0.01, 0.25, 0.5, 0.75, 0.99)  # quantiles, between which a number's curve is straight
_KNOT_DIGITS = 2  # of their range, so that a knot is not one subject's measurement
_MAX_ROWS = 20_000
_DROPPED = 0.5

# The standard deviations of Gaussian priors.
_TREND_SPREAD = 3.0
_BEND_SPREAD = 0.7
_CATEGORY_SPREAD = 1.0
_DISCOUNT_SPREAD = 0.5
_COST_OF_COUNTING = 2.0  # in nats, for a curve at its full size. It brings that of a useless input to nothing


class Shift(NamedTuple):
    """What some rows' inputs do to their logits, [..., rows, classes]."""

    trust: Tensor  # [rows, 1]
    offset: Tensor  # [rows, classes]

    def __call__(self, logits: Tensor) -> Tensor:
        return self.trust * logits + self.offset


class Basis(nn.Module):
    """The columns of which curves are made. All are zero where their input is missing.

    First comes one for each input, which says that it is given. A category then has one for each value. A number has
    a ramp over its whole range, and one between each pair of knots.
    """

    of_column: Tensor  # [columns], each one's input
    is_ramp: Tensor
    starts: Tensor  # for a category's value, its position
    ends: Tensor

    def __init__(self, categories: Sequence[int]) -> None:
        super().__init__()
        self.count = len(categories)
        columns = [(own, at) for own, values in enumerate(categories) for at in range(values or len(_KNOTS))]
        self.register_buffer("of_column", torch.tensor([own for own, _ in columns]), persistent=False)
        self.register_buffer("is_ramp", torch.tensor([not categories[own] for own, _ in columns]), persistent=False)
        self.register_buffer("starts", torch.tensor([float(at) for _, at in columns]))
        self.register_buffer("ends", self.starts.clone())

    @property
    def owners(self) -> Tensor:
        """Each column's input, the first ones included."""
        return torch.cat([torch.arange(self.count, device=self.starts.device), self.of_column])

    def forward(self, inputs: Tensor) -> Tensor:
        given = ~inputs.isnan()
        values, widths = torch.where(given, inputs, 0)[:, self.of_column], self.ends - self.starts
        ramps = (((values - self.starts) / widths.clamp(min=1e-30)).clamp(0, 1) - 0.5) * (widths > 0)
        columns = torch.where(self.is_ramp, ramps, (values == self.starts).to(ramps.dtype))
        return torch.cat([given.to(ramps.dtype), columns * given[:, self.of_column]], 1)

    def ranges(self) -> list[tuple[float, float]]:
        """Each input's first ramp. Beyond it, a number counts as the nearer end."""
        firsts = torch.searchsorted(self.of_column, self.owners[: self.count])
        return list(zip(self.starts[firsts].tolist(), self.ends[firsts].tolist(), strict=True))

    def place_knots(self, inputs: Tensor) -> None:
        for own in self.of_column[self.is_ramp].unique():
            knots = inputs[:, own].double().nanquantile(inputs.new_tensor(_KNOTS).double()).nan_to_num()
            step = 10 ** ((knots[-1] - knots[0]).clamp(min=1e-30).log10().floor() - _KNOT_DIGITS)
            knots, columns = ((knots / step).round() * step).float(), self.of_column == own
            self.starts[columns], self.ends[columns] = knots[[0, 0, 1, 2, 3]], knots[[4, 1, 2, 3, 4]]

    def spreads(self) -> Tensor:
        """Of the prior on each column's weights: a curve is straight, unless the rows show otherwise."""
        is_first = self.of_column.diff(prepend=self.of_column.new_tensor([-1])) > 0
        own = torch.where(self.is_ramp, torch.where(is_first, _TREND_SPREAD, _BEND_SPREAD), _CATEGORY_SPREAD)
        return functional.pad(own, (self.count, 0), value=_CATEGORY_SPREAD)


class Effect(NamedTuple):
    """Of the inputs, in one of their uses."""

    basis: Basis
    weight: Tensor  # [classes, columns]
    discounts: Tensor  # [inputs]
    base_logits: Tensor

    def shift(self, inputs: Tensor) -> Shift:
        columns = self.basis(inputs)
        return _shift(columns, columns @ self.weight.T, self.discounts, self.base_logits)

    def pushes(self, inputs: Tensor) -> Tensor:
        """[rows, inputs, classes]: each input's curves at its value, less their mean."""
        owned = functional.one_hot(self.basis.owners).T * self.basis(inputs)[:, None]
        return owned @ (self.weight - self.weight.mean(0)).T


class InputEffects(nn.Module):
    weights: Tensor  # [uses, members, classes, columns]
    discounts: Tensor  # [uses, inputs]

    def __init__(self, categories: Sequence[int], members: int, classes: int) -> None:
        super().__init__()
        self.basis = Basis(categories)
        self.register_buffer("weights", torch.zeros(len(USES), members, classes, len(self.basis.owners)))
        self.register_buffer("discounts", torch.zeros(len(USES), len(categories)))

    def of(self, member: int | None, base_logits: Tensor) -> list[Effect]:
        """For each use. Without a member, their mean."""
        weights = self.weights.mean(1) if member is None else self.weights[:, member]
        return [Effect(self.basis, *parts, base_logits) for parts in zip(weights, self.discounts, strict=True)]


def fit_effects(
    data: TrainingData,
    config: TrainConfig,
    val: Rows,
    image_logits: Tensor,
    support_logits: Tensor,
    base_logits: Tensor,
) -> InputEffects:
    """The logits are those of `val`, without its inputs."""
    assert data.train.inputs is not None
    effects = InputEffects(data.inputs, len(data.members), len(base_logits)).to(base_logits.device)
    effects.basis.place_knots(data.train.inputs[:: 1 + len(data.train) // _MAX_ROWS])
    curves = torch.stack([_curves(own, config, effects.basis, base_logits) for own in data.members], 1)
    # A network that trained on these rows seems to need no help. Its inputs then count as they do beside the concepts.
    before = support_logits if config.refit else image_logits, support_logits, base_logits.expand(len(val), -1)
    for use, logits in zip(USES, before, strict=True):
        effects.weights[use], effects.discounts[use] = _weigh(curves, effects.basis, val, logits, base_logits)
    return effects


def _curves(data: TrainingData, config: TrainConfig, basis: Basis, base_logits: Tensor) -> Tensor:
    """[2, classes, columns]: alone, and beside the true concepts. An age may mean nothing until a finding is known."""
    if (key := repr(("curves", config.signs, config.refit))) not in data.memo:
        rows, spreads = data.train.at_most(_MAX_ROWS), basis.spreads()

        def fit(logits: Tensor) -> Tensor:
            free = logits.new_zeros(len(base_logits), len(spreads), requires_grad=True)

            def curves(columns: Tensor) -> tuple[Tensor, Tensor]:
                return columns @ (free * spreads).T, free.square().sum() / 2

            _fit(curves, [free], basis, rows, logits, base_logits)
            return free.detach() * spreads

        supports = base_logits.expand(len(rows), -1), fit_regression(data, config, 1.0)(rows.concepts)
        data.memo[key] = torch.stack([fit(logits) for logits in supports])
    return data.memo[key]


def _weigh(curves: Tensor, basis: Basis, val: Rows, logits: Tensor, base_logits: Tensor) -> tuple[Tensor, Tensor]:
    """Each member's weight, [members, classes, columns], and the discounts. `curves` are [2, members, ...]."""
    roots = curves.new_full((len(curves), basis.count), 0.7, requires_grad=True)  # no curve can count against itself
    leaning = curves.new_zeros(basis.count, requires_grad=True)  # towards the base rates, as in `fit_label`
    members = (torch.zeros_like(val.labels) if val.folds is None else val.folds).repeat(2)

    def weights() -> Tensor:
        lean = functional.pad(base_logits[:, None] * leaning, (0, len(basis.of_column)))
        return (roots.square()[:, None, None, basis.owners] * curves).sum(0) + lean

    def sized(columns: Tensor) -> tuple[Tensor, Tensor]:
        own = (columns @ weights().mT)[members, torch.arange(len(members), device=members.device)]
        return own, _COST_OF_COUNTING * roots.square().sum() + (leaning / _DISCOUNT_SPREAD).square().sum() / 2

    discounts = _fit(sized, [roots, leaning], basis, val, logits, base_logits)
    with torch.no_grad():
        return weights(), discounts


@torch.enable_grad()
def _fit(
    curves: Callable[[Tensor], tuple[Tensor, Tensor]],
    free: list[Tensor],
    basis: Basis,
    rows: Rows,
    logits: Tensor,
    base_logits: Tensor,
) -> Tensor:
    """Fit `free`, from which `curves` makes logits and a penalty, and give the discounts that go with them.

    Each row counts half as it is, and half with some inputs dropped, so that none relies on another being there.
    """
    assert rows.inputs is not None
    dropped = torch.rand(rows.inputs.shape, generator=torch.Generator().manual_seed(0)).to(logits.device) < _DROPPED
    columns = basis(torch.cat([rows.inputs, rows.inputs.masked_fill(dropped, torch.nan)]))
    logits, labels = logits.repeat(2, 1), rows.labels.repeat(2)
    discounts = logits.new_zeros(basis.count, requires_grad=True)

    def loss() -> Tensor:
        added, penalty = curves(columns)
        errors = functional.cross_entropy(
            _shift(columns, added, discounts, base_logits)(logits), labels, reduction="sum"
        )
        return errors / 2 + penalty + (discounts / _DISCOUNT_SPREAD).square().sum() / 2

    minimise([*free, discounts], loss)
    return discounts.detach()


def _shift(columns: Tensor, added: Tensor, discounts: Tensor, base_logits: Tensor) -> Shift:
    trust = (-columns[:, : len(discounts)] @ discounts[:, None]).clamp(-20, 2).exp()
    return Shift(trust, (1 - trust) * base_logits + added)
