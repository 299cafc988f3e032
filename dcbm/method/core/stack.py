"""The one training loop. Networks that differ only in numbers are stacked, and take their steps as one model."""

import copy
import math
from collections.abc import Hashable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.func import functional_call

from dcbm.method.core.batches import Batches
from dcbm.method.core.devices import on_device, seeded
from dcbm.method.core.draws import Streams
from dcbm.method.core.objective import Objective
from dcbm.method.core.optimiser import Slots, StackOptimiser
from dcbm.method.core.rows import Rows
from dcbm.method.core.signs import with_signs
from dcbm.method.core.trainer import DivergedError, Trainer

# Members of one stack may differ in these, and in their rows.
OWN_SETTINGS = ("seed", "alpha", "beta", "learning_rate", "weight_decay", "implicit_dim")

# How many numbers a stack may hold. A CPU gains nothing once they have left its caches.
_CPU_NUMBERS, _GPU_NUMBERS = 2**24, 2**29


def train_together(trainers: Sequence[Trainer], to_epoch: int) -> None:
    """Each ends as it would alone, within rounding. One that diverges gets a `failure`, and harms no other."""
    for members in _stacks([trainer for trainer in trainers if not trainer.failure]):
        if members[0].epoch < (last := min(to_epoch, members[0].config.epochs)):
            stack = Stack(members)
            while stack.epoch < last and not all(stack.failures):
                stack.run_epoch()
            stack.hand_back()


def _stacks(trainers: Sequence[Trainer]) -> Iterator[Sequence[Trainer]]:
    alike: dict[Hashable, list[Trainer]] = {}
    for trainer in trainers:
        alike.setdefault(_kind(trainer), []).append(trainer)
    for members in alike.values():
        # Narrow implicit channels are padded to the widest of their stack, and one seed's members share their noise.
        members.sort(key=lambda member: (member.network.implicit_layer.out_features, member.config.seed))
        room = _CPU_NUMBERS if members[0].device.type == "cpu" else _GPU_NUMBERS
        size = math.ceil(len(members) / math.ceil(len(members) / max(1, room // _numbers(members[-1]))))
        yield from (members[start : start + size] for start in range(0, len(members), size))


def _kind(trainer: Trainer) -> Hashable:
    network, problem = trainer.network, trainer.problem
    shared = {name: value for name, value in vars(trainer.config).items() if name not in OWN_SETTINGS}
    layout = problem.shape, problem.classes, problem.concepts
    progress = trainer.epoch, trainer.epoch_rows, trainer.scales_ahead, bool(network.implicit_layer.out_features)
    return repr((shared, layout, progress)), trainer.device, id(trainer.encoder)


def _numbers(trainer: Trainer) -> int:
    """Roughly what a member holds in a step: weights with their gradients and moments, and activations."""
    network = trainer.network
    classes, concepts = network.explicit_head.weight.shape
    per_row = network.scaler.width + network.hidden_dim + 4 * concepts + min(network.attributes.count * classes, 2**16)
    return 5 * sum(value.numel() for value in network.parameters()) + 6 * trainer.config.batch_size * per_row


class Stack:
    """Holds a copy of its members' states until `hand_back`, so an error in between leaves them as they were.

    A narrower layer is padded with zeros. Those get no gradient, since the next layer's padding is zero too.
    """

    def __init__(self, trainers: Sequence[Trainer]) -> None:
        self._trainers, self._first = trainers, trainers[0]
        first = self._first
        self.epoch = first.epoch
        self.failures: list[DivergedError | None] = [None] * len(trainers)
        self._batches = Batches(trainers)
        self._loss = _Loss(copy.copy(first.objective))
        self._weights = _stacked([dict(trainer.network.named_parameters()) for trainer in trainers])
        for weight in self._weights.values():
            weight.requires_grad_()
        self._buffers = _stacked([trainer.network.own_buffers() for trainer in trainers])
        self._settings = {
            name: on_device(torch.tensor(own), first.device) if isinstance(own[0], int | float) else torch.stack(own)
            for name in first.objective.OWN
            if (own := [getattr(trainer.objective, name) for trainer in trainers])[0] is not None
        }
        backbone = first.encoder.trainable() if first.encoder else []
        self._optimiser = StackOptimiser(self._weights, trainers, backbone)
        self._optimiser.restore(self._stacked_slots())

    def run_epoch(self) -> None:
        first, device = self._first, self._first.device
        seeds = [leader.config.seed * 1_000_003 + self.epoch + 1 for leader in self._batches.leaders]
        streams = Streams(seeds, device)
        self._optimiser.start_epoch(self.epoch, first.steps)
        self._loss.train()
        totals, recent = torch.zeros(len(self._trainers), device=device), []
        with seeded(seeds[0] + 2**31, device), streams.of(0):  # for what a backbone draws
            for step, batch in enumerate(self._batches.epoch(self.epoch, streams)):
                used = streams.used
                losses, outputs = self._losses(batch, streams)
                streams.expected = streams.used + (streams.used - used) * (first.steps - step - 1)
                losses.sum().backward()
                self._update(step)
                totals += losses.detach()
                if (first.steps - step - 1) * batch.labels.shape[1] < first.objective.rows_to_estimate:
                    recent.append((outputs.detach(), batch.concepts))
        self.epoch += 1
        if recent:
            self._settings |= first.objective.estimate(*(torch.cat(part, 1) for part in zip(*recent, strict=True)))
        self._note_divergence(totals.tolist())  # the only wait for the device in an epoch

    @torch.no_grad()
    def hand_back(self) -> None:
        names, slots = self._optimiser.names, self._optimiser.slots
        for member, trainer in enumerate(self._trainers):
            weights = dict(trainer.network.named_parameters())
            for name, weight in weights.items():
                weight.copy_(_own(self._weights[name], member, weight))
            trainer.slots = {
                index: {
                    slot: _own(value, member, weights[names[index]]).clone()
                    if index < len(names) and value.dim()
                    else value.clone()
                    for slot, value in stacked.items()
                }
                for index, stacked in slots.items()
            }
            for name in trainer.objective.ESTIMATED:
                setattr(trainer.objective, name, self._settings[name][member].clone())
            trainer.epoch, trainer.failure = self.epoch, self.failures[member]

    def _losses(self, batch: Rows, streams: Streams) -> tuple[Tensor, Tensor]:
        """[members], and the concept layers' outputs."""

        def loss(
            state: dict[str, Tensor], settings: dict[str, Tensor], rows: list[Tensor], stream: Tensor
        ) -> tuple[Tensor, Tensor]:
            vars(self._loss.objective).update(settings)
            with streams.of(stream if len(self._batches.leaders) > 1 else 0):
                return functional_call(self._loss, state, (Rows(rows[0], rows[1], rows[2]),), tie_weights=False)

        state = {f"network.{name}": _upright(value) for name, value in (self._weights | self._buffers).items()}
        rows = [batch.features, batch.labels, batch.concepts]
        if len(self._trainers) == 1 and self._first.device.type == "cpu":  # where vmap would cost an eighth of a step
            state, settings = ({name: own.squeeze(0) for name, own in each.items()} for each in (state, self._settings))
            alone = loss(state, settings, [part[0] for part in rows], self._batches.leader_of)
            return alone[0][None], alone[1][None]
        # Only `Streams` draws, and it gives each member its own.
        return torch.vmap(loss, randomness="same")(state, self._settings, rows, self._batches.leader_of)

    def _update(self, step: int) -> None:
        first = self._first
        if first.encoder:
            first.encoder.share_gradients(self._weights.values())
        self._optimiser.step(step)
        if first.signs is not None:
            weight = _upright(self._weights["explicit_head.weight"].detach())
            weight.copy_(with_signs(weight, first.signs))

    def _note_divergence(self, totals: list[float]) -> None:
        for member, (trainer, total) in enumerate(zip(self._trainers, totals, strict=True)):
            if not (math.isfinite(total) or self.failures[member]):
                self.failures[member] = DivergedError(
                    f"Training diverged in epoch {self.epoch}: the loss is {total}. "
                    f"Lower learning_rate, which is {trainer.config.learning_rate:g}."
                )

    def _stacked_slots(self) -> Slots:
        """The count of steps is the same for all members, and a backbone has no other."""
        slots: Slots = {}
        for index, own in self._first.slots.items():
            is_stacked = index < len(self._optimiser.names)
            shared = {name: value.clone() for name, value in own.items() if not (is_stacked and value.dim())}
            each = [trainer.slots[index] for trainer in self._trainers]
            slots[index] = shared | _stacked([{name: one[name] for name in own.keys() - shared.keys()} for one in each])
        return slots


class _Loss(nn.Module):
    """An objective as a module, so that `functional_call` can put other weights into its network."""

    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self.objective = objective
        self.network = objective.network

    def forward(self, batch: Rows) -> tuple[Tensor, Tensor]:
        return self.objective(batch)


@torch.no_grad()
def _stacked(members: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    stacked = {}
    for name, first in members[0].items():
        shape = [max(sizes) for sizes in zip(*(member[name].shape for member in members), strict=True)]
        stacked[name] = first.new_zeros(len(members), *(shape[::-1] if len(shape) == 2 else shape))
        for position, member in enumerate(members):
            _own(stacked[name], position, member[name]).copy_(member[name])
    return stacked


def _upright(stacked: Tensor) -> Tensor:
    """Matrices are stacked transposed, which is how their gradients come. Turning those takes a fifth of a step."""
    return stacked.mT if stacked.dim() == 3 else stacked


def _own(stacked: Tensor, member: int, like: Tensor) -> Tensor:
    """A member's part, without its padding."""
    return _upright(stacked)[member][tuple(map(slice, like.shape))]
