"""An attribute is a yes/no concept, or a group of concepts of which exactly one is true."""

import copy
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn

_FALLOFF = 0.5  # on a scale, a mistake that is one step further off is this much less likely


class Attributes(nn.Module):
    """Operations on [rows, concepts] tensors that respect groups. Attributes are numbered by their first concept."""

    of_concept: Tensor  # [concepts], each concept's attribute
    grouped: Tensor  # [concepts]
    members: Tensor  # [groups, largest group], padded by repeating the first member
    is_member: Tensor  # [groups, largest group], false on the padding
    slots: Tensor  # [attributes, values]: each value's concept; past the concepts come a "no", and then padding
    is_value: Tensor  # [attributes, values, 1], false on the padding
    slot_of_concept: Tensor  # [concepts], in the flattened slots
    scales: Tensor  # the attributes whose values are in order
    is_scale: Tensor  # [attributes, 1, 1]
    nearness: Tensor  # [values, largest scale]; without columns, every mistake is as likely

    def __init__(
        self, concepts: int, groups: Sequence[Sequence[int]] = (), scales: Sequence[Sequence[int]] = ()
    ) -> None:
        super().__init__()
        first = torch.arange(concepts)
        grouped = torch.zeros(concepts, dtype=torch.bool)
        for group in groups:
            first[list(group)] = min(group)
            grouped[list(group)] = True
        width = max(map(len, groups), default=0)
        members = [[*group, *[group[0]] * (width - len(group))] for group in groups]
        firsts, of_concept = first.unique(return_inverse=True)
        self.count = len(firsts)
        self.has_groups = bool(groups)
        self.register_buffer("of_concept", of_concept, persistent=False)
        self.register_buffer("grouped", grouped, persistent=False)
        self.register_buffer("members", torch.tensor(members, dtype=torch.long), persistent=False)
        sizes = torch.tensor([len(group) for group in groups])
        self.register_buffer("is_member", torch.arange(width) < sizes[:, None], persistent=False)
        slots = _slots(concepts, firsts.tolist(), groups)
        self.register_buffer("slots", slots, persistent=False)
        self.register_buffer("is_value", (slots <= concepts)[:, :, None], persistent=False)
        self.register_buffer("slot_of_concept", slots.flatten().argsort()[:concepts], persistent=False)
        self.register_buffer("scales", of_concept[[scale[0] for scale in scales]], persistent=False)
        is_scale = torch.isin(torch.arange(self.count), self.scales)
        self.register_buffer("is_scale", is_scale[:, None, None], persistent=False)
        self.register_buffer("nearness", torch.zeros(slots.shape[1], 0), persistent=False)

    def with_near_mistakes(self) -> Self:
        """A copy by which an expert who errs on a scale is likelier to give a near value than a far one."""
        near, values = copy.deepcopy(self), torch.arange(self.slots.shape[1], device=self.slots.device)
        steps = (values[:, None] - values[: int((self.is_value.sum(1) * self.is_scale[:, 0]).max())]).abs()
        near.nearness = (_FALLOFF ** (steps - 1.0)).clamp(min=1e-9) * (steps > 0)
        return near

    def by_value(self, table: Tensor, no: float = 0.0, padding: float = -torch.inf) -> Tensor:
        """[rows, concepts] as [attributes, values, rows]. A yes/no concept gains a first value, which is `no`."""
        extra = [
            torch.full((1, table.shape[0]), fill, dtype=table.dtype, device=table.device) for fill in (no, padding)
        ]
        return torch.cat([table.T, *extra])[self.slots]

    def by_concept(self, table: Tensor) -> Tensor:
        """[attributes, values, rows] as [rows, concepts]."""
        return table.flatten(0, 1)[self.slot_of_concept].T

    def chosen(self, table: Tensor) -> Tensor:
        """[rows, concepts]: true for each attribute's value that is largest in the table."""
        best = table.masked_fill(~self.is_value, -torch.inf).argmax(1, keepdim=True)
        return self.by_concept(torch.zeros_like(table, dtype=torch.bool).scatter_(1, best, True))

    def allowed(self, told: Tensor) -> Tensor:
        """[attributes, values, rows]: the values that `told`, [rows, concepts] of 1, 0 or UNKNOWN, leaves open."""
        said = self.by_value(told, no=-1, padding=0)
        return (said == 1) | ((said != 0) & ~(said == 1).any(1, keepdim=True))

    def of_others(self, table: Tensor, which: slice = slice(None)) -> Tensor:
        """For each value of [attributes, values, any], the sum over the others. Far ones may count less."""
        alike = table.sum(1, keepdim=True) - table
        if not (width := self.nearness.shape[1]):
            return alike
        return torch.where(self.is_scale[which], self.nearness.to(table.dtype) @ table[:, :width], alike)

    def total(self, values: Tensor) -> Tensor:
        """Sum [rows, concepts] to [rows, attributes]."""
        values = values if values.is_floating_point() else values.float()
        return values.new_zeros(values.shape[0], self.count).index_add(1, self.of_concept, values)

    def spread(self, values: Tensor) -> Tensor:
        """Repeat [rows, attributes] to [rows, concepts]."""
        return values[:, self.of_concept]

    def verdicts(self, concept_logits: Tensor) -> Tensor:
        """Which concepts count as present: a positive logit, or the largest of its group."""
        present = concept_logits > 0
        if not self.has_groups:
            return present
        best = concept_logits[:, self.members].argmax(2)
        winners = self.members[torch.arange(len(self.members), device=best.device), best]
        return (present & ~self.grouped).scatter(1, winners, True)

    def commonest(self, concepts: Tensor) -> Tensor:
        """[1, concepts]: each attribute's commonest value among rows of 1, 0 or UNKNOWN."""
        return self.verdicts((concepts == 1).sum(0, keepdim=True) - (concepts == 0).sum(0, keepdim=True))

    def logits(self, probabilities: Tensor) -> Tensor:
        """What `probabilities` would turn into these."""
        return torch.where(self.grouped, probabilities.log(), probabilities.logit())

    def probabilities(self, concept_logits: Tensor) -> Tensor:
        """The sigmoid of a yes/no concept, and the softmax within a group."""
        if not self.has_groups:
            return concept_logits.sigmoid()
        within = concept_logits[:, self.members].masked_fill(~self.is_member, -torch.inf).softmax(2)
        alone = concept_logits.sigmoid() * ~self.grouped
        return alone.index_add(1, self.members.flatten(), within.flatten(1))


def _slots(concepts: int, firsts: list[int], groups: Sequence[Sequence[int]]) -> Tensor:
    members = {min(group): list(group) for group in groups}
    width = max([2, *map(len, groups)])
    rows = [members.get(first, [concepts, first]) for first in firsts]
    return torch.tensor([row + [concepts + 1] * (width - len(row)) for row in rows], dtype=torch.long).view(-1, width)
