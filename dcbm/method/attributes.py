"""An attribute is a yes/no concept, or a group of concepts of which exactly one is true."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Attributes(nn.Module):
    """Operations on [rows, concepts] tensors that respect groups. Attributes are numbered by their first concept."""

    of_concept: Tensor  # [concepts], each concept's attribute
    grouped: Tensor  # [concepts]
    members: Tensor  # [groups, largest group], padded by repeating the first member
    is_member: Tensor  # [groups, largest group], false on the padding

    def __init__(self, concepts: int, groups: Sequence[Sequence[int]] = ()) -> None:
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

    def total(self, values: Tensor) -> Tensor:
        """Sum [rows, concepts] to [rows, attributes]."""
        values = values if values.is_floating_point() else values.float()
        return values.new_zeros(len(values), self.count).index_add_(1, self.of_concept, values)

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

    def probabilities(self, concept_logits: Tensor) -> Tensor:
        """The sigmoid of a yes/no concept, and the softmax within a group."""
        if not self.has_groups:
            return concept_logits.sigmoid()
        within = concept_logits[:, self.members].masked_fill(~self.is_member, -torch.inf).softmax(2)
        alone = concept_logits.sigmoid() * ~self.grouped
        return alone.index_add(1, self.members.flatten(), within.flatten(1))
