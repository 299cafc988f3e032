"""Standard with a bottleneck as wide as the concepts, which a linear probe reads afterwards."""

from torch import Tensor

from dcbm.method.config import TrainConfig
from dcbm.method.families.base import Family
from dcbm.method.families.standard import SeparateHeads
from dcbm.method.fit.second_stage import fit_probe
from dcbm.method.network import DCBM, linear
from dcbm.method.rows import TrainingData


class ProbedBottleneck(SeparateHeads):
    def extend(self, concepts: int, classes: int, implicit_dim: int) -> None:
        self.concept_layer = linear(implicit_dim, concepts)

    def encode(self, scaled: Tensor) -> tuple[Tensor, Tensor]:
        bottleneck = self.implicit_layer(self.trunk(scaled))
        return self.concept_layer(bottleneck), bottleneck


class StandardBottleneck(Family):
    title = "Standard with a bottleneck"
    has_second_stage = True
    ignores = ("alpha", "beta", "implicit_dim")
    network = ProbedBottleneck

    def implicit_dim(self, config: TrainConfig, concepts: int) -> int:
        return concepts

    def fit_second_stage(self, network: DCBM, data: TrainingData) -> None:
        fit_probe(network.concept_layer, data, lambda features: [network(features).implicit_concepts])
