"""A baseline's models of all folds, answering together as the members of a cross-fitted DCBM do."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from dcbm.method.core.answers import Answer, Explanation, map_tensors
from dcbm.method.core.losses import js_divergence
from dcbm.method.core.thresholds import decide
from dcbm.method.paper.model import LogitModel
from dcbm.method.paper.network import Concepts


class Ensemble(LogitModel):
    """Only for predicting and taking corrections. Each member takes them in its own way, and logits are averaged."""

    def __init__(self, members: Sequence[LogitModel]) -> None:
        super().__init__(members[0].network, replace(members[0].choices, decoupler="none"))
        self.members = list(members)
        self.thresholds = _mean([member.thresholds for member in members])
        self.concept_temperatures = _mean([member.concept_temperatures for member in members])

    def encode(self, features: Tensor, folds: Tensor | None = None) -> Concepts:
        """Each part is [rows, members, ...]."""
        return map_tensors(lambda *parts: torch.stack(parts, 1), *(member.encode(features) for member in self.members))

    def answer(self, encoding: Concepts, told: Tensor | None = None, error_rates: Tensor | None = None) -> Answer:
        answers = [
            member.answer(Concepts(encoding.logits[:, place], encoding.implicit[:, place]), told)
            for place, member in enumerate(self.members)
        ]
        logits, concept_logits = _mean([each.logits for each in answers]), _mean([e.concept_logits for e in answers])
        labels, explanation = decide(logits.softmax(1), self.thresholds), None
        if explicit := [each.explanation.logits for each in answers if each.explanation]:
            alone = _mean(explicit)
            explanation = Explanation(alone, decide(alone.softmax(1), self.thresholds), js_divergence(alone, logits))
        verdicts = self.attributes.verdicts(concept_logits)
        return Answer(logits, labels, self.thresholds[labels], concept_logits, verdicts, explanation)


def _mean(parts: Sequence[Tensor]) -> Tensor:
    return torch.stack(list(parts)).mean(0)
