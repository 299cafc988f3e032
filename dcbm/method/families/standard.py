"""Standard: from features to the label, with no concepts."""

from torch import Tensor

from dcbm.method.families.base import Family
from dcbm.method.network import DCBM


class SeparateHeads(DCBM):
    """The label never passes through the concepts."""

    @property
    def decides_by_concepts(self) -> bool:
        return False

    def classify(self, concept_logits: Tensor, implicit_concepts: Tensor) -> tuple[Tensor, Tensor]:
        bias = self.explicit_head.bias.expand(concept_logits.shape[0], -1)
        return self.implicit_head(implicit_concepts) + bias, bias


class Standard(Family):
    title = "Standard"
    ignores = ("alpha", "beta")
    network = SeparateHeads
    uses_concepts = False
    label_from_implicit = True
